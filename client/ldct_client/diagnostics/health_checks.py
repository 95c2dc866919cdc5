"""Find out, in plain words, whatever would keep a site from taking part."""

import shutil
import socket
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx
import torch

from ldct_client.data.catalogue import Catalogue, update_catalogue
from ldct_client.data.catalogue_summary import summarise
from ldct_client.data.patient_notes import format_opt_out_warning, match_opt_outs
from ldct_client.home import SiteHome
from ldct_client.settings import SiteSettings
from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_models.device import choose_device
from ldct_protocol.flower.fleet_client import clock_complaint
from ldct_protocol.schemas.invitation import ENROL_PATH
from ldct_protocol.security.keys import fingerprint, public_pem
from ldct_protocol.security.tls import explain_connection_failure, pinned_context

_DEADLINE_S = 10
_LEAST_FREE_GB = 1


class Finding(NamedTuple):
    name: str
    ok: bool
    detail: str
    warning: bool = False
    """Whether it needs attention although it does not keep the site from taking part."""


def check_site(home: SiteHome, progress: Progress = silent) -> list[Finding]:
    """Safe beside a running daemon: it opens no session, and sends nothing about the site."""
    home.settings()
    return [
        _attempt("key", lambda: _key(home)),
        *_connection(home),
        *_check_data(home, progress),
        _attempt("device", _device),
        _attempt("disk", lambda: _disk(home)),
    ]


def _attempt(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, check())
    except (FedctError, OSError) as error:
        return Finding(name, False, str(error))


def _key(home: SiteHome) -> str:
    return f"Its fingerprint is {fingerprint(public_pem(home.key().public_key()))}."


def _connection(home: SiteHome) -> Iterator[Finding]:
    """Each step needs the one before, so it ends at the first that fails."""
    if (url := home.settings().coordinator) is None:
        return
    host, proxies = httpx.URL(url).host, getproxies()
    proxy = None if proxy_bypass(host) else proxies.get("https") or proxies.get("all")
    if proxy:
        # The address alone: the setting may hold a password.
        yield Finding(
            "proxy", True, f"{proxy.rpartition('@')[2]} carries the connection, and looks up {host}."
        )
    else:
        yield Finding("proxy", True, "None is used. If the hospital needs one, set HTTPS_PROXY.")
        try:
            yield Finding("name lookup", True, f"{host} is {socket.getaddrinfo(host, None)[0][4][0]}.")
        except socket.gaierror as error:
            yield Finding("name lookup", False, f"{host} cannot be looked up ({error.strerror}).")
            return
    try:
        tls = pinned_context(home.authority_path.read_text("latin-1"))
        response = httpx.post(url + ENROL_PATH, json={}, verify=tls, timeout=_DEADLINE_S)
    except (FedctError, OSError) as error:
        yield Finding("certificate", False, str(error))
    except httpx.HTTPError as error:
        complaint, is_the_certificate = explain_connection_failure(url, error)
        yield Finding("certificate" if is_the_certificate else "connection", False, complaint)
    else:
        yield Finding("certificate", True, f"{url} is the coordinator that invited this site.")
        skew = clock_complaint(response)
        yield Finding("clock", skew is None, skew or "It agrees with the coordinator's.")


def _check_data(home: SiteHome, progress: Progress) -> Iterator[Finding]:
    settings = home.settings()
    try:
        catalogue = update_catalogue(home, settings, progress=progress)
    except (FedctError, OSError) as error:
        yield Finding("data", False, str(error))
        return
    yield _attempt("data", lambda: _describe_data(catalogue, settings))
    if matches := match_opt_outs(catalogue.archive, settings.opt_out):
        # A list may rightly name patients who have no scans here, so an unmatched entry is not a failure.
        warning = format_opt_out_warning(matches)
        detail = warning or f"Each entry matches a patient. Entries: {len(matches)}."
        yield Finding("opt-outs", True, detail, warning=bool(warning))


def _describe_data(catalogue: Catalogue, settings: SiteSettings) -> str:
    catalogue.archive.require_series()
    summary = summarise(*catalogue, settings)
    if not summary["methods"]:
        raise FedctError(f"No method can train on {settings.data}. 'fedct scan --home' shows why.")
    return f"Patients: {summary['patients']}. Methods: {', '.join(summary['methods'])}."


def _device() -> str:
    if (device := choose_device()).type == "cuda":
        return f"Training uses {torch.cuda.get_device_name(device)}."
    if device.type == "cpu" and torch.version.cuda is None and shutil.which("nvidia-smi"):
        return "Training uses the CPU. There is an NVIDIA driver, but this build of torch has no CUDA."
    return f"Training uses the {device.type.upper()}."


def _disk(home: SiteHome) -> str:
    free_gb, cache_gb = shutil.disk_usage(home.folder).free / 1e9, home.settings().cache_gb
    if free_gb < _LEAST_FREE_GB:
        raise FedctError(f"{home.folder} has only {free_gb:.1f} GB free.")
    return f"{free_gb:.0f} GB are free, and the cache may grow to {cache_gb:g} GB."
