import json

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats

from ldct_core.errors import FedctError
from ldct_imaging.metrics.full_reference import SOFT_TISSUE
from ldct_models.baselines import BASELINES, Baseline
from ldct_models.baselines.filters import non_local_means, total_variation
from ldct_models.evaluate import evaluate
from ldct_models.evaluation.comparison import compare, contenders_of
from ldct_models.evaluation.comparison_table import tabulate
from ldct_models.evaluation.metrics import measure
from ldct_models.model_file import load_model
from tests.support.federation import write_model
from tests.support.programs import fedct
from tests.support.scans import anatomy, noisy, write_site


@pytest.mark.parametrize(
    ("shape", "sigma", "vif", "fsim"),
    [
        ((96, 96), 20, 0.465466, 0.940470),
        ((101, 75), 60, 0.225083, 0.802317),
        ((512, 512), 30, 0.379566, 0.980723),
    ],
)
def test_vif_and_fsim_agree_with_piq(shape, sigma, vif, fsim):
    """The figures are what piq 0.8.0 gives for these images."""
    rng = np.random.default_rng(0)
    reference = (1000 * ndimage.gaussian_filter(rng.normal(size=shape), 3)).astype(np.float32)
    found = measure(
        (reference + rng.normal(0, sigma, shape)).astype(np.float32),
        reference,
        np.ones(shape, bool),
        SOFT_TISSUE,
    )
    assert (found["vif"], found["fsim"]) == pytest.approx((vif, fsim), abs=2e-5)


@pytest.mark.parametrize("shape", [(64, 64), (8, 9), (2, 3)])
def test_a_blank_or_tiny_slice_has_no_vif_and_breaks_nothing(shape):
    air = np.full(shape, -1000, np.float32)
    for denoise in (non_local_means, total_variation):
        found = measure(denoise(air), air, np.ones(shape, bool), SOFT_TISSUE)
        assert (found["vif"], found["fsim"], found["rmse_hu"]) == (None, pytest.approx(1), 0)


@pytest.mark.parametrize("denoise", [non_local_means, total_variation])
@pytest.mark.parametrize("sigma", [10, 40])
def test_a_baseline_suits_itself_to_the_noise(denoise, sigma):
    clean = anatomy().astype(np.float32)
    assert np.std(denoise(noisy(clean, sigma, 0).astype(np.float32)) - clean) < 0.7 * sigma


def test_the_test_is_paired_on_patients():
    first, second = np.random.default_rng(0).normal(30, 1, (2, 4, 3))
    slices = [
        {"a": {"psnr": one}, "b": {"psnr": other}} for one, other in zip(first.flat, second.flat, strict=True)
    ]
    table = tabulate("pppqqqrrrsss", slices, "a")
    assert (table.units, table.count, table.rows[0].against_first) == ("patients", 4, {})
    assert table.rows[1].against_first["psnr"].p == pytest.approx(
        stats.ttest_rel(second.mean(1), first.mean(1)).pvalue
    )
    assert tabulate("p" * 12, slices, "a").units == "slices"


def test_the_key_is_true_and_the_blinded_sheets_are_shuffled(tmp_path):
    shades = {
        f"shade {hu}": Baseline("", "hu-image", lambda scan, hu=hu: np.full_like(scan.planes, hu))
        for hu in (-160, 240)
    }
    compare(shades, write_site(tmp_path / "data", 4, 4), tmp_path / "out", cases=99)
    key = json.loads((tmp_path / "out/reader-study-key.json").read_text())
    assert len(key) == 16 and len({case["A"] for case in key.values()}) > 1
    for name, case in key.items():
        picture = Image.open(tmp_path / "out/reader-study" / name)
        seen = {
            case[letter]: picture.getpixel((256 + 512 * (at % 2), 292 + 548 * (at // 2)))
            for at, letter in enumerate("ABCD")
        }
        assert (seen["shade -160"], seen["shade 240"]) == (0, 255) and not picture.info


def test_the_command_agrees_with_evaluate_and_names_a_bad_file(tmp_path):
    data, model = write_site(tmp_path / "data"), write_model(tmp_path / "model.safetensors", seed=1)
    (data / "cut.dcm").write_bytes(next(data.rglob("*.dcm")).read_bytes()[:300])
    result = fedct("compare", data, model, "nlm", "tv", "--out", tmp_path / "out", "--cases", 2)
    assert "Minus model" in result.stdout and "cut.dcm" in result.stderr
    rows = {
        row["name"]: row["means"]
        for row in json.loads((tmp_path / "out/comparison.json").read_text())["rows"]
    }
    evaluation = evaluate(load_model(model), data)
    assert (rows["Input"]["psnr"], rows["model"]["ssim"]) == pytest.approx(
        (evaluation.input.psnr, evaluation.output.ssim)
    )
    assert Image.open(tmp_path / "out/sheets/case-002.png").size == (5 * 512, 3 * 548)


def test_models_are_told_apart_and_mistakes_are_named(tmp_path):
    paths = []
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        paths.append(str(write_model(tmp_path / name / "model.safetensors")))
    assert list(contenders_of([*paths, "tv"])) == ["first/model", "second/model", "tv"]
    for names, expected in ((["tv", "tv"], "different"), (["bm3d"], "does not exist")):
        with pytest.raises(FedctError, match=expected):
            contenders_of(names)
    with pytest.raises(FedctError, match="Choose from soft-tissue"):
        compare({"tv": BASELINES["tv"]}, tmp_path / "first", tmp_path / "out", window_name="liver")
    with pytest.raises(FedctError, match="only ever read"):
        compare({"tv": BASELINES["tv"]}, tmp_path, tmp_path / "out")
