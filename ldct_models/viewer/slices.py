"""One channel of one slice, as the viewer shows it."""

import base64
import zlib
from typing import NamedTuple

import numpy as np

from ldct_imaging.image import Pixels
from ldct_imaging.metrics.full_reference import psnr_of
from ldct_models.data.kinds import Reference
from ldct_models.evaluation.validation_set import HeldOut
from ldct_models.inference.restorer import Scan
from ldct_models.networks.denoiser import Denoiser
from ldct_models.tasks import Task
from ldct_models.viewer.schema import Result, Scene

_CT_WINDOWS = {"Liver": (-15, 135), "Lung": (-1350, 150), "Bone": (-450, 1050), "Brain": (0, 80)}


class ShownSlice(NamedTuple):
    name: str
    task: Task
    held: HeldOut
    """Of one region."""
    reference: Reference
    channel: int
    projections: Scan | None = None
    """Where `held` has the images that these give, and a model takes the projections themselves."""

    def scene(self) -> Scene:
        image, is_ct = self.held.inputs[0, self.channel], self.task.unit == "HU"
        return Scene(
            name=self.name,
            rows=image.shape[0],
            columns=image.shape[1],
            unit=self.task.unit,
            step=self._step,
            windows={"Soft tissue": self.task.window, **_CT_WINDOWS}
            if is_ct
            else {"Whole": self.task.window},
            input=self._encoded(image),
            reference=self._encoded(self.held.references[0, self.channel]),
            reference_name="the scan before noise was added"
            if self.reference == "inserted noise"
            else self.reference,
            input_psnr=self._psnr(image),
        )

    def result(self, denoiser: Denoiser) -> Result:
        scan = self.projections or Scan(self.held.inputs[0])
        image = scan.pictures(denoiser.task_name, denoiser.predict(scan.planes[None])[0])[self.channel]
        return Result(output=self._encoded(image), psnr=self._psnr(image))

    @property
    def _step(self) -> float:
        return 1 if self.task.unit == "HU" else 0.001

    def _encoded(self, image: Pixels) -> str:
        whole = np.rint(image / self._step).clip(-32768, 32767).astype("<i2")
        return base64.b64encode(zlib.compress(whole.tobytes(), 1)).decode()

    def _psnr(self, image: Pixels) -> float:
        return psnr_of(
            image, self.held.references[0, self.channel], self.held.measured[0, 0], self.task.window
        )[0]


def each_channel(
    name: str, task: Task, held: HeldOut, reference: Reference, projections: Scan | None = None
) -> list[ShownSlice]:
    return [
        ShownSlice(
            f"{name}, {channel}" if len(task.channels) > 1 else name,
            task,
            held,
            reference,
            index,
            projections,
        )
        for index, channel in enumerate(task.channels)
    ]
