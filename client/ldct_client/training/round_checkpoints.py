"""A site's own training state, kept by round so that a dropped round rolls back."""

from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ldct_core.atomic_files import write_file
from ldct_core.settings import require_format

State = dict[str, Tensor]

_FORMAT_VERSION = 1
_NO_LIMIT = 10**6


def state_before(folder: Path, number: int) -> State | None:
    """The coordinator asks for a round only once the one before is committed, so later states were dropped."""
    return latest_state(folder, before=number)[1]


def latest_state(folder: Path, *, before: int = _NO_LIMIT) -> tuple[int, State | None]:
    """The newest whole state and its round. All others are removed."""
    found: tuple[int, State | None] = 0, None
    for path in sorted(folder.glob("state-*.safetensors"), reverse=True):
        saved_in = int(path.stem.removeprefix("state-"))
        if found[1] is None and saved_in < before:
            try:
                found = saved_in, _read_state(path)
                continue
            except SafetensorError:
                pass  # cut short by a power failure; the one before will do
        path.unlink()
    return found


def _read_state(path: Path) -> State:
    with safe_open(path, "pt") as file:
        require_format(
            {"format_version": int(file.metadata()["format_version"])}, _FORMAT_VERSION, source=path
        )
    return safetensors.torch.load(path.read_bytes())


def save_state(folder: Path, number: int, state: State) -> None:
    """Keeps the state before it too, since this round may yet be dropped."""
    content = safetensors.torch.save(state, {"format_version": str(_FORMAT_VERSION)})
    write_file(folder / f"state-{number:06d}.safetensors", content, durable=False)
    for path in sorted(folder.glob("state-*.safetensors"))[:-2]:
        path.unlink()
