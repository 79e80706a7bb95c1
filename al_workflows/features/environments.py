"""Which kinds of site and bond a structure has, for the kernel model.

The descriptors average each property over the sites on its own, and so lose which element sits in which
surroundings. Here each site and each bond is a point, and a structure is the mean of their random Fourier
features (Rahimi and Recht, 2007). Like the descriptors, these do not change with the cell or its scale.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from al_workflows.arrays import Floats, Ints
from al_workflows.features.elements import PROPERTIES, element_data, element_data_version
from al_workflows.features.parts import Featurizer, Part

_VERSION = 1
_WAVES = 128
_ELEMENTS = 103
_WAVELENGTH = 6.0  # in standard deviations of an element's properties
_WEAKEST_BOND = 0.02  # as a share of its site's bonding
_WAVE_WEIGHT, _FRACTION_WEIGHT = 4.2, 6.0  # beside a standardized descriptor's 1
_LEFT_OUT = ("Number", "AtomicWeight", "NfUnfilled", "GSbandgap", "GSmagmom", "SpaceGroupNumber")
_CHEMISTRY = [column for column, name in enumerate(PROPERTIES) if name not in _LEFT_OUT]
LABELS = (
    *(f"{kind} wave {number}" for kind in ("site", "bond") for number in range(_WAVES)),
    *(f"root of fraction Z={number}" for number in range(1, _ELEMENTS + 1)),
)


class _Waves(NamedTuple):
    """Each wave's phase is a term for the atom, one for its neighbour, and one for the geometry."""

    own: Floats
    neighbour: Floats
    geometry: Floats


def method_name() -> str:
    """Name this version of the features."""
    return f"environments-v{_VERSION}-{element_data_version()}"


@cache
def _waves() -> tuple[_Waves, _Waves]:
    chemistry = element_data().properties[:, _CHEMISTRY]
    chemistry = (chemistry - chemistry[1:95].mean(axis=0)) / chemistry[1:95].std(axis=0)
    frozen_stream = np.random.RandomState(0)  # saved models depend on these very numbers

    def draw(neighbour_weight: float, geometry_weights: list[float]) -> _Waves:
        own, neighbour = chemistry @ frozen_stream.normal(size=(2, len(_CHEMISTRY), _WAVES)) / _WAVELENGTH
        geometry = frozen_stream.normal(size=(_WAVES, len(geometry_weights))) * geometry_weights / _WAVELENGTH
        own += frozen_stream.uniform(0, 2 * np.pi, _WAVES)
        return _Waves(*(part.astype(np.float32) for part in (own, neighbour_weight * neighbour, geometry.T)))

    return draw(0.7, [6, 5, 10, 30, 2, 4]), draw(1.0, [15])


def _describe(part: Part) -> tuple[Floats, list[str]]:
    crystals, faces = part.crystals, part.faces
    numbers = crystals.numbers
    sizes = np.diff(crystals.offsets)
    structure = np.repeat(np.arange(len(sizes)), sizes)
    site = np.repeat(np.arange(len(numbers)), np.diff(faces.starts))
    near = numbers[site]
    far = numbers[crystals.offsets[structure[site]] + faces.who[:, 0]]
    area, distance = faces.geometry.T

    def per_site(values: Floats) -> Floats:
        return np.bincount(site, values, len(numbers)).astype(float)

    def from_mean(values: Floats) -> Floats:
        return values - (np.bincount(structure, values) / sizes)[structure]

    def summed(weights: Floats, rows: Ints, n_rows: int, columns: Ints, table: Floats) -> Floats:
        return np.asarray(
            csr_array((weights.astype(np.float32), (rows, columns)), (n_rows, len(table))) @ table
        )

    radius, electronegativity = (
        element_data().properties[:, PROPERTIES.index(name)]
        for name in ("CovalentRadius", "Electronegativity")
    )
    share = (area / distance**2) ** 2
    share /= per_site(share)[site]
    coordination = 1 / np.maximum(per_site(share**2), 1e-9)
    contact = (radius[near] + radius[far]) / 100
    stretch = np.log(distance / contact)
    mean_stretch = per_site(share * stretch)
    stretch -= (mean_stretch - from_mean(mean_stretch))[site]
    mean_stretch = from_mean(mean_stretch)
    valence = np.exp(np.clip(contact * -np.expm1(stretch) / 0.4, -20, 2))
    valence *= np.minimum(3 * share * coordination[site], 1)
    volume = per_site(area * distance)
    geometry = [
        np.log(coordination),
        np.log((volume + 1e-9) / (volume - from_mean(volume) + 1e-9)),
        mean_stretch,
        np.sqrt(per_site(share * (stretch - mean_stretch[site]) ** 2)),
        np.log(per_site(valence) + 0.1),
        np.tanh(per_site(valence * (electronegativity[far] - electronegativity[near])) / 8),
    ]

    of_sites, of_bonds = _waves()
    site_phases = of_sites.own[numbers] + summed(share, site, len(numbers), far, of_sites.neighbour)
    site_phases += np.einsum("gs,gw->sw", np.array(geometry, np.float32), of_sites.geometry)
    bonds = np.flatnonzero(share > _WEAKEST_BOND)
    bond_phases = stretch[bonds, None].astype(np.float32) * of_bonds.geometry
    bond_phases += of_bonds.own[near[bonds]]
    bond_phases += of_bonds.neighbour[far[bonds]]
    # A bond's weight falls to 0 at the threshold, so that rounding cannot switch it on.
    strength = (share[bonds] - _WEAKEST_BOND) / (1 - _WEAKEST_BOND * coordination[site[bonds]]).clip(0.1)
    weight, owner = 1 / sizes[structure], structure[site[bonds]]
    waves = [
        summed(weight, structure, len(sizes), np.arange(len(numbers)), np.cos(site_phases)),
        summed(strength / sizes[owner], owner, len(sizes), np.arange(len(bonds)), np.cos(bond_phases)),
    ]
    fractions = np.zeros((len(sizes), _ELEMENTS))
    np.add.at(fractions, (structure, np.minimum(numbers, _ELEMENTS) - 1), weight)
    return np.hstack([_WAVE_WEIGHT * np.hstack(waves), _FRACTION_WEIGHT * np.sqrt(fractions)]), faces.reasons


FEATURIZER = Featurizer(LABELS, np.zeros(len(LABELS), np.float16), _describe)
