"""The 128 features that follow from the Voronoi faces (Ward et al., Phys. Rev. B 96, 024104)."""

import numpy as np

from al_workflows.arrays import Floats, Ints
from al_workflows.features.elements import PROPERTIES
from al_workflows.parallel import kernel

_SITE_STATS = ("minimum", "maximum", "range", "mean", "avg_dev")
LABELS = (
    *(f"{stat} CN_VoronoiNN" for stat in _SITE_STATS),
    *(f"{stat} local difference in {name}" for name in PROPERTIES for stat in _SITE_STATS),
    "mean absolute deviation in relative bond length",
    "max relative bond length",
    "min relative bond length",
    *(f"{stat} neighbor distance variation" for stat in _SITE_STATS),
    "mean absolute deviation in relative cell size",
    "max packing efficiency",
    *(f"mean ordering parameter shell {shell}" for shell in (1, 2, 3)),
)

# Columns of the per-site table. Coordination is column 0, and the property differences follow it.
_N_PROPERTIES = len(PROPERTIES)
_BOND, _VARIATION, _VOLUME, _SPHERE = range(_N_PROPERTIES + 1, _N_PROPERTIES + 5)


@kernel
def _describe_sites(numbers: Ints, starts: Ints, who: Ints, geometry: Floats, properties: Floats) -> Floats:
    table = np.zeros((len(numbers), _SPHERE + 1))
    for site in range(len(numbers)):
        surface = squares = moment = deviation = 0.0
        nearest = np.inf
        for face in range(starts[site], starts[site + 1]):
            area, distance = geometry[face, 0], geometry[face, 1]
            surface += area
            squares += area * area
            moment += area * distance
            nearest = min(nearest, distance)
            own, other = numbers[site], numbers[who[face, 0]]
            if other != own:
                for p in range(_N_PROPERTIES):
                    table[site, 1 + p] += area * abs(properties[other, p] - properties[own, p])
        for face in range(starts[site], starts[site + 1]):
            deviation += geometry[face, 0] * abs(geometry[face, 1] - moment / surface)
        for p in range(_N_PROPERTIES):
            table[site, 1 + p] /= surface
        table[site, 0] = surface * surface / squares
        table[site, _BOND] = moment / surface
        table[site, _VARIATION] = deviation / moment
        table[site, _VOLUME] = moment / 6
        table[site, _SPHERE] = np.pi / 6 * nearest**3
    return table


@kernel
def _site_stats(table: Floats) -> Floats:
    """Return `_SITE_STATS` of each column, shape (columns, 5)."""
    n_sites, n_columns = table.shape
    stats = np.empty((n_columns, 5))
    for column in range(n_columns):
        low = high = table[0, column]
        total = deviation = 0.0
        for site in range(n_sites):
            low = min(low, table[site, column])
            high = max(high, table[site, column])
            total += table[site, column]
        for site in range(n_sites):
            deviation += abs(table[site, column] - total / n_sites)
        stats[column, 0] = low
        stats[column, 1] = high
        stats[column, 2] = high - low
        stats[column, 3] = total / n_sites
        stats[column, 4] = deviation / n_sites
    return stats


@kernel
def _triangles(starts: Ints, who: Ints, geometry: Floats, scale: Floats) -> Floats:
    """Return, per site, the weight of the three-step paths that come back to it."""
    n_sites = len(scale)
    closed = np.zeros(n_sites)
    # The current site's faces, chained by neighbour: latest[neighbour], then earlier[face], and so on.
    latest = np.full(n_sites, -1)
    earlier = np.empty(starts[-1] - starts[0], np.int64)
    for site in range(n_sites):
        first = starts[site]
        for face in range(first, starts[site + 1]):
            earlier[face - starts[0]] = latest[who[face, 0]]
            latest[who[face, 0]] = face
        for out in range(first, starts[site + 1]):
            j = who[out, 0]
            for across in range(starts[j], starts[j + 1]):
                k = who[across, 0]
                back = latest[k]
                while back >= first:
                    if who[back, 1] == who[out, 1] + who[across, 1]:
                        areas = geometry[out, 0] * geometry[across, 0] * geometry[back, 0]
                        closed[site] += areas * scale[site] * scale[j] * scale[k]
                    back = earlier[back - starts[0]]
    return closed


@kernel
def _ordering(numbers: Ints, starts: Ints, who: Ints, geometry: Floats, out: Floats) -> None:
    """Write the mean Warren-Cowley parameters of shells 1 to 3.

    A shell is the ends of the self-avoiding paths through that many faces, and a step weighs its face's
    area over its site's largest. Each shell follows from the one before, less the paths that turn back.
    """
    n_sites = len(numbers)
    kind_of = np.full(119, -1)
    kinds = np.empty(n_sites, np.int64)
    amounts = np.zeros(119)
    scale = np.zeros(n_sites)
    n_kinds = 0
    for site in range(n_sites):
        if kind_of[numbers[site]] < 0:
            kind_of[numbers[site]] = n_kinds
            n_kinds += 1
        kinds[site] = kind_of[numbers[site]]
        amounts[kinds[site]] += 1
        for face in range(starts[site], starts[site + 1]):
            scale[site] = max(scale[site], geometry[face, 0])
        scale[site] = 1 / scale[site]

    closed = _triangles(starts, who, geometry, scale)
    reached = np.zeros((3, n_sites, n_kinds))
    for shell in range(3):
        disorder = 0.0
        for site in range(n_sites):
            returning = 0.0
            for face in range(starts[site], starts[site + 1]):
                other, step = who[face, 0], geometry[face, 0] * scale[site]
                if shell == 0:
                    reached[0, site, kinds[other]] += step
                    continue
                there_and_back = step * geometry[face, 0] * scale[other]
                returning += there_and_back
                for kind in range(n_kinds):
                    reached[shell, site, kind] += step * reached[shell - 1, other, kind]
                if shell == 2:
                    reached[2, site, kinds[other]] += there_and_back * step
            if shell == 1:
                reached[1, site, kinds[site]] -= returning
            if shell == 2:
                reached[2, site, kinds[site]] -= closed[site]
                for kind in range(n_kinds):
                    reached[2, site, kind] -= returning * reached[0, site, kind]
            total = 0.0
            for kind in range(n_kinds):
                total += reached[shell, site, kind]
            for kind in range(n_kinds):
                disorder += abs(1 - reached[shell, site, kind] / total * n_sites / amounts[kind])
        out[shell] = disorder / (n_sites * n_kinds)


@kernel
def structural_features(
    numbers: Ints, offsets: Ints, starts: Ints, who: Ints, geometry: Floats, properties: Floats
) -> Floats:
    """Return `LABELS` for each structure, from the arrays of `voronoi.Faces`; NaN where it has no faces."""
    features = np.full((len(offsets) - 1, 5 * _BOND + 13), np.nan)
    for structure in range(len(features)):
        first, last = offsets[structure], offsets[structure + 1]
        if starts[first] == starts[last]:
            continue
        row = features[structure]
        own_numbers = numbers[first:last]
        own_starts = starts[first : last + 1]
        stats = _site_stats(_describe_sites(own_numbers, own_starts, who, geometry, properties))
        at = 5 * _BOND
        for column in range(at):
            row[column] = stats[column // 5, column % 5]
        row[at] = stats[_BOND, 4] / stats[_BOND, 3]
        row[at + 1] = stats[_BOND, 1] / stats[_BOND, 3]
        row[at + 2] = stats[_BOND, 0] / stats[_BOND, 3]
        for stat in range(5):
            row[at + 3 + stat] = stats[_VARIATION, stat]
        row[at + 8] = stats[_VOLUME, 4] / stats[_VOLUME, 3]
        row[at + 9] = stats[_SPHERE, 3] / stats[_VOLUME, 3]
        _ordering(own_numbers, own_starts, who, geometry, row[at + 10 :])
    return features
