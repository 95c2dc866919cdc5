"""A site's training under differential privacy."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, partial

from ldct_client.data.example_ref import Entry
from ldct_client.governance.privacy_budget import planned_spending
from ldct_client.training.local_training import LocalTraining
from ldct_models.data.examples import Data
from ldct_models.data.kinds import DataKind
from ldct_models.training.dp_trainer import PrivateTrainer


class PrivateTraining(LocalTraining):
    """What a patient adds to a step depends on no other patient, so there is no window over the site's slices."""

    _TRAINER = PrivateTrainer
    _trainer: PrivateTrainer

    def check_data(self) -> None:
        """Whether the slices can be read would tell something of them."""

    def _take_steps(self, number: int, steps: range, total_steps: int) -> None:
        noise_multiplier, sample_rate, _ = planned_spending(self.job)
        self._trainer.train_privately(
            [partial(self._scans_of, patient) for patient in self._patients],
            steps,
            total_steps,
            sample_rate=sample_rate,
            noise_multiplier=noise_multiplier,
        )

    @cached_property
    def _patients(self) -> list[dict[DataKind, list[Entry]]]:
        patients: dict[str, dict[DataKind, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for kind, entries in self._snapshot.train.items():
            for entry in entries:
                patients[entry.patient][kind].append(entry)
        return list(patients.values())

    def _scans_of(self, patient: Mapping[DataKind, list[Entry]]) -> Data:
        return {kind: self._cache.fetch(entries) for kind, entries in patient.items()}
