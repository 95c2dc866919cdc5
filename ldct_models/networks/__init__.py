"""The installed networks. Each maps a normalised input to a correction, and starts by correcting nothing."""

from typing import NamedTuple


class Architecture(NamedTuple):
    implementation: str
    """`module:class`, imported only when built, and called with the channels and the width."""
    width: int
    adam_rate: float
    muon_rate: float
    batch_norm: bool = False
    optional_parts: tuple[str, ...] = ()
    """What an ablation may leave out."""


NETWORKS = {
    "compact": Architecture("ldct_models.networks.compact:Compact", 16, 2e-3, 1e-2),
    "small": Architecture("ldct_models.networks.small:Small", 16, 2e-3, 1e-2),
    "large": Architecture("ldct_models.networks.large:Large", 48, 1e-3, 1e-2),
    "red-cnn": Architecture("ldct_models.networks.red_cnn:RedCnn", 96, 5e-4, 1e-2),
    "inception-red": Architecture("ldct_models.networks.inception_red:InceptionRed", 64, 2e-4, 5e-3),
    "slmd-unet": Architecture("ldct_models.networks.unet:SlmdUnet", 16, 3e-3, 1.5e-2, batch_norm=True),
    "red-16": Architecture("ldct_models.networks.red_16:Red16", 32, 2e-3, 1e-2),
    "unet": Architecture("ldct_models.networks.unet:Unet", 8, 3e-3, 1.5e-2, batch_norm=True),
    "mr-unet": Architecture("ldct_models.networks.unet:MrUnet", 8, 3e-3, 1.5e-2, batch_norm=True),
    "sdn": Architecture("ldct_models.networks.sdn:Sdn", 16, 2e-3, 1e-2, batch_norm=True),
    "artifact-unet": Architecture(
        "ldct_models.networks.artifact_unet:ArtifactUnet",
        16,
        2e-3,
        1e-2,
        batch_norm=True,
        optional_parts=("residual-blocks", "direction-sensing"),
    ),
}
