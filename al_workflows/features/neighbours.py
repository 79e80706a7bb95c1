"""Kernels that find an atom's neighbours in a periodic cell.

numba does not notice a change here from the kernels of other files: delete ``__pycache__`` after one.
"""

from typing import NamedTuple

import numpy as np

from al_workflows.arrays import Floats, Ints
from al_workflows.materials import COLLAPSED_LATTICE
from al_workflows.parallel import kernel

MIN_DISTANCE = 0.01  # Å
MIN_LATTICE_VECTOR = 0.1  # Å
OK, COLLAPSED, COINCIDENT = 0, 1, 2
FAILURES = {COLLAPSED: COLLAPSED_LATTICE, COINCIDENT: f"two atoms coincide (closer than {MIN_DISTANCE} Å)"}

# A lattice translation is one integer in this base, so that translations add like vectors.
_IMAGE_BASE = 64


class Cell(NamedTuple):
    """A structure, ready for `find_neighbours`."""

    sites: Floats
    basis: Floats
    dual: Floats
    volume: float
    grid: Ints
    """The bins per axis, then the first and last bin of the latest search."""
    bin_starts: Ints
    binned: Ints


@kernel
def dot(rows: Floats, i: int, j: int) -> float:
    """Multiply two rows as vectors."""
    product: float = rows[i, 0] * rows[j, 0] + rows[i, 1] * rows[j, 1] + rows[i, 2] * rows[j, 2]
    return product


@kernel
def _shorten(basis: Floats, i: int, along_j: float, along_k: float) -> bool:
    """Subtract multiples of the other two vectors from vector ``i``, if that shortens it."""
    j, k = (i + 1) % 3, (i + 2) % 3
    for axis in range(3):
        basis[3, axis] = basis[i, axis] - along_j * basis[j, axis] - along_k * basis[k, axis]
    if dot(basis, 3, 3) >= dot(basis, i, i) * (1 - 1e-10):
        return False
    for axis in range(3):
        basis[i, axis] = basis[3, axis]
    return True


@kernel
def reduced_basis(lattice: Floats) -> Floats:
    """Return a Minkowski-reduced basis in the first three rows; the fourth is scratch."""
    basis = np.empty((4, 3))
    for i in range(9):
        basis[i // 3, i % 3] = lattice[i // 3, i % 3]
    shortened = True
    while shortened:
        shortened = False
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            shortened |= _shorten(basis, i, np.rint(dot(basis, i, j) / dot(basis, j, j)), 0.0)
            shortened |= _shorten(basis, i, 0.0, np.rint(dot(basis, i, k) / dot(basis, k, k)))
            for signs in range(4):
                shortened |= _shorten(basis, i, 1.0 - 2 * (signs // 2), 1.0 - 2 * (signs % 2))
    return basis


@kernel
def _reciprocal(basis: Floats) -> tuple[Floats, float]:
    """Return the reciprocal vectors (rows, without 2π) and the volume."""
    dual = np.empty((3, 3))
    for i in range(9):
        j = (i // 3 + 1) % 3
        k = (i // 3 + 2) % 3
        u = (i + 1) % 3
        v = (i + 2) % 3
        dual[i // 3, i % 3] = basis[j, u] * basis[k, v] - basis[j, v] * basis[k, u]
    volume = basis[0, 0] * dual[0, 0] + basis[0, 1] * dual[0, 1] + basis[0, 2] * dual[0, 2]
    for i in range(9):
        dual[i // 3, i % 3] /= volume
    return dual, abs(volume)


@kernel
def sort_into_buckets(buckets: Ints, count: int, starts: Ints, order: Ints) -> None:
    """Counting sort: afterwards ``order[starts[b]:starts[b + 1]]`` are the items of bucket ``b``."""
    for bucket in range(len(starts)):
        starts[bucket] = 0
    for item in range(count):
        starts[buckets[item]] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]
    for item in range(count - 1, -1, -1):
        starts[buckets[item]] -= 1
        order[starts[buckets[item]]] = item


@kernel
def _place_sites(lattice: Floats, coords: Floats, basis: Floats, dual: Floats) -> Floats:
    """Return a row per site, wrapped into the reduced cell: x, y, z, then three fractions."""
    sites = np.zeros((len(coords), 6))
    for site in range(len(coords)):
        for axis in range(3):
            fraction = 0.0
            for old in range(3):
                change = 0.0
                for xyz in range(3):
                    change += lattice[old, xyz] * dual[axis, xyz]
                fraction += (coords[site, old] - np.floor(coords[site, old])) * np.rint(change)
            fraction -= np.floor(fraction)
            sites[site, 3 + axis] = fraction
            for xyz in range(3):
                sites[site, xyz] += fraction * basis[axis, xyz]
    return sites


@kernel
def shortest_vector(basis: Floats) -> float:
    """Return the length of a reduced basis's shortest vector."""
    return float(np.sqrt(min(dot(basis, 0, 0), dot(basis, 1, 1), dot(basis, 2, 2))))


@kernel
def bin_sites(lattice: Floats, coords: Floats, basis: Floats) -> Cell:
    """Sort a structure's sites into bins of about one site each, in its reduced basis."""
    dual, volume = _reciprocal(basis)
    sites = _place_sites(lattice, coords, basis, dual)
    n_sites = len(coords)
    spacing = (volume / n_sites) ** (1 / 3)
    grid = np.empty((3, 3), np.int64)
    bins = np.zeros(n_sites, np.int64)
    for axis in range(3):
        grid[0, axis] = max(1, min(n_sites, int(1 / np.sqrt(dot(dual, axis, axis)) / spacing)))
        for site in range(n_sites):
            position = min(int(sites[site, 3 + axis] * grid[0, axis]), grid[0, axis] - 1)
            bins[site] = bins[site] * grid[0, axis] + position
    bin_starts = np.empty(grid[0, 0] * grid[0, 1] * grid[0, 2] + 1, np.int64)
    binned = np.empty(n_sites, np.int64)
    sort_into_buckets(bins, n_sites, bin_starts, binned)
    return Cell(sites, basis, dual, volume, grid, bin_starts, binned)


@kernel
def find_neighbours(
    cell: Cell,
    centre: int,
    inner: float,
    outer: float,
    max_reach: float,
    vectors: Floats,
    identities: Ints,
    count: int,
) -> int:
    """Append the atoms with ``inner < distance² <= outer``, up to ``max_reach`` lattice vectors away.

    A row of ``vectors`` is x, y, z and distance²; one of ``identities`` is the site and its translation.
    Return the new count, or -1 without room.
    """
    sites, basis, dual, _, grid, bin_starts, binned = cell
    for axis in range(3):
        # The margin keeps an atom exactly on the sphere from being lost to rounding.
        reach = min(np.sqrt(outer * dot(dual, axis, axis)), max_reach) + 1e-9
        grid[1, axis] = int(np.floor((sites[centre, 3 + axis] - reach) * grid[0, axis]))
        grid[2, axis] = int(np.floor((sites[centre, 3 + axis] + reach) * grid[0, axis]))
    bins_a, bins_b, bins_c = grid[0, 0], grid[0, 1], grid[0, 2]
    first_c, last_c = grid[1, 2], grid[2, 2]
    lowest_image, highest_image = first_c // bins_c, last_c // bins_c
    for a in range(grid[1, 0], grid[2, 0] + 1):
        image_a = a // bins_a
        for b in range(grid[1, 1], grid[2, 1] + 1):
            image_b = b // bins_b
            row = ((a - image_a * bins_a) * bins_b + b - image_b * bins_b) * bins_c
            for image_c in range(lowest_image, highest_image + 1):
                start = bin_starts[row + max(first_c - image_c * bins_c, 0)]
                stop = bin_starts[row + min(last_c - image_c * bins_c + 1, bins_c)]
                if count + stop - start >= len(vectors):
                    return -1
                image = (image_a * _IMAGE_BASE + image_b) * _IMAGE_BASE + image_c
                dx = image_a * basis[0, 0] + image_b * basis[1, 0] + image_c * basis[2, 0] - sites[centre, 0]
                dy = image_a * basis[0, 1] + image_b * basis[1, 1] + image_c * basis[2, 1] - sites[centre, 1]
                dz = image_a * basis[0, 2] + image_b * basis[1, 2] + image_c * basis[2, 2] - sites[centre, 2]
                itself = centre if image == 0 else -1
                for slot in range(start, stop):
                    other = binned[slot]
                    x = sites[other, 0] + dx
                    y = sites[other, 1] + dy
                    z = sites[other, 2] + dz
                    squared = x * x + y * y + z * z
                    # Writing always and counting sometimes avoids an unpredictable branch.
                    vectors[count, 0], vectors[count, 1], vectors[count, 2] = x, y, z
                    vectors[count, 3] = squared
                    identities[count, 0], identities[count, 1] = other, image
                    count += (squared > inner) & (squared <= outer) & (other != itself)
    return count
