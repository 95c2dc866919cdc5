"""The privacy that a site has spent, across all of its jobs, by Opacus's accountant."""

import warnings
from functools import lru_cache
from typing import Literal, NamedTuple

from ldct_client.governance.policy import Policy
from ldct_client.home import SiteHome
from ldct_core.atomic_files import write_file
from ldct_core.errors import FedctError
from ldct_core.settings import Settings
from ldct_core.stored_files import read_stored_json
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.protection import Privacy


class Spending(NamedTuple):
    noise_multiplier: float
    sample_rate: float
    steps: int


class _Ledger(Settings):
    format_version: Literal[1] = 1
    jobs: dict[str, Spending] = {}  # noqa: RUF012, as pydantic copies it


def planned_spending(job: Job) -> Spending:
    assert job.protection.privacy
    return _plan(job.protection.privacy, Privacy.rounds_paid_for(job.rounds) * job.local_steps)


class PrivacyBudget:
    def __init__(self, home: SiteHome, policy: Policy) -> None:
        self._path, self._policy = home.privacy_path, policy
        try:
            self._jobs = (read_stored_json(_Ledger, self._path) or _Ledger()).jobs
        except FedctError as error:
            raise FedctError(f"{error} The privacy spent is unknown.") from None

    @property
    def spent(self) -> float:
        return _epsilon(tuple(self._jobs.values()), self._policy.delta)

    def spent_after(self, job_id: str, job: Job) -> float:
        whole = self._jobs | {_key(job_id, job): planned_spending(job)}
        return _epsilon(tuple(whole.values()), self._policy.delta)

    def objection_to(self, job_id: str, job: Job) -> str | None:
        """A job is refused whole, since its first rounds alone would spend the budget for little."""
        if (after := self.spent_after(job_id, job)) > self._policy.epsilon:
            return f"it would bring this site's epsilon to {after:.2f}, over policy.epsilon"
        if self._steps(job_id, job) + job.local_steps > planned_spending(job).steps:
            return "repeated rounds have used up its epsilon"
        return None

    def charge_round(self, job_id: str, job: Job) -> None:
        """Before the round is trained: even if it is never sent, the optimiser carries it into the next."""
        spending = planned_spending(job)._replace(steps=self._steps(job_id, job) + job.local_steps)
        self._jobs = self._jobs | {_key(job_id, job): spending}
        write_file(self._path, _Ledger(jobs=self._jobs).model_dump_json(indent=1).encode(), private=True)

    def _steps(self, job_id: str, job: Job) -> int:
        spending = self._jobs.get(_key(job_id, job))
        return spending.steps if spending else 0


def _key(job_id: str, job: Job) -> str:
    """A coordinator could use one id again with less noise."""
    noise_multiplier, sample_rate, _ = planned_spending(job)
    return f"{job_id} {noise_multiplier} {sample_rate}"


@lru_cache
def _plan(privacy: Privacy, steps: int) -> Spending:
    _require_opacus()
    from opacus.accountants.utils import get_noise_multiplier

    multiplier = get_noise_multiplier(
        target_epsilon=privacy.epsilon,
        target_delta=privacy.delta,
        sample_rate=privacy.sample_rate,
        steps=steps,
        accountant="rdp",
    )
    return Spending(multiplier, privacy.sample_rate, steps)


@lru_cache
def _epsilon(history: tuple[Spending, ...], delta: float) -> float:
    if not history:
        return 0
    _require_opacus()
    from opacus.accountants import RDPAccountant

    accountant = RDPAccountant()
    accountant.history = list(history)
    return float(accountant.get_epsilon(delta))


def _require_opacus() -> None:
    try:
        import opacus  # noqa: F401
    except ImportError:
        raise FedctError(
            "Differential privacy needs an extra: run pip install '.[privacy]' in FedCT's source."
        ) from None
    # The bound is then looser than it could be, and still true.
    warnings.filterwarnings("ignore", "Optimal order is the", module="opacus")
