"""The coordinator's audit log. An entry is part of the transaction that it tells of."""

from collections.abc import Iterator

from sqlalchemy import select, update
from sqlalchemy.orm import Session, sessionmaker

from ldct_protocol.audit_chain import Head, seal, verify
from ldct_server.store.audit_actor import ACTOR
from ldct_server.store.tables import AuditHeadRow, AuditRow


def record(session: Session, event: str, **details: object) -> None:
    """Call it last. It takes the lock that orders the entries, and locks taken in one order cannot deadlock."""
    locking = update(AuditHeadRow).values(entries=AuditHeadRow.entries)
    before = session.execute(locking.returning(AuditHeadRow.entries, AuditHeadRow.sha256)).one()
    line, head = seal(Head(*before), event, {"by": ACTOR.get(), **details})
    session.execute(update(AuditHeadRow).values(head._asdict()))
    session.add(AuditRow(number=head.entries, line=line))


class Audit:
    def __init__(self, sessions: sessionmaker[Session]) -> None:
        self._sessions = sessions

    def record(self, event: str, **details: object) -> None:
        with self._sessions.begin() as session:
            record(session, event, **details)

    def lines(self) -> Iterator[str]:
        with self._sessions() as session:
            in_order = select(AuditRow.line).order_by(AuditRow.number)
            yield from session.scalars(in_order.execution_options(yield_per=1000))

    def verify(self, noted: str | None = None) -> Head:
        with self._sessions() as session:
            recorded = Head(*session.execute(select(AuditHeadRow.entries, AuditHeadRow.sha256)).one())
        return verify(self.lines(), recorded, noted)
