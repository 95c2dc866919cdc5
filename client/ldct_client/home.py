"""A site's home folder. All of it stays at the site."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

from ldct_client.settings import SiteSettings
from ldct_core.errors import FedctError
from ldct_core.settings import write_toml

if TYPE_CHECKING:
    from ldct_protocol.security.keys import PrivateKey

_SETTINGS_FILE = "site.toml"


class SiteHome:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.settings_path = self.folder / _SETTINGS_FILE
        self.key_path = self.folder / "site.key"
        self.authority_path = self.folder / "authority.pem"
        self.audit_path = self.folder / "audit.jsonl"
        self.privacy_path = self.folder / "privacy.json"
        self.catalogue_path = self.folder / "catalogue.db"
        self.cache_folder = self.folder / "cache"
        self.jobs_folder = self.folder / "jobs"
        self.models_folder = self.folder / "models"
        self.node_folder = self.folder / "node"
        if not self.exists(folder):
            raise FedctError(f"{folder} is not a site's home. Make one with 'fedct site join'.")

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / _SETTINGS_FILE).is_file()

    @classmethod
    def create(cls, folder: Path, settings: SiteSettings) -> Self:
        if folder.resolve().is_relative_to(settings.data):
            raise FedctError(
                f"The home {folder} lies in the data folder, which is only ever read. Choose another."
            )
        shown = {"format_version", "name", "coordinator", "data", "auto_approve", "cache_gb", "opt_out"}
        values = settings.model_dump(mode="json", include=shown, exclude_none=True)
        write_toml(folder / _SETTINGS_FILE, values | settings.model_dump(mode="json", exclude_defaults=True))
        return cls(folder)

    def key(self) -> PrivateKey:
        from ldct_protocol.security.keys import load_private  # most commands do without cryptography

        try:
            return load_private(self.key_path.read_bytes())
        except FileNotFoundError, ValueError:
            fault = "is damaged" if self.key_path.exists() else "is gone, as after 'fedct site leave'"
            raise FedctError(f"{self.key_path} {fault}. Ask the coordinator for a new invitation.") from None

    def set_paused(self, *, paused: bool) -> None:
        self.settings()
        write_toml(self.settings_path, {"paused": paused})

    def get_settings_signature(self) -> tuple[int, int, int]:
        """Return a value that changes whenever `site.toml` is edited or replaced."""
        status = self.settings_path.stat()
        return status.st_ino, status.st_size, status.st_ctime_ns

    def settings(self) -> SiteSettings:
        """Read afresh each time, so that an edit takes effect without a restart."""
        return SiteSettings.load(self.settings_path)
