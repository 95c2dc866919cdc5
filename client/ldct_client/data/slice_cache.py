"""Decoded slices on disk, so that an archive far larger than memory trains at full speed."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from ldct_client.data.example_ref import Entry
from ldct_client.data.slice_file import SliceFile, most_bytes, open_slice_file, write_slice_file
from ldct_core.deterministic import digest
from ldct_imaging.archive.slice_loading import CachingReader
from ldct_imaging.dicom.frames import Skipped
from ldct_imaging.dicom.header import UNREADABLE

_SUFFIX = ".slice"


class SliceCache:
    """Bounded in size; the least recently used slice goes first. For one thread at a time."""

    def __init__(self, folder: Path, limit_bytes: int, on_skip: Callable[[Skipped], None]) -> None:
        self._folder, self._limit_bytes, self._on_skip = folder, limit_bytes, on_skip
        files = sorted(
            (path.stat().st_mtime, path.name, path.stat().st_size) for path in folder.glob(f"*{_SUFFIX}")
        )
        self._sizes = OrderedDict((name, size) for _, name, size in files)
        self._bytes = sum(self._sizes.values())
        self._open: dict[Entry, SliceFile] = {}
        self._unusable: set[Entry] = set()
        self._reader = CachingReader()

    def room_for(self, wanted: Collection[Entry]) -> int:
        """How many slices as large as these fit."""
        return self._limit_bytes // max(map(_most_bytes, wanted), default=1)

    def fetch(self, wanted: Sequence[Entry], *, in_use: Collection[Entry] = ()) -> list[SliceFile]:
        """The usable ones among `wanted`. Slices `in_use` elsewhere are not evicted to make room."""
        kept = {*wanted, *in_use}
        self._open = {entry: file for entry, file in self._open.items() if entry in kept}
        missing = []
        for entry in wanted:
            if entry not in self._open and entry not in self._unusable:
                if file := open_slice_file(self._path(entry), entry.mixing):
                    self._open[entry] = file
                else:
                    missing.append(entry)
        for file in self._open.values():
            self._note_use(file)
        self._evict(self._limit_bytes - sum(map(_most_bytes, missing)))
        missing.sort(key=lambda entry: entry.frames[0][:3])  # the frames of one file then share a read
        # Beside training, more threads would only take its cores and memory, unless they wait for codecs.
        alone = in_use and not any(entry.frames[0].compressed for entry in missing)
        outcomes = map(self._decode, missing) if alone else self._reader.map(self._decode, missing)
        for entry, outcome in zip(missing, outcomes, strict=True):
            if isinstance(outcome, Skipped):
                if not outcome.reason.startswith(UNREADABLE):  # a share may come back
                    self._unusable.add(entry)
                self._on_skip(outcome)
            else:
                self._open[entry] = outcome
                self._note_use(outcome)
        self._reader.clear_cache()
        return [self._open[entry] for entry in wanted if entry in self._open]

    def close(self) -> None:
        self._reader.close()

    def _path(self, entry: Entry) -> Path:
        return self._folder / (
            digest(([frame[:3] for frame in entry.frames], *entry[2:])).hex()[:32] + _SUFFIX
        )

    def _note_use(self, file: SliceFile) -> None:
        self._bytes += file.size_bytes - self._sizes.pop(file.path.name, 0)
        self._sizes[file.path.name] = file.size_bytes

    def _evict(self, down_to_bytes: int) -> None:
        while self._bytes > down_to_bytes and len(self._sizes) > len(self._open):
            name, size = self._sizes.popitem(last=False)
            (self._folder / name).unlink(missing_ok=True)
            self._bytes -= size

    def _decode(self, entry: Entry) -> SliceFile | Skipped:
        example = entry.decode(self._reader)
        return example if isinstance(example, Skipped) else write_slice_file(self._path(entry), example)


def _most_bytes(entry: Entry) -> int:
    planes, first = entry.planes, entry.frames[0].acquisition
    rows, columns = [max(first.rows, first.columns)] * 2 if entry.views else (first.rows, first.columns)
    return most_bytes(planes, planes if entry.form == "single" else 0, rows, columns)
