"""The basis materials that phantoms are mixed from, and their attenuation."""

import threading
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Material(NamedTuple):
    density: float
    """In g/cm3."""
    mass_shares: dict[str, float]


# Compositions of ICRU Report 44, as NIST tabulates them.
MATERIALS = {
    "water": Material(1.0, {"H": 0.1119, "O": 0.8881}),
    "soft tissue": Material(
        1.05,
        {
            "H": 0.102,
            "C": 0.143,
            "N": 0.034,
            "O": 0.71,
            "Na": 0.001,
            "P": 0.002,
            "S": 0.003,
            "Cl": 0.001,
            "K": 0.004,
        },
    ),
    "fat": Material(
        0.95, {"H": 0.114, "C": 0.598, "N": 0.007, "O": 0.278, "Na": 0.001, "S": 0.001, "Cl": 0.001}
    ),
    "bone": Material(
        1.92,
        {
            "H": 0.034,
            "C": 0.155,
            "N": 0.042,
            "O": 0.435,
            "Na": 0.001,
            "Mg": 0.002,
            "P": 0.103,
            "S": 0.003,
            "Ca": 0.225,
        },
    ),
    "iodine": Material(0.001, {"I": 1.0}),  # so that an amount of it is in mg/ml
}

_tables = threading.Lock()
"""xraydb has one database session for the whole process."""


def attenuation_per_mm(material: str, energies_kev: ArrayLike) -> NDArray[np.float64]:
    """Total attenuation, from the NIST-based tables of Elam, Ravel and Sieber in xraydb."""
    with _tables:
        return _attenuation(material, tuple(np.atleast_1d(energies_kev).tolist()))


@cache
def _attenuation(material: str, energies_kev: tuple[float, ...]) -> NDArray[np.float64]:
    import xraydb  # opens a database, which most commands never need

    density, shares = MATERIALS[material]
    energies_ev = 1000 * np.array(energies_kev, float)
    per_cm = density * np.sum(
        [share * xraydb.mu_elam(element, energies_ev) for element, share in shares.items()], 0
    )
    result: NDArray[np.float64] = per_cm / 10
    result.flags.writeable = False
    return result


def basis_at(energies_kev: ArrayLike) -> NDArray[np.float64]:
    """(materials, energies), in the order of `MATERIALS`."""
    return np.array([attenuation_per_mm(name, energies_kev) for name in MATERIALS])


def mixture(**amounts: float) -> NDArray[np.float32]:
    """Amounts in the order of `MATERIALS`, such as `mixture(soft_tissue=1, iodine=2)`."""
    result = np.zeros(len(MATERIALS), np.float32)
    for name, amount in amounts.items():
        result[list(MATERIALS).index(name.replace("_", " "))] = amount
    return result
