"""A job is data, never code: the name of an installed method, and bounded settings."""

import hashlib
from collections.abc import Collection
from typing import Annotated, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ldct_core.errors import FedctError
from ldct_core.settings import JobSettings
from ldct_models.methods import METHODS, OBJECTIVES
from ldct_models.model_card import SHA256_PATTERN
from ldct_models.networks import NETWORKS
from ldct_models.report.thresholds import Thresholds
from ldct_models.tasks import TaskName
from ldct_models.training.settings import NetworkSettings, Recipe
from ldct_protocol.aggregation import AGGREGATORS, SERVER_OPTIMISERS
from ldct_protocol.schemas.protection import Protection

DAY_S = 86400

_FINE_TUNE_SHARE = 0.25


class Aggregation(JobSettings):
    strategy: str = Field("momentum", json_schema_extra={"enum": list(SERVER_OPTIMISERS)})
    """What the coordinator does with the sites' mean update."""
    momentum: float = Field(0.6, ge=0, lt=1)
    learning_rate: float | None = Field(None, gt=0, le=10)
    """The default is 1, or 0.01 for adam."""
    combine: str = Field("mean", json_schema_extra={"enum": list(AGGREGATORS)})
    """The last two withstand a site that sends wrong updates, and rule out secure aggregation."""
    trim: float = Field(0.2, gt=0, lt=0.5)
    """For trimmed-mean: the share of sites to leave out at each end, rounded up."""

    @field_validator("strategy", "combine")
    @classmethod
    def _check_is_registered(cls, name: str, info: ValidationInfo) -> str:
        registry = SERVER_OPTIMISERS if info.field_name == "strategy" else AGGREGATORS
        if name not in registry:
            raise ValueError(f"no such algorithm; choose from {', '.join(registry)}")
        return name


class Role(JobSettings):
    """A site's part. The site's own settings win over a job's."""

    objective: str | None = Field(None, json_schema_extra={"enum": [*OBJECTIVES, None]})
    """Train with this objective alone, rather than with those that the method would pick."""
    evaluate_only: bool = False
    """Send scores, and no weights."""

    @field_validator("objective")
    @classmethod
    def _is_installed(cls, name: str | None) -> str | None:
        if name is not None and name not in OBJECTIVES:
            raise ValueError(f"no such objective; choose from {', '.join(OBJECTIVES)}")
        return name


class Personalisation(JobSettings):
    local_layers: tuple[Annotated[str, Field(pattern=r"^[\w.*?]{1,100}$")], ...] = Field((), max_length=100)
    """Each site trains its own copy of these layers, which never leaves it."""
    fine_tune_steps: int | None = Field(None, ge=0, le=10**7)
    """Steps on the site's own data at the end. The default is a quarter of the job's."""


class Job(JobSettings):
    name: str = Field("", max_length=100, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")
    method: str = Field("auto", json_schema_extra={"enum": list(METHODS)})
    """With auto, each site uses the strongest objectives that its data allows."""
    rounds: int = Field(100, ge=1, le=100_000)
    local_steps: int = Field(40, ge=1, le=100_000)
    """Steps that each site takes in each round."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The same seed gives the same model."""
    min_sites: int | None = Field(None, ge=1, le=10_000)
    """The fewest training sites that may make a round. The default is half of those that started."""
    round_deadline_s: float = Field(900, ge=1, le=DAY_S)
    """A round goes on without a site that takes longer."""
    wait_deadline_s: float = Field(DAY_S, ge=1, le=30 * DAY_S)
    """How long the job waits for enough sites before it fails."""
    start_from: str | None = Field(None, pattern=SHA256_PATTERN)
    """The SHA-256 of the model file that the job begins with."""
    compare: bool = False
    """Have each site also run the job by itself, to see what joining gained it."""
    network: NetworkSettings = NetworkSettings()
    training: Recipe = Recipe()
    aggregation: Aggregation = Aggregation()
    personalisation: Personalisation = Personalisation()
    protection: Protection = Protection()
    report: Thresholds = Thresholds()
    sites: dict[Annotated[str, Field(max_length=300)], Role] = Field({}, max_length=10_000)

    @model_validator(mode="before")
    @classmethod
    def _defaults_follow_method(cls, values: object) -> object:
        if isinstance(values, dict) and (method := METHODS.get(str(values.get("method", "auto")))):
            for table, defaults in {"network": {"name": method.network}, "training": method.recipe}.items():
                if isinstance(given := values.get(table, {}), dict):
                    values = values | {table: {**defaults, **given}}
        return values

    @field_validator("method")
    @classmethod
    def _is_installed(cls, name: str) -> str:
        if name not in METHODS:
            raise ValueError(f"no such method; choose from {', '.join(METHODS)}")
        return name

    @model_validator(mode="after")
    def _pins_fit_the_method(self) -> Self:
        offered = [objective.name for objective in METHODS[self.method].objectives]
        for site, role in self.sites.items():
            if role.objective and role.objective not in offered:
                raise ValueError(
                    f"{site} is pinned to {role.objective}, but the method {self.method} has only {', '.join(offered)}"
                )
        return self

    @model_validator(mode="after")
    def _batch_has_statistics(self) -> Self:
        if self.network.name == "mr-unet" and (self.training.batch_size, self.training.patch_size) == (1, 32):
            raise ValueError(
                "mr-unet pools a patch of 32 pixels to one, so its batch norms need a batch_size of 2"
            )
        return self

    @model_validator(mode="after")
    def _protections_fit(self) -> Self:
        if self.aggregation.combine != "mean" and self.protection.secure_aggregation != "off":
            raise ValueError(
                f"the {self.aggregation.combine} needs each site's own update, which secure aggregation hides; "
                "to give that up, set protection.secure_aggregation = 'off'"
            )
        if self.protection.privacy:
            pins = sorted({role.objective for role in self.sites.values() if role.objective})
            faults = {
                f"the network {self.network.name}, whose batch norm keeps statistics of the data": (
                    NETWORKS[self.network.name].batch_norm
                ),
                f"the method {self.method}, which learns from more than each patient's own gradient": not any(
                    objective.is_by_patient for objective in METHODS[self.method].objectives
                ),
                "personalisation.local_layers, which learn without noise": self.personalisation.local_layers,
                "compare, whose scores would leave the site": self.compare,
            } | {f"the objective {name}": not OBJECTIVES[name].is_by_patient for name in pins}
            if found := [fault for fault, applies in faults.items() if applies]:
                raise ValueError(f"differential privacy rules out {', and '.join(found)}")
        return self

    @property
    def task(self) -> TaskName:
        return METHODS[self.method].task

    @property
    def views(self) -> int | None:
        return self.training.sparse_view.views if self.task == "sparse-view" else None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @property
    def fine_tune_steps(self) -> int:
        if self.protection.privacy:
            return 0
        chosen = self.personalisation.fine_tune_steps
        return int(_FINE_TUNE_SHARE * self.rounds * self.local_steps) if chosen is None else chosen

    @property
    def steps_in_all(self) -> int:
        """At one site: the rounds, the fine-tune, and any training alone."""
        return self.rounds * self.local_steps * (1 + self.compare) + self.fine_tune_steps

    def seen_by(self, site: str) -> Self:
        """A site is told its own role, and nothing of the others."""
        return self.model_copy(update={"sites": {site: self.sites[site]} if site in self.sites else {}})

    def role_with(self, own: Role) -> Role:
        """The role of the one site that this job is `seen_by`, given that site's settings."""
        given = next(iter(self.sites.values()), Role())
        return Role(
            objective=own.objective or given.objective, evaluate_only=own.evaluate_only or given.evaluate_only
        )

    def require_sites(self, known: Collection[str]) -> None:
        if unknown := sorted(self.sites.keys() - set(known)):
            raise FedctError(
                f"The job gives a role to '{unknown[0]}', which is not a site. "
                f"The sites are: {', '.join(sorted(known)[:20]) or 'none yet'}."
            )
