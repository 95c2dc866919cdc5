"""`fedct compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ldct_cli.commands.images import selection_in
from ldct_cli.console import complain, new_app, progress_bar, say, say_json, say_table, skip_lines
from ldct_cli.options import Json, SettingsFile

if TYPE_CHECKING:
    from ldct_models.evaluation.comparison_table import Difference

_COLUMNS = {
    "psnr": ("PSNR, dB", 2),
    "ssim": ("SSIM", 4),
    "rmse_hu": ("RMSE", 2),
    "vif": ("VIF", 4),
    "fsim": ("FSIM", 4),
}

app = new_app()


@app.command()
def compare(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A tree with pairs, or whatever else the task is scored on.")
    ],
    contenders: Annotated[
        list[str],
        Argument(
            metavar="MODEL...",
            help="Model files, or baselines such as nlm and tv. Each is tested against the first.",
        ),
    ],
    out: Annotated[Path, Option(metavar="FOLDER", help="A new folder for the pictures and the figures.")],
    window: Annotated[
        str | None, Option(metavar="NAME", help="soft-tissue, which is the default, abdomen, chest or head.")
    ] = None,
    views: Annotated[
        int | None, Option(min=8, max=360, help="For sparse-view scans. The default is the models' own.")
    ] = None,
    cases: Annotated[int, Option(min=0, max=999, help="How many slices to draw.")] = 6,
    settings_file: SettingsFile = None,
    as_json: Json = False,
) -> None:
    """Score several models and baselines on the same pairs, and draw them, openly and blinded."""
    from ldct_models.evaluation import comparison

    with progress_bar() as progress:
        outcome = comparison.compare(
            comparison.contenders_of(contenders),
            folder,
            out,
            window_name=window,
            views=views,
            cases=cases,
            selection=selection_in(settings_file),
            progress=progress,
        )
    if as_json:
        say_json(comparison.as_document(outcome))
        return
    for line in skip_lines(outcome.skipped):
        complain(line)
    low, high = outcome.window_hu
    columns = _COLUMNS | {"rmse_hu": (f"RMSE, {outcome.unit}", 2 if outcome.unit == "HU" else 4)}
    headings = [heading for heading, _ in columns.values()]
    rows = [
        (f"{row.name}, {channel}" if len(outcome.channels) > 1 else row.name, row)
        for channel, own in outcome.channels.items()
        for row in own
    ]
    say_table(
        [f"Mean of {outcome.slices} slices", *headings],
        (
            [
                name,
                *(
                    None if (mean := row.means[key]) is None else f"{mean:.{digits}f}"
                    for key, (_, digits) in columns.items()
                ),
            ]
            for name, row in rows
        ),
    )
    clipped = f"both clipped to {low:g}..{high:g} {outcome.unit}"
    scans = f"From {outcome.views} views, against" if outcome.views else "Against"
    say(f"{scans} {outcome.reference}, in the window {outcome.window}: {clipped}.")
    say()
    say_table(
        [f"Minus {outcome.rows[1].name}", *headings],
        (
            [name, *(_in_words(row.against_first.get(key), digits) for key, (_, digits) in columns.items())]
            for name, row in rows
            if row.against_first
        ),
    )
    caution = " They are of one patient, so p is too small." if outcome.units == "slices" else ""
    say(f"Paired t-tests on {outcome.count} {outcome.units}, not corrected for their number.{caution}")
    if cases:
        say(f"The pictures are in {out / 'sheets'}. Give readers {out / 'reader-study'}, without the key.")


def _in_words(difference: Difference | None, digits: int) -> str | None:
    if difference is None:
        return None
    return f"{difference.interval.mean:+.{digits}f}" + (
        "" if difference.p is None else f" (p {difference.p:.1g})"
    )
