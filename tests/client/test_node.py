"""The DICOM node, against a real Orthanc."""

import io
import json
import time
from contextlib import ExitStack, contextmanager

import httpx
import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE

from benchmarks.ports import free_port
from ldct_client.dicom_node import queue as queue_module
from ldct_client.dicom_node.query_retrieve import Query, fetch
from ldct_client.dicom_node.queue import NodeQueue
from ldct_client.dicom_node.service import running_node
from ldct_client.opt_out.enforcement import watch_opt_outs
from ldct_client.opt_out.registry import opt_out
from ldct_core.errors import FedctError
from ldct_core.settings import write_toml
from ldct_imaging.archive.scan import scan
from ldct_imaging.dicom.derived import encode
from ldct_protocol.security.keys import new_key, private_pem
from ldct_server.membership.certificate_authority import new_authority
from tests.support.federation import site_home, write_model
from tests.support.programs import BIN, fedct, fedct_json, is_listening, require, running, wait_for
from tests.support.scans import anatomy, ct, files_in, plain_hu, save, write_pair


class Orthanc:
    def __init__(self, folder, node_port):
        self.program, self.folder = require("Orthanc", "orthanc", "/usr/sbin"), folder
        self.http_port, self.dicom_port = free_port(), free_port()
        self.api = httpx.Client(base_url=f"http://127.0.0.1:{self.http_port}", timeout=60)
        folder.mkdir()
        settings = {
            "StorageDirectory": str(folder),
            "IndexDirectory": str(folder),
            "HttpPort": self.http_port,
            "DicomPort": self.dicom_port,
            "DicomAet": "PACS",
            "RemoteAccessAllowed": False,
            "DicomAlwaysAllowStore": False,
            "DicomCheckModalityHost": True,
            "SyncStorageArea": False,
            "DicomModalities": {"node": ["FEDCT", "127.0.0.1", node_port]},
        }
        (folder / "orthanc.json").write_text(json.dumps(settings))

    @contextmanager
    def up(self):
        with running([self.program, self.folder / "orthanc.json"], self.folder / "log"):
            wait_for(lambda: is_listening(self.http_port) and is_listening(self.dicom_port))
            yield self

    def upload(self, contents):
        return [
            self.api.post("/instances", content=content).raise_for_status().json()["ID"]
            for content in contents
        ]

    def send(self, instances):
        self.api.post("/modalities/node/store", json=instances).raise_for_status()

    def counts(self):
        statistics = self.api.get("/statistics").json()
        return statistics["CountStudies"], statistics["CountSeries"], statistics["CountInstances"]

    def results(self):
        query = {"Level": "Instance", "Query": {"SeriesDescription": "*denoised*"}}
        found = self.api.post("/tools/find", json=query).json()
        return [pydicom.dcmread(io.BytesIO(self.api.get(f"/instances/{one}/file").content)) for one in found]


@pytest.fixture
def node_port():
    return free_port()


@pytest.fixture
def pacs(tmp_path, node_port):
    return Orthanc(tmp_path / "orthanc", node_port)


def configured(tmp_path, node_port, pacs_port=None, **node):
    (tmp_path / "data").mkdir()
    home = site_home(tmp_path / "home", tmp_path / "data", coordinator=f"https://127.0.0.1:{free_port()}")
    home.key_path.write_bytes(private_pem(new_key()))
    home.authority_path.write_bytes(new_authority()[0])
    callers = [{"ae_title": "SCANNER", "host": "localhost"}, {"ae_title": "ELSEWHERE", "host": "127.0.0.2"}]
    node |= {"address": "127.0.0.1", "port": node_port, "callers": callers}
    if pacs_port:
        node["pacs"] = {"ae_title": "PACS", "host": "127.0.0.1", "port": pacs_port}
    write_toml(home.settings_path, {"node": node})
    return home


@contextmanager
def scanner(port, title="SCANNER", called="FEDCT", address="127.0.0.1"):
    entity = AE(title)
    for sop_class in ("1.2.840.10008.1.1", uid.CTImageStorage, uid.SecondaryCaptureImageStorage):
        entity.add_requested_context(sop_class, uid.ExplicitVRLittleEndian)
    association = entity.associate("127.0.0.1", port, ae_title=called, bind_address=(address, 0))
    yield association
    association.release()


def series(count, **options):
    return [ct(anatomy(index), index=index, **options) for index in range(count)]


def store(port, datasets):
    with scanner(port) as association:
        return [association.send_c_store(dataset).Status for dataset in datasets]


def total(queue, state):
    return sum(one[state] for one in queue.series())


def test_only_listed_callers_get_in(tmp_path, node_port):
    home = configured(tmp_path, node_port)
    with running_node(home, home.settings().node):
        for options in (
            {"title": "STRANGER"},
            {"title": "ELSEWHERE"},
            {"called": "OTHER"},
            {"address": "127.0.0.3"},
        ):
            with scanner(node_port, **options) as association:
                assert not association.is_established, options
        for options in ({}, {"title": "ELSEWHERE", "address": "127.0.0.2"}):
            with scanner(node_port, **options) as association:
                assert association.send_c_echo().Status == 0


@pytest.mark.filterwarnings("ignore")
def test_a_uid_is_never_a_path_and_a_full_inbox_refuses(tmp_path, node_port):
    home = configured(tmp_path, node_port, inbox_gb=1.5e-5)
    with running_node(home, home.settings().node):
        assert store(node_port, [ct(SOPInstanceUID="../../../escaped"), ct(index=1)]) == [0, 0xA700]
    assert len(files_in(home.node_folder / "inbox")) == 1 and not list(tmp_path.rglob("escaped*"))


def test_instances_with_constant_uids_are_all_stored(tmp_path, node_port):
    home = configured(tmp_path, node_port)
    instances = series(3, SeriesInstanceUID="1.2.3", SOPInstanceUID="1.2.3")
    with running_node(home, home.settings().node):
        assert store(node_port, instances * 2) == [0] * 6
    assert len(files_in(home.node_folder / "inbox")) == 3


def list_inbox_patients(home):
    return sorted(pydicom.dcmread(path).PatientID for path in files_in(home.node_folder / "inbox"))


def test_opt_out_deletes_inbox_instances_and_drops_later_ones(tmp_path, node_port):
    home = configured(tmp_path, node_port)
    name = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Jörg"}
    report = ct(patient="A", series=2, SOPClassUID=uid.SecondaryCaptureImageStorage, **name)
    with running_node(home, home.settings().node):
        store(node_port, [ct(patient="A", **name), report, ct(patient="B")])
        assert "inbox: 2" in fedct("site", "opt-out", "Joerg Mueller", "--home", home.folder).stdout
        assert store(node_port, [ct(patient="A", series=3, **name)]) == [0]
    assert list_inbox_patients(home) == ["B"]
    queue = NodeQueue(home.node_folder)
    assert (total(queue, "waiting"), total(queue, "skipped")) == (1, 3)


def test_hand_edit_deletes_inbox_instances_under_linked_id(tmp_path, node_port):
    home = configured(tmp_path, node_port)
    save(ct(patient="A"), tmp_path / "data" / "first")
    save(ct(patient="A", series=2, PatientID="ER7", PatientName="Unknown"), tmp_path / "data" / "second")
    with watch_opt_outs(home) as opt_outs, running_node(home, home.settings().node, opt_outs):
        store(node_port, [ct(patient="ER7"), ct(patient="B")])
        write_toml(home.settings_path, {"opt_out": ["A"]})
        wait_for(lambda: len(files_in(home.node_folder / "inbox")) == 1)
        store(node_port, [ct(patient="ER7", series=2)])
    assert list_inbox_patients(home) == ["B"]


def pin_model(home, path):
    """Without its report, which has tests of its own."""
    return NodeQueue(home.node_folder).pin(path.read_bytes())


def test_a_series_comes_back_as_a_new_series_of_its_study(tmp_path, node_port, pacs, model):
    home = configured(tmp_path, node_port, pacs.dicom_port)
    pin_model(home, write_model(tmp_path / "model", seed=1))
    queue = NodeQueue(home.node_folder)
    scout = ct(series=9, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    with pacs.up(), running_node(home, home.settings().node):
        pacs.api.post("/modalities/node/echo", json={}).raise_for_status()
        sources = pacs.upload(map(encode, [*series(4), scout]))
        for _ in range(2):  # the second time it also forwards our results back
            pacs.send(pacs.api.get("/instances").json())
            wait_for(lambda: total(queue, "waiting") == 0)
            assert pacs.counts() == (1, 3, len(sources) + 4)
        results = sorted(pacs.results(), key=lambda result: result.InstanceNumber)
    assert (total(queue, "sent"), total(queue, "skipped")) == (4, 1)
    assert "localizer" in str(queue.series())
    for index, result in enumerate(results):
        assert abs(plain_hu(encode(result)) - model.denoise(anatomy(index))).max() <= 0.501


def test_the_queue_survives_an_outage_and_kills_with_nothing_lost_or_doubled(tmp_path, node_port, pacs):
    home = configured(tmp_path, node_port, pacs.dicom_port, retention_days=0)
    pin_model(home, write_model(tmp_path / "model", seed=1))
    daemon = [BIN / "fedct", "site", "start", "--home", home.folder]
    with running(daemon, tmp_path / "first.log") as process:
        wait_for(lambda: is_listening(node_port))
        assert store(node_port, series(60)) == [0] * 60
        wait_for(lambda: "The PACS PACS" in (tmp_path / "first.log").read_text())
        process.kill()
    assert fedct_json("site", "route", "status", "--home", home.folder)["series"][0]["waiting"] == 60
    with ExitStack() as stack:
        process = stack.enter_context(running(daemon, tmp_path / "second.log"))
        with pacs.up():
            wait_for(lambda: pacs.counts()[2] > 0)
            process.kill()
            process.wait()
            stack.enter_context(running(daemon, tmp_path / "third.log"))
            wait_for(lambda: is_listening(node_port))
        with pacs.up():
            wait_for(lambda: not files_in(home.node_folder / "inbox"))  # sent, and then past retention
            assert pacs.counts() == (1, 1, 60)
            sources = {result.SourceImageSequence[0].ReferencedSOPInstanceUID for result in pacs.results()}
    assert sources == {dataset.SOPInstanceUID for dataset in series(60)}


def test_a_pin_rolls_back_and_never_splits_a_series(tmp_path, node_port, pacs, monkeypatch):
    home = configured(tmp_path, node_port, pacs.dicom_port)
    queue = NodeQueue(home.node_folder)

    def models_after(datasets):
        store(node_port, datasets)
        wait_for(lambda: total(queue, "waiting") == 0)
        return sorted(
            (int(one.SeriesNumber), one.DerivationDescription.split()[4].rstrip(","))
            for one in pacs.results()
        )

    with pacs.up(), running_node(home, home.settings().node):
        old = pin_model(home, write_model(tmp_path / "old", seed=1))
        models_after(series(1))
        new = pin_model(home, write_model(tmp_path / "new", seed=2))
        assert models_after([ct(index=1), *series(1, series=2)]) == [(1001, old), (1001, old), (1002, new)]
        assert old in fedct("site", "route", "rollback", "--home", home.folder).stdout
        monkeypatch.setattr(queue_module, "SERIES_QUIET_S", 0)
        assert set(models_after(series(1, series=2))[2:]) == {(1002, new), (1002, old)}


def test_route_never_sends_patient_who_opted_out_while_it_was_stopped(tmp_path, node_port, pacs):
    home = configured(tmp_path, node_port, pacs.dicom_port)
    with running_node(home, home.settings().node):
        store(node_port, [ct(patient="A"), ct(patient="B")])
    write_toml(home.settings_path, {"opt_out": ["A"]})
    pin_model(home, write_model(tmp_path / "model"))
    with pacs.up(), running_node(home, home.settings().node):
        wait_for(lambda: total(NodeQueue(home.node_folder), "waiting") == 0)
        assert [result.PatientID for result in pacs.results()] == ["B"]
    assert list_inbox_patients(home) == ["B"]


def test_an_altered_model_is_never_used(tmp_path, node_port, pacs, caplog):
    home = configured(tmp_path, node_port, pacs.dicom_port)
    write_model(
        NodeQueue(home.node_folder).model_path(pin_model(home, write_model(tmp_path / "model"))), seed=5
    )
    with pacs.up(), running_node(home, home.settings().node):
        store(node_port, series(1))
        wait_for(lambda: "has been altered" in caplog.text)
        assert pacs.counts() == (0, 0, 0)


def test_retention_spares_only_what_a_route_still_owes(tmp_path):
    queue = NodeQueue(tmp_path / "node")
    for name in ("sent", "waiting"):
        queue.add("1.2", name, b"scan", limit_bytes=100)
    queue.settle(queue.due(1)[0], "sent")
    time.sleep(0.01)
    left = []
    for retention_s, keep_waiting in ((60, False), (0, True), (0, False)):
        queue.expire(retention_s, keep_waiting=keep_waiting)
        left.append(len(files_in(tmp_path / "node" / "inbox")))
    assert left == [2, 1, 0]


@pytest.mark.parametrize("daemon_runs", [False, True])
def test_fetch_fills_the_data_folder_and_not_the_route(tmp_path, node_port, pacs, daemon_runs):
    home = configured(tmp_path, node_port, pacs.dicom_port)
    write_toml(home.settings_path, {"opt_out": ["gone"]})
    write_pair(tmp_path / "source", StudyDate="20240301")
    for path in files_in(tmp_path / "source"):
        dataset = pydicom.dcmread(path)
        dataset.SeriesDescription = f"{path.parent.name} dose"
        dataset.save_as(path)
    others = [ct(patient="gone", StudyDate="20240302"), ct(patient="old", StudyDate="20100101")]
    with pacs.up(), ExitStack() as stack:
        if daemon_runs:
            stack.enter_context(running_node(home, home.settings().node))
        pacs.upload([*(path.read_bytes() for path in files_in(tmp_path / "source")), *map(encode, others)])

        def outcomes(*options):
            return sorted(
                one["outcome"] for one in fedct_json("site", "fetch", "--home", home.folder, *options)
            )

        assert outcomes("--patient", "P1", "--description", "LOW*", "--dry-run") == ["found"]
        assert not files_in(tmp_path / "data")
        assert outcomes("--since", "2024-01-01") == ["fetched", "fetched", "opted out"]
        assert outcomes("--patient", "P1") == ["already here"] * 2
    assert len(scan(tmp_path / "data").slice_pairs) == 4 and len(files_in(tmp_path / "data")) == 8
    assert not NodeQueue(home.node_folder).series()


def test_fetch_skips_linked_id_and_patient_who_opts_out_meanwhile(tmp_path, node_port, pacs):
    home = configured(tmp_path, node_port, pacs.dicom_port)
    save(ct(patient="A"), tmp_path / "data" / "first")
    save(ct(patient="A", series=2, PatientID="ER7"), tmp_path / "data" / "second")
    opt_out(home, ["A"])

    def opt_out_after_first_series(stage, completed_count, _total_count):
        if stage == "Fetching series" and files_in(tmp_path / "data" / "from-pacs"):
            opt_out(home, ["B", "C"])

    with pacs.up():
        pacs.upload(encode(ct(patient=name, StudyDate="20240301")) for name in ("ER7", "B", "C"))
        matches = fetch(home, Query(since="2024-01-01"), retrieve=True, progress=opt_out_after_first_series)
    assert sorted(match.outcome for match in matches) == ["fetched", "opted out", "opted out"]
    (path,) = files_in(tmp_path / "data" / "from-pacs")
    assert pydicom.dcmread(path).PatientID != "ER7"


def test_fetch_names_what_is_wrong(tmp_path, node_port):
    home = configured(tmp_path, node_port, free_port())
    with pytest.raises(FedctError, match="Narrow the query"):
        fetch(home, Query(), retrieve=True)
    with pytest.raises(FedctError, match="cannot be reached"):
        fetch(home, Query(patient_id="P1"), retrieve=True)
    with pytest.raises(FedctError, match="patient_id"):
        Query.checked({"patient_id": "*"}, source="The query")
