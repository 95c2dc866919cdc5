"""Tissues as mixtures of the basis materials, with their CT numbers at 70 keV."""

import numpy as np

from ldct_imaging.image import Pixels
from ldct_imaging.physics.materials import mixture

AIR = mixture()
WATER = mixture(water=1)  # 0
FAT = mixture(fat=0.98)  # -100
MUSCLE = mixture(soft_tissue=1.005)  # 50
LUNG = mixture(soft_tissue=0.15)  # -845
CARTILAGE = mixture(soft_tissue=1.05)  # 95
SPONGY_BONE = mixture(bone=0.13, soft_tissue=0.57, fat=0.3)  # 200
CORTICAL_BONE = mixture(bone=0.7, soft_tissue=0.3)  # 1100
WHITE_MATTER = mixture(soft_tissue=0.985)  # 28
GREY_MATTER = mixture(soft_tissue=0.996)  # 40

_HU_FOR_ONE_MG_OF_IODINE = 26.0


def organ(plain_hu: float, enhancement_hu: float = 0.0) -> Pixels:
    """Soft tissue with this CT number, plus iodine that adds `enhancement_hu`."""
    return mixture(soft_tissue=(1000 + plain_hu) / 1044, iodine=enhancement_hu / _HU_FOR_ONE_MG_OF_IODINE)


def calcified(rng: np.random.Generator) -> Pixels:
    """From 150 to 800 HU."""
    share = rng.uniform(0.07, 0.5)
    return mixture(bone=share, soft_tissue=1 - share)
