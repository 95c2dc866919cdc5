import json

import numpy as np
import pytest
from scipy import ndimage

from ldct_core.errors import FedctError
from ldct_imaging.phantoms.procedural import ProceduralPatient
from ldct_imaging.phantoms.xcat import find_xcat
from ldct_imaging.physics.materials import MATERIALS, attenuation_per_mm, basis_at

BONE = list(MATERIALS).index("bone")
LOG = """array_size = 8
pixel width = 0.2000 (cm/pixel)
slice width = 0.5000 (cm/pixel)
voxel volume = pixel width x pixel width x slice width = 0.0200 (ml)
starting slice number    = 11
ending slice number      = 13
Linear Attenuation Coefficients (1/cm):
 Body (water)   = 0.2000

Linear Attenuation Coefficients (1/pixel):
 Body (water)   = 0.0400
"""


def to_hu(maps):
    return 1000 * (np.tensordot(basis_at(70)[:, 0], maps, 1) / attenuation_per_mm("water", 70) - 1)


def slice_of(phantom, z_mm, size=160):
    return phantom.maps(z_mm, size, phantom.field_mm / size, 2)


@pytest.mark.parametrize(
    ("region", "ranges_hu"),
    [
        ("head", [(20, 45), (500, 1300)]),
        ("chest", [(-900, -700), (-120, -60), (20, 90), (150, 1300)]),
        ("abdomen", [(-120, -60), (20, 130), (150, 1300)]),
    ],
)
def test_a_procedural_patient_is_one_body_with_the_right_tissues(region, ranges_hu):
    patient = ProceduralPatient(region, 1)
    maps = slice_of(patient, 10)
    assert maps.dtype == np.float32 and maps.min() > -1e-5 and maps[:4].sum(0).max() < 1.1
    hu = to_hu(maps)
    assert all(((hu > low) & (hu < high)).mean() > 0.008 for low, high in ranges_hu)
    assert (hu[[0, -1]] < -990).all() and (hu[:, [0, -1]] < -990).all()
    assert (slice_of(patient, 10) == maps).all()
    near, far = (np.abs(to_hu(slice_of(patient, z_mm)) - hu).mean() for z_mm in (11, 45))
    assert (
        0 < 3 * near < far
        and np.abs(to_hu(slice_of(ProceduralPatient(region, 2), 10)) - hu).mean() > 3 * near
    )


def test_the_brain_has_calcifications():
    patient, specks = ProceduralPatient("head", 1), 0
    for z_mm in range(-10, 30, 4):
        regions, count = ndimage.label(patient.maps(z_mm, 256, 1, 2)[BONE] > 0.03)
        specks += (np.bincount(regions.ravel(), minlength=count + 1) < 30).sum()
    assert specks >= 3


def write_attenuation(folder, log=LOG):
    volume = np.zeros((3, 8, 8), "<f4")
    volume[:, 1:3, 5:7] = np.array([0.04, 0.01, 0.08])[:, None, None]
    for name in ("body_atn_1.bin", "body_atn_2.bin", "body_act_1.bin"):
        volume.tofile(folder / name)
    (folder / "body_log").write_bytes(log.encode())


@pytest.mark.parametrize(
    "log", [LOG, LOG.replace("\n", "\r\n"), LOG.partition("(ml)\n")[0].splitlines()[-1] + "\n" + LOG]
)
def test_the_xcat_programs_own_files(tmp_path, log):
    write_attenuation(tmp_path, log)
    (phantom,) = find_xcat(tmp_path)
    assert (phantom.name, phantom.field_mm, phantom.heights_mm(9)) == ("body", 16, [-5, 0, 5])
    for z_mm, expected in ((-5, 0), (0, -750), (5, 1000)):
        hu = to_hu(phantom.maps(z_mm, 8, 2, 3))
        assert np.allclose(hu[1:3, 5:7], expected, atol=0.1) and (hu == -1000).sum() == 60


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (LOG.replace("= 13", "= 14"), "768 bytes, where its description calls for 1024"),
        (LOG.replace("= 8", "= 99999999"), "limit is 8192"),
        (LOG.partition("Linear Attenuation Coefficients (1/pixel)")[0], r"'Body \(water\)' in 1/pixel"),
        (LOG.replace("pixel width = 0.2000 (cm/pixel)\n", ""), "'pixel width'"),
    ],
    ids=range(4),
)
def test_a_log_that_does_not_fit_is_named(tmp_path, log, expected):
    write_attenuation(tmp_path, log)
    with pytest.raises(FedctError, match=expected):
        find_xcat(tmp_path)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"mat_name": ["kryptonite"]}, "kryptonite"),
        ({"rows": [2, 2]}, "equally long"),
        ({"x_size": None}, "'x_size'"),
        ({"cols": [3]}, "calls for"),
    ],
)
def test_a_bad_xcist_header_is_named(tmp_path, change, expected):
    header = {
        "mat_name": ["water"],
        "volumefractionmap_filename": ["map"],
        "volumefractionmap_datatype": ["int8"],
    }
    header |= {key: [2] for key in ("rows", "cols", "slices")} | {
        f"{axis}_{key}": [1.5] for axis in "xyz" for key in ("size", "offset")
    }
    (tmp_path / "map").write_bytes(bytes([1] * 8))
    (tmp_path / "a.json").write_text(json.dumps(header))
    assert np.allclose(to_hu(find_xcat(tmp_path)[0].maps(0.75, 2, 1.5, 1)), 0, atol=0.1)
    (tmp_path / "a.json").write_text(json.dumps(header | change))
    with pytest.raises(FedctError, match=expected):
        find_xcat(tmp_path)


def test_real_xcist_maps_fit_together_the_right_way_up(real_data):
    phantoms = find_xcat(real_data / "xcat")
    assert len(phantoms) == 2
    for phantom in phantoms:
        (z_mm,) = phantom.heights_mm(16)
        maps = slice_of(phantom, z_mm, 256)
        assert maps.sum(0).max() < 1.1  # maps that are misplaced overlap
        bony_rows = maps[BONE, :, 118:138].any(1)
        # The spine, which is deeper than the sternum, lies below.
        assert bony_rows[128:].sum() > 2 * bony_rows[:128].sum()
