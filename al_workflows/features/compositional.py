"""The 145 features that follow from the composition (Ward et al., npj Comput. Mater. 2, 16028)."""

import numpy as np

from al_workflows.arrays import Floats, Ints, Mask
from al_workflows.features.elements import MAX_CHARGE, PROPERTIES
from al_workflows.parallel import kernel

_NORMS = (2, 3, 5, 7, 10)
_STATS = ("minimum", "maximum", "range", "mean", "avg_dev", "mode")
LABELS = (
    *(f"{p}-norm" for p in (0, *_NORMS)),
    *(f"MagpieData {stat} {name}" for name in PROPERTIES for stat in _STATS),
    *(f"frac {orbital} valence electrons" for orbital in "spdf"),
    "compound possible",
    "max ionic char",
    "avg ionic char",
)

_N_PROPERTIES = len(PROPERTIES)
_S_VALENCE = PROPERTIES.index("NsValence")
_VALENCE = PROPERTIES.index("NValence")


@kernel
def _can_be_neutral(elements: Ints, counts: Ints, n_sites: int, charges: Mask) -> bool:
    """Say whether one common oxidation state per element can sum to zero."""
    zero = MAX_CHARGE * n_sites
    reachable = np.zeros((len(elements) + 1, 2 * zero + 1), np.bool_)
    reachable[0, zero] = True
    for done, element in enumerate(elements):
        for total in range(2 * zero + 1):
            if reachable[done, total]:
                for charge in range(-MAX_CHARGE, MAX_CHARGE + 1):
                    if charges[element, charge + MAX_CHARGE]:
                        reachable[done + 1, total + charge * counts[element]] = True
    return bool(reachable[-1, zero])


@kernel
def compositional_features(
    numbers: Ints, offsets: Ints, properties: Floats, electronegativity: Floats, charges: Mask
) -> Floats:
    """Return `LABELS` for each structure, given the tables of `elements.ElementData`."""
    features = np.zeros((len(offsets) - 1, 6 * _N_PROPERTIES + 13))
    present = np.empty(119, np.int64)
    for structure in range(len(features)):
        row = features[structure]
        n_sites = offsets[structure + 1] - offsets[structure]
        counts = np.zeros(119, np.int64)
        for site in range(offsets[structure], offsets[structure + 1]):
            counts[numbers[site]] += 1
        n_elements = most = 0
        for element in range(119):
            if counts[element]:
                present[n_elements] = element
                n_elements += 1
                most = max(most, counts[element])
        elements = present[:n_elements]

        row[0] = n_elements
        for column, power in enumerate(_NORMS, 1):
            for element in elements:
                row[column] += (counts[element] / n_sites) ** power
            row[column] **= 1 / power

        for p in range(_N_PROPERTIES):
            low, high, mode, mean, deviation = np.inf, -np.inf, np.inf, 0.0, 0.0
            for element in elements:
                value = properties[element, p]
                low, high = min(low, value), max(high, value)
                mean += counts[element] / n_sites * value
                if counts[element] == most:
                    mode = min(mode, value)
            for element in elements:
                deviation += counts[element] / n_sites * abs(properties[element, p] - mean)
            for stat, value in enumerate((low, high, high - low, mean, deviation, mode)):
                row[6 + 6 * p + stat] = value

        for orbital in range(4):
            row[orbital - 7] = row[9 + 6 * (_S_VALENCE + orbital)] / row[9 + 6 * _VALENCE]

        row[-3] = n_elements == 1 or _can_be_neutral(elements, counts, n_sites, charges)
        for position, a in enumerate(elements):
            for b in elements[:position]:
                ionic = 1 - np.exp(-0.25 * (electronegativity[a] - electronegativity[b]) ** 2)
                row[-2] = max(row[-2], ionic)
                row[-1] += counts[a] * counts[b] / n_sites**2 * ionic
    return features
