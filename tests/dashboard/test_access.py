"""Who gets in, and what they may do."""

import json
import re

import httpx
import pytest
from argon2 import PasswordHasher
from sqlalchemy import text

from ldct_core.errors import FedctError
from ldct_protocol.security.tls import pinned_context
from ldct_server.dashboard.app import serving_run
from ldct_server.home import ServerSettings
from ldct_server.membership.certificate_authority import server_identity
from ldct_server.store.accounts import NewUser
from tests.support.federation import add_job, tiny_job

PASSWORD = "a long caf\N{LATIN SMALL LETTER E WITH ACUTE} password"


def calls(dashboard, job):
    """Every call in the OpenAPI document, with something in each gap of its path."""
    paths = dashboard.admin.get("api/openapi.json").json()["paths"]
    gaps = {"job_id": job, "order": "cancel", "name": "admin", "index": "0", "round": "1"}
    found = [(method.upper(), path.format_map(gaps)) for path, methods in paths.items() for method in methods]
    assert len(found) > 20
    return found


def add_user(dashboard, name="ada", role="admin", **changes):
    dashboard.admin.post(
        "api/users", json={"name": name, "role": role, "password": PASSWORD} | changes
    ).raise_for_status()


def sign_in(client, name="ada", password=PASSWORD, **options):
    return client.post("api/sign-in", json={"name": name, "password": password}, **options)


def test_without_a_login_only_sign_in_health_and_static_files_answer(dashboard):
    others = [
        ("GET", path)
        for path in ("/api/openapi.json", "/docs", "/nothing", "/static", "/static/%2e%2e/pages/index.html")
    ]
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer"}):
        answered = {
            path
            for method, path in calls(dashboard, add_job(dashboard.store, tiny_job())) + others
            if dashboard.stranger.request(method, path, headers=headers).status_code not in (401, 404)
        }
        assert answered == {"/api/sign-in", "/health"}
    assert dashboard.stranger.get("/").headers["location"] == "sign-in"
    assert all(dashboard.stranger.get(path).is_success for path in ("sign-in", "health", "static/main.js"))
    assert "set-cookie" not in dashboard.stranger.get("sign-in?key=").headers
    assert dashboard.stranger.get("health", headers={"host": "rebound.example"}).status_code == 400


def test_a_viewer_can_change_nothing(dashboard):
    job = add_job(dashboard.store, tiny_job())
    before = list(dashboard.store.audit.lines())
    changes = [call for call in calls(dashboard, job) if call[0] != "GET" and "/sign-" not in call[1]]
    assert {dashboard.viewer.request(*call, json={}).status_code for call in changes} == {403}
    assert {dashboard.viewer.get(path).status_code for path in ("api/users", "api/tokens")} == {403}
    assert list(dashboard.store.audit.lines()) == before
    assert dashboard.viewer.get(f"api/jobs/{job}").json()["job"]["state"] == "queued"


def test_a_session_needs_its_csrf_token_and_ends_with_signing_out(serve, database_url):
    dashboard = serve(database_url=database_url)
    browser = dashboard.stranger
    add_user(dashboard)
    assert sign_in(browser, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    cookie = sign_in(browser, "Ada", PASSWORD.replace("\xe9", "e\u0301")).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    csrf = {"X-CSRF-Token": browser.get("api/session").json()["csrf_token"]}
    for headers, expected in (({}, 403), ({"X-CSRF-Token": "0" * 64}, 403), (csrf, 201)):
        assert browser.post("api/jobs", json={}, headers=headers).status_code == expected
    assert json.loads(list(dashboard.store.audit.lines())[-1])["by"] == "ada"
    assert browser.delete("api/users/ada", headers=csrf).status_code == 409
    browser.post("api/sign-out", headers=csrf).raise_for_status()
    assert browser.get("api/status", headers={"cookie": cookie.partition(";")[0]}).status_code == 401


def test_a_new_password_ends_sessions_and_tokens_and_no_secret_is_stored(serve, database_url):
    dashboard = serve(database_url=database_url)
    browser = dashboard.stranger
    add_user(dashboard)
    sign_in(browser)
    csrf = {"X-CSRF-Token": browser.get("api/session").json()["csrf_token"]}
    token = browser.post("api/tokens", json={"name": "script"}, headers=csrf).json()["token"]
    with dashboard.store.engine.connect() as connection:
        stored = str(
            [
                connection.execute(text(f"SELECT * FROM {name}")).all()
                for name in ("users", "credentials", "audit")
            ]
        )
    assert "$argon2id$" in stored and not any(
        one in stored for one in (PASSWORD, token, *browser.cookies.values())
    )
    by_token = {"Authorization": f"Bearer {token}"}
    assert browser.get("api/session", headers=by_token).json()["role"] == "viewer"
    with pytest.raises(httpx.HTTPStatusError, match="409"):
        add_user(dashboard)
    add_user(dashboard, replace=True, password="another long password")
    assert [browser.get("api/status", headers=headers).status_code for headers in ({}, by_token)] == [
        401,
        401,
    ]
    with dashboard.store.engine.begin() as connection:
        connection.execute(text("UPDATE credentials SET expires_at = 0"))
    assert dashboard.admin.get("api/status").status_code == 401


def test_guesses_are_throttled_and_a_bad_password_is_never_repeated(dashboard):
    add_user(dashboard)
    add_user(dashboard, "bea")
    assert [sign_in(dashboard.stranger, "bea").status_code for _ in range(7)] == [204] * 7
    assert [sign_in(dashboard.stranger, password="wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    assert [sign_in(dashboard.stranger, name).status_code for name in ("ada", "bea", "nobody")] == [
        429,
        204,
        401,
    ]
    refusal = dashboard.admin.post("api/users", json={"name": "cy", "password": "MARKER"})
    assert list(refusal.json()["fields"]) == ["password"] and "MARKER" not in refusal.text
    assert dashboard.stranger.post("api/sign-in", content=bytes(2**20 + 1)).status_code == 413


def test_a_simulations_link_signs_a_viewer_in_for_as_long_as_it_runs(dashboard):
    with serving_run(dashboard.workspace, 0) as link, httpx.Client(follow_redirects=True) as browser:
        origin = link.partition("sign-in")[0]
        assert (
            "Sign in" in browser.get(link + "x").text
            and browser.get(origin + "api/status").status_code == 401
        )
        assert (
            "main.js" in browser.get(link).text
            and browser.get(origin + "api/session").json()["role"] == "viewer"
        )
    with serving_run(dashboard.workspace, 0) as other:
        assert other.partition("?")[2] != link.partition("?")[2]


@pytest.mark.parametrize(
    ("address", "scheme"),
    [("127.0.0.1", "http"), ("::1", "http"), ("0.0.0.0", "https"), ("192.0.2.1", "https")],
)
def test_beyond_loopback_it_always_has_tls(address, scheme):
    settings = ServerSettings(host="fedct.example", port=1, dashboard_port=2, dashboard_address=address)
    assert re.match(f"{scheme}://", settings.dashboard_url) and settings.dashboard_has_tls == (
        scheme == "https"
    )


def test_it_serves_tls_with_a_given_certificate(dashboard, serve, tmp_path):
    (tmp_path / "own.pem").write_text("not a certificate")
    with pytest.raises(FedctError, match=r"own\.pem cannot be read as a private key"):
        serve(dashboard_certificate=tmp_path / "own.pem")
    (tmp_path / "own.pem").write_bytes(
        server_identity("localhost", (dashboard.home.folder / "authority.key").read_bytes())
    )
    secured = serve(dashboard_certificate=tmp_path / "own.pem")
    secured.store.accounts.add_user(NewUser(name="ada", password=PASSWORD))
    with httpx.Client(
        base_url=secured.url, verify=pinned_context((dashboard.home.folder / "authority.pem").read_text())
    ) as client:
        assert "Secure" in sign_in(client).headers["set-cookie"]


def test_a_sign_in_under_way_does_not_outlive_a_new_password(dashboard, monkeypatch):
    add_user(dashboard)
    verify = PasswordHasher.verify

    def slowly(*arguments):
        dashboard.store.accounts.add_user(NewUser(name="ada", password="another long password", replace=True))
        return verify(*arguments)

    monkeypatch.setattr(PasswordHasher, "verify", slowly)
    assert sign_in(dashboard.stranger).status_code == 401


def test_our_own_certificate_stays_until_the_host_changes(dashboard):
    home = dashboard.home
    first = home.dashboard_identity().read_bytes()
    assert home.dashboard_identity().read_bytes() == first
    home.settings = home.settings.model_copy(update={"host": "127.0.0.1"})
    assert home.dashboard_identity().read_bytes() != first
