"""`fedct server`: the coordinator's commands."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from ldct_cli.commands.report import say_verdict
from ldct_cli.console import complain, new_app, say, say_json, say_table, start_logging
from ldct_cli.memory import collect_seldom
from ldct_cli.options import (
    Compare,
    JobFile,
    JobId,
    Json,
    LocalSteps,
    Method,
    NewModelPath,
    Rounds,
    Seed,
    ServerHomePath,
    StartFrom,
    person_at_the_terminal,
)
from ldct_cli.signals import stopping
from ldct_cli.tables import say_job

if TYPE_CHECKING:
    from ldct_server.store.jobs import Order

DatabaseUrl = Annotated[
    str | None, Option(envvar="FEDCT_DATABASE_URL", help="A PostgreSQL URL. [default: SQLite in the home]")
]

app = new_app("Coordinate a federation.")


@app.callback()
def _before_a_short_command(context: Context) -> None:
    if context.invoked_subcommand != "start":
        from ldct_server.store.audit_actor import ACTOR

        collect_seldom()
        ACTOR.set(person_at_the_terminal())


@app.command()
def init(
    home: ServerHomePath,
    host: Annotated[
        str, Option(metavar="NAME", help="The name or address by which sites reach this machine.")
    ],
    port: Annotated[int, Option(help="The sites' port.")] = 8443,
    dashboard_port: Annotated[int, Option(help="The dashboard's port.")] = 8080,
    dashboard_address: Annotated[
        str,
        Option(metavar="IP", help="The interface that the dashboard listens on. Beyond loopback it has TLS."),
    ] = "127.0.0.1",
    database_url: DatabaseUrl = None,
) -> None:
    """Make a coordinator's keys, certificate, settings and database."""
    from ldct_server.home import ServerHome, ServerSettings

    values = {
        "host": host,
        "port": port,
        "dashboard_port": dashboard_port,
        "dashboard_address": dashboard_address,
        "database_url": database_url,
    }
    settings = ServerHome.create(home, ServerSettings.checked(values, source="The options")).settings
    say(f"Sites will connect to {settings.url}. Next: fedct server start --home {home}")
    say(f"To sign in at {settings.dashboard_url}: fedct server user add NAME --role admin --home {home}")


@app.command()
def start(home: ServerHomePath) -> None:
    """Run the coordinator in the foreground."""
    from ldct_server.home import ServerHome

    server = ServerHome(home)
    start_logging(daemon=True)
    with suppress(KeyboardInterrupt):
        from ldct_server.coordinator import run_coordinator

        run_coordinator(server, stopping)


@app.command()
def invite(
    site: Annotated[str, Argument(help="A name for the site.")],
    home: ServerHomePath,
    hours: Annotated[float, Option(help="How long the invitation lasts.")] = 72,
    replace: Annotated[
        bool, Option("--replace", help="Let it replace the key of a site that has joined.")
    ] = False,
) -> None:
    """Print a one-time invitation for a site."""
    from ldct_server.home import ServerHome

    server = ServerHome(home)
    with server.workspace() as workspace:
        invitation = server.invite(workspace.store, site, hours=hours, replace=replace)
    complain(
        f"Send this privately. Within {hours:g} hours, the site runs: fedct site join INVITATION --home H --data DIR"
    )
    say(invitation.encode())


@app.command()
def submit(
    home: ServerHomePath,
    job_file: JobFile = None,
    method: Method = None,
    rounds: Rounds = None,
    local_steps: LocalSteps = None,
    seed: Seed = None,
    start_from: StartFrom = None,
    compare: Compare = False,
) -> None:
    """Queue a job, and print its id."""
    from ldct_protocol.schemas.submission import Submission
    from ldct_server.home import ServerHome
    from ldct_server.jobs.submission import submit_job

    submission = Submission.load(
        job_file,
        start_from,
        method=method,
        rounds=rounds,
        local_steps=local_steps,
        seed=seed,
        compare=compare or None,
    )
    with ServerHome(home).workspace() as workspace:
        say(submit_job(workspace, submission))


def _order(job: str, home: Path, order: Order) -> None:
    from ldct_server.home import ServerHome

    with ServerHome(home).workspace() as workspace:
        workspace.store.jobs.order(job, order)


@app.command()
def pause(job: JobId, home: ServerHomePath) -> None:
    """Stop a job after the round under way."""
    _order(job, home, "pause")
    say(f"Paused job {job}. If it has begun, other jobs wait until it is resumed or cancelled.")


@app.command()
def resume(job: JobId, home: ServerHomePath) -> None:
    """Go on with a paused job."""
    _order(job, home, "resume")
    say(f"Resumed job {job}.")


@app.command()
def cancel(job: JobId, home: ServerHomePath) -> None:
    """End a job after the round under way. What it has trained can still be exported."""
    _order(job, home, "cancel")
    say(f"Cancelled job {job}.")


@app.command()
def revoke(site: Annotated[str, Argument(help="The site's name.")], home: ServerHomePath) -> None:
    """Shut a site out at once, and void its invitations."""
    from ldct_server.home import ServerHome

    with ServerHome(home).workspace() as workspace:
        workspace.store.sites.revoke(site)
    say(f"Revoked {site}. Updates that it has already sent stay in their models.")


@app.command()
def status(home: ServerHomePath, as_json: Json = False) -> None:
    """Show the jobs and the sites."""
    from ldct_server.home import ServerHome
    from ldct_server.views.status import status as read_status

    with ServerHome(home).workspace() as workspace:
        now = read_status(workspace)
    if as_json:
        say_json(now.model_dump())
        return
    say_table(
        ["Job", "Name", "Method", "State", "Round", "Best", "Why"],
        (
            [job.id, job.name, job.method, job.state, f"{job.round}/{job.rounds}", job.best_round, job.reason]
            for job in now.jobs
        ),
        empty="No jobs yet.",
    )
    say()
    say_table(
        ["Site", "State"],
        ([site.name, "online" if site.online else "offline"] for site in now.sites),
        empty="No sites yet.",
    )
    if others := [concern.text for concern in now.concerns if not concern.job]:
        say()
        say(" ".join(others))


@app.command()
def show(job: JobId, home: ServerHomePath, as_json: Json = False) -> None:
    """Show each site's part in a job, and whether joining was worth it."""
    from ldct_server.home import ServerHome
    from ldct_server.views.job_detail import job_detail

    with ServerHome(home).workspace() as workspace:
        detail, folder = job_detail(workspace, job), workspace.job_folder(job)
    if as_json:
        say_json(detail.model_dump())
        return
    say(f"Job {job} is {detail.job.state}, at round {detail.job.round} of {detail.job.rounds}.")
    say(" ".join(detail.protections))
    say_job(detail)
    if detail.report:
        say()
        say_verdict(detail.report, folder)
    if kept := detail.checkpoints:
        listed = (
            ", ".join(map(str, kept)) if len(kept) < 9 else f"{kept[0]}, {kept[1]}, {kept[2]} ... {kept[-1]}"
        )
        say(f"Models are kept of rounds {listed}. 'export' takes that of round {detail.job.kept_round}.")


@app.command()
def metrics(job: JobId, home: ServerHomePath) -> None:
    """Print every round's metrics at every site, as CSV."""
    from ldct_server.home import ServerHome
    from ldct_server.views.metrics_csv import metrics_csv

    with ServerHome(home).workspace() as workspace:
        sys.stdout.buffer.writelines(part.encode() for part in metrics_csv(workspace.store, job))


@app.command()
def export(
    job: JobId,
    model: NewModelPath,
    home: ServerHomePath,
    last: Annotated[bool, Option("--last", help="Take the last round rather than the best.")] = False,
    number: Annotated[
        int | None, Option("--round", min=0, help="Take this round. 'show' lists those kept.")
    ] = None,
) -> None:
    """Write a job's model file."""
    from ldct_server.home import ServerHome

    with ServerHome(home).workspace() as workspace:
        number = workspace.export(job, model, last=last, number=number)
        row = workspace.store.jobs.get(job)
    say(f"Wrote round {number} of {row.settings['rounds']} to {model}. The job is {row.state}.")


@app.command()
def backup(file: Annotated[Path, Argument(help="The file to write.")], home: ServerHomePath) -> None:
    """Write the database, keys and models to one file. The coordinator may be running."""
    from ldct_server.backup import back_up
    from ldct_server.home import ServerHome

    back_up(ServerHome(home), file)
    say(f"Wrote {file}. It holds the coordinator's private key, so keep it as safe as the home.")


@app.command()
def restore(
    file: Annotated[Path, Argument(help="From 'fedct server backup'.")],
    home: ServerHomePath,
    database_url: DatabaseUrl = None,
) -> None:
    """Make a new home from a backup."""
    from ldct_server.backup import restore as restore_home

    url = restore_home(file, home, database_url).settings.url
    say(
        f"Restored. Sites will connect to {url} as before. Revoke again any that were revoked since the backup."
    )
