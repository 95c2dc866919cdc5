"""What we assume of Flower's Fleet routes, and the checks around them, over real TLS."""

import base64
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from benchmarks.ports import free_port
from ldct_core.errors import FedctError
from ldct_protocol.flower import ClientApp, Message, fleet_client, fleet_endpoint, fleet_middleware
from ldct_protocol.flower.base_grid import online_sites
from ldct_protocol.flower.fleet_client import FleetLink
from ldct_protocol.flower.serialisation import pack, to_record, unpack_instruction
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.invitation import ENROL_PATH
from ldct_protocol.schemas.messages import Absent, Action, Instruction, Kept
from ldct_protocol.security.keys import new_key, public_pem
from ldct_protocol.security.tls import pinned_context
from ldct_server import asgi_server as serving
from ldct_server.coordinator import serving_fleet
from ldct_server.home import ServerHome, ServerSettings
from ldct_server.membership.certificate_authority import new_authority
from ldct_server.rounds.broadcast import Exchange
from tests.support.federation import JOB_ID, tiny_job
from tests.support.programs import wait_for

WEIGHTS = np.arange(20_000, dtype=np.float32)


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setattr(fleet_endpoint, "LONG_POLL_S", 0.5)
    home = ServerHome.create(
        tmp_path / "s", ServerSettings(host="127.0.0.1", port=free_port(), dashboard_port=1)
    )
    url, tls = home.settings.url, pinned_context((home.folder / "authority.pem").read_text())
    with ExitStack() as stack:
        store = stack.enter_context(home.workspace()).store
        grid = stack.enter_context(serving_fleet(home, store))
        http = stack.enter_context(httpx.Client(base_url=url, verify=tls))
        pool = stack.enter_context(ThreadPoolExecutor(1))

        def connect(key):
            link = FleetLink(url, tls, key)
            client = stack.enter_context(link.connect())
            return SimpleNamespace(
                key=key,
                link=link,
                client=client,
                receive=lambda: link.receive(client),
                send=lambda reply: link.send(client, reply),
            )

        def join(name):
            key, secret = new_key(), home.invite(store, name, hours=1, replace=True).secret
            http.post(
                ENROL_PATH, json={"secret": secret, "public_key_pem": public_pem(key.public_key())}
            ).raise_for_status()
            return connect(key)

        def ask(*names, deadline_s=20):
            instruction = Instruction(job_id=JOB_ID, job=tiny_job(round_deadline_s=deadline_s))
            sites = {name: online_sites(grid)[name] for name in names}
            return pool.submit(
                Exchange(
                    grid,
                    Action.KEEP,
                    instruction,
                    sites,
                    (Kept,),
                    to_record(WEIGHTS),
                    reply_bytes=WEIGHTS.nbytes,
                ).run
            )

        yield SimpleNamespace(
            home=home, grid=grid, http=http, join=join, connect=connect, ask=ask, url=url, tls=tls
        )


def kept(instruction, arrays=None):
    return Message(pack(Kept(), arrays), reply_to=instruction)


def test_content_travels_inside_the_message_and_nothing_is_left_behind(fleet):
    site = fleet.join("a")
    for _ in range(3):
        answers = fleet.ask("a")
        instruction = site.receive()
        assert (unpack_instruction(instruction)[1] == WEIGHTS).all()
        site.send(kept(instruction, to_record(WEIGHTS)))
        assert answers.result() == {"a": Kept()}
    state = fleet.grid.state
    assert (state.num_message_ins(), state.num_message_res(), len(state.object_store)) == (0, 0, 0)


@pytest.mark.parametrize(
    "path",
    ["/", "/docs", "/api/status", "/v1/control/start-run", "/v1/fleet/pull-object", "/v1/fleet/push-object",
     "/v1/fleet/get-fab", "/v1/fleet/get-run", "/v1/fleet/register-node", "/v1/fleet/unregister-node"],
)  # fmt: skip
def test_the_sites_port_serves_nothing_else(fleet, path):
    assert {fleet.http.get(path).status_code, fleet.http.post(path).status_code} == {404}


def test_size_is_checked_before_parsing(fleet):
    assert fleet.http.post(ENROL_PATH, content=bytes(20_000)).status_code == 413
    assert fleet.http.post(ENROL_PATH, content=iter([b"{}"])).status_code == 411
    site = fleet.join("a")
    answers = fleet.ask("a")
    instruction = site.receive()
    with pytest.raises(httpx.HTTPStatusError, match="413"):
        site.send(kept(instruction, to_record(np.tile(WEIGHTS, 2))))
    site.send(kept(instruction))
    assert answers.result() == {"a": Kept()}


def test_a_stranger_and_a_replaced_key_are_refused(fleet):
    old = fleet.join("a")
    fleet.join("a")
    for key in (new_key(), old.key):
        with pytest.raises(FedctError, match="does not know this site's key"):
            FleetLink(fleet.url, fleet.tls, key).serve(ClientApp(), lambda: False)


def test_a_revoked_site_is_shut_out_in_the_middle_of_a_round(fleet):
    site = fleet.join("a")
    answers = fleet.ask("a")
    instruction = site.receive()
    with fleet.home.workspace() as workspace:
        workspace.store.sites.revoke("a")
        with pytest.raises(FedctError, match="no site 'a'"):
            workspace.store.sites.revoke("a")
    assert answers.result(10) == {"a": Absent(why=Absence.OFFLINE)}
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        site.send(kept(instruction))
    with pytest.raises(FedctError, match="does not know this site's key"):
        FleetLink(fleet.url, fleet.tls, site.key).serve(ClientApp(), lambda: False)


def test_a_wrong_certificate_is_named(fleet):
    for url, tls in (
        (fleet.url, pinned_context(new_authority()[0].decode())),
        (fleet.url.replace("127.0.0.1", "localhost"), fleet.tls),
    ):
        with pytest.raises(FedctError, match="not from the coordinator that invited"):
            FleetLink(url, tls, new_key()).serve(ClientApp(), lambda: False)
    assert fleet.tls.verify_mode == ssl.CERT_REQUIRED and len(fleet.tls.get_ca_certs()) == 1


def test_a_fast_clock_is_named(fleet, monkeypatch):
    site = fleet.join("a")
    monkeypatch.setattr(
        "flwr.supernode.node_auth_http_interceptor.now", lambda: datetime.now(UTC) + timedelta(seconds=60)
    )
    monkeypatch.setattr(fleet_client, "time", SimpleNamespace(time=lambda: time.time() + 60))
    with pytest.raises(httpx.HTTPStatusError) as caught:
        site.receive()
    assert "s ahead of the coordinator" in site.link._explain(caught.value)[0]


def test_a_site_can_neither_read_nor_answer_for_another(fleet):
    asked, other = fleet.join("a"), fleet.join("b")
    answers = fleet.ask("a")
    instruction = asked.receive()
    assert other.receive() is None
    other.send(Message(pack(Absent(why=Absence.REJECTED)), reply_to=instruction))
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        asked.link.receive(other.client)
    asked.send(kept(instruction))
    assert answers.result() == {"a": Kept()}


def test_a_site_cannot_instruct_another(fleet):
    first, second = fleet.join("a"), fleet.join("b")
    answers = fleet.ask("a")
    instruction = first.receive()
    forged = Message(instruction.content, online_sites(fleet.grid)["b"], "train")
    forged.metadata.__dict__["_run_id"] = instruction.metadata.run_id
    first.send(forged)
    assert fleet.grid.state.num_message_ins() == 1 and second.receive() is None
    first.send(kept(instruction))
    assert answers.result() == {"a": Kept()}


def test_a_restarted_site_gets_its_open_instruction_again(fleet):
    before = fleet.join("a")
    answers = fleet.ask("a")
    lost = before.receive()
    after = fleet.connect(before.key)
    again = after.receive()
    assert again.metadata.message_id == lost.metadata.message_id
    after.send(kept(again))
    assert answers.result() == {"a": Kept()}


def test_a_late_reply_is_dropped(fleet):
    site = fleet.join("a")
    answers = fleet.ask("a", deadline_s=1)
    stale = site.receive()
    assert answers.result() == {"a": Absent(why=Absence.LATE)}
    answers = fleet.ask("a")
    fresh = site.receive()
    site.send(Message(pack(Absent(why=Absence.FAILED)), reply_to=stale))
    site.send(kept(fresh))
    assert answers.result() == {"a": Kept()}


def test_a_site_that_leaves_is_not_waited_for(fleet):
    link = FleetLink(fleet.url, fleet.tls, fleet.join("a").key)
    with link.connect() as client:
        answers = fleet.ask("a", deadline_s=3600)
        link.receive(client)
    assert answers.result(30) == {"a": Absent(why=Absence.OFFLINE)}


def test_a_site_stops_even_if_its_app_swallowed_the_interrupt(fleet):
    signalled = []

    def app(instruction, context):
        signalled.append(True)
        return kept(instruction)

    link = FleetLink(fleet.url, fleet.tls, fleet.join("a").key)
    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(link.serve, app, lambda: bool(signalled))
        wait_for(lambda: link._node)
        fleet.ask("a").result()
        serving.result(20)
    assert not online_sites(fleet.grid)


def test_a_run_that_flower_ended_is_replaced(fleet):
    site = fleet.join("a")
    for _ in range(2):
        answers = fleet.ask("a")
        site.send(kept(site.receive()))
        assert answers.result() == {"a": Kept()}
        assert fleet.grid.state.stop_run(fleet.grid.run.run_id)


def test_a_public_key_alone_buys_no_room_and_a_flood_spares_the_sites(fleet):
    site = fleet.join("a")
    answers = fleet.ask("a")
    instruction = site.receive()
    borrowed = {
        fleet_middleware.FLEET_HTTP_PUBLIC_KEY_HEADER: base64.b64encode(
            public_pem(site.key.public_key()).encode()
        )
    }
    assert (
        fleet.http.post("/v1/fleet/push-messages", content=bytes(30_000), headers=borrowed).status_code == 409
    )
    codes = (fleet.http.post(ENROL_PATH, json={}, headers=borrowed).status_code for _ in range(2000))
    assert 429 in codes
    site.send(kept(instruction))
    assert answers.result() == {"a": Kept()}


def test_the_certificate_is_renewed_under_a_running_site(request, monkeypatch):
    monkeypatch.setattr(serving, "RENEW_EVERY_S", 0.2)
    fleet = request.getfixturevalue("fleet")
    key, address = fleet.join("a").key, ("127.0.0.1", fleet.home.settings.port)
    first = ssl.get_server_certificate(address)
    wait_for(lambda: ssl.get_server_certificate(address) != first)
    assert fleet.connect(key).receive() is None
