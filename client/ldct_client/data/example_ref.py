"""An example before it is decoded: whose it is, which frames make it, and how."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from ldct_imaging.archive.slice_loading import read_images, read_pair, read_sinogram_pair
from ldct_imaging.dicom.frames import Skipped
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.dual_energy import Mixing
from ldct_imaging.errors import UnusableFileError
from ldct_models.data.kinds import DataKind, Frames

if TYPE_CHECKING:
    from ldct_models.data.examples import HeldExample

Form = Literal["pair", "single", "volume", "sparse", "sinogram"]

_FORMS: dict[DataKind, Form] = {
    "pairs": "pair",
    "volumes": "volume",
    "sparse": "sparse",
    "sinograms": "sinogram",
}


class Entry(NamedTuple):
    patient: str
    frames: Frames
    form: Form
    mixing: Mixing | None = None
    views: int | None = None

    @property
    def planes(self) -> int:
        plane_counts = {"pair": 2 * self.energy_count, "sparse": 2, "sinogram": 4}
        return plane_counts.get(self.form, len(self.frames))

    @property
    def energy_count(self) -> int:
        return 2 if self.mixing else 1

    def decode(self, reader: Reader) -> HeldExample | Skipped:
        # These bring torch, which a command that only counts entries can do without.
        from ldct_imaging.physics.reconstruction import few_views
        from ldct_models.data.examples import pair_example, single_example, sinogram_example, volume_example

        if self.form == "sinogram":
            found = read_sinogram_pair(self.frames[0])
            return found if isinstance(found, Skipped) else sinogram_example(found[0].integrals, found[1])
        if self.form == "pair":
            sides = read_pair(self.frames, reader, energy_count=self.energy_count, align=True)
            return sides if isinstance(sides, Skipped) else pair_example(*sides, self.mixing)
        images = read_images(self.frames, reader)
        if isinstance(images, Skipped):
            return images
        if self.form == "volume":
            return volume_example(*images)
        if self.views:
            _, streaked, whole = few_views(images[0], self.views)
            return pair_example([streaked], [whole])
        first = self.frames[0]
        try:
            return single_example(images, first.acquisition.pixel_mm, self.mixing)
        except UnusableFileError as error:
            return Skipped(first.path, str(error))


def form_of(kind: DataKind) -> Form:
    return _FORMS.get(kind, "single")
