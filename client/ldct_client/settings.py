"""`site.toml`: what a site's own people decide. The coordinator can change none of it."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, IPvAnyAddress, StringConstraints, model_validator

from ldct_client.governance.policy import Policy
from ldct_core.settings import Settings, read_toml, require_format
from ldct_imaging.archive.selection import Selection
from ldct_models.report.thresholds import Thresholds
from ldct_protocol.schemas.job import Role

DEFAULT_CACHE_GB = 20

AeTitle = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[ -\[\]-~]{1,16}$")]
Port = Annotated[int, Field(ge=1, le=65535)]


class Caller(Settings):
    ae_title: AeTitle
    host: str = Field(min_length=1)


class Pacs(Caller):
    port: Port


class NodeSettings(Settings):
    ae_title: AeTitle = "FEDCT"
    address: IPvAnyAddress
    """The interface to listen on."""
    port: Port = 11112
    pacs: Pacs | None = None
    """Where results go and where `site fetch` asks. It may always call."""
    callers: tuple[Caller, ...] = ()
    """Who else may call, such as a scanner."""
    strength: float = Field(1, ge=0, le=1)
    retention_days: float = Field(7, ge=0, le=3650)
    inbox_gb: float = Field(50, gt=0)

    @model_validator(mode="after")
    def _has_a_caller(self) -> Self:
        if not self.allowed_callers:
            raise ValueError("name a 'pacs' or some 'callers', or nobody may call the node")
        return self

    @property
    def allowed_callers(self) -> tuple[Caller, ...]:
        return (*self.callers, self.pacs) if self.pacs else self.callers


class SiteSettings(Selection, Role):
    format_version: Literal[1] = 1
    name: str = ""
    coordinator: str | None = None
    """None where something else carries the messages: a simulation, or a stock SuperNode."""
    data: Path
    """Relative to this file, unless absolute."""
    auto_approve: bool = False
    paused: bool = False
    policy: Policy = Policy()
    cache_gb: float = Field(DEFAULT_CACHE_GB, ge=0.1)
    node: NodeSettings | None = None
    report: Thresholds = Thresholds()
    """What a model must meet to be pinned to the route, beside its job's thresholds."""

    @classmethod
    def load(cls, path: Path, **defaults: object) -> Self:
        values = read_toml(path)
        require_format(values, 1, source=path)
        settings = cls.checked(defaults | values, source=path)
        return settings.model_copy(update={"data": (path.parent / settings.data.expanduser()).resolve()})
