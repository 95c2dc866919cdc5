"""Who belongs to the federation."""

import secrets
import time
from collections.abc import Collection

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session, sessionmaker

from ldct_core.errors import FedctError, MissingError
from ldct_server.store.audit import record
from ldct_server.store.tables import InvitationRow, SiteRow, secret_digest


class Sites:
    def __init__(self, sessions: sessionmaker[Session]) -> None:
        self._sessions = sessions

    def all(self) -> list[SiteRow]:
        with self._sessions() as session:
            return list(session.scalars(select(SiteRow).order_by(SiteRow.name)))

    def invitations(self) -> list[InvitationRow]:
        """Those that have not been used."""
        with self._sessions() as session:
            return list(
                session.scalars(select(InvitationRow).filter_by(used_at=None).order_by(InvitationRow.site))
            )

    def public_keys(self) -> dict[str, str]:
        return {site.name: site.public_key_pem for site in self.all() if site.public_key_pem}

    def invite(self, name: str, *, valid_s: float, replace: bool = False) -> str:
        """Return a new secret for this site and void its unused ones. Only the hash is stored."""
        secret = secrets.token_urlsafe(24)
        with self._sessions.begin() as session:
            if session.get(SiteRow, name) and not replace:
                raise FedctError(
                    f"The site '{name}' has already joined. To give it a new key, invite it with replace (--replace)."
                )
            session.execute(delete(InvitationRow).filter_by(site=name, used_at=None))
            session.add(
                InvitationRow(
                    secret_sha256=secret_digest(secret), site=name, expires_at=time.time() + valid_s
                )
            )
            record(session, "invited", site=name, replace=replace)
        return secret

    def enrol(self, secret: str, public_key_pem: str) -> str:
        """Spend an invitation and return the site's name."""
        from ldct_protocol.security.keys import fingerprint  # `status` must start fast

        now, digest = time.time(), secret_digest(secret)
        with self._sessions.begin() as session:
            # One statement, so that of two requests at once only one wins.
            name = session.scalar(
                update(InvitationRow)
                .filter_by(secret_sha256=digest, used_at=None)
                .where(InvitationRow.expires_at > now)
                .values(used_at=now)
                .returning(InvitationRow.site)
            )
            if name is None:
                known = session.get(InvitationRow, digest)
                why = (
                    "is unknown or was replaced"
                    if not known
                    else "was already used"
                    if known.used_at
                    else "has expired"
                )
                raise FedctError(f"The invitation {why}. Ask the coordinator for a new one.")
            if session.scalar(select(SiteRow).filter_by(public_key_pem=public_key_pem)):
                raise FedctError("That key is already enrolled.")
            session.merge(SiteRow(name=name, public_key_pem=public_key_pem, joined_at=now))
            record(session, "enrolled", site=name, key=fingerprint(public_key_pem))
        return str(name)

    def revoke(self, name: str) -> None:
        """Forget the site's key and void its invitations. What it did in jobs stays on record."""
        with self._sessions.begin() as session:
            site = session.scalar(delete(SiteRow).filter_by(name=name).returning(SiteRow.name))
            invited = session.scalars(
                delete(InvitationRow).filter_by(site=name).returning(InvitationRow.site)
            ).all()
            if not (site or invited):
                raise MissingError(f"There is no site '{name}'. 'fedct server status' lists them.")
            record(session, "revoked", site=name)

    def add_keyless(self, names: Collection[str]) -> None:
        """Record sites that something else authenticates: simulated ones, and a stock SuperLink's."""
        with self._sessions.begin() as session:
            known = set(session.scalars(select(SiteRow.name)))
            session.add_all(SiteRow(name=name) for name in names if name not in known)

    def record_presence(self, online: Collection[str]) -> None:
        with self._sessions.begin() as session:
            here = SiteRow.name.in_(online)
            session.execute(update(SiteRow).where(here).values(connected=True, seen_at=time.time()))
            session.execute(update(SiteRow).where(~here, SiteRow.connected).values(connected=False))
