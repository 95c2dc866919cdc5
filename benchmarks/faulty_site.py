"""`fedct`, with a site that fails where it is told to: `python -m benchmarks.faulty_site 2:train,5:mask site ...`."""

import sys

from ldct_cli.main import main
from ldct_client.federation.worker import SiteWorker
from ldct_imaging.image import Pixels
from ldct_protocol.schemas.messages import Instruction, Trained
from ldct_protocol.secure_aggregation.messages import Answer
from ldct_protocol.updates.fixed_point import Residues
from ldct_protocol.updates.quantisation import Octets

if __name__ == "__main__":
    faults, true_train, true_mask = sys.argv.pop(1).split(","), SiteWorker.train, SiteWorker.mask

    def fail_at(worker: SiteWorker, instruction: Instruction, step: str) -> None:
        if f"{instruction.round}:{step}" in faults:
            raise RuntimeError(f"A planted fault in {worker.home.settings().data}")

    def train(self: SiteWorker, instruction: Instruction, weights: Pixels) -> tuple[Trained, Octets | None]:
        reply = true_train(self, instruction, weights)
        fail_at(self, instruction, "train")
        return reply

    def mask(self: SiteWorker, instruction: Instruction) -> tuple[Answer, Residues | None]:
        fail_at(self, instruction, instruction.step.step if instruction.step else "")
        return true_mask(self, instruction)

    SiteWorker.train, SiteWorker.mask = train, mask  # type: ignore[method-assign]
    main()
