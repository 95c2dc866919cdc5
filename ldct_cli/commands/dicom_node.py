"""`fedct site fetch` and `fedct site route`: the DICOM node's commands."""

from typing import Annotated

from typer import Argument, Option

from ldct_cli.commands.report import say_verdict
from ldct_cli.console import local_time, new_app, progress_bar, say, say_json, say_table, start_logging
from ldct_cli.options import Json, SiteHomePath, person_at_the_terminal
from ldct_core.errors import FedctError

app = new_app()
route = new_app("Denoise each series that arrives, and send the result to the PACS.")
app.add_typer(route, name="route")


@app.command()
def fetch(
    home: SiteHomePath,
    patient: Annotated[str, Option(metavar="ID", help="A patient's ID.")] = "",
    accession: Annotated[str, Option(help="An accession number.")] = "",
    since: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="The first study date.")] = None,
    until: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="The last study date.")] = None,
    description: Annotated[str, Option(metavar="PATTERN", help="Of the series, such as '*low dose*'.")] = "*",
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what the PACS has.")] = False,
    as_json: Json = False,
) -> None:
    """Retrieve CT series from the PACS into the data folder."""
    from ldct_client.dicom_node.query_retrieve import Query
    from ldct_client.dicom_node.query_retrieve import fetch as fetch_series
    from ldct_client.home import SiteHome

    start_logging(daemon=False)
    values = {
        "patient_id": patient,
        "accession": accession,
        "since": since,
        "until": until,
        "description": description,
    }
    query = Query.checked(values, source="The query")
    with progress_bar() as progress:
        matches = fetch_series(SiteHome(home), query, retrieve=not dry_run, progress=progress)
    if as_json:
        say_json([match.model_dump() for match in matches])
    else:
        say_table(
            ["Patient", "Date", "Description", "Instances", "Outcome", "Why"],
            (
                [one.patient_id, one.study_date, one.description, one.instances, one.outcome, one.reason]
                for one in matches
            ),
            empty="The PACS has no CT series that match.",
        )
    if failed := sum(match.outcome == "failed" for match in matches):
        raise FedctError(f"{failed} series did not arrive whole. Run the command again to resume.")


@route.command()
def pin(
    model: Annotated[str, Argument(metavar="JOB|MODEL", help="A job of this site, or a model file.")],
    home: SiteHomePath,
    override: Annotated[
        str | None,
        Option(metavar="REASON", help="Pin it even if it fails its report. The audit log keeps the reason."),
    ] = None,
) -> None:
    """Measure this model and, if it passes, use it by its hash for series from now on."""
    from ldct_client.dicom_node.model_pinning import pin_model
    from ldct_client.home import SiteHome

    site = SiteHome(home)
    with progress_bar() as progress:
        verdict, folder = pin_model(
            site, model, by=person_at_the_terminal(), override=override, progress=progress
        )
    say_verdict(verdict, folder)
    say(f"The route uses model {verdict.model_sha256}.")
    node = site.settings().node
    if not (node and node.pacs):
        say(
            f"Nothing is routed until {site.settings_path} has [node] and [node.pacs], and the daemon is restarted."
        )


@route.command()
def rollback(home: SiteHomePath) -> None:
    """Go back to the model that was pinned before."""
    from ldct_client.dicom_node.queue import NodeQueue
    from ldct_client.governance.audit_log import AuditLog
    from ldct_client.home import SiteHome

    sha256 = NodeQueue((site := SiteHome(home)).node_folder).roll_back()
    AuditLog(site).record("rolled back", model_sha256=sha256, by=person_at_the_terminal())
    say(f"The route uses model {sha256}." if sha256 else "No model is pinned now, so the route is off.")


@route.command()
def status(home: SiteHomePath, as_json: Json = False) -> None:
    """Show the pinned model, and each received series."""
    from ldct_client.dicom_node.queue import NodeQueue
    from ldct_client.home import SiteHome

    queue = NodeQueue(SiteHome(home).node_folder)
    pins, series = queue.pins(), queue.series()
    if as_json:
        say_json({"model": pins[-1] if pins else None, "earlier_models": pins[:-1], "series": series})
        return
    say(f"The route uses model {pins[-1]}." if pins else "No model is pinned, so the route is off.")
    say_table(
        ["Received", "Waiting", "Sent", "Skipped", "Model", "Series", "Note"],
        (
            [
                local_time(one["received_at"]),
                one["waiting"],
                one["sent"],
                one["skipped"],
                (one["model"] or "")[:12],
                one["series_uid"],
                one["reason"],
            ]
            for one in series
        ),
        empty="No series within the retention period.",
    )
