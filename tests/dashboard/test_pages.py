"""The pages, in a browser."""

import re

from playwright.sync_api import expect

from benchmarks.federation import Federation, small_site
from ldct_models.model_file import load_model
from ldct_protocol.schemas.messages import Kept
from ldct_protocol.schemas.site_comparison import Comparison
from ldct_server.backup import back_up, restore
from ldct_server.dashboard.app import serving_run
from ldct_server.store.tables import JobState
from tests.support.browser import browsing, canvas_of
from tests.support.federation import add_job, tiny_job
from tests.support.programs import fedct, fedct_error, wait_for
from tests.support.scripted import run, site

MARKUP = "<img src=x onerror=alert(1)>"
PASSWORD = "correct horse battery"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def test_a_coordinator_runs_a_federation_from_the_browser(tmp_path):
    with Federation(tmp_path) as federation:
        url = federation.home.settings.dashboard_url
        add = ("server", "user", "add", "ada", "--role", "admin", "--home", federation.home.folder)
        assert "short" not in fedct(*add, input="short\n", code=1).stderr
        fedct(*add, input=PASSWORD + "\n")
        with browsing(url, refusals=[401, 422]) as page:
            page.goto(url)
            page.get_by_label("Name").fill("ada")
            for password in ("wrong", PASSWORD):
                page.get_by_label("Password").fill(password)
                press(page, "Sign in")
                expect(
                    page.get_by_text("is wrong" if password == "wrong" else "Getting started")
                ).to_be_visible()

            follow(page, "Sites")
            page.get_by_label("Site name").fill("north")
            press(page, "Invite")
            invitation = page.locator(".secret").input_value()
            press(page, "Done")
            fedct(
                "site",
                "join",
                invitation,
                "--home",
                tmp_path / "north",
                "--data",
                small_site(tmp_path / "data"),
            )
            federation.start("north")
            expect(page.locator(".pill.online")).to_have_count(1)

            follow(page, "Jobs")
            follow(page, "New job")
            page.get_by_text("Network", exact=True).click()
            for name, value in {
                "name": MARKUP,
                "rounds": "5000",
                "local_steps": "2",
                "network.width": "1",
            }.items():
                page.locator(f'[name="{name}"]').fill(value)
            press(page, "Submit job")
            expect(page.locator('.field:has([name="network.width"]) .fault')).to_contain_text(
                "greater than or equal to 4"
            )
            page.locator('[name="network.width"]').fill("4")
            press(page, "Submit job")
            expect(page.locator(".notice.warning")).to_contain_text("north has not approved the job yet")
            job = page.url.rpartition("/")[2]
            page.evaluate("window.neverReloaded = true")
            fedct("site", "approve", job, "--home", tmp_path / "north")
            shown = page.locator(".u-legend .u-value").first
            expect(shown).to_have_text(re.compile("[1-9]"))
            expect(shown).not_to_have_text(shown.inner_text())
            assert page.evaluate("window.neverReloaded")

            for order, state in (("Pause", "paused"), ("Resume", "running")):
                press(page, order)
                expect(page.locator("h1 .pill")).to_have_text(state)
            press(page, "Cancel job")
            page.locator("dialog .danger").click()
            expect(page.locator("h1")).to_have_text(f"{MARKUP} cancelled")
            follow(page, "Files and settings")
            for label in ("Download model", "Download checkpoint", "Download metrics as CSV"):
                with page.expect_download() as download:
                    follow(page, label)
                path = download.value.path()
                assert (
                    "north,1," in path.read_text()
                    if "CSV" in label
                    else load_model(path).card.provenance.job == job
                )

            follow(page, "Clone")
            page.locator("[name=rounds]").fill("3")
            press(page, "Submit job")
            expect(page.locator("h1 .pill")).to_have_text("waiting")
            jobs = [row.job for row in federation.workspace.store.jobs.all()]
            assert jobs[1] == jobs[0].model_copy(update={"rounds": 3})
            follow(page, "Sites")
            press(page, "Revoke")
            page.locator("dialog .danger").click()
            expect(page.get_by_text("No site has joined yet.")).to_be_visible()
            follow(page, "Access")
            page.get_by_label("Token name").fill("script")
            press(page, "Make token")
            assert (
                federation.workspace.store.accounts.caller(page.locator(".secret").input_value()).user
                == "ada"
            )
            press(page, "Done")
            press(page, "Sign out")
            expect(page).to_have_title(re.compile("Sign in"))

    view = fedct("site", "view", job, "--home", tmp_path / "north", "--slices", 2).stdout.split()[-1]
    with browsing(view) as page:
        page.goto(view)
        expect(page.locator(".tag.right")).to_contain_text("Denoised")
        expect(page.locator("h1")).to_have_text(MARKUP)
        expect(page.locator("[name=scene] option")).to_have_count(2)
    fedct("site", "opt-out", "anyone", "--home", tmp_path / "north")
    assert not list((tmp_path / "north").rglob("*.html"))
    assert "no model from job" in fedct_error("site", "view", "0" * 12, "--home", tmp_path / "north")


def test_every_page_keeps_names_as_text_fits_a_phone_and_offers_a_viewer_no_change(dashboard):
    workspace, long_name = dashboard.workspace, "W" * 100
    sites = {MARKUP: site(), long_name: site(gain=lambda number: 1.25)}
    job, other = (run(workspace, tiny_job(name=name), **sites) for name in (MARKUP, long_name))
    comparison = Comparison.of(
        "full dose", "test", "ab", [30, 30], {"alone": [31, 31.2], "federated": [32, 32.4]}
    )
    workspace.store.jobs.record_delivery(job, {MARKUP: Kept(comparison=comparison)})
    workspace.store.jobs.set_state(
        failed := add_job(workspace.store, tiny_job(name=MARKUP)), JobState.FAILED, MARKUP
    )
    pages = {
        "": f"'{MARKUP}' failed. {MARKUP}",
        "jobs": MARKUP,
        "sites": MARKUP,
        f"job/{job}": "+2.20 ± 2.54",
        f"job/{job}/timeline": "was the slowest",
        f"job/{job}/files": "training.patch_size",
        f"job/{failed}": "No round has finished",
        f"compare/{job}/{other}": "+2.125",
        "api": "POST /api/jobs",
        f"job/{job}/images": "Denoised",
    }
    with serving_run(workspace, 0) as link, browsing(origin := link.partition("sign-in")[0]) as page:
        page.set_viewport_size({"width": 375, "height": 700})
        page.goto(link)
        for address, expected in pages.items():
            page.goto(f"{origin}#/{address}")
            expect(page.locator("main")).to_contain_text(expected)
            expect(page.locator("main img")).to_have_count(0)
            expect(page.get_by_text(re.compile("^(New job|Clone|Revoke|Invite|Pause)$"))).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, address
        for change, canvas in (
            (lambda: page.get_by_label("Window").select_option("Lung"), "pair"),
            (lambda: page.get_by_label("Divider").fill("0.1"), "pair"),
            (lambda: page.locator("[name=difference]").select_option("error"), "difference"),
            (lambda: page.locator("[name=model]").fill("0"), "difference"),
        ):
            before = canvas_of(page, canvas)
            change()
            wait_for(lambda: canvas_of(page, canvas) != before)  # noqa: B023


def test_a_simulations_link_leads_to_its_job_once_there_is_one(dashboard):
    with serving_run(dashboard.workspace, 0) as link, browsing(link.partition("sign-in")[0]) as page:
        page.goto(link)
        expect(page.locator("main")).to_contain_text("preparing its data")
        add_job(dashboard.store, tiny_job(name="Demo"))
        expect(page.locator("h1")).to_have_text("Demo queued")


def test_a_finished_job_gets_its_report_and_a_card(tmp_path):
    with Federation(tmp_path) as federation:
        federation.add_site("north", small_site(tmp_path / "data"))
        settings = {"name": MARKUP, "rounds": 2, "local_steps": 2, "network": {"width": 4}}
        federation.finish(job := federation.submit(settings | {"report": {"detectability": 1.5}}))
        workspace = federation.workspace
        verdict = wait_for(lambda: workspace.store.jobs.get(job).report, 240)
        assert [check["name"] for check in verdict["checks"] if not check["passed"]][-1:] == ["detectability"]
        workspace.export(job, tmp_path / "model")
        model = load_model(tmp_path / "model")
        assert model.sha256 == verdict["model_sha256"] and model.card.thresholds.detectability == 1.5
        assert (model.card.provenance.objectives, model.card.scores.sites) == (("pairs",), 1)
        assert not model.card.protections.secure_aggregation
        assert "FAILED its report" in fedct("server", "show", job, "--home", federation.home.folder).stdout

        back_up(federation.home, tmp_path / "backup")
    restored = restore(tmp_path / "backup", tmp_path / "restored")
    with (
        restored.workspace() as workspace,
        serving_run(workspace, 0) as link,
        browsing(link.partition("sign-in")[0]) as page,
    ):
        page.goto(link)
        follow(page, "Jobs")
        follow(page, MARKUP)
        follow(page, "Report")
        expect(page.get_by_role("row", name="Detectability")).to_contain_text("at least 150%fail")
        with page.expect_popup() as opened:
            follow(page, "Open the whole report")
        expect(opened.value.locator(".tag.left")).to_contain_text("dB")
        assert MARKUP in opened.value.inner_text("dl") and opened.value.evaluate("origin") == "null"
