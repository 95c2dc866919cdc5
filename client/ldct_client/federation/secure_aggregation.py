"""An update that waits at the site while the steps of a masked sum go by."""

import logging

from ldct_client.federation.errors import AbsentError
from ldct_client.federation.job_store import JobFolder
from ldct_client.home import SiteHome
from ldct_client.settings import SiteSettings
from ldct_imaging.image import Pixels
from ldct_models.networks.weight_layout import Layout
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Instruction
from ldct_protocol.secure_aggregation.messages import Answer, Mask, Step
from ldct_protocol.secure_aggregation.participant import BreachError, Masker
from ldct_protocol.secure_aggregation.primitives import occasion
from ldct_protocol.updates.fixed_point import Residues

log = logging.getLogger(__name__)


class MaskedRound:
    def __init__(
        self,
        home: SiteHome,
        settings: SiteSettings,
        instruction: Instruction,
        weights: Pixels,
        update: Pixels,
        layout: Layout,
    ) -> None:
        """`settings` are those that the update was trained under."""
        self._home, self._opt_out = home, settings.opt_out
        self._job_id, self._number = instruction.job_id, instruction.round
        self._masker = Masker(
            home.key(),
            occasion(self._job_id, instruction.job, self._number, weights),
            update,
            layout,
            settings.policy.peers,
        )
        self.offer = self._masker.offer

    def answer(self, instruction: Instruction, step: Step) -> tuple[Answer, Residues | None]:
        if (instruction.job_id, instruction.round) != (self._job_id, self._number):
            raise AbsentError(Absence.RESTARTED)
        folder = JobFolder(self._home, self._job_id)
        if isinstance(step, Mask):
            request = folder.request()
            if (
                not request
                or request.decision != "approved"
                or self._home.settings().opt_out != self._opt_out
            ):
                raise AbsentError(Absence.RESTARTED)
        try:
            answer = self._masker.answer(step)
        except BreachError as error:
            log.error("Job %s: round %d is refused, since %s.", self._job_id, self._number, error)
            raise AbsentError(Absence.DISTRUST) from None
        if isinstance(step, Mask):
            folder.note_sent(masked=self._number)
        return answer
