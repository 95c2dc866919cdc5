"""Run measurements that decode pixels, and keep their results for the next scan."""

import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ldct_core.deterministic import digest
from ldct_core.progress import Progress
from ldct_imaging.archive.series import Series
from ldct_imaging.dicom.frames import Frame
from ldct_imaging.dicom.hounsfield import NotHounsfieldError
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Image

_ALGORITHM_VERSION = 6
"""Part of every key. Raise it when a measurement changes."""


class PixelResults(Protocol):
    """Results as JSON, by a digest of the measurement's name and of the files measured. A `dict` is one."""

    def get(self, key: str, /) -> str | None: ...

    def __setitem__(self, key: str, result: str, /) -> None: ...


class ImageLoader:
    """Decodes frames for one measurement, and records whether any was unreadable."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.has_failed = False
        self.unit_errors: list[str] = []
        """For each frame whose values are not HU, the reason. Unlike other failures, it is permanent."""

    def load(self, frame: Frame) -> Image | None:
        """Return None for an unusable file. It is reported when it is read for training or scoring."""
        try:
            return self._reader.read(frame).image
        except NotHounsfieldError as error:
            self.unit_errors.append(str(error))
            return None
        except UnusableFileError:
            self.has_failed = True
            return None


class PixelCache:
    """Runs measurements in `reader`'s threads, unless `results` already holds them."""

    def __init__(self, results: PixelResults, reader: Reader, progress: Progress) -> None:
        self._results = results
        self._reader = reader
        self._progress = progress
        self._series_digests: dict[Series, bytes] = {}

    def measure_all[Item](
        self,
        title: str,
        items: Sequence[Item],
        get_key: Callable[[Item], object],
        measure: Callable[[Item, ImageLoader], Sequence[object]],
    ) -> list[list[Any]]:
        """Return the result of `measure` for each of `items`, as decoded JSON.

        Args:
            title: The name of the step, for the progress display.
            items: What to measure.
            get_key: Returns everything that an item's result depends on, as text, numbers and tuples.
            measure: Returns a sequence that JSON can encode. It is not stored if a file was unreadable.
        """
        keys = [digest((_ALGORITHM_VERSION, measure.__name__, get_key(item))).hex() for item in items]
        encoded_results = [self._results.get(key) or "" for key in keys]
        missing_indices = [index for index, encoded in enumerate(encoded_results) if not encoded]

        def measure_item(index: int) -> tuple[int, str, bool]:
            loader = ImageLoader(self._reader)
            return index, json.dumps(measure(items[index], loader)), loader.has_failed

        outcomes = self._reader.map(measure_item, missing_indices)
        for completed_count, (index, encoded, has_failed) in enumerate(outcomes, 1):
            encoded_results[index] = encoded
            if not has_failed:
                self._results[keys[index]] = encoded
            self._progress(title, completed_count, len(missing_indices))
        return [json.loads(encoded) for encoded in encoded_results]

    def get_series_digest(self, series: Series) -> bytes:
        """Return a value that changes when a file of `series` is added, removed or rewritten."""
        if series not in self._series_digests:
            self._series_digests[series] = digest([frame[:3] for frame in series.frames])
        return self._series_digests[series]
