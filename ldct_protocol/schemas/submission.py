"""A job as a person gives it: a TOML file, options, and perhaps a model to start from."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

from ldct_core.errors import FedctError
from ldct_core.settings import read_toml
from ldct_models.methods import METHODS
from ldct_models.model_card import card_in, read_model_file
from ldct_protocol.schemas.job import Job


class Submission(NamedTuple):
    job: Job
    start_model: bytes | None = None
    """The file whose hash is the job's `start_from`. Its path stays on this machine."""

    @classmethod
    def load(cls, path: Path | None, start_from: Path | None = None, **overrides: object) -> Self:
        """Options that are not None win over the file."""
        values = read_toml(path) if path else {}
        given = {key: value for key, value in overrides.items() if value is not None}
        if path:
            named = values.pop("start_from", None)
            if not isinstance(named, str | None):
                raise FedctError(
                    f"{path}: start_from = {named!r:.60}: give the path of a model file in quotes."
                )
            start_from = start_from or (None if named is None else path.parent / Path(named).expanduser())
            own = {key: value for key, value in values.items() if key not in given}
            # What fits depends on the method, which an option may change.
            method = {"method": given["method"]} if given.get("method") in METHODS else {}
            Job.checked({key: value for key, value in own.items() if key != "sites"} | method, source=path)
        job = Job.checked(values | given, source="The job's options" if given else path)
        if start_from is None:
            return cls(job)
        return cls.starting_from(read_model_file(start_from), start_from, job, values.get("network", {}))

    @classmethod
    def starting_from(cls, content: bytes, start_from: object, job: Job, chosen: Iterable[str]) -> Self:
        """The job takes the model's network. `chosen` names the settings of its own that a person gave."""
        card = card_in(content, source=start_from)
        network = card.network.spelt_out()
        if card.task != job.task:
            raise FedctError(
                f"{start_from} is for the task {card.task}, and the method {job.method} for {job.task}."
            )
        if any(getattr(job.network, key) != getattr(network, key) for key in chosen):
            raise FedctError(
                f"{start_from} is a {network.name} network of width {network.width}, and the job names another. "
                "Leave [network] out."
            )
        changes = {"network": network, "start_from": hashlib.sha256(content).hexdigest()}
        return cls(Job.checked(job.model_dump() | changes, source=start_from), content)
