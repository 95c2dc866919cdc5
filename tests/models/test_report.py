"""The report fails planted faults for the right reason, and says so wherever a model is used."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import onnxruntime
import pytest
import torch
from scipy import ndimage

from ldct_client.dicom_node.model_pinning import pin_model
from ldct_client.dicom_node.queue import NodeQueue
from ldct_client.governance.audit_log import AuditLog
from ldct_core.errors import FedctError
from ldct_models.inference.onnx_export import encode_onnx
from ldct_models.model_card import ModelCard, Provenance
from ldct_models.model_file import encode_model, load_model
from ldct_models.networks.denoiser import Denoiser
from ldct_models.report import builder, scanners
from ldct_models.report.phantom_metrics import NUMBERS, truths
from ldct_models.report.phantoms import INSERTS_HU, ring
from ldct_models.report.schema import Report
from ldct_models.report.thresholds import Thresholds
from ldct_models.tasks import TASKS
from ldct_models.training.settings import NetworkSettings
from tests.support.browser import browsing
from tests.support.federation import site_home, write_model
from tests.support.programs import fedct, fedct_error, fedct_json
from tests.support.scans import write_pair, write_site

HOSTILE = "<img src=x onerror=alert(1)></script>{{ 7 * 7 }}"


class Planted(NamedTuple):
    change: object
    card: ModelCard = ModelCard()

    def restore(self, scan):
        return self.change(scan.planes[0])[None].astype(np.float32)


def measured(change):
    return builder.measure(Planted(change), every_dose=False)[0]


def with_specks(image):
    """Wherever the noise is highest."""
    return image + 150 * ((image > 75) & (image < 100) & (ndimage.uniform_filter(image, 5) < 25))


def flattened(image):
    smooth, fine = (np.abs(ndimage.gaussian_filter(image, sigma)) for sigma in (5, 1))
    return np.where((smooth < 13) & (fine < 50), 0.1 * image, image)


def with_one_speck(image):
    """While it clips the noise's own."""
    smooth = ndimage.uniform_filter(image, 3)
    result = np.where((np.abs(smooth) < 80) & (image > 85), 85, image)
    result[100, 150] += 170
    return result


@pytest.fixture
def few_scans(monkeypatch):
    monkeypatch.setattr(builder, "REPEATS", 4)
    monkeypatch.setattr(scanners.ImageScanner, "doses", (0.25,))


@pytest.mark.parametrize(
    ("change", "failures"),
    [
        (lambda image: image + 10, {"bias_hu", "bone_bias_percent", "other_bias_hu"}),
        (lambda image: ndimage.gaussian_filter(image, 2), {"sharpness", "calcification"}),
        (lambda image: ndimage.median_filter(image, 5), {"detectability", "calcification"}),
        (with_specks, {"invented"}),
        (lambda image: image - 200 * (np.indices(image.shape) % 97 == 50).all(0), {"invented"}),
        (flattened, {"small_lesion"}),
        (lambda image: np.where(image < -600, -1000, image), {"other_bias_hu"}),
        (with_one_speck, {"invented"}),
        (lambda image: image + 2.5 * (np.abs(np.arange(320) - 160) > 80) - 1.25, {"uniformity_hu"}),
    ],
    ids=[
        "offset",
        "blur",
        "median",
        "specks",
        "dark specks",
        "flattening",
        "lung",
        "fewer specks than the noise has",
        "shading",
    ],
)
def test_a_planted_fault_fails_its_own_checks(monkeypatch, change, failures):
    monkeypatch.setattr(builder, "REPEATS", 12)
    report = measured(change)
    failed = {check.name for check in report.checks if not check.passed}
    assert not report.passed and failed == failures, report.in_words


def test_a_model_that_changes_nothing_passes_and_saves_no_dose():
    report = measured(lambda image: image)
    (dose,) = report.doses
    untouched, full = dose.versions["input"], dose.versions["full_dose"]
    assert report.passed and dose.dose_saving == 0 and dose.versions["model"] == untouched
    assert (untouched.noise_hu, full.noise_hu) == pytest.approx((24, 12), rel=0.05)
    assert full.detectability_ratio.value == pytest.approx(2, rel=0.01)
    assert max(map(abs, untouched.bias_hu.values())) < 0.7


def test_the_blur_of_equal_noise_is_a_blurs_own_and_real_information_saves_dose(few_scans):
    (dose,) = measured(lambda image: ndimage.gaussian_filter(image, 1.2)).doses
    assert dose.blur_mm == pytest.approx(1.2 * 0.7, rel=0.05)
    assert dose.versions["blur"].noise_hu == pytest.approx(dose.versions["model"].noise_hu, rel=0.05)

    assert not measured(lambda image: ndimage.gaussian_filter(image, 6)).doses[0].dose_saving
    with pytest.raises(FedctError, match="damaged"):
        measured(lambda image: 1e18 * image)

    noise = scanners._noise(scanners._KERNELS["standard"][0])[:4]

    def oracle(image):
        """It knows the noise, and takes out half: as good as four times the dose."""
        detail = image - ndimage.uniform_filter(image, 3)
        return image - 12 * max(noise, key=lambda one: (one * detail).sum())

    assert measured(oracle).doses[0].dose_saving == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("task", ["sparse-view", "material-pair", "dual-energy-sinogram"])
def test_the_scans_of_every_task_show_the_true_ct_numbers(task):
    scanner = scanners.scanner_for(ModelCard(task=task), "standard")
    scans = scanner.scan(truths()[NUMBERS][0], scanner.doses[0], 2)
    smooth = ndimage.uniform_filter(scanner.pictures(scans).mean(0), 19)
    assert scans.shape[:2] == (2, len(TASKS[task].channels))
    assert [smooth[round(row), round(column)] for row, column in ring(7)] == pytest.approx(
        list(INSERTS_HU.values()), abs=15
    )


def test_the_command_with_a_sites_scans(tmp_path):
    made = Provenance(job="0" * 12, name=HOSTILE, method="auto", round=1, rounds=2, sites=3, seed=0)
    model = write_model(tmp_path / "model", seed=1, provenance=made)
    write_pair(tmp_path / "data" / "<b>", count=2, size=160)
    (tmp_path / "data" / "notes.txt").write_text("not a scan")
    (tmp_path / "job.toml").write_text("rounds = 3\n[report]\nbias_hu = 999\n")
    out, options = tmp_path / "out", ["--data", tmp_path / "data", "--thresholds", tmp_path / "job.toml"]
    printed = fedct_json("report", model, "--out", out, *options)
    assert printed == json.loads((out / "report.json").read_text()) and printed["checks"][0]["limit"] == 999
    site = printed["site"]
    assert (len(site["slices"]), len(site["skipped"]), len(printed["doses"])) == (2, 1, 3)
    assert site["slices"][0]["gain_db"] is not None and 0.5 < site["kept"]["10 mm lesion"] < 1.5
    assert stat.S_IMODE((out / "report.html").stat().st_mode) == 0o600
    with browsing((out.as_uri(), "data:")) as page:
        page.goto((out / "report.html").as_uri())
        page.locator(".tag.left", has_text="dB").wait_for()
        text = page.inner_text("body")
        assert HOSTILE in text and "Keep it at the site" in text and "/<b>/" in text
        assert page.locator("#checks tr").count() == 13
    assert "not an empty folder" in fedct_error("report", model, "--out", out)


def test_the_route_refuses_a_failed_model_unless_overridden_on_the_record(tmp_path, few_scans):
    home = site_home(tmp_path / "site", write_site(tmp_path / "data"))
    queue, harmless = NodeQueue(home.node_folder), write_model(tmp_path / "harmless")
    # A job's thresholds can make a site's stricter, and never laxer.
    strict = write_model(tmp_path / "strict", thresholds=Thresholds(detectability=1.5))
    shifting = Denoiser("hu-image", NetworkSettings(width=4))
    torch.nn.init.constant_(shifting.network.tail.bias, 0.1)
    lax = ModelCard(network=shifting.settings, thresholds=Thresholds(bias_hu=100, bone_bias_percent=50))
    (tmp_path / "lax").write_bytes(encode_model(shifting, lax))
    for path, reason in ((strict, "Detectability"), (tmp_path / "lax", "Shift of water: 1?[90].")):
        with pytest.raises(FedctError, match=reason):
            pin_model(home, str(path), by="someone")
    assert not queue.pins() and not list(AuditLog(home).lines())

    verdict, folder = pin_model(home, str(harmless), by="someone")
    assert Report.model_validate_json((folder / "report.json").read_bytes()).passed
    assert "reason" in fedct_error("site", "route", "pin", strict, "--home", home.folder, "--override", " ")
    assert not pin_model(home, str(strict), by="someone", override="a study").verdict.passed
    first, second = map(json.loads, AuditLog(home).lines())
    assert queue.pins() == [verdict.model_sha256, second["model_sha256"]]
    assert (first["passed"], second["passed"], second["override"]) == (True, False, "a study")


def perturbed(path, name, task):
    card = ModelCard(task=task, network=NetworkSettings(name=name, width=4))
    denoiser = Denoiser(task, card.network)
    weights = denoiser.weights()
    denoiser.load_weights(
        weights + np.random.default_rng(1).normal(0, 0.05, weights.shape).astype(np.float32)
    )
    path.write_bytes(encode_model(denoiser, card))
    return path


@pytest.mark.parametrize("name", ["mr-unet", "red-16", "sdn"])
def test_each_kind_of_network_goes_to_onnx(tmp_path, name):
    task = {"sdn": "dual-energy-sinogram", "mr-unet": "material-pair"}.get(name, "hu-image")
    model = load_model(perturbed(tmp_path / "model", name, task))
    planes = (
        np.random.default_rng(2)
        .uniform(*TASKS[task].window, (len(TASKS[task].channels), 45, 70))
        .astype(np.float32)
    )
    (output,) = onnxruntime.InferenceSession(encode_onnx(model)[0]).run(None, {"input": planes[None]})
    assert (
        np.abs(output[0] - model.denoiser.predict(planes[None])[0]).max()
        < 1e-3 * np.abs(output[0] - planes).max()
    )


def test_threads_share_a_model_with_batch_norms(tmp_path):
    model = load_model(perturbed(tmp_path / "model", "unet", "hu-image"))
    images = np.random.default_rng(0).normal(0, 100, (200, 16, 16)).astype(np.float32)
    expected = list(map(model.denoise, images))
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(model.denoise, images)), expected)


def test_onnx_takes_and_gives_hu_at_any_size(tmp_path):
    model, target = load_model(perturbed(tmp_path / "model", "compact", "hu-image")), tmp_path / "model.onnx"
    assert not fedct("export-onnx", tmp_path / "model", target).stderr
    session = onnxruntime.InferenceSession(target)
    for shape in ((1, 1), (33, 512), (511, 64)):
        hu = np.random.default_rng(0).uniform(-1024, 5000, shape).astype(np.float32)
        assert session.run(None, {"input": hu[None, None]})[0][0, 0] == pytest.approx(
            model.denoiser.predict(hu[None, None])[0, 0], abs=0.01
        )
    assert session.get_modelmeta().custom_metadata_map["fedct_sha256"] == model.sha256
    assert b"site-packages" not in target.read_bytes() and b".py" not in target.read_bytes()
    assert "already exists" in fedct_error("export-onnx", tmp_path / "model", target)
