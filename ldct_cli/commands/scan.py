"""The `scan` command."""

import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ldct_cli.commands.images import selection_in
from ldct_cli.console import new_app, progress_bar, say, say_json, say_table, skip_lines
from ldct_cli.options import Json, SettingsFile
from ldct_core.errors import FedctError

app = new_app()

_DOSE_SOURCE_SUFFIXES = {"assumed": " (assumed)", "pair": " (by its partner)", "noise": " (by its noise)"}
_MAX_LISTED_DIRECTORIES = 3


@app.command()
def scan(
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="A tree of DICOM files.")] = None,
    home: Annotated[
        Path | None, Option(help="Scan this site's data instead, with its rules and catalogue.")
    ] = None,
    pixels: Annotated[bool, Option("--pixels", help="Also decode every slice.")] = False,
    settings_file: SettingsFile = None,
    as_json: Json = False,
) -> None:
    """Show what a data folder holds, and what was skipped and why."""
    from ldct_client.data.catalogue import update_catalogue
    from ldct_client.data.catalogue_summary import summarise
    from ldct_client.data.patient_splits import extend_splits
    from ldct_client.home import SiteHome
    from ldct_imaging.archive.scan import scan as scan_folder

    if not (folder or home) and (named := os.environ.get("FEDCT_SITE_HOME")):
        home = Path(named)
    with progress_bar() as progress:
        if home:
            if settings_file:
                raise FedctError("A site's home has its own settings. Give either --home or --settings.")
            site = SiteHome(home)
            settings = site.settings()
            if folder and folder.resolve() != settings.data:
                raise FedctError(
                    f"The data folder of {home} is {settings.data}, not {folder}. Give one or the other."
                )
            archive, splits = update_catalogue(site, settings, pixels=pixels, progress=progress)
            summary = summarise(archive, splits, settings)
        elif folder:
            selection = selection_in(settings_file)
            archive = scan_folder(folder, selection=selection, pixels=pixels, progress=progress)
            summary = summarise(archive, extend_splits(archive, {}), selection)
        else:
            raise FedctError("Give a folder, or a site's --home.")
    if not archive.skipped:
        archive.require_series()
    (say_json if as_json else say_scan)(summary)


def _format_unpaired_series(series_list: list[dict[str, Any]]) -> list[str]:
    """Return one line for each reason why low-dose series have no partner."""
    directories_by_reason: dict[str, Counter[str]] = defaultdict(Counter)
    for series in series_list:
        if series["unpaired_reason"]:
            directories_by_reason[series["unpaired_reason"]][series["folder"]] += 1
    lines = []
    for reason, directories in directories_by_reason.items():
        listed = ", ".join(list(directories)[:_MAX_LISTED_DIRECTORIES])
        remaining_count = len(directories) - _MAX_LISTED_DIRECTORIES
        remainder = f" and {remaining_count} more" if remaining_count > 0 else ""
        lines.append(f"No partner for {directories.total()} low-dose series ({reason}): {listed}{remainder}")
    return lines


def say_scan(summary: dict[str, Any], *, table: bool = True) -> None:
    series = summary["series"]
    if table:
        say_table(
            [
                "Patient",
                "Dose",
                "Slices",
                "Paired",
                "Use",
                "Kernel",
                "Slice mm",
                "Pixel mm",
                "Scanner",
                "Description",
            ],
            (
                [
                    one["patient"],
                    one["dose"]
                    + _DOSE_SOURCE_SUFFIXES.get(one["dose_from"], "")
                    + (f", {one['energy']} energy" if one["energy"] else ""),
                    one["slices"],
                    one["paired_slices"] or None,
                    one["split"] or f"none: {one['excluded']}",
                    one["kernel"],
                    one["thickness_mm"],
                    f"{max(one['pixel_mm']):.2f}",
                    one["scanner"],
                    one["description"],
                ]
                for one in series
            ),
            empty="No usable CT images.",
        )
        say()
    for line in skip_lines((one["path"], one["reason"]) for one in summary["skipped"]):
        say(line)
    for line in _format_unpaired_series(series):
        say(line)
    for note in summary["notes"]:
        say(note)
    say(
        f"Patients: {summary['patients']}. Series: {len(series)}. Slices: {sum(one['slices'] for one in series)}. "
        f"Slice pairs: {summary['pairs']}. Skipped files: {len(summary['skipped'])}."
    )
    methods = ", ".join(summary["methods"]) or "none"
    say(f"Methods that this data can train: {methods}.")
