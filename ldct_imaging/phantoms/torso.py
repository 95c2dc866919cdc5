"""A procedural chest and abdomen. Each spans -100 to 100 mm in z, with the head towards positive z."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from ldct_imaging.image import Pixels
from ldct_imaging.phantoms import tissues
from ldct_imaging.phantoms.canvas import Canvas
from ldct_imaging.phantoms.findings import calcifications, lesions, vessel_tree
from ldct_imaging.phantoms.tissues import AIR, CORTICAL_BONE, FAT, MUSCLE, SPONGY_BONE, organ

_LONG_MM = 1e4
_VERTEBRA_MM = 30.0


class Build(NamedTuple):
    half_width: float
    half_depth: float
    fat_mm: float
    enhancement_hu: float
    """Of the blood; 0 without contrast agent."""

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Build:
        half_width, fat_mm = rng.uniform(130, 160), rng.uniform(5, 28)
        return cls(
            half_width, half_width * rng.uniform(0.64, 0.76), fat_mm, float(rng.choice([0, 90, 130, 220]))
        )

    @property
    def field_mm(self) -> float:
        return 2 * (self.half_width + self.fat_mm + 22)

    @property
    def blood(self) -> Pixels:
        return organ(42, self.enhancement_hu)


def chest(canvas: Canvas, rng: np.random.Generator, build: Build) -> None:
    width, depth = build.half_width, build.half_depth
    cavity = _wall(canvas, rng, build)
    inner = canvas.shrunk(cavity, 1.5)
    for side in (-1, 1):
        centre, radii = (side * 0.46 * width, 0.04 * depth, -20), (0.39 * width, 0.8 * depth, 150)
        lung = canvas.blob(tissues.LUNG, centre, radii, power=2.5, within=inner)
        canvas.fill(
            MUSCLE,
            lung * (0.035 + 0.012 * canvas.field(20, 2) + 0.012 * canvas.field(21, 12) + canvas.y / 4000),
        )
        canvas.fill(MUSCLE, 0.1 * lung * canvas.strands(22, 90, 0.012))
        for heading in product((0, side), (-0.7, 0.1, 0.9), (-1.3, -0.1, 1.3)):
            hilum = (side * 0.3 * width, 0.1 * depth, 0)
            vessel_tree(canvas, rng, build.blood, hilum, 2 * np.array(heading), 3.5, lung, generations=9)
        lesions(canvas, rng, organ(rng.uniform(-650, 30)), centre, (30, 55, 90), lung, 5)
        for tissue, radius in ((MUSCLE, 7), (AIR, 5.5)):  # the main bronchus
            canvas.tube(tissue, (0, 0, 25), (side * 0.3 * width, 0.12 * depth, -8), radius)

    heart = np.array([0.12 * width, -0.3 * depth, -48])
    canvas.blob(FAT, heart, (66, 52, 62), turn=-0.6, within=cavity)
    muscle = canvas.blob(
        organ(42, 0.35 * build.enhancement_hu), heart, (60, 46, 56), turn=-0.6, within=cavity
    )
    for offset, radii in (
        ((22, 0, -8), (24, 17, 34)),
        ((-14, -18, -4), (28, 13, 32)),
        ((-4, 26, 14), (25, 13, 24)),
        ((-36, 10, 4), (17, 19, 28)),
    ):
        canvas.blob(build.blood, heart + offset, radii, turn=-0.6, within=muscle)
    canvas.tube(build.blood, heart + np.array([-22, 0, 30]), (-4, -0.25 * depth, 62), 15)
    canvas.tube(build.blood, (-4, -0.25 * depth, 62), (24, 0.28 * depth, 60), 13)
    for tissue, radius in ((MUSCLE, 10.5), (AIR, 8.5)):  # the trachea
        canvas.tube(tissue, (0, 0, 25), (0, -0.1 * depth, 150), radius)
    canvas.tube(MUSCLE, (2, 0.2 * depth, -150), (2, 0.16 * depth, 150), 6)
    _aorta(canvas, rng, build, (24, 0.28 * depth), top_mm=60)
    calcifications(canvas, rng, heart, (55, 42, 45), muscle, 25)
    for tissue, inset in ((CORTICAL_BONE, 0), (SPONGY_BONE, 1.3)):  # the sternum
        canvas.blob(tissue, (0, -0.92 * depth, 20), (15 - inset, 5.5 - inset, 105), power=3)
    _skeleton(canvas, rng, build, lowest_rib_mm=-150)


def abdomen(canvas: Canvas, rng: np.random.Generator, build: Build) -> None:
    width, depth, contrast = build.half_width, build.half_depth, build.enhancement_hu
    cavity = _wall(canvas, rng, build)
    for _ in range(12):
        vessel_tree(
            canvas,
            rng,
            build.blood,
            (0, -0.1 * depth, rng.uniform(-80, 40)),
            rng.normal(size=3),
            3,
            cavity,
            generations=7,
        )
    _bowel(canvas, rng, build, cavity)

    inner, centre = canvas.shrunk(cavity, 2), np.array([-0.45 * width, -0.05 * depth, 55])
    plain_hu, enhancement_hu = rng.uniform(45, 62), 0.4 * min(contrast, 140)
    tissue = organ(plain_hu, enhancement_hu)
    liver = canvas.blob(tissue, centre, (0.48 * width, 0.8 * depth, 95), turn=0.35, within=inner)
    liver = np.maximum(
        liver, canvas.blob(tissue, (0, -0.52 * depth, 70), (0.48 * width, 0.27 * depth, 55), within=inner)
    )
    canvas.fill(FAT, liver * (0.015 + 0.012 * canvas.field(30, 7)))
    for heading in ((-1, 1, 0), (-1, -1, 0), (1, -1, 1), (-1, 0, 1), (-1, 0, -1)):
        vessel_tree(canvas, rng, build.blood, (-0.2 * width, -0.1 * depth, 50), heading, 5, liver)
    for difference_hu in (-35, -18, -10, 15):
        lesions(canvas, rng, organ(plain_hu + difference_hu, enhancement_hu), centre, (45, 55, 60), liver, 4)
    canvas.blob(organ(8), (-0.33 * width, -0.5 * depth, 8), (14, 21, 28), turn=0.4)  # the gall bladder
    spleen = (0.6 * width, 0.35 * depth, 60)
    canvas.blob(organ(45, 0.6 * contrast), spleen, (0.17 * width, 0.45 * depth, 58), turn=0.6, within=inner)
    pancreas = canvas.blob(
        organ(38, 0.5 * contrast), (0.17 * width, -0.12 * depth, 20), (58, 12, 20), turn=0.3
    )
    canvas.fill(FAT, 0.4 * pancreas * canvas.strands(31, 5, 0.3))

    for side in (-1, 1):
        kidney = np.array([side * 0.45 * width, 0.4 * depth, -15 + 8 * side])
        canvas.blob(FAT, kidney, (37, 30, 64), turn=side * 0.8, within=cavity)
        cortex = canvas.blob(organ(32, 1.1 * contrast), kidney, (30, 23, 56), turn=side * 0.8, within=cavity)
        canvas.fill(
            organ(30, 0.5 * contrast), canvas.shrunk(cortex, 5) * (3 * canvas.field(32, 7) + 1).clip(0, 1)
        )
        canvas.blob(FAT, kidney + np.array([-side * 11, -11, 0]), (19, 8, 26), turn=side * 0.8)
        canvas.tube(build.blood, kidney, (side * 10, 0.12 * depth, kidney[2] + 8), 3.2)
        lesions(canvas, rng, organ(10), kidney, (20, 20, 45), cortex, 2)
        calcifications(canvas, rng, kidney, (14, 14, 40), cortex, 5)
        canvas.blob(MUSCLE, (side * 37, 0.42 * depth, -130), (19, 22, 150))  # the psoas
    canvas.blob(organ(40, 0.7 * contrast), (-22, 0.1 * depth, 0), (13, 9, _LONG_MM), turn=-0.4)
    _aorta(canvas, rng, build, (10, 0.14 * depth), top_mm=200)
    _skeleton(canvas, rng, build, lowest_rib_mm=-20)


def _wall(canvas: Canvas, rng: np.random.Generator, build: Build) -> Pixels:
    """Paint the table, skin, fat and muscles, and return the cavity."""
    width, depth, fat_mm = build.half_width, build.half_depth, build.fat_mm

    def layer(tissue: Pixels, extra_mm: float) -> Pixels:
        return canvas.blob(tissue, (0, 0, 0), (width + extra_mm, depth + extra_mm, _LONG_MM), power=2.4)

    for tissue, radius in ((tissues.CARTILAGE, 7), (tissues.LUNG, 5.5)):
        canvas.tube(
            tissue,
            (-width, depth + fat_mm + 13, canvas.z_mm),
            (width, depth + fat_mm + 13, canvas.z_mm),
            radius,
        )
    layer(organ(20), fat_mm + 1.6)
    fat = layer(FAT, fat_mm)
    canvas.fill(MUSCLE, fat * (0.35 * canvas.strands(10, 16, 0.07) * canvas.field(11, 20).clip(0, 1) + 0.03))
    canvas.fill(MUSCLE, fat * (canvas.field(12, 2.5) - 2.3).clip(0, 0.8))
    wall = layer(MUSCLE, 0)
    cavity = layer(FAT, -rng.uniform(11, 16))
    for side in (-1, 1):
        wall = np.maximum(
            wall, canvas.blob(MUSCLE, (side * 33, 0.8 * depth, 0), (32, 0.24 * depth, _LONG_MM), power=2.5)
        )
        cavity *= 1 - canvas.blob(None, (side * 33, 0.8 * depth, 0), (32, 0.24 * depth, _LONG_MM), power=2.5)
    marbling = rng.uniform(0.3, 0.9) * canvas.strands(13, 13, 0.16) + 0.05 * canvas.field(14, 3)
    canvas.fill(FAT, wall * (1 - cavity) * marbling)
    canvas.fill(MUSCLE, cavity * (0.25 * canvas.strands(15, 22, 0.05) + 0.04 + 0.03 * canvas.field(16, 4)))
    return cavity


def _bowel(canvas: Canvas, rng: np.random.Generator, build: Build, cavity: Pixels) -> None:
    limits = np.array([0.72 * build.half_width, 0.45 * build.half_depth, 95])
    for _ in range(15):
        radius, fluid_hu = rng.uniform(7, 19), int(rng.choice([10, 20, 35, 180]))
        gassy = rng.uniform(-2.2, 0.6)
        walk = rng.uniform(-1, 1, 3) * limits + rng.normal(0, 20, (9, 3)).cumsum(0)
        points = walk.clip(-limits, limits) - (0, 0.25 * build.half_depth, 0)
        before = canvas.maps[0].copy()
        for tissue, inset in ((organ(35, 0.4 * build.enhancement_hu), 0), (tissues.WATER, 2.5)):
            for start, end in pairwise(points):
                canvas.tube(tissue, start, end, radius - inset, within=cavity)
        lumen = (canvas.maps[0] - before).clip(0, 1)  # only the lumen was painted with water
        canvas.fill(organ(min(fluid_hu, 35), max(fluid_hu - 35, 0)), lumen)
        canvas.fill(AIR, lumen * (4 * (canvas.field(40, 16) + 0.5 * canvas.field(41, 3) + gassy)).clip(0, 1))


def _aorta(
    canvas: Canvas, rng: np.random.Generator, build: Build, at: tuple[float, float], *, top_mm: float
) -> None:
    radius = rng.uniform(9, 13)
    canvas.tube(organ(40), (*at, -200), (*at, top_mm), radius + 1.3)
    canvas.tube(build.blood, (*at, -200), (*at, top_mm), radius)
    for angle, z in rng.uniform((0, -100), (2 * np.pi, min(top_mm, 100)), (rng.integers(4, 30), 2)):
        ends = [
            (at[0] + radius * np.cos(turn), at[1] + radius * np.sin(turn), z) for turn in (angle, angle + 0.3)
        ]
        canvas.tube(tissues.calcified(rng), ends[0], ends[1], rng.uniform(0.7, 1.8))


def _skeleton(canvas: Canvas, rng: np.random.Generator, build: Build, *, lowest_rib_mm: float) -> None:
    width, depth = build.half_width - 7, build.half_depth - 7
    spine_y, phase = 0.47 * build.half_depth, rng.uniform(0, _VERTEBRA_MM)
    canvas.blob(tissues.CARTILAGE, (0, spine_y, 0), (21, 17, _LONG_MM))
    marrow = np.zeros_like(canvas.x)
    for z in np.arange(-150, 150, _VERTEBRA_MM) + phase:
        canvas.blob(CORTICAL_BONE, (0, spine_y, z), (20, 16, 12.5), power=3)
        marrow += canvas.blob(SPONGY_BONE, (0, spine_y, z), (18.6, 14.6, 11.5), power=3)
        for tissue, inset in ((CORTICAL_BONE, 0), (SPONGY_BONE, 1.5)):
            canvas.tube(tissue, (0, spine_y + 34, z), (0, spine_y + 52, z - 10), 4 - inset)
            for side in (-1, 1):
                arch = [
                    (side * 12, spine_y + 12, z + 3),
                    (side * 13, spine_y + 26, z + 3),
                    (0, spine_y + 35, z),
                ]
                for start, end in (*pairwise(arch), (arch[1], (side * 33, spine_y + 31, z + 3))):
                    canvas.tube(tissue, start, end, 4.6 - inset)
                if z > lowest_rib_mm:
                    turns = np.linspace(1.3, -0.9, 12)
                    level = (np.abs(np.cos(turns)) ** 2.4 + np.abs(np.sin(turns)) ** 2.4) ** (1 / 2.4)
                    rib = np.column_stack(
                        [
                            side * width * np.cos(turns) / level,
                            depth * np.sin(turns) / level,
                            z + 38 * (turns - 1.3),
                        ]
                    )
                    for start, end in pairwise(rib):
                        canvas.tube(tissue, start, end, 5 - inset)
    canvas.fill(CORTICAL_BONE, marrow * (0.05 + 0.05 * canvas.field(17, 1.5)))
    canvas.blob(organ(18), (0, spine_y + 23.5, 0), (7.5, 6.5, _LONG_MM))
