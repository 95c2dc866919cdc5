"""The sites of a simulation, each given as a data folder or as a settings file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ldct_client.governance.policy import Policy
from ldct_client.settings import SiteSettings
from ldct_core.errors import FedctError

_NO_BUDGET = 1e9


def read_site(path: Path) -> SiteSettings:
    """Whatever a real site's file says of its coordinator, its approvals, its policy and its PACS is left behind."""
    settings = (
        SiteSettings.load(path) if path.is_file() and path.suffix == ".toml" else SiteSettings(data=path)
    )
    if not settings.data.is_dir():
        fault = "is not a folder" if settings.data.exists() else "does not exist"
        raise FedctError(f"{settings.data} {fault}. Give a folder of DICOM files.")
    changes = {
        "data": settings.data.resolve(),
        "auto_approve": True,
        "coordinator": None,
        "node": None,
        "paused": False,
        "policy": Policy(epsilon=_NO_BUDGET),
    }
    return settings.model_copy(update=changes)


def name_sites(paths: Sequence[Path]) -> dict[str, SiteSettings]:
    """Name each site as its file does, or after its folder, and check that no two share data."""
    sites = list(map(read_site, paths))
    for index, site in enumerate(sites):
        for other in sites[:index]:
            if site.data.is_relative_to(other.data) or other.data.is_relative_to(site.data):
                raise FedctError(
                    f"The sites {other.data} and {site.data} overlap. Give each site its own folder."
                )
    names = [site.name or site.data.name.encode(errors="replace").decode() for site in sites]
    counts = Counter(names)
    return {
        name if counts[name] == 1 else f"{name} ({number})": site
        for number, (name, site) in enumerate(zip(names, sites, strict=True), 1)
    }
