"""A procedural head, from the base of the skull at -50 mm to near its top at 50 mm."""

import numpy as np

from ldct_imaging.image import Pixels
from ldct_imaging.phantoms import tissues
from ldct_imaging.phantoms.canvas import Canvas
from ldct_imaging.phantoms.findings import calcifications, lesions, vessel_tree
from ldct_imaging.phantoms.tissues import AIR, CORTICAL_BONE, FAT, GREY_MATTER, MUSCLE, WHITE_MATTER, organ

FIELD_MM = 250.0

_FLUID = organ(6)


def head(canvas: Canvas, rng: np.random.Generator) -> None:
    radii = np.array([rng.uniform(70, 79), rng.uniform(88, 99), 88])
    skull_mm = rng.uniform(5, 8)

    def shell(tissue: Pixels, inset_mm: float) -> Pixels:
        return canvas.blob(tissue, (0, 0, -10), radii - inset_mm, power=2.2)

    for tissue, inset_mm in ((MUSCLE, -6), (FAT, -4.3), (MUSCLE, -1.5), (CORTICAL_BONE, 0)):
        shell(tissue, inset_mm)
    canvas.fill(
        CORTICAL_BONE, shell(tissues.SPONGY_BONE, 0.3 * skull_mm) * (0.45 + 0.15 * canvas.field(10, 2))
    )
    shell(CORTICAL_BONE, 0.7 * skull_mm)
    shell(_FLUID, skull_mm)
    brain = shell(GREY_MATTER, skull_mm + 1.5)
    deep = shell(WHITE_MATTER, skull_mm + 5)
    core = canvas.blob(None, (0, 0, -10), radii - 32, power=2.2)
    canvas.fill(GREY_MATTER, deep * (1 - core) * (3 * canvas.strands(11, 14, 0.6)))
    canvas.fill(_FLUID, brain * (1 - core) * canvas.strands(11, 14, rng.uniform(0.05, 0.16)))
    canvas.blob(_FLUID, (0, 0, 0), (1, 200, 200), within=brain * (1 - core))
    swell = rng.uniform(0.8, 1.6)
    for side in (-1, 1):
        canvas.blob(GREY_MATTER, (side * 22, -8, -5), (9, 19, 14), turn=-side * 0.2)
        canvas.blob(GREY_MATTER, (side * 11, 14, -3), (9, 13, 11))
        for (start, end), radius in zip(
            (((12, -30, 6), (6, -8, 15)), ((6, -8, 15), (12, 20, 14)), ((12, 20, 14), (22, 42, 0))),
            (4, 4.5, 4),
            strict=True,
        ):
            canvas.tube(
                _FLUID, np.multiply(start, (side, 1, 1)), np.multiply(end, (side, 1, 1)), radius * swell
            )
        vessel_tree(
            canvas, rng, organ(50, 30), (side * 10, -8, -30), (side, 0, 0.6), 1.6, brain, generations=5
        )
        for tissue, inset in ((CORTICAL_BONE, 0), (FAT, 2)):  # the orbit
            canvas.blob(tissue, (side * 30, 27 - radii[1], -48), (21 - inset, 27 - inset, 20 - inset))
        canvas.blob(organ(12), (side * 31, 17 - radii[1], -48), (12, 12, 12))
        mastoid = canvas.blob(CORTICAL_BONE, (side * (radii[0] - 26), 20, -50), (27, 12, 15), turn=side * 0.6)
        canvas.fill(AIR, canvas.shrunk(mastoid, 2) * (3 * canvas.field(12, 2.5)).clip(0, 1))
        calcifications(canvas, rng, (side * 19, 32, 5), (4, 6, 6), brain, 3)
    canvas.blob(AIR, (0, 24 - radii[1], -46), (7, 22, 20))
    for lesion_hu in (18, 24, 65):
        lesions(canvas, rng, organ(lesion_hu), (0, 0, 5), (45, 60, 40), brain, 3)
    calcifications(canvas, rng, (0, 0, 0), (40, 55, 45), brain, 12)
