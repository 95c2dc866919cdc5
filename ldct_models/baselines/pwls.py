"""Penalised weighted least squares: for sinograms (Wang et al. 2006), and for material maps (Niu et al. 2014)."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage
from scipy.sparse.linalg import LinearOperator, cg

from ldct_core.errors import FedctError
from ldct_imaging.image import SIGMAS_PER_MEDIAN, Pixels
from ldct_models.baselines.filters import noise_hu
from ldct_models.inference.restorer import Scan

# These gave the best PSNR on synthetic validation patients.
_SINOGRAM_PENALTY, _SINOGRAM_EDGE = 0.4, 2.0
"""In units of the usual step from one detector to the next."""
_MATERIAL_PENALTY, _MATERIAL_EDGE = 10.0, 0.05
"""In units of each map's noise."""

_REWEIGHTINGS = 6
_ITERATIONS = 25
_LEAST_NOISE = 1e-4


def of_sinograms(scan: Scan) -> Pixels:
    """A ray's variance grows as the exponential of its line integral."""
    smooth = ndimage.uniform_filter(scan.planes, (1, 3, 3))
    spread = np.exp(smooth / 2)
    change = np.abs(np.diff(scan.planes, axis=1, append=scan.planes[:, -2:-1])) / spread
    levels = SIGMAS_PER_MEDIAN * np.median(change, axis=(1, 2), keepdims=True) / 2**0.5
    weights = (np.maximum(levels, _LEAST_NOISE) * spread) ** -2
    usual = np.maximum(np.abs(np.diff(smooth)).mean((1, 2), keepdims=True), _LEAST_NOISE)
    return _solve(
        scan.planes, lambda planes: weights * planes, _SINOGRAM_PENALTY / usual**2, _SINOGRAM_EDGE * usual
    )


def of_materials(scan: Scan) -> Pixels:
    """The noise of the two energy images is independent, so that of the two maps is far from it."""
    if scan.mixing is None:
        raise FedctError("PWLS needs the mixing matrix of the scan.")
    matrix = scan.mixing.matrix
    sigmas = np.array([noise_hu(image - 1000) for image in np.tensordot(matrix, scan.planes, 1)], np.float32)
    precision = matrix.T @ np.diag(sigmas**-2) @ matrix
    sigma = np.sqrt(np.diag(np.linalg.inv(precision)))[:, None, None]
    return _solve(
        scan.planes,
        lambda maps: np.tensordot(precision, maps, 1),
        _MATERIAL_PENALTY / sigma**2,
        _MATERIAL_EDGE * sigma,
    )


def _solve(
    measured: Pixels,
    weigh: Callable[[Pixels], Pixels],
    penalty: Pixels,
    edge: Pixels,
) -> Pixels:
    """With a Huber penalty on the steps along rows and along columns, by reweighting and conjugate gradients."""
    estimate, stiffness = measured, list[Pixels]()

    def normal(flat: Pixels) -> Pixels:
        planes = flat.reshape(measured.shape)
        result = weigh(planes)
        for axis, springs in enumerate(stiffness, 1):
            pull = (springs * np.diff(planes, axis=axis)).swapaxes(0, axis)
            result.swapaxes(0, axis)[:-1] -= pull
            result.swapaxes(0, axis)[1:] += pull
        return result.ravel()

    system = LinearOperator((measured.size,) * 2, normal, dtype=np.float32)
    for _ in range(_REWEIGHTINGS):
        stiffness[:] = [
            penalty * edge / np.maximum(np.abs(np.diff(estimate, axis=axis)), edge) for axis in (1, 2)
        ]
        step, _ = cg(
            system, weigh(measured).ravel() - normal(estimate.ravel()), rtol=1e-2, maxiter=_ITERATIONS
        )
        estimate = estimate + step.reshape(measured.shape)
    return estimate
