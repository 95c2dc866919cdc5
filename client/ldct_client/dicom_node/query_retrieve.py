"""Query the PACS for CT series, and retrieve them into the data folder (study root C-FIND and C-MOVE)."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import date
from pathlib import Path
from typing import Literal

from pydantic import Field
from pydicom import Dataset
from pynetdicom.association import Association

from ldct_client.data.catalogue import update_catalogue
from ldct_client.dicom_node.association import SUCCESS, calling, new_entity, pacs_of
from ldct_client.dicom_node.queue import NodeQueue, safe_name
from ldct_client.dicom_node.storage_scp import PortTakenError, receiving
from ldct_client.home import SiteHome
from ldct_client.opt_out.filter import OptOutFilter
from ldct_client.settings import NodeSettings, SiteSettings
from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_core.settings import Settings
from ldct_imaging.archive.selection import like
from ldct_imaging.archive.series import OPTED_OUT
from ldct_imaging.dicom.derived import DENOISED_LABEL
from ldct_imaging.dicom.patient_header import PatientHeader

FETCH_FOLDER = "from-pacs"
MAX_MATCHES = 10_000

_FIND = "1.2.840.10008.5.1.4.1.2.2.1"
_MOVE = "1.2.840.10008.5.1.4.1.2.2.2"
_PENDING = (0xFF00, 0xFF01)
_UNKNOWN_DESTINATION = 0xA801
_SERIES_DEADLINE_S = 1800
_LITERAL = r"^[^*?\\]*$"  # a PACS would read these as wildcards and lists, and return other patients


class Query(Settings):
    patient_id: str = Field("", max_length=64, pattern=_LITERAL)
    accession: str = Field("", max_length=16, pattern=_LITERAL)
    since: date | None = None
    until: date | None = None
    description: str = Field("*", max_length=200)
    """A pattern for the series description."""


class Match(Settings):
    patient_id: str
    study_date: str
    description: str
    study_uid: str
    series_uid: str
    instances: int | None
    outcome: Literal["found", "opted out", "already here", "fetched", "failed"] = "found"
    reason: str = ""


def fetch(home: SiteHome, query: Query, *, retrieve: bool, progress: Progress = silent) -> list[Match]:
    """Run again to resume. New files go under `FETCH_FOLDER`, and no file is ever replaced."""
    settings = home.settings()
    node = settings.node
    if node is None:
        raise FedctError(f"{home.settings_path} has no [node] table, so the DICOM node is off.")
    if not (query.patient_id or query.accession or query.since):
        raise FedctError("Narrow the query with a patient, an accession number or a first date.")
    if not settings.data.is_dir():
        raise FedctError(f"The data folder {settings.data} does not exist.")
    opt_outs = OptOutFilter(home)
    if settings.opt_out:
        opt_outs.link_patients(update_catalogue(home, settings, progress=progress).archive)
    candidates = _find(settings, node, query, opt_outs)
    matches = [match for match, _ in candidates]
    if not retrieve:
        return matches
    queue = NodeQueue(home.node_folder)
    start_time = time.time()
    with ExitStack() as stack:
        with suppress(PortTakenError):  # the daemon listens, and stores them for us
            stack.enter_context(receiving(node, queue, opt_outs, lambda: None))
        for index, (match, patient) in enumerate(candidates):
            # A patient may opt out while earlier series, or this one, are retrieved.
            if match.outcome == "found" and not opt_outs.matches_patient(patient):
                matches[index] = _retrieve(match, _folder(settings, match), node, queue)
            if match.outcome == "found" and (
                opt_outs.matches_patient(patient)
                or queue.has_skipped(match.series_uid, OPTED_OUT, start_time)
            ):
                matches[index] = match.model_copy(update={"outcome": "opted out"})
            progress("Fetching series", index + 1, len(matches))
    return matches


def _folder(settings: SiteSettings, match: Match) -> Path:
    return settings.data / FETCH_FOLDER / safe_name(match.series_uid)


def _held(folder: Path) -> int:
    return sum(1 for _ in folder.glob("*.dcm"))


def _find(
    settings: SiteSettings, node: NodeSettings, query: Query, opt_outs: OptOutFilter
) -> list[tuple[Match, PatientHeader]]:
    dates = "-".join(f"{day:%Y%m%d}" if day else "" for day in (query.since, query.until))
    entity = new_entity(node)
    entity.add_requested_context(_FIND)
    matches = []
    with calling(entity, pacs_of(node)) as association:
        studies = _ask(
            association,
            "STUDY",
            PatientID=query.patient_id,
            AccessionNumber=query.accession,
            StudyDate=dates if dates != "-" else "",
            ModalitiesInStudy="CT",
            PatientName="",
            IssuerOfPatientID="",
            StudyInstanceUID="",
        )
        for study in list(studies):
            patient = PatientHeader.from_dataset(study)
            found = _ask(
                association,
                "SERIES",
                StudyInstanceUID=study.StudyInstanceUID,
                Modality="CT",
                SeriesInstanceUID="",
                SeriesDescription="",
                NumberOfSeriesRelatedInstances="",
            )
            for series in found:
                match = Match(
                    patient_id=patient.patient_id,
                    study_date=str(study.get("StudyDate") or ""),
                    description=str(series.get("SeriesDescription") or ""),
                    study_uid=study.StudyInstanceUID,
                    series_uid=series.SeriesInstanceUID,
                    instances=series.get("NumberOfSeriesRelatedInstances") or None,
                )
                if opt_outs.matches_patient(patient):
                    match = match.model_copy(update={"outcome": "opted out"})
                elif match.instances and _held(_folder(settings, match)) >= match.instances:
                    match = match.model_copy(update={"outcome": "already here"})
                if like(match.description, query.description) and not match.description.endswith(
                    DENOISED_LABEL
                ):
                    matches.append((match, patient))
    return matches


def _identifier(level: str, keys: dict[str, str]) -> Dataset:
    identifier = Dataset()
    if not all(value.isascii() for value in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    identifier.QueryRetrieveLevel = level
    for keyword, value in keys.items():
        setattr(identifier, keyword, value)
    return identifier


def _ask(association: Association, level: str, **keys: str) -> Iterator[Dataset]:
    for count, (status, found) in enumerate(association.send_c_find(_identifier(level, keys), _FIND)):
        code = status.get("Status")
        if code in _PENDING and found is not None:
            if count >= MAX_MATCHES:
                raise FedctError(f"The query has over {MAX_MATCHES:,} matches. Narrow it.")
            yield found
        elif code != SUCCESS:
            raise FedctError(
                f"The PACS {'broke off' if code is None else f'answered status {code:04X} to'} the query."
            )


def _retrieve(match: Match, folder: Path, node: NodeSettings, queue: NodeQueue) -> Match:
    entity = new_entity(node)
    entity.dimse_timeout = entity.network_timeout = _SERIES_DEADLINE_S  # a PACS need not report as it goes
    entity.add_requested_context(_MOVE)
    identifier = _identifier(
        "SERIES", {"StudyInstanceUID": match.study_uid, "SeriesInstanceUID": match.series_uid}
    )
    # If this command is killed, the PACS goes on sending, and those files must not be taken for the route's.
    queue.expect(match.series_uid, folder, for_s=_SERIES_DEADLINE_S)
    code = None
    with calling(entity, pacs_of(node)) as association:
        for status, _ in association.send_c_move(identifier, node.ae_title, _MOVE):
            code = status.get("Status")
    if code is not None:
        queue.expect(match.series_uid, folder, for_s=0)
    if code == _UNKNOWN_DESTINATION:
        raise FedctError(f"The PACS does not know the destination {node.ae_title}. Have it registered there.")
    held = _held(folder)
    if code == SUCCESS and held >= (match.instances or 1):
        return match.model_copy(update={"outcome": "fetched", "instances": held})
    answer = "no answer" if code is None else f"status {code:04X}"
    reason = f"{held} of {match.instances or 'its'} instances arrived, with {answer} from the PACS"
    return match.model_copy(update={"outcome": "failed", "reason": reason})
