"""The site worker in a daemon, which can read its data without holding up the other sites."""

import threading
import time
from concurrent.futures import Future, wait

from ldct_client.federation.errors import AbsentError
from ldct_client.federation.worker import SiteWorker
from ldct_client.home import SiteHome
from ldct_models.device import release_gpu_memory
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Instruction
from ldct_protocol.schemas.site_profile import Profile

_PATIENCE_S = 1.0
_IDLE_TIMEOUT_S = 120.0
"""A paused, cancelled or failed job sends no message, so only time shows that it has stopped."""


class ResidentWorker(SiteWorker):
    def __init__(self, home: SiteHome) -> None:
        super().__init__(home)
        self._preparing: tuple[Instruction, Future[Profile]] | None = None
        self._was_active = False
        self._release_time: float | None = None

    def release_if_idle(self) -> None:
        """Call between instructions. Frees the job's memory once none has come for `_IDLE_TIMEOUT_S`."""
        if self._was_active or self._is_preparing:
            self._was_active = False
            self._release_time = time.monotonic() + _IDLE_TIMEOUT_S
        elif self._release_time is not None and time.monotonic() >= self._release_time:
            self._release_time = None
            self.close()
            release_gpu_memory()

    @property
    def _is_preparing(self) -> bool:
        return self._preparing is not None and not self._preparing[1].done()

    def require_idle(self) -> None:
        self._was_active = True
        if self._is_preparing:
            raise AbsentError(Absence.PREPARING)

    def prepare(self, instruction: Instruction) -> Profile:
        if self._preparing is None or self._preparing[0] != instruction:
            self._preparing = instruction, Future()
            # Unlike a pool's thread, this one does not keep a stopping daemon alive.
            threading.Thread(target=self._prepare, args=self._preparing, daemon=True).start()
            wait([self._preparing[1]], _PATIENCE_S)
            self.require_idle()
        (_, profile), self._preparing = self._preparing, None
        return profile.result()

    def _prepare(self, instruction: Instruction, profile: Future[Profile]) -> None:
        try:
            profile.set_result(super().prepare(instruction))
        except Exception as error:
            profile.set_exception(error)
