"""A coordinator's home folder: settings, keys, database and checkpoints."""

import ipaddress
import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, IPvAnyAddress, field_validator, model_validator

from ldct_core.atomic_files import new_private_folder, write_file
from ldct_core.errors import FedctError
from ldct_core.settings import Settings, read_toml, require_format, write_toml
from ldct_protocol.schemas.invitation import Invitation
from ldct_server.store import Store
from ldct_server.workspace import Workspace

SETTINGS_FILE = "server.toml"
INVITATION_HOURS = 72

_HOST_NAME = re.compile(
    r"(?=.{1,253}$)[A-Za-z0-9]([\w-]*[A-Za-z0-9])?(\.[A-Za-z0-9]([\w-]*[A-Za-z0-9])?)*", re.ASCII
)
_MAX_INVITATION_HOURS = 24 * 90


class ServerSettings(Settings):
    format_version: Literal[1] = 1
    host: str
    """The name or address by which sites reach this machine."""
    port: int = Field(ge=1, le=65535)
    dashboard_port: int = Field(ge=1, le=65535)
    dashboard_address: IPvAnyAddress = ipaddress.IPv4Address("127.0.0.1")
    """The interface that the dashboard listens on. Beyond loopback it has TLS."""
    dashboard_certificate: Path | None = None
    """A private key and its certificate chain in one PEM, in place of one from the coordinator's authority."""
    database_url: str | None = None

    @field_validator("host")
    @classmethod
    def _is_reachable(cls, host: str) -> str:
        try:
            valid = not ipaddress.ip_address(host).is_unspecified
        except ValueError:
            valid = bool(_HOST_NAME.fullmatch(host))
        if not valid:
            raise ValueError("give the bare name or address by which sites reach this machine")
        return host

    @model_validator(mode="after")
    def _ports_differ(self) -> Self:
        if self.port == self.dashboard_port:
            raise ValueError("port and dashboard_port must differ")
        return self

    @property
    def url(self) -> str:
        return f"https://{_in_a_url(self.host)}:{self.port}"

    @property
    def dashboard_has_tls(self) -> bool:
        return not self.dashboard_address.is_loopback or self.dashboard_certificate is not None

    @property
    def dashboard_host(self) -> str:
        return _in_a_url(self.host if self.dashboard_has_tls else str(self.dashboard_address))

    @property
    def dashboard_url(self) -> str:
        return (
            f"{'https' if self.dashboard_has_tls else 'http'}://{self.dashboard_host}:{self.dashboard_port}/"
        )

    @property
    def listen_address(self) -> str:
        """A loopback host listens there alone. Any other listens everywhere, since it may be behind NAT."""
        try:
            address = ipaddress.ip_address(self.host)
        except ValueError:
            return "127.0.0.1" if self.host.lower().split(".")[-1] == "localhost" else "0.0.0.0"
        return self.host if address.is_loopback else "::" if address.version == 6 else "0.0.0.0"


def _in_a_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host


class ServerHome:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / SETTINGS_FILE
        if not path.is_file():
            raise FedctError(f"{folder} is not a coordinator's home. Make one with 'fedct server init'.")
        values = read_toml(path)
        require_format(values, 1, source=path)
        self.settings = ServerSettings.checked(values, source=path)

    @classmethod
    def create(cls, folder: Path, settings: ServerSettings) -> Self:
        from ldct_server.membership.certificate_authority import (
            new_authority,  # not needed by `status`, which must start fast
        )

        with new_private_folder(folder):
            certificate, key = new_authority()
            write_file(folder / "authority.pem", certificate)
            write_file(folder / "authority.key", key, private=True)
            write_toml(folder / SETTINGS_FILE, settings.model_dump(mode="json", exclude_none=True))
            home = cls(folder)
            home.issue_certificate()
            with home.workspace():
                return home

    def workspace(self) -> Workspace:
        return Workspace(self.folder, self.settings.database_url)

    def issue_certificate(self, name: str = "server.pem") -> Path:
        """Done at every start and daily, so that the certificate neither expires nor lags behind a change of host."""
        from ldct_server.membership.certificate_authority import server_identity

        path = self.folder / name
        write_file(
            path,
            server_identity(self.settings.host, (self.folder / "authority.key").read_bytes()),
            private=True,
        )
        return path

    def dashboard_identity(self) -> Path:
        """Ours is kept for as long as it is good, since a browser's exception holds for one certificate."""
        from ldct_server.membership.certificate_authority import is_good_for

        if own := self.settings.dashboard_certificate:
            return self.folder / own
        path = self.folder / "dashboard.pem"
        return (
            path
            if path.exists() and is_good_for(self.settings.host, path.read_bytes())
            else self.issue_certificate(path.name)
        )

    def invite(self, store: Store, site: str, *, hours: float, replace: bool = False) -> Invitation:
        authority = (self.folder / "authority.pem").read_text()
        try:
            invitation = Invitation(url=self.settings.url, site=site, secret="", authority_pem=authority)
        except ValueError:
            raise FedctError(
                f"{site!r} cannot name a site. Use up to 63 letters, digits, spaces, dots, hyphens and underscores."
            ) from None
        if not 0 < hours <= _MAX_INVITATION_HOURS:
            raise FedctError(
                f"An invitation lasts more than 0 and at most {_MAX_INVITATION_HOURS} hours, not {hours}."
            )
        secret = store.sites.invite(site, valid_s=3600 * hours, replace=replace)
        return invitation.model_copy(update={"secret": secret})
