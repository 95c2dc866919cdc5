"""Write CT files as filtered back-projection would give them from few views."""

from pathlib import Path

from ldct_core.progress import Progress, silent
from ldct_imaging.archive.series import Series
from ldct_imaging.conversion.convert import Conversion, convert
from ldct_imaging.dicom.derived import SERIES_NUMBER_STEP, Derivation
from ldct_imaging.dicom.frames import SPARSE_VIEW
from ldct_imaging.dicom.pixels import Source
from ldct_imaging.image import Pixels
from ldct_imaging.physics.reconstruction import few_views

_SERIES_NUMBER_BASE = 300


def write_sparse_view(
    source: str | Path, output: str | Path, views: int, *, progress: Progress = silent
) -> Conversion:
    """Mirror a file or a tree under `output`. Run again to resume."""

    def transform(series: Series, sources: list[Source]) -> list[Pixels]:
        rows, columns = series.acquisition.rows, series.acquisition.columns
        top, left = ((max(rows, columns) - side) // 2 for side in (rows, columns))
        return [few_views(one.image, views)[1].hu[top : top + rows, left : left + columns] for one in sources]

    derivation = Derivation(
        SPARSE_VIEW,
        f"{views} parallel views",
        f"FedCT {views} views, research use",
        series_number_offset=SERIES_NUMBER_STEP * (_SERIES_NUMBER_BASE + views),
    )
    return convert(Path(source), Path(output), derivation, transform, progress=progress)
