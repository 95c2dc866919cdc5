"""Secure aggregation between four real daemons: what lost sites cost the model, and what it costs a round."""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks.federation import TINY, Federation, small_site
from benchmarks.mayo import TRAINING, score_on_test_patient
from benchmarks.measure import PLAIN, real_data

_STEPS = ("train", "deal", "mask", "confirm", "reveal")
_ROUNDS = 100


def with_losses(folder: Path, setting: str) -> str:
    """In every second round, one site is lost, at each step in turn. Without masks it loses the same updates."""
    lost = {number: _STEPS[number // 2 % len(_STEPS)] for number in range(2, _ROUNDS + 1, 2)}
    if setting == "off":
        lost = {number: "train" for number, step in lost.items() if step in _STEPS[:3]}
    with Federation(folder) as federation:
        for name in TRAINING:
            faults = [f"{number}:{step}" for number, step in lost.items() if name == TRAINING[0]]
            federation.add_site(name, real_data() / "mayo" / name, faults=faults)
        federation.add_site("routine", real_data() / "routine")
        federation.wait_for_sites()
        settings = {"protection": {"secure_aggregation": setting}, "personalisation": {"fine_tune_steps": 0}}
        federation.finish(job := federation.submit(PLAIN | settings | {"rounds": _ROUNDS}))
        federation.workspace.export(job, folder / "model", last=True)
        summed = sum(row.sites for row in federation.workspace.store.jobs.rounds(job))
    return f"{summed} updates, {score_on_test_patient(folder / 'model')}"


def time_rounds(folder: Path) -> None:
    data = small_site(folder / "data")
    with Federation(folder) as federation:
        for name in "abcd":
            federation.add_site(name, data)
        federation.wait_for_sites()
        for setting in ("off", "on") * 2:
            job = federation.submit(
                TINY | {"rounds": 30, "network": {}, "protection": {"secure_aggregation": setting}}
            )
            federation.finish(job)
            print(
                f"A round of two steps, masks {setting}: {median(federation.round_seconds(job)):.3f} s",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        time_rounds(Path(scratch, "time"))
        for masks in ("on", "off"):
            print(f"Masks {masks}: {with_losses(Path(scratch, masks), masks)}", flush=True)
