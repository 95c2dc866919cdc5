"""Let open pages share their answers, so that twenty of them cost a round little more than one."""

import threading
import time
from collections.abc import Callable

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic_core import to_json

_LEAST_LIFE_S = 1.5
_LIFE_FOR_EACH_SECOND_OF_WORK = 300
_MOST_LIFE_S = 10.0


class RecentAnswers:
    """Only a request that says `Cache-Control: max-stale` gets an old answer, as a page's refresh does."""

    def __init__(self) -> None:
        self._answers: dict[str, tuple[float, bytes]] = {}
        self._working = threading.Lock()

    async def answer(self, request: Request, work: Callable[[], object]) -> Response:
        key = f"{request.scope['path']}?{request.scope['query_string']}"
        may_be_old = "max-stale" in request.headers.get("cache-control", "")
        content = (may_be_old and self._kept(key)) or await run_in_threadpool(
            self._make, key, work, may_be_old
        )
        return Response(content, media_type="application/json")

    def forget(self) -> None:
        """After a change that a person expects to see."""
        with self._working:
            self._answers = {}

    def _kept(self, key: str) -> bytes | None:
        until, content = self._answers.get(key, (0, None))
        return content if until > time.monotonic() else None

    def _make(self, key: str, work: Callable[[], object], may_be_old: bool) -> bytes:
        """Every answer is kept, so that a refresh never shows a page something older than it has."""
        with self._working:
            if may_be_old and (content := self._kept(key)):  # another page has just asked
                return content
            began, content = time.thread_time(), to_json(work())
            life_s, now = _LIFE_FOR_EACH_SECOND_OF_WORK * (time.thread_time() - began), time.monotonic()
            answers = {other: one for other, one in self._answers.items() if one[0] > now}
            self._answers = answers | {key: (now + min(max(life_s, _LEAST_LIFE_S), _MOST_LIFE_S), content)}
        return content
