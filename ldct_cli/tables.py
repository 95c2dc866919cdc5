"""A job's results as tables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, get_args

from ldct_cli.console import say, say_table

if TYPE_CHECKING:
    from ldct_protocol.schemas.site_comparison import Comparison
    from ldct_server.views.job_detail import JobDetail


def say_job(detail: JobDetail) -> None:
    say_table(
        ["Site", "Trains with", "Weight", "Holds out", "Scored against", "Input, dB", "Denoised, dB"],
        (
            [
                one.name,
                one.profile.training_in_words,
                one.weight and f"{one.weight:.2f}",
                one.profile.validation,
                None if one.profile.validation == "none" else one.profile.reference,
                *(value and f"{value:.2f}" for value in (one.input_psnr, one.psnr[detail.job.kept_round])),
            ]
            for one in detail.sites
            if one.profile
        ),
        empty="No site has joined yet.",
    )
    say(f"PSNR on regions of each site's validation slices, clipped to {detail.window}.")
    for one in detail.sites:
        if one.absence:
            say(f"{one.name} {one.absence}.")
    say_comparisons("Site", {one.name: one.comparison for one in detail.sites})


def say_comparisons(heading: str, named: Mapping[str, Comparison | None]) -> None:
    from ldct_protocol.schemas.site_comparison import Contender

    rows = {name: comparison for name, comparison in named.items() if comparison}
    if not rows:
        return
    models = [model for model in get_args(Contender) if any(model in one.gains for one in rows.values())]
    compared = "alone" in models
    say()
    say_table(
        [heading, "Scored on", "Against", "Input, dB", *map(str.capitalize, models), *["Lead"] * compared],
        (
            [
                name,
                one.basis,
                one.reference,
                f"{one.input_psnr:.2f}",
                *map(one.gains.get, models),
                *[one.lead] * compared,
            ]
            for name, one in rows.items()
        ),
    )
    say("Each model's PSNR gain over the input, with its 95% interval.")
    if compared:
        say(
            "The lead is that of the site's final model, personalised where that was kept, over training alone."
        )
    else:
        say("To see what each site would get alone, run the job with --compare.")
    if any(one.split == "validation" for one in rows.values()):
        say(
            "A site with fewer than five patients has none for a test. Its validation data also chose the models."
        )
