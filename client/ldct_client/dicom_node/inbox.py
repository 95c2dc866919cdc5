"""Delete opted-out patients' instances from the node's inbox."""

from pathlib import Path

from ldct_client.dicom_node.queue import NodeQueue
from ldct_client.home import SiteHome
from ldct_client.opt_out.filter import OptOutFilter, decode_patient_header
from ldct_imaging.archive.series import OPTED_OUT
from ldct_imaging.dicom.element_parser import TRANSFER_SYNTAX, read_elements
from ldct_imaging.dicom.patient_header import PATIENT_TAGS
from ldct_imaging.errors import UnusableFileError


def is_opted_out(path: Path, opt_outs: OptOutFilter) -> bool:
    """Return whether the DICOM file at `path`, of any SOP class, belongs to an opted-out patient."""
    try:
        with path.open("rb", buffering=0) as file:
            values = read_elements(file, path.stat().st_size, {*PATIENT_TAGS, TRANSFER_SYNTAX}).values
    except FileNotFoundError, UnusableFileError:  # expired meanwhile, or damaged since it was received
        return False
    return opt_outs.matches_patient(decode_patient_header(values))


def purge_inbox(home: SiteHome, opt_outs: OptOutFilter) -> int:
    """Delete the instances that match `opt_outs`, whatever their state, and return their count."""
    if not home.node_folder.is_dir():
        return 0
    queue = NodeQueue(home.node_folder)
    names = [path.stem for path in queue.list_files() if is_opted_out(path, opt_outs)]
    queue.discard_instances(names, OPTED_OUT)
    return len(names)
