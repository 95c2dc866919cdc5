"""A site daemon that answers each round at once, with a small update and no training or scoring."""

from unittest.mock import patch

import numpy as np

from ldct_cli.main import main
from ldct_client.federation.job_session import Participation
from ldct_imaging.image import Pixels
from ldct_protocol.schemas.messages import Trained


def _train(_self: Participation, _number: int, weights: Pixels) -> tuple[Trained, Pixels]:
    return Trained(validation=None, loss=1, seconds=0), weights * np.float32(1e-4)


if __name__ == "__main__":
    with patch.object(Participation, "train", _train), patch.object(Participation, "score", lambda *_: None):
        main()
