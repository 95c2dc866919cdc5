"""`fedct site`: a hospital's commands."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ldct_cli.commands.scan import say_scan
from ldct_cli.console import (
    complain,
    local_time,
    new_app,
    progress_bar,
    say,
    say_json,
    say_table,
    skip_lines,
    start_logging,
)
from ldct_cli.options import JobId, Json, NewModelPath, SiteHomePath, person_at_the_terminal
from ldct_cli.signals import stopping
from ldct_cli.tables import say_comparisons
from ldct_core.errors import FedctError

if TYPE_CHECKING:
    from ldct_client.federation.job_store import Request
    from ldct_client.home import SiteHome

_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".xls", ".xlsx", ".ods")

app = new_app("Take part in a federation as a hospital.")


@app.command()
def join(
    invitation: Annotated[str, Argument(help="From the coordinator.")],
    home: SiteHomePath,
    data: Annotated[
        Path, Option(metavar="DIR", help="The site's DICOM folder. Only 'site fetch' ever writes there.")
    ],
    auto_approve: Annotated[bool, Option("--auto-approve", help="Join every job without asking.")] = False,
    evaluate_only: Annotated[bool, Option("--evaluate-only", help="Send scores, and never weights.")] = False,
) -> None:
    """Make the site's key, catalogue its data and enrol it."""
    from ldct_client.data.catalogue_summary import summarise
    from ldct_client.federation.join import join as join_federation
    from ldct_imaging.archive.selection import Selection
    from ldct_protocol.schemas.invitation import Invitation

    decoded = Invitation.decode(invitation)
    with progress_bar() as progress:
        catalogue = join_federation(
            decoded, home, data, auto_approve=auto_approve, evaluate_only=evaluate_only, progress=progress
        )
    say_scan(summarise(*catalogue, Selection()), table=False)
    say(f"Joined {decoded.url} as {decoded.site}. Next: fedct site start --home {home}")


@app.command()
def start(home: SiteHomePath) -> None:
    """Run the site daemon in the foreground."""
    from ldct_client.home import SiteHome

    site = SiteHome(home)
    start_logging(daemon=True)
    with suppress(KeyboardInterrupt):
        from ldct_client.daemon import run_site

        run_site(site, stopping)


@app.command()
def jobs(home: SiteHomePath, as_json: Json = False) -> None:
    """List the jobs that this site was asked to join, with what each undecided one would use and send."""
    from ldct_client.federation.job_store import list_requests
    from ldct_client.home import SiteHome

    site = SiteHome(home)
    requests = list_requests(site)
    undecided = _terms_of(site, [request for request in requests if request.decision == "pending"])
    if as_json:
        say_json([request.model_dump() | {"terms": undecided.get(request.id)} for request in requests])
        return
    say_table(
        [
            "Job",
            "Asked",
            "Decision",
            "Name",
            "Method",
            "Network",
            "Rounds",
            "Steps a round",
            "Secure aggregation",
        ],
        (
            [
                one.id,
                local_time(one.asked_at),
                one.decision,
                one.job.name,
                one.job.method,
                one.job.network.name,
                one.job.rounds,
                one.job.local_steps,
                "on" if one.masked else "OFF",
            ]
            for one in requests
        ),
        empty="No jobs yet.",
    )
    for job, lines in undecided.items():
        say()
        say(f"Job {job} waits for 'fedct site approve {job}', or 'reject'.")
        for line in lines:
            say(f"  {line}")


def _terms_of(site: SiteHome, requests: list[Request]) -> dict[str, list[str]]:
    if not requests:
        return {}
    from ldct_client.data.catalogue import update_catalogue
    from ldct_client.governance.approval_summary import terms

    with progress_bar() as progress:
        catalogue = update_catalogue(site, site.settings(), progress=progress)
    return {request.id: terms(site, request, catalogue) for request in requests}


@app.command()
def approve(job: JobId, home: SiteHomePath) -> None:
    """Let a job train on this site's data."""
    from ldct_client.federation.job_store import JobFolder
    from ldct_client.home import SiteHome
    from ldct_protocol.schemas.protection import masking_in_words

    request = JobFolder(SiteHome(home), job).decide("approved", by=person_at_the_terminal())
    say(f"Approved job {job}. {masking_in_words(masked=request.masked)}")


@app.command()
def reject(job: JobId, home: SiteHomePath) -> None:
    """Keep out of a job, or leave it from the next round."""
    from ldct_client.federation.job_store import JobFolder
    from ldct_client.home import SiteHome

    JobFolder(SiteHome(home), job).decide("rejected", by=person_at_the_terminal())
    say(f"Rejected job {job}.")


@app.command()
def pause(home: SiteHomePath) -> None:
    """Do no more work after the round under way, until resumed."""
    from ldct_client.home import SiteHome

    SiteHome(home).set_paused(paused=True)
    say("Paused. Jobs go on without this site, or wait for it.")


@app.command()
def resume(home: SiteHomePath) -> None:
    """Take part again after a pause."""
    from ldct_client.home import SiteHome

    SiteHome(home).set_paused(paused=False)
    say("Resumed.")


@app.command()
def leave(
    home: SiteHomePath, yes: Annotated[bool, Option("--yes", help="Confirm it. It cannot be undone.")] = False
) -> None:
    """Delete the site's key, cached slices and training state. Its models stay."""
    from ldct_client.federation.leave import leave as leave_federation
    from ldct_client.home import SiteHome

    site = SiteHome(home)
    if not yes:
        raise FedctError("Leaving deletes this site's key, and cannot be undone. Add --yes to go ahead.")
    leave_federation(site)
    say("This site has left. Ask the coordinator to revoke it, so that no job waits for it.")


@app.command()
def check(home: SiteHomePath, as_json: Json = False) -> None:
    """Diagnose the connection, the clock, the data, the opt-outs, the device and the disk."""
    from ldct_client.diagnostics.health_checks import check_site
    from ldct_client.home import SiteHome

    with progress_bar() as progress:
        findings = check_site(SiteHome(home), progress)
    if as_json:
        say_json([finding._asdict() for finding in findings])
    else:
        say_table(
            ["Check", "Result", "Detail"],
            (
                [name, "WARNING" if warning else "ok" if ok else "FAILED", detail]
                for name, ok, detail, warning in findings
            ),
        )
    if failed := [finding.name for finding in findings if not finding.ok]:
        raise FedctError(f"These checks failed: {', '.join(failed)}.")


@app.command()
def models(home: SiteHomePath, as_json: Json = False) -> None:
    """List the models that this site helped to train."""
    from ldct_client.home import SiteHome
    from ldct_client.model_store import list_models

    kept = list_models(SiteHome(home))
    if as_json:
        say_json([model.model_dump() for model in kept])
        return
    say_table(
        ["Job", "Method", "Network", "Round", "Sites", "Personalised", "SHA-256"],
        (
            [
                one.job,
                made.method,
                one.card.network.name,
                f"{made.round}/{made.rounds}",
                made.sites,
                "yes" if one.personalised else "no",
                one.sha256[:12],
            ]
            for one in kept
            if (made := one.card.provenance)
        ),
        empty="No models yet.",
    )
    say_comparisons("Job", {one.job: one.comparison for one in kept})


@app.command()
def export(
    job: JobId,
    model: NewModelPath,
    home: SiteHomePath,
    personalised: Annotated[
        bool, Option("--personalised", help="Take the one adapted to this site.")
    ] = False,
) -> None:
    """Write the model file of a job that this site took part in."""
    from ldct_client.home import SiteHome
    from ldct_client.model_store import export_model

    export_model(SiteHome(home), job, model, personalised=personalised)
    say(f"Wrote {model}.")


@app.command()
def view(
    job: JobId,
    home: SiteHomePath,
    slices: Annotated[int, Option(min=1, max=32, help="How many validation slices to show.")] = 3,
) -> None:
    """Write a page that shows a job's models on this site's own validation slices."""
    from ldct_client.diagnostics.viewer_export import write_view
    from ldct_client.home import SiteHome

    with progress_bar() as progress:
        path, skipped = write_view(SiteHome(home), job, slices, progress)
    for line in skip_lines(skipped):
        complain(line)
    say(f"Open this in a browser. It holds patients' images, so keep it at the site: {path.as_uri()}")


@app.command("opt-out")
def opt_out(
    home: SiteHomePath,
    patients: Annotated[
        list[str] | None,
        Argument(metavar="[PATIENT]...", help="IDs, names or directory names."),
    ] = None,
    list_paths: Annotated[
        list[Path] | None, Option("--file", metavar="FILE", help="A text or CSV file that lists patients.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Take patients out of training and the DICOM node at once, and show whom each entry matches.

    PATIENT is an ID, a name or a directory name; quote any that has a space. With no patient and no file, show
    the whole list.
    """
    from ldct_client.home import SiteHome
    from ldct_client.opt_out.list_file import read_opt_out_file
    from ldct_client.opt_out.registry import opt_out as add_opt_outs

    site = SiteHome(home)
    arguments = patients or []
    # Stored as an entry, a file name given without --file would opt nobody out.
    entries = [text.strip() for text in arguments if not text.lower().endswith(_LIST_SUFFIXES)]
    file_arguments = [Path(text) for text in arguments if text.lower().endswith(_LIST_SUFFIXES)]
    for path in (*file_arguments, *(list_paths or ())):
        opt_out_file = read_opt_out_file(path)
        entries += opt_out_file.entries
        for note in opt_out_file.notes:
            complain(f"{path}: {note}")
    if entries:
        add_opt_outs(site, entries)
    _print_opt_out_matches(site, entries, as_json=as_json)


def _print_opt_out_matches(site: SiteHome, added_entries: list[str], *, as_json: bool) -> None:
    from ldct_client.data.patient_notes import format_broad_entries
    from ldct_client.opt_out.enforcement import apply_opt_outs

    with progress_bar() as progress:
        try:
            matches, deleted_count = apply_opt_outs(site, added_entries or site.settings().opt_out, progress)
        except FedctError as error:
            raise FedctError(
                f"The opt-out list is stored, but cannot be checked against the data: {error}"
            ) from None
    if as_json:
        rows = [
            {"entry": entry, "patients": [patient._asdict() for patient in patients]}
            for entry, patients in matches.items()
        ]
        say_json({"entries": rows, "deleted_inbox_instances": deleted_count})
        return
    for entry, patients in matches.items():
        descriptions = ", ".join(patient.format_description() for patient in patients)
        count = f"{len(patients)} patients: " if len(patients) > 1 else ""
        say(f"{entry}: matches {count}{descriptions or 'no patient here'}.")
    if deleted_count:
        say(f"Instances deleted from the DICOM node's inbox: {deleted_count}.")
    if warning := format_broad_entries(matches):
        say(f"WARNING: {warning}")
    if unmatched_count := sum(not patients for patients in matches.values()):
        say(
            f"WARNING: no patient matches {unmatched_count} of {len(matches)} entries. They are kept for scans that "
            f"arrive later. Check their spelling in {site.settings_path}."
        )
    elif added_entries:
        say("The opt-out is in force, and the cache is purged.")
    elif not matches:
        say("The opt-out list is empty.")
