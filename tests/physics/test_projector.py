import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage.transform import iradon, radon

from ldct_core.errors import FedctError
from ldct_imaging.image import Image
from ldct_imaging.physics.fbp import FILTERS, fbp
from ldct_imaging.physics.geometry import Geometry, centres
from ldct_imaging.physics.projector import projector_for
from ldct_imaging.physics.reconstruction import few_views
from tests.support.scans import anatomy

WATER = 0.0192
# Attenuation, x, y and radius in mm: a body, and in it inserts of +1000, -100 and +20 HU.
DISCS = [(WATER, 0, 0, 100), (WATER, 45, 20, 22), (-0.1 * WATER, -40, 35, 22), (0.02 * WATER, -10, -55, 22)]
GEOMETRIES = {"parallel": Geometry(240, 260, 1.4), "fan": Geometry(400, 300, 1.3, source_mm=400)}


def distance_from(x_mm, y_mm, size=128, pixel_mm=2):
    along = centres(size, pixel_mm)
    return torch.hypot(along - x_mm, -along[:, None] - y_mm)


def exact_sinogram(geometry):
    theta, offset = geometry.rays()
    chords = (
        2 * value * (radius**2 - (offset - x * theta.cos() - y * theta.sin()) ** 2).clamp(min=0).sqrt()
        for value, x, y, radius in DISCS
    )
    return sum(chords).float()


@given(
    size=st.integers(1, 40),
    views=st.integers(1, 30),
    detectors=st.integers(1, 60),
    pitch=st.floats(0.5, 2),
    source_mm=st.sampled_from([None, 90.0]),
)
def test_the_adjoint_is_exact_and_is_the_gradient(size, views, detectors, pitch, source_mm):
    projector, rng = (
        projector_for(Geometry(views, detectors, pitch, source_mm), size, 1.1),
        torch.Generator().manual_seed(0),
    )
    images, sinograms = (
        torch.rand(2, size, size, generator=rng).requires_grad_(),
        torch.rand(2, views, detectors, generator=rng),
    )
    product = (projector.project(images) * sinograms).sum()
    product.backward()
    assert product.item() == pytest.approx((images * projector.adjoint(sinograms)).sum().item(), rel=1e-4)
    assert torch.equal(images.grad, projector.adjoint(sinograms))


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_projections_match_the_chords_of_discs(geometry):
    image = sum(
        value * ((radius - distance_from(x, y)) / 2 + 0.5).clamp(0, 1) for value, x, y, radius in DISCS
    ).float()
    projector, exact = projector_for(geometry, 128, 2), exact_sinogram(geometry)
    assert (projector.project(image) - exact).norm() < 0.01 * exact.norm()
    assert torch.isclose(
        (projector.project(image) * exact).sum(), (image * projector.adjoint(exact)).sum(), rtol=1e-4
    )


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
@pytest.mark.parametrize("name", FILTERS)
def test_fbp_gives_ct_numbers_within_one_hu(geometry, name):
    hu = 1000 * (fbp(exact_sinogram(geometry), projector_for(geometry, 128, 2), name) / WATER - 1)
    for x, y, expected in ((45, 20, 1000), (-40, 35, -100), (-10, -55, 20), (0, 0, 0), (55, -50, 0)):
        assert hu[distance_from(x, y) < 13].mean().item() == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("name", FILTERS)
def test_agreement_with_scikit_image(name):
    image = gaussian_filter(anatomy(shape=(101, 101)) + 1000, 1) * (distance_from(0, 0, 101, 1) < 50).numpy()
    degrees, projector = np.arange(90) * 2.0, projector_for(Geometry(90, 101, 1), 101, 1)
    theirs = radon(image, degrees, preserve_range=True)
    ours = projector.project(torch.from_numpy(image)).numpy()
    assert np.linalg.norm(ours - theirs.T) < 0.005 * np.linalg.norm(theirs)
    difference = fbp(torch.from_numpy(theirs.T.copy()), projector, name).numpy() - iradon(
        theirs, degrees, filter_name=name
    )
    assert np.abs(difference[distance_from(0, 0, 101, 1) < 48]).max() < 5  # of about 1000


def test_slices_in_a_batch_do_not_mix():
    projector, images = projector_for(Geometry(7, 24, 1), 16, 1), torch.rand(35, 2, 16, 16)
    together = fbp(projector.project(images), projector)
    assert torch.allclose(together[34, 1], fbp(projector.project(images[34, 1]), projector), atol=1e-5)


def test_fewer_views_give_more_streaks():
    image, inside = (
        Image(anatomy(shape=(128, 128)), np.zeros((128, 128), bool)),
        distance_from(0, 0, 128, 1) < 50,
    )
    errors = [(few_views(image, views)[1].hu - image.hu)[inside].std().item() for views in (15, 30, 60, 90)]
    assert errors == sorted(errors, reverse=True) and errors[0] > 3 * errors[-1]


def test_mistakes_are_named():
    projector = projector_for(Geometry(4, 8, 1), 8, 1)
    for mistake, expected in (
        (lambda: Geometry(0, 8, 1), "needs views"),
        (lambda: projector_for(Geometry(4, 8, 1, source_mm=5), 8, 1), "reaches the source"),
        (lambda: projector.project(torch.zeros(8, 9)), "Expected float32"),
        (lambda: fbp(torch.zeros(4, 8), projector, "soft"), "choose from ramp"),
    ):
        with pytest.raises(FedctError, match=expected):
            mistake()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_a_gpu_agrees_with_the_cpu(geometry):
    image = torch.rand(3, 128, 128)
    results = []
    for device in ("cpu", "cuda"):
        projector = projector_for(geometry, 128, 2, device)
        results.append(fbp(projector.project(image.to(device)), projector).cpu())
    assert torch.allclose(*results, atol=1e-3)
