"""Kernels that build a crystal graph and merge its equivalent atoms, bonds and angles.

Colour refinement finds the atoms and bonds that a graph network cannot tell apart. One of each kind,
weighted by how often it occurs, gives the network the same sums as the whole graph.
"""

from typing import Any

import numpy as np

from al_workflows.arrays import Floats, Ints, Mask
from al_workflows.features.neighbours import (
    COINCIDENT,
    COLLAPSED,
    MIN_DISTANCE,
    MIN_LATTICE_VECTOR,
    OK,
    bin_sites,
    dot,
    find_neighbours,
    reduced_basis,
    shortest_vector,
    sort_into_buckets,
)
from al_workflows.parallel import kernel

NEIGHBOURS = 12
TIE = 1e-3  # Å; an atom this little farther than the twelfth neighbour is a neighbour too
_RESOLUTION = 2e-5  # lengths in Å, and cosines, within three times this may count as equal
_CELLS = 2**17


@kernel
def find_bonds(lattice: Floats, coords: Floats) -> tuple[int, Ints, Ints, Floats]:
    """Return a status, where each site's bonds begin, each bond's far site, and its direction and length.

    Two atoms are bonded if either is among the other's nearest neighbours.
    """
    n_sites = len(coords)
    starts = np.zeros(n_sites + 1, np.int64)
    ends = np.empty((32 * n_sites, 2), np.int64)
    found = np.empty((32 * n_sites, 4))
    basis = reduced_basis(lattice)
    if shortest_vector(basis) < MIN_LATTICE_VECTOR:
        return COLLAPSED, starts, starts, found
    cell, radii = bin_sites(lattice, coords, basis), np.empty(n_sites)
    vectors, identities = np.empty((512, 4)), np.empty((512, 2), np.int64)
    nearest, total = np.empty(NEIGHBOURS), 0
    for site in range(n_sites):
        radius = min(1.7 * (cell.volume / n_sites) ** (1 / 3), NEIGHBOURS * shortest_vector(basis))
        while True:
            none: Any = np.int64(0)
            count = find_neighbours(cell, site, -1.0, radius**2, np.inf, vectors, identities, none)
            if count < 0:
                vectors, identities = (
                    np.empty((4 * len(vectors), 4)),
                    np.empty((4 * len(vectors), 2), np.int64),
                )
                continue
            nearest[:] = np.inf
            for other in range(count):
                squared = vectors[other, 3]
                for place in range(NEIGHBOURS):
                    nearest[place], squared = min(nearest[place], squared), max(nearest[place], squared)
            radii[site] = np.sqrt(nearest[-1]) + TIE
            if radii[site] <= radius:
                break
            radius *= 1.3
        if nearest[0] < MIN_DISTANCE**2:
            return COINCIDENT, starts, starts, found
        while 2 * (total + count) > len(found):
            ends = np.concatenate((ends, ends))
            found = np.concatenate((found, found))
        for other in range(count):
            length = np.sqrt(vectors[other, 3])
            if length <= radii[site]:
                ends[total, 0] = site
                ends[total, 1] = identities[other, 0]
                found[total, 3] = length
                for axis in range(3):
                    found[total, axis] = vectors[other, axis] / length
                total += 1

    for bond in range(total):
        if found[bond, 3] > radii[ends[bond, 1]]:
            ends[total, 0], ends[total, 1], found[total, 3] = ends[bond, 1], ends[bond, 0], found[bond, 3]
            for axis in range(3):
                found[total, axis] = -found[bond, axis]
            total += 1
    order = np.empty(total, np.int64)
    sort_into_buckets(ends[:total, 0].copy(), total, starts, order)
    far, bonds = np.empty(total, np.int64), np.empty((total, 4))
    for bond in range(total):
        far[bond] = ends[order[bond], 1]
        for column in range(4):
            bonds[bond, column] = found[order[bond], column]
    return OK, starts, far, bonds


@kernel
def _mix(first: int, second: int) -> int:
    mixed = (first ^ first >> 29) * 0x2545F4914F6CDD1D + second * 0x1B873593CC9E2D51 + 1
    mixed = (mixed ^ mixed >> 32) * 0x5851F42D4C957F2D
    return mixed ^ mixed >> 31


@kernel
def _classes(values: Floats, occupied: Mask) -> Ints:
    """Give nearly equal values one number. Counting from the start of a run keeps a tight group whole."""
    cells = np.empty(len(values), np.int64)
    for item in range(len(values)):
        cells[item] = int((values[item] + 2) * (1 / _RESOLUTION))
        occupied[cells[item] & _CELLS - 1] = True
    classes = np.empty(len(values), np.int64)
    for item in range(len(values)):
        behind = 0
        while behind < 60 and occupied[cells[item] - behind - 1 & _CELLS - 1]:
            behind += 1
        classes[item] = cells[item] - behind % 3
    for cell in cells:
        occupied[cell & _CELLS - 1] = False
    return classes


@kernel
def _renumber(colours: Ints) -> int:
    """Replace hashes by numbers from 0, in order of first appearance. Return how many there are."""
    size = 16
    while size < 2 * len(colours):
        size *= 2
    hashes = np.empty(size, np.int64)
    numbers = np.full(size, -1)
    count = 0
    for item in range(len(colours)):
        slot = colours[item] & size - 1
        while numbers[slot] >= 0 and hashes[slot] != colours[item]:
            slot = slot + 1 & size - 1
        if numbers[slot] < 0:
            hashes[slot], numbers[slot] = colours[item], count
            count += 1
        colours[item] = numbers[slot]
    return count


@kernel
def _reverses(starts: Ints, far: Ints, bonds: Floats) -> Ints:
    reverse = np.empty(len(far), np.int64)
    for site in range(len(starts) - 1):
        for bond in range(starts[site], starts[site + 1]):
            best = np.inf
            for back in range(starts[far[bond]], starts[far[bond] + 1]):
                if far[back] == site:
                    mismatch = dot(bonds, bond, back) + abs(bonds[bond, 3] - bonds[back, 3])
                    if mismatch < best:
                        best, reverse[bond] = mismatch, back
    return reverse


@kernel
def merge_equivalents(
    numbers: Ints,
    starts: Ints,
    far: Ints,
    bonds: Floats,
    atoms_out: Any,
    bonds_out: Any,
    angles_out: Any,
    occupied: Mask,
) -> tuple[int, int, int]:
    """Fill the three record arrays of a `graphs.Graph`, and return their lengths."""
    n_sites, reverse = len(numbers), _reverses(starts, far, bonds)
    # A bond's angles are with each bond that arrives at its near site, its own reverse included.
    firsts = np.empty(len(far), np.int64)
    cosines = np.empty(len(angles_out))
    n_angles = 0
    for site in range(n_sites):
        for bond in range(starts[site], starts[site + 1]):
            firsts[bond] = n_angles - starts[site]
            for other in range(starts[site], starts[site + 1]):
                cosines[n_angles] = min(max(dot(bonds, bond, other), -1.0), 1.0)
                n_angles += 1
    cosine_class = _classes(cosines, occupied)
    bond_colour = _classes(bonds[:, 3].copy(), occupied)

    atom_colour, n_atom_kinds, n_bond_kinds = numbers.copy(), 0, 0
    while True:
        atoms = np.empty(n_sites, np.int64)
        refined = np.empty(len(far), np.int64)
        for site in range(n_sites):
            around = 0
            for bond in range(starts[site], starts[site + 1]):
                around += _mix(bond_colour[reverse[bond]], 0)
                angles = 0
                for other in range(starts[site], starts[site + 1]):
                    angles += _mix(bond_colour[reverse[other]], cosine_class[firsts[bond] + other])
                refined[bond] = _mix(
                    _mix(_mix(bond_colour[bond], atom_colour[site]), atom_colour[far[bond]]), angles
                )
            atoms[site] = _mix(_mix(atom_colour[site], 0), around)
        before = n_atom_kinds + n_bond_kinds
        atom_colour = atoms
        bond_colour = refined
        n_atom_kinds = _renumber(atoms)
        n_bond_kinds = _renumber(refined)
        if n_atom_kinds + n_bond_kinds == before:
            break

    atom_counts = np.bincount(atom_colour)
    bond_counts = np.bincount(bond_colour)
    keys, next_kind, n_angles = np.empty(len(far), np.int64), 0, 0
    for site in range(n_sites):
        atom = atoms_out[atom_colour[site]]
        atom["number"] = numbers[site]
        atom["count"] = atom_counts[atom_colour[site]]
        for bond in range(starts[site], starts[site + 1]):
            if bond_colour[bond] < next_kind:
                continue
            first = n_angles
            for other in range(starts[site], starts[site + 1]):
                source, slot = bond_colour[reverse[other]], 0
                key = _mix(source, cosine_class[firsts[bond] + other])
                while first + slot < n_angles and keys[slot] != key:
                    slot += 1
                angle = angles_out[first + slot]
                if first + slot == n_angles:
                    angle["source"] = source
                    angle["weight"] = 0
                    angle["cosine"] = cosines[firsts[bond] + other]
                    keys[slot] = key
                    n_angles += 1
                angle["weight"] += 1
            kind = bonds_out[next_kind]
            kind["source"] = atom_colour[site]
            kind["target"] = atom_colour[far[bond]]
            kind["weight"] = bond_counts[next_kind] // atom_counts[atom_colour[far[bond]]]
            kind["n_angles"], kind["length"] = n_angles - first, bonds[bond, 3]
            next_kind += 1
    return n_atom_kinds, n_bond_kinds, n_angles


def scratch() -> Mask:
    """Return the ``occupied`` argument of `merge_equivalents`, which one thread may reuse."""
    return np.zeros(_CELLS, bool)
