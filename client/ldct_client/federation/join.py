"""Join a federation: make a key, catalogue the data and spend the invitation."""

from pathlib import Path

import httpx

from ldct_client.data.catalogue import Catalogue, update_catalogue
from ldct_client.governance.audit_log import AuditLog
from ldct_client.home import SiteHome
from ldct_client.settings import SiteSettings
from ldct_core.atomic_files import new_private_folder, write_file
from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_protocol.schemas.invitation import ENROL_PATH, Enrolment, Invitation
from ldct_protocol.security.keys import fingerprint, new_key, private_pem, public_pem
from ldct_protocol.security.tls import explain_connection_failure, pinned_context

_DEADLINE_S = 20


def join(
    invitation: Invitation,
    folder: Path,
    data: Path,
    *,
    auto_approve: bool,
    evaluate_only: bool = False,
    progress: Progress = silent,
) -> Catalogue:
    """The invitation is spent last, so it is still good after any failure here."""
    settings = SiteSettings(
        name=invitation.site,
        coordinator=invitation.url,
        data=data.resolve(),
        auto_approve=auto_approve,
        evaluate_only=evaluate_only,
    )
    key = new_key()
    with (
        new_private_folder(folder),
        httpx.Client(verify=pinned_context(invitation.authority_pem), timeout=_DEADLINE_S) as client,
    ):
        home = SiteHome.create(folder, settings)
        write_file(home.key_path, private_pem(key), private=True)
        write_file(home.authority_path, invitation.authority_pem.encode())
        _post(client, invitation, None)  # a firewall should show now, not after an hour of cataloguing
        catalogue = update_catalogue(home, settings, progress=progress)
        catalogue.archive.require_series()
        public = public_pem(key.public_key())
        AuditLog(home).record(
            "sent", message={"kind": "enrolment", "key": fingerprint(public)}, to=invitation.url
        )
        response = _post(client, invitation, Enrolment(secret=invitation.secret, public_key_pem=public))
        if response.status_code == httpx.codes.FORBIDDEN:
            raise FedctError(str(response.json()["detail"]))
        if not response.is_success:
            raise FedctError(
                f"The coordinator at {invitation.url} answered {response.status_code}. See its log."
            )
    return catalogue


def _post(client: httpx.Client, invitation: Invitation, enrolment: Enrolment | None) -> httpx.Response:
    try:
        return client.post(invitation.url + ENROL_PATH, json=enrolment.model_dump() if enrolment else {})
    except httpx.HTTPError as error:
        raise FedctError(
            f"{explain_connection_failure(invitation.url, error)[0]} The invitation was not used."
        ) from None
