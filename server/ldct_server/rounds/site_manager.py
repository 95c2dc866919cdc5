"""Which sites are in a job, and the wait for enough of them."""

import logging
import math
import time
from collections.abc import Collection, Mapping

from ldct_core.errors import FedctError
from ldct_protocol.flower import Grid
from ldct_protocol.flower.base_grid import online_sites
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Absent, Action, Instruction, Reply
from ldct_protocol.schemas.site_profile import Profile
from ldct_protocol.secure_aggregation.messages import FEWEST_SITES
from ldct_server.rounds.broadcast import Exchange
from ldct_server.rounds.secure_aggregation_mode import Masking
from ldct_server.rounds.straggler_backoff import Stragglers
from ldct_server.store import Store
from ldct_server.store.tables import JobRow, JobState

log = logging.getLogger(__name__)

OFFLINE_GRACE_S = 60.0
"""How long a job that starts or resumes waits for an enrolled site that is offline."""

_RECHECK_S = 0.25
_ASK_AGAIN_S = 1.0
_ASK_AGAIN_AT_LEAST_EVERY_S = 30.0
_ASK_AGAIN_AFTER_NO_S = 60.0
"""A site may mend its data or change its mind, and join the job late."""
_MAX_NAMED_SITES = 10
_PASSING = (
    Absence.AWAITING_APPROVAL,
    Absence.PREPARING,
    Absence.PAUSED,
    Absence.OFFLINE,
    Absence.LATE,
    Absence.DISK_FULL,
)
"""Waiting for a site with any other absence is pointless."""
_PASSING_ONLINE = set(_PASSING) - {Absence.OFFLINE}
_LASTING = (
    Absence.PAUSED,
    Absence.POLICY,
    Absence.BUDGET,
    Absence.DISK_FULL,
    Absence.AWAITING_APPROVAL,
    Absence.REJECTED,
    Absence.INCOMPATIBLE,
    Absence.EVALUATES_ONLY,
    Absence.NO_DATA,
)
"""A site is asked for no more rounds after one of these, until it says that it is ready."""
_STARTING = {Absence.AWAITING_APPROVAL, Absence.PREPARING}
_OFFLINE, _POLICY = Absent(why=Absence.OFFLINE), Absent(why=Absence.POLICY)


def describe_absences(absences: Mapping[str, Absent]) -> str:
    named = [f"{site} {absences[site].explanation}" for site in sorted(absences)]
    rest = len(named) - _MAX_NAMED_SITES
    return "; ".join(named[:_MAX_NAMED_SITES]) + (f"; and {rest} more" if rest > 0 else "")


class Roster:
    def __init__(self, store: Store, row: JobRow) -> None:
        self._store, self._job_id, self._job = store, row.id, row.job
        participants = store.jobs.participants(row.id)
        self.profiles = {one.site: Profile.model_validate(one.profile) for one in participants if one.profile}
        self.contributors = {one.site for one in participants if one.contributed and self.trains(one.site)}
        self._refusals: dict[str, Absent] = {}
        self._ask_again_at: dict[str, float] = {}
        self._absent_since: dict[str, float] = {}
        self._stragglers = Stragglers()
        self._gathered = False
        started = next((one.sites for one in store.jobs.rounds(row.id) if one.sites), 0)
        self._quorum = self._job.min_sites or math.ceil(started / 2)
        self._masking = Masking(store, row)

    @property
    def masked(self) -> bool:
        return self._masking.is_on

    @property
    def quorum(self) -> int:
        """The fewest sites that make a round."""
        return max(self._quorum, FEWEST_SITES if self.masked else 1)

    def public_keys(self) -> dict[str, str]:
        return self._store.sites.public_keys()

    def trains(self, site: str) -> bool:
        return bool(self.profiles[site].objectives)

    def take_note(self, outcomes: Mapping[str, Reply]) -> None:
        """Of each site that was asked for a round."""
        whys = {site: outcome for site, outcome in outcomes.items() if isinstance(outcome, Absent)}
        self._refusals |= {site: absent for site, absent in whys.items() if absent.why in _LASTING}
        self._stragglers.take_note(outcomes, [site for site, one in whys.items() if one.why is Absence.LATE])

    def why_not_asked(self, site: str) -> Absent:
        return self._refusals.get(
            site, Absent(why=Absence.RESTING) if self._stragglers.rests(site) else _OFFLINE
        )

    def _is_ready(self, site: str) -> bool:
        return site in self.profiles and site not in self._refusals

    def gather(self, grid: Grid) -> dict[str, int]:
        """Wait until a round can start, and return the node ids of its sites by name. May raise `HaltedError`."""
        began = time.monotonic()
        while True:
            online = online_sites(grid)
            self._prepare_newcomers(grid, online)
            ready = {site: node_id for site, node_id in online.items() if self._is_ready(site)}
            training = list(filter(self.trains, ready))
            self._masking.turn_on_for(training)
            if self._gathered and len(training) >= self.quorum:
                break
            absent = {row.name: _OFFLINE for row in self._store.sites.all() if row.name not in online}
            absent |= {site: why for site, why in self._refusals.items() if site in online}
            waited_s, whys = time.monotonic() - began, {one.why for one in absent.values()}
            if len(training) >= max(self._quorum, 1) and not self._worth_waiting(
                whys, waited_s, len(training)
            ):
                if len(training) >= self.quorum:
                    break
                if not self._gathered and whys.isdisjoint(_PASSING_ONLINE) and self._masking.turn_off():
                    self.profiles.clear()  # each site must agree to that
                    self._ask_again_at.clear()
                    continue
            reason = self._why_waiting(absent, len(training))
            hopeless = not training and (absent or ready) and whys.isdisjoint(_PASSING)
            if hopeless or waited_s > self._job.wait_deadline_s:
                raise FedctError(f"Too few sites can take part: {reason}.")
            self._show(JobState.WAITING, reason)
            time.sleep(_RECHECK_S)
        self._gathered = True
        self._quorum = self._quorum or math.ceil(len(training) / 2)
        self._show(JobState.RUNNING, "")
        spared = self._stragglers.sitting_out(ready)
        enough = len(set(training) - spared) >= self.quorum
        return {site: node_id for site, node_id in ready.items() if not (enough and site in spared)}

    def _why_waiting(self, absent: Mapping[str, Absent], training: int) -> str:
        reason = describe_absences(absent) or f"{training} of {self.quorum} training sites have joined"
        needs_three = (
            self.masked and training < FEWEST_SITES and not {one.why for one in absent.values()} & _STARTING
        )
        return reason + (", and secure aggregation needs three sites" if needs_three else "")

    def _worth_waiting(self, whys: Collection[Absence], waited_s: float, training: int) -> bool:
        """Starting without a site that is about to come would train most of the model without it."""
        if self._job.min_sites and not self.contributors and training >= self.quorum:
            return False
        if Absence.OFFLINE in whys and waited_s < min(OFFLINE_GRACE_S, self._job.wait_deadline_s):
            return True
        return not self.contributors and not _STARTING.isdisjoint(whys)

    def _prepare_newcomers(self, grid: Grid, online: Mapping[str, int]) -> None:
        now = time.monotonic()
        newcomers = {
            site: node_id
            for site, node_id in online.items()
            if not self._is_ready(site) and now >= self._ask_again_at.get(site, now)
        }
        if not newcomers:
            return
        if unasked := sorted(newcomers.keys() - self._refusals.keys()):
            self._show(JobState.WAITING, f"{len(unasked)} of the sites are reading their data")
        self._prepare(grid, newcomers, masked=self.masked)
        # A policy may object only to the lack of masks, which there would be if those sites joined.
        objecting = {
            site: online[site] for site, why in self._refusals.items() if why == _POLICY and site in online
        }
        training = [site for site in online if self._is_ready(site) and self.trains(site)]
        if objecting and self._masking.would_turn_on_for([*training, *objecting]):
            self._prepare(grid, objecting, masked=True)

    def _prepare(self, grid: Grid, sites: Mapping[str, int], *, masked: bool) -> None:
        instruction = Instruction(job_id=self._job_id, job=self._job, masked=masked)
        answers = Exchange(grid, Action.PREPARE, instruction, sites, (Profile,)).run()
        self._store.sites.add_keyless(answers)
        self._store.jobs.record_answers(self._job_id, answers)
        for site, answer in answers.items():
            if isinstance(answer, Absent):
                if self._refusals.get(site) != answer:
                    log.info("Job %s: %s %s.", self._job_id, site, answer.explanation)
                    self._absent_since[site] = time.monotonic()
                self._refusals[site] = answer
                # Ever less often, since each answer is a line in the site's audit log.
                waited_s = time.monotonic() - self._absent_since.setdefault(site, time.monotonic())
                soon_s = min(max(waited_s / 20, _ASK_AGAIN_S), _ASK_AGAIN_AT_LEAST_EVERY_S)
                pause_s = soon_s if answer.why in _PASSING else _ASK_AGAIN_AFTER_NO_S
                if answer.why is Absence.LATE:
                    pause_s = self._job.round_deadline_s * self._stragglers.deadlines_before_asking_again(
                        site
                    )
                self._ask_again_at[site] = time.monotonic() + pause_s
            else:
                self._refusals.pop(site, None)
                self._absent_since.pop(site, None)
                self.profiles[site] = answer

    def _show(self, state: JobState, reason: str) -> None:
        row = self._store.jobs.require_under_way(self._job_id)
        if (row.state, row.reason) != (state, reason):
            self._store.jobs.set_state(self._job_id, state, reason)
