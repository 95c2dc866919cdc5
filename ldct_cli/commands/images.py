"""Commands on DICOM folders: denoise, lower-dose, sparse-view and evaluate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ldct_cli.console import complain, new_app, progress_bar, say, say_json, say_table, skip_lines
from ldct_cli.options import Json, SettingsFile

if TYPE_CHECKING:
    from ldct_imaging.archive.selection import Selection
    from ldct_imaging.conversion.convert import Conversion
    from ldct_models.evaluate import Evaluation

app = new_app()

Source = Annotated[Path, Argument(metavar="INPUT", help="A DICOM file or a tree of them.")]
ModelOrBaseline = Annotated[
    str, Argument(metavar="MODEL", help="A model file, or a baseline such as nlm or tv.")
]
Output = Annotated[Path, Argument(metavar="OUTPUT", help="The folder for the derived DICOM files.")]


def selection_in(settings_file: Path | None) -> Selection:
    from ldct_client.settings import SiteSettings
    from ldct_imaging.archive.selection import Selection

    return SiteSettings.load(settings_file, data=".") if settings_file else Selection()


@app.command()
def denoise(
    model: ModelOrBaseline,
    source: Source,
    output: Output,
    strength: Annotated[
        float, Option(help="The share of the model's correction to apply, from 0 to 1.")
    ] = 1.0,
    settings_file: SettingsFile = None,
    as_json: Json = False,
) -> None:
    """Write a denoised copy of each CT slice, its material maps, or a sinogram's images. Run it again to resume."""
    from ldct_models.baselines import load_restorer
    from ldct_models.denoise import denoise_files

    with progress_bar() as progress:
        result = denoise_files(
            load_restorer(model),
            source,
            output,
            strength=strength,
            selection=selection_in(settings_file),
            progress=progress,
        )
    _say_conversion(result, output, as_json=as_json)


@app.command("lower-dose")
def lower_dose(
    source: Source,
    output: Output,
    dose: Annotated[float, Option(help="The fraction of the scan's dose, from 0.01 to below 1.")] = 0.25,
    seed: Annotated[int, Option(help="The same seed gives the same noise.")] = 0,
    as_json: Json = False,
) -> None:
    """Write each CT slice as it would have been at a lower dose. Run it again to resume."""
    from ldct_imaging.lower_dose import lower_dose as insert_noise

    with progress_bar() as progress:
        result = insert_noise(source, output, dose, seed=seed, progress=progress)
    _say_conversion(result, output, as_json=as_json)


@app.command("sparse-view")
def sparse_view(
    source: Source,
    output: Output,
    views: Annotated[int, Option(min=8, max=360, help="Parallel views over 180 degrees.")] = 60,
    as_json: Json = False,
) -> None:
    """Write each CT slice as it would be reconstructed from few views. Run it again to resume."""
    from ldct_imaging.conversion.sparse_view import write_sparse_view

    with progress_bar() as progress:
        result = write_sparse_view(source, output, views, progress=progress)
    _say_conversion(result, output, as_json=as_json)


def _say_conversion(result: Conversion, output: Path, *, as_json: bool) -> None:
    if as_json:
        counts = {"written": result.written, "already_done": result.already_done, "failed": result.failed}
        say_json(
            {**counts, "skipped": [one._asdict() for one in result.skipped], "warnings": result.warnings}
        )
        return
    for line in (*skip_lines(result.skipped), *result.warnings):
        complain(line)
    earlier = f" Already done: {result.already_done}." if result.already_done else ""
    say(f"Slices written to {output}: {result.written}.{earlier} Skipped files: {len(result.skipped)}.")


@app.command()
def evaluate(
    model: ModelOrBaseline,
    folder: Annotated[Path, Argument(metavar="DIR", help="A tree with low-dose and full-dose pairs.")],
    settings_file: SettingsFile = None,
    as_json: Json = False,
) -> None:
    """Score a model against full-dose images, beside the untouched input."""
    from ldct_models.baselines import load_restorer
    from ldct_models.evaluate import evaluate as evaluate_model

    with progress_bar() as progress:
        evaluation = evaluate_model(
            load_restorer(model), folder, selection=selection_in(settings_file), progress=progress
        )
    if as_json:
        say_json(evaluation.model_dump() | {"skipped": [one._asdict() for one in evaluation.skipped]})
        return
    for line in skip_lines(evaluation.skipped):
        complain(line)
    say_evaluation(evaluation)


def say_evaluation(evaluation: Evaluation) -> None:
    window, unit, several = evaluation.window_hu, evaluation.unit, len(evaluation.channels) > 1
    digits = 1 if unit == "HU" else 4
    say_table(
        [f"Mean of {evaluation.slices} slices", "PSNR, dB", "SSIM", f"RMSE, {unit}"],
        [
            [
                f"{name}, {channel}" if several else name,
                f"{one.psnr:.2f}",
                f"{one.ssim:.4f}",
                f"{one.rmse_hu:.{digits}f}",
            ]
            for channel, change in evaluation.channels.items()
            for name, one in (("Input", change.input), ("Denoised", change.output))
        ],
    )
    say(
        f"Gain: {evaluation.output.psnr - evaluation.input.psnr:+.2f} dB. "
        f"Scores are against {evaluation.reference}, both clipped to {window.low:g}..{window.high:g} {unit}."
    )
