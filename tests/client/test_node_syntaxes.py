from pydicom import uid
from pynetdicom import AE

from benchmarks.ports import free_port
from ldct_client.dicom_node.service import running_node
from tests.client.test_node import configured
from tests.support.dicom_factories import compress_as_htj2k
from tests.support.scans import anatomy, ct, files_in, image_of


def test_node_stores_a_decodable_htj2k_instance(tmp_path):
    port = free_port()
    home = configured(tmp_path, port)
    entity = AE("SCANNER")
    entity.add_requested_context(uid.CTImageStorage, uid.HTJ2KLossless)
    with running_node(home, home.settings().node):
        association = entity.associate("127.0.0.1", port, ae_title="FEDCT")
        status = association.send_c_store(compress_as_htj2k(ct(PixelRepresentation=0), uid.HTJ2KLossless))
        association.release()
    assert status.Status == 0
    (path,) = files_in(home.node_folder / "inbox")
    assert (image_of(path).hu == anatomy()).all()
