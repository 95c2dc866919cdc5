"""Who is acting now, for the audit log."""

from contextvars import ContextVar

ACTOR: ContextVar[str] = ContextVar("actor", default="coordinator")
