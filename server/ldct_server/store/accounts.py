"""Who may use the dashboard. Passwords are kept as Argon2id hashes, and other secrets as SHA-256."""

import secrets
import time
import unicodedata
from typing import Annotated, Literal

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from pydantic import BaseModel, Field, SecretStr
from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, sessionmaker

from ldct_core.errors import FedctError, MissingError
from ldct_core.settings import Settings
from ldct_server.store.audit import record
from ldct_server.store.tables import CredentialRow, UserRow, secret_digest

SESSION_S = 12 * 3600
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$"

AccessRole = Literal["admin", "viewer"]
Name = Annotated[str, Field(pattern=NAME_PATTERN, description="Letters, digits and . _ @ -")]

_HASHER = PasswordHasher()
_CREDENTIAL = select(CredentialRow).where(CredentialRow.secret_sha256 == bindparam("digest"))


class NewUser(Settings):
    name: Name
    role: AccessRole = "viewer"
    password: SecretStr = Field(min_length=12, max_length=1024)
    replace: bool = False
    """Give a user who exists this role and password, which ends their sessions and tokens."""


class NewToken(Settings):
    name: Name
    role: AccessRole = "viewer"
    days: int = Field(90, ge=1, le=3650)


class User(BaseModel):
    name: str
    role: str


class Token(User):
    owner: str | None
    """The user who made it, and with whom it goes. None if it was made on the command line."""
    expires_at: float


class Caller(BaseModel):
    name: str
    role: str
    user: str | None = None
    """The user who is signed in, or who made the token."""


class Accounts:
    def __init__(self, sessions: sessionmaker[Session]) -> None:
        self._sessions = sessions

    def users(self) -> list[User]:
        with self._sessions() as session:
            rows = session.scalars(select(UserRow).order_by(UserRow.name))
            return [User(name=row.name, role=row.role) for row in rows]

    def add_user(self, user: NewUser) -> None:
        name, hashed = user.name.lower(), _HASHER.hash(_as_typed(user.password))
        try:
            with self._sessions.begin() as session:
                if user.replace:
                    session.execute(delete(UserRow).filter_by(name=name))
                session.add(UserRow(name=name, role=user.role, password_hash=hashed))
                record(session, "user set", user=name, role=user.role)
        except IntegrityError:
            raise FedctError(
                f"The user '{name}' exists. To set a new password or role, replace it."
            ) from None

    def remove_user(self, name: str) -> None:
        with self._sessions.begin() as session:
            if not session.scalar(delete(UserRow).filter_by(name=name.lower()).returning(UserRow.name)):
                raise MissingError(f"There is no user '{name}'.")
            record(session, "user removed", user=name.lower())

    def tokens(self) -> list[Token]:
        with self._sessions() as session:
            rows = select(CredentialRow).where(CredentialRow.token_name.is_not(None))
            return [
                Token(name=row.token_name, role=row.role, owner=row.owner, expires_at=row.expires_at)
                for row in session.scalars(rows.order_by(CredentialRow.token_name))
            ]

    def add_token(self, token: NewToken, owner: str | None = None) -> str:
        """Returns the secret, which cannot be had again."""
        try:
            with self._sessions.begin() as session:
                secret = _issue(session, token.name, owner, token.role, 86400 * token.days)
                record(session, "token made", token=token.name, role=token.role)
        except IntegrityError:
            raise FedctError(f"The token '{token.name}' exists. Remove it, or choose another name.") from None
        return secret

    def remove_token(self, name: str) -> None:
        with self._sessions.begin() as session:
            if not session.scalar(
                delete(CredentialRow).filter_by(token_name=name).returning(CredentialRow.role)
            ):
                raise MissingError(f"There is no token '{name}'.")
            record(session, "token removed", token=name)

    def sign_in(self, name: str, password: SecretStr) -> str | None:
        """A session's secret, or None. It takes as long whether or not the user exists."""
        with self._sessions() as session:
            user = session.get(UserRow, name.lower())
        if user is None:
            _HASHER.hash(_as_typed(password))
            return None
        try:
            _HASHER.verify(user.password_hash, _as_typed(password))
        except VerificationError:
            with self._sessions.begin() as session:
                record(session, "wrong password", user=user.name)
            return None
        with self._sessions.begin() as session:
            # This locks the user, who may have been removed or given a new password in the meantime.
            unchanged = update(UserRow).filter_by(name=user.name, password_hash=user.password_hash)
            if not session.scalar(unchanged.values(role=UserRow.role).returning(UserRow.name)):
                return None
            ended = (
                delete(CredentialRow).filter_by(token_name=None).where(CredentialRow.expires_at < time.time())
            )
            session.execute(ended)
            secret = _issue(session, None, user.name, user.role, SESSION_S)
            record(session, "signed in", user=user.name)
        return secret

    def sign_out(self, secret: str) -> None:
        with self._sessions.begin() as session:
            session.execute(
                delete(CredentialRow).filter_by(secret_sha256=secret_digest(secret), token_name=None)
            )

    def caller(self, secret: str) -> Caller | None:
        with self._sessions() as session:
            row = session.connection().execute(_CREDENTIAL, {"digest": secret_digest(secret)}).first()
        if row is None or row.expires_at < time.time():
            return None
        return Caller(
            name=f"token {row.token_name}" if row.token_name else row.owner, role=row.role, user=row.owner
        )


def _issue(session: Session, token_name: str | None, owner: str | None, role: str, valid_s: float) -> str:
    secret = f"fedct_{secrets.token_urlsafe(32)}"
    session.add(
        CredentialRow(
            secret_sha256=secret_digest(secret),
            token_name=token_name,
            owner=owner,
            role=role,
            expires_at=time.time() + valid_s,
        )
    )
    return secret


def _as_typed(password: SecretStr) -> bytes:
    """Keyboards differ in how they make one accented letter."""
    return unicodedata.normalize("NFKC", password.get_secret_value()).encode(errors="surrogatepass")
