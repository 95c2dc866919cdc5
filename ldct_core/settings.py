"""The base of every settings class, and the TOML files that hold them."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ldct_core.atomic_files import lock_file, write_file
from ldct_core.errors import FedctError

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

MAX_SETTINGS_BYTES = 4 * 2**20

_ARRAY_END_MARKER = "end"


class Settings(BaseModel):
    """Immutable, closed and finite: a misspelt key is an error rather than a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _true_is_not_one(cls, values: object) -> object:
        for key, value in values.items() if isinstance(values, dict) else ():
            field = cls.model_fields.get(key)
            if (
                isinstance(value, bool)
                and field
                and bool not in (field.annotation, *get_args(field.annotation))
            ):
                raise ValueError(f"{key} = {value}: this setting is not a switch")
        return values

    @classmethod
    def checked(cls, values: Mapping[str, Any], *, source: object) -> Self:
        """Validate `values`, naming `source` and every offending key in the error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = []
            for problem in error.errors():
                key = ".".join(map(str, problem["loc"]))
                if problem["type"] == "extra_forbidden":
                    problems.append(f"there is no setting '{key}'")
                elif problem["type"] == "missing":
                    problems.append(f"'{key}' is missing")
                else:
                    message = problem["msg"].removeprefix("Value error, ")
                    given = "" if key == "password" else f" = {problem['input']!r:.60}"
                    problems.append(f"{key}{given}: {message}" if key else message)
            raise FedctError(f"{source}: {'; '.join(problems[:8])}.") from None


class JobSettings(Settings):
    """Its fields' docstrings are the help in the dashboard's form. Finding them would slow every other class."""

    model_config = ConfigDict(use_attribute_docstrings=True)


def read_toml(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(MAX_SETTINGS_BYTES + 1)
    if not content:
        raise FedctError(f"{path} is empty.")
    if len(content) > MAX_SETTINGS_BYTES:
        raise FedctError(
            f"{path} is over the limit of {MAX_SETTINGS_BYTES // 2**20} MiB for a settings file."
        )
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise FedctError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FedctError(f"{path} is not valid TOML: {error}.") from None


def write_toml(path: Path, values: Mapping[str, Any]) -> None:
    """Set the top-level keys in `values`, keeping the comments and other keys of an existing file."""
    with _edit_toml(path) as document:
        document.update(values)


def extend_toml_array(path: Path, key: str, values: Iterable[str]) -> None:
    """Append to the top-level array `key` those of `values` that it lacks, one a line, keeping its comments."""
    import tomlkit

    with _edit_toml(path) as document:
        array = document.get(key, tomlkit.array())
        existing = set(map(str, array.unwrap()))
        lines = [
            f"    {tomlkit.string(value).as_string()},"
            for value in dict.fromkeys(values)
            if value not in existing
        ]
        if lines:
            # Appended as text, since each `Array.append` takes time proportional to the array's length.
            array.add_line(_ARRAY_END_MARKER)
            start = array.as_string().rpartition(f'"{_ARRAY_END_MARKER}"')[0].rstrip()
            document[key] = tomlkit.array("\n".join([start, *lines, "]"]))


@contextmanager
def _edit_toml(path: Path) -> Iterator[TOMLDocument]:
    """Yield the document at `path`, or an empty one, and save it. Other editors wait in the meantime."""
    import tomlkit  # only writers need it

    path = path.resolve()  # a symbolic link stays one
    # A new file needs no lock, and a lock file would be left in directories that are exported or scanned.
    with lock_file(path) if path.exists() else nullcontext():
        document = tomlkit.parse(path.read_text("utf-8-sig")) if path.exists() else tomlkit.document()
        yield document
        content = tomlkit.dumps(document).encode()
        if len(content) > MAX_SETTINGS_BYTES:
            raise FedctError(
                f"{path} would exceed the limit of {MAX_SETTINGS_BYTES // 2**20} MiB, so it was not changed."
            )
        write_file(path, content, private=True)


def require_format(values: Mapping[str, Any], newest: int, *, source: object) -> None:
    """Refuse what a later FedCT wrote, before its unknown keys give a misleading error."""
    found = values.get("format_version")
    if isinstance(found, int) and found > newest:
        raise FedctError(f"{source} has format {found}, and this FedCT reads up to {newest}. Upgrade FedCT.")
