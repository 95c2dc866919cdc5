"""`fedct report` and `fedct export-onnx`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from ldct_cli.commands.images import selection_in
from ldct_cli.console import complain, new_app, progress_bar, say, say_json, say_table, skip_lines
from ldct_cli.options import Json, ModelPath, SettingsFile

if TYPE_CHECKING:
    from ldct_models.report.schema import Verdict

app = new_app()


@app.command()
def report(
    model: ModelPath,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for report.html and report.json.")],
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="Also measure on these scans. That report must stay at the site."),
    ] = None,
    thresholds: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A TOML file with a report table, such as a job's. The default is the model's own.",
        ),
    ] = None,
    kernel: Annotated[
        Literal["smooth", "standard", "sharp"] | None,
        Option(help="Of the simulated scans. The default suits the model."),
    ] = None,
    settings_file: SettingsFile = None,
    as_json: Json = False,
) -> None:
    """Measure what a model does to CT numbers, noise, edges and small findings."""
    from ldct_core.atomic_files import new_private_folder, require_outside
    from ldct_models.model_file import load_model
    from ldct_models.report.builder import write_report
    from ldct_models.report.thresholds import Thresholds

    loaded, limits = load_model(model), Thresholds.load(thresholds) if thresholds else None
    if data:
        require_outside(out, data)
    with new_private_folder(out), progress_bar() as progress:
        made = write_report(
            loaded,
            out,
            thresholds=limits,
            kernel=kernel,
            data=data,
            selection=selection_in(settings_file),
            progress=progress,
        )
    if as_json:
        say_json(made.as_document())
        return
    for line in (*skip_lines(made.site.skipped), *made.site.warnings) if made.site else ():
        complain(line)
    say_verdict(made, out)


def say_verdict(verdict: Verdict, folder: Path) -> None:
    from ldct_models.report.schema import PAGE_FILE

    if verdict.fault:
        say(f"The model has no report. {verdict.fault}")
        return
    say_table(
        ["Check", "Measured", "Required", "Result"],
        ([one.title, one.measured, one.required, "pass" if one.passed else "FAIL"] for one in verdict.checks),
    )
    say(f"The model {'passed' if verdict.passed else 'FAILED'} its report: {folder / PAGE_FILE}")


@app.command("export-onnx")
def export_onnx(
    model: ModelPath, target: Annotated[Path, Argument(metavar="FILE.onnx", help="The file to write.")]
) -> None:
    """Write a model as ONNX, for images of any size, and check it with onnxruntime."""
    from ldct_core.atomic_files import require_new, write_file
    from ldct_models.inference.onnx_export import encode_onnx
    from ldct_models.model_file import load_model

    require_new(target)
    loaded = load_model(model)
    content, worst = encode_onnx(loaded)
    write_file(target, content)
    unit = loaded.denoiser.task.unit
    say(f"Wrote {target}, which takes and gives {unit}. It is within {worst:.1g} {unit} of the original.")
