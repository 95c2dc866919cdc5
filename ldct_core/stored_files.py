"""Read a JSON file that FedCT stored, checking its format version first."""

import json
from pathlib import Path

from ldct_core.errors import FedctError
from ldct_core.settings import Settings, require_format


def read_stored_json[Record: Settings](record_type: type[Record], path: Path) -> Record | None:
    """Return the record in `path`, or None if that file does not exist.

    The default of the `format_version` field of `record_type` is the newest version that can be read.

    Raises:
        FedctError: If the file is damaged, or has a newer format.
    """
    try:
        values = dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError) as error:
        raise FedctError(f"{path} is damaged: expected a JSON object ({error}).") from None
    require_format(values, record_type.model_fields["format_version"].default, source=path)
    return record_type.checked(values, source=f"{path} is damaged")
