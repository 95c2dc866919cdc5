"""Classical methods, which stand wherever a model can. Each sets its strength by the noise that it finds."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ldct_core import __version__
from ldct_core.errors import FedctError
from ldct_imaging.image import Pixels
from ldct_models.baselines import filters, pwls
from ldct_models.baselines.art_refinement import SUFFIX, Refined
from ldct_models.baselines.asd_pocs import asd_pocs
from ldct_models.inference.restorer import Restorer, Scan
from ldct_models.model_card import ModelCard
from ldct_models.model_file import load_model
from ldct_models.tasks import TaskName


class Baseline(NamedTuple):
    """A `Restorer`."""

    name: str
    task: TaskName
    method: Callable[[Scan], Pixels]

    @property
    def card(self) -> ModelCard:
        return ModelCard(task=self.task)

    @property
    def identity(self) -> str:
        return f"baseline {self.name} of version {__version__}"

    def restore(self, scan: Scan) -> Pixels:
        return self.method(scan)


BASELINES = {
    one.name: one
    for one in (
        Baseline("nlm", "hu-image", lambda scan: filters.non_local_means(scan.planes[0])[None]),
        Baseline("tv", "hu-image", lambda scan: filters.total_variation(scan.planes[0])[None]),
        Baseline("pwls-materials", "material-pair", pwls.of_materials),
        Baseline("pwls-sinogram", "dual-energy-sinogram", pwls.of_sinograms),
        Baseline("asd-pocs", "sparse-view", asd_pocs),
    )
}


def load_restorer(name: str) -> Restorer:
    """A baseline by its name, or a model by its path."""
    if name in BASELINES:
        return BASELINES[name]
    if name == Path(name).stem and not Path(name.removesuffix(SUFFIX)).exists():
        raise FedctError(f"{name} does not exist. Give a model file, or a baseline: {', '.join(BASELINES)}.")
    model = load_model(name.removesuffix(SUFFIX))
    if name.endswith(SUFFIX) and model.card.task != "sparse-view":
        raise FedctError(f"{SUFFIX} is for sparse-view models, and this one is for {model.card.task}.")
    return Refined(model) if name.endswith(SUFFIX) else model
