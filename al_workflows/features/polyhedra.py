"""Kernels of the periodic Voronoi tessellation.

A site's cell starts as a cube and is cut by the bisecting plane of each neighbour, nearest first, until
no atom is near enough to reach it. The cell is a graph in which every vertex has three edges:
``links[v, k]`` is the far end of edge ``k`` and ``planes[v, k]`` the face on its left. A cut only
follows links, so the graph stays valid however rounding treats the many degenerate vertices of a crystal.

Counters start as ``np.int64``, because a literal makes numba compile its callee twice.
"""

from typing import Any

import numpy as np

from al_workflows.arrays import Floats, Ints
from al_workflows.parallel import kernel

MIN_DISTANCE = 0.01  # Å
MIN_LATTICE_VECTOR = 0.1  # Å
OK, COLLAPSED, COINCIDENT, INCONSISTENT, _NO_ROOM, _OUTPUT_FULL = 0, 1, 2, 3, 4, 5

# In a Minkowski-reduced basis a cell stays within 3/2 lattice vectors of its site
# (Nguyen and Stehlé, ACM Trans. Algorithms 5, 46), so a neighbour is within 3.
_MAX_REACH = 3.0
# A lattice translation is one integer in this base, so that translations add like vectors.
_IMAGE_BASE = 64
_DISTANCE_BUCKETS = 48


@kernel
def _dot(rows: Floats, i: int, j: int) -> float:
    product: float = rows[i, 0] * rows[j, 0] + rows[i, 1] * rows[j, 1] + rows[i, 2] * rows[j, 2]
    return product


@kernel
def _shorten(basis: Floats, i: int, along_j: float, along_k: float) -> bool:
    """Subtract multiples of the other two vectors from vector ``i``, if that shortens it."""
    j, k = (i + 1) % 3, (i + 2) % 3
    for axis in range(3):
        basis[3, axis] = basis[i, axis] - along_j * basis[j, axis] - along_k * basis[k, axis]
    if _dot(basis, 3, 3) >= _dot(basis, i, i) * (1 - 1e-10):
        return False
    for axis in range(3):
        basis[i, axis] = basis[3, axis]
    return True


@kernel
def _reduced_basis(lattice: Floats) -> Floats:
    """Return a Minkowski-reduced basis in the first three rows; the fourth is scratch."""
    basis = np.empty((4, 3))
    for i in range(9):
        basis[i // 3, i % 3] = lattice[i // 3, i % 3]
    shortened = True
    while shortened:
        shortened = False
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            shortened |= _shorten(basis, i, np.rint(_dot(basis, i, j) / _dot(basis, j, j)), 0.0)
            shortened |= _shorten(basis, i, 0.0, np.rint(_dot(basis, i, k) / _dot(basis, k, k)))
            for signs in range(4):
                shortened |= _shorten(basis, i, 1.0 - 2 * (signs // 2), 1.0 - 2 * (signs % 2))
    return basis


@kernel
def _reciprocal(basis: Floats) -> tuple[Floats, float]:
    """Return the reciprocal vectors (rows, without 2π) and the volume."""
    dual = np.empty((3, 3))
    for i in range(9):
        j, k, u, v = (i // 3 + 1) % 3, (i // 3 + 2) % 3, (i + 1) % 3, (i + 2) % 3
        dual[i // 3, i % 3] = basis[j, u] * basis[k, v] - basis[j, v] * basis[k, u]
    volume = basis[0, 0] * dual[0, 0] + basis[0, 1] * dual[0, 1] + basis[0, 2] * dual[0, 2]
    for i in range(9):
        dual[i // 3, i % 3] /= volume
    return dual, abs(volume)


@kernel
def _sort_into_buckets(buckets: Ints, count: int, starts: Ints, order: Ints) -> None:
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
def _find_neighbours(
    centre: int,
    inner: float,
    outer: float,
    sites: Floats,
    basis: Floats,
    dual: Floats,
    grid: Ints,
    bin_starts: Ints,
    bin_sites: Ints,
    vectors: Floats,
    identities: Ints,
    count: int,
) -> int:
    """Append the atoms with ``inner < distance² <= outer``. Return the new count, or -1 without room."""
    for axis in range(3):
        # The margin keeps an atom exactly on the sphere from being lost to rounding.
        reach = min(np.sqrt(outer * _dot(dual, axis, axis)), _MAX_REACH) + 1e-9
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
                    other = bin_sites[slot]
                    x, y, z = sites[other, 0] + dx, sites[other, 1] + dy, sites[other, 2] + dz
                    squared = x * x + y * y + z * z
                    # Writing always and counting sometimes avoids an unpredictable branch.
                    vectors[count, 0], vectors[count, 1], vectors[count, 2] = x, y, z
                    vectors[count, 3] = squared
                    identities[count, 0], identities[count, 1] = other, image
                    count += (squared > inner) & (squared <= outer) & (other != itself)
    return count


@kernel
def _start_as_cube(half_side: float, points: Floats, links: Ints, planes: Ints) -> None:
    for vertex in range(8):
        mirrored = (vertex ^ vertex >> 1 ^ vertex >> 2) & 1 == 0
        for edge in range(3):
            axis = (3 - edge) % 3 if mirrored else edge
            across = (axis + 1) % 3 if mirrored else (axis + 2) % 3
            points[axis, vertex] = half_side if vertex >> axis & 1 else -half_side
            links[vertex, edge] = vertex ^ 1 << axis
            planes[vertex, edge] = 2 * across + (vertex >> across & 1)


@kernel
def _carve(
    vectors: Floats,
    order: Ints,
    first: int,
    count: int,
    tolerance: float,
    points: Floats,
    links: Ints,
    planes: Ints,
    outside: Ints,
    size: int,
) -> tuple[int, float]:
    """Cut the cell of ``size`` vertices by ``count`` neighbours' planes.

    Return its new size (-1 without room) and the squared distance within which an atom could still cut it.
    The fourth row of ``points`` holds each vertex's height above the current plane.
    """
    reach = np.inf
    changed = True
    for turn in range(count + 1):
        if changed:
            reach, changed = 0.0, False
            for v in range(size):
                squared = points[0, v] ** 2 + points[1, v] ** 2 + points[2, v] ** 2
                reach = 4 * squared if 4 * squared > reach else reach
        if turn == count:
            break
        plane = first + order[turn]
        if vectors[plane, 3] > reach:
            continue
        x, y, z, offset = vectors[plane, 0], vectors[plane, 1], vectors[plane, 2], vectors[plane, 3] / 2
        lost = 0
        for v in range(size):
            height = points[0, v] * x + points[1, v] * y + points[2, v] * z - offset
            points[3, v] = height
            outside[lost] = v
            lost += height > tolerance
        if lost == 0:
            continue
        if size + 3 * lost > len(links):
            return -1, reach
        changed = True

        # A new vertex on each edge that crosses the plane.
        top = size
        for slot in range(lost):
            v = outside[slot]
            for edge in range(3):
                kept = links[v, edge]
                if points[3, kept] > tolerance:
                    continue
                share = max(points[3, kept] / (points[3, kept] - points[3, v]), 0.0)
                for axis in range(3):
                    points[axis, top] = points[axis, kept] + share * (points[axis, v] - points[axis, kept])
                points[3, top] = 0.0
                right = planes[v, edge - 1 if edge else 2]
                planes[top, 0], planes[top, 1], planes[top, 2] = planes[v, edge], plane, right
                links[top, 0], links[top, 2] = kept, v
                links[kept, (planes[kept, 1] == right) + 2 * (planes[kept, 2] == right)] = top
                links[v, edge] = top
                top += 1

        # Join each to the next one, found by walking round the lost part of its face.
        for new in range(size, top):
            face, v = planes[new, 2], links[new, 2]
            while points[3, v] > tolerance:
                v = links[v, (planes[v, 1] == face) + 2 * (planes[v, 2] == face)]
            links[new, 2], links[v, 1] = v, new

        # Fill the holes with the last vertices.
        for slot in range(lost - 1, -1, -1):
            hole = outside[slot]
            top -= 1
            if hole == top:
                continue
            for k in range(3):
                points[k, hole], planes[hole, k] = points[k, top], planes[top, k]
                v = links[hole, k] = links[top, k]
                links[v, (links[v, 1] == top) + 2 * (links[v, 2] == top and links[v, 1] != top)] = hole
        size = top
    return size, reach


@kernel
def _tessellate_one(
    lattice: Floats, coords: Floats, room: int, face_ends: Ints, who: Ints, geometry: Floats, filled: int
) -> int:
    """Append one structure's faces after the first ``filled``, and return its status."""
    basis = _reduced_basis(lattice)
    if min(_dot(basis, 0, 0), _dot(basis, 1, 1), _dot(basis, 2, 2)) < MIN_LATTICE_VECTOR**2:
        return COLLAPSED
    dual, volume = _reciprocal(basis)
    sites = _place_sites(lattice, coords, basis, dual)
    n_sites = len(sites)
    spacing = (volume / n_sites) ** (1 / 3)
    half_side = 0.51 * np.sqrt(_dot(basis, 0, 0) + _dot(basis, 1, 1) + _dot(basis, 2, 2))

    grid = np.empty((3, 3), np.int64)  # bins per axis, then the first and last bin of a search
    bins = np.zeros(n_sites, np.int64)
    for axis in range(3):
        grid[0, axis] = max(1, min(n_sites, int(1 / np.sqrt(_dot(dual, axis, axis)) / spacing)))
        for site in range(n_sites):
            position = min(int(sites[site, 3 + axis] * grid[0, axis]), grid[0, axis] - 1)
            bins[site] = bins[site] * grid[0, axis] + position
    bin_starts = np.empty(grid[0, 0] * grid[0, 1] * grid[0, 2] + 1, np.int64)
    bin_sites = np.empty(n_sites, np.int64)
    _sort_into_buckets(bins, n_sites, bin_starts, bin_sites)

    points, outside = np.empty((4, room)), np.empty(room + 1, np.int64)
    links, planes = np.empty((room, 3), np.int64), np.empty((room, 3), np.int64)
    vectors, identities = np.empty((8 * room, 4)), np.empty((8 * room, 2), np.int64)
    buckets, order = np.empty(8 * room, np.int64), np.empty(8 * room, np.int64)
    bucket_starts = np.empty(_DISTANCE_BUCKETS + 2, np.int64)
    swept = np.zeros(8 * room)

    covered = 0.0
    for site in range(n_sites):
        _start_as_cube(half_side, points, links, planes)
        size: Any = np.int64(8)
        count: Any = np.int64(6)  # the cube's own faces are planes 0 to 5
        inner, outer, reach = -1.0, (2.0 * spacing) ** 2, np.inf
        while inner < reach:
            first = count
            count = _find_neighbours(
                site,
                inner,
                outer,
                sites,
                basis,
                dual,
                grid,
                bin_starts,
                bin_sites,
                vectors,
                identities,
                count,
            )
            if count < 0:
                return _NO_ROOM
            for found in range(first, count):
                if vectors[found, 3] < MIN_DISTANCE**2:
                    return COINCIDENT
                buckets[found - first] = int(vectors[found, 3] * (_DISTANCE_BUCKETS / outer))
            _sort_into_buckets(buckets, count - first, bucket_starts, order)
            tolerance = 1e-13 * half_side * spacing
            size, reach = _carve(
                vectors, order, first, count - first, tolerance, points, links, planes, outside, size
            )
            if size < 0:
                return _NO_ROOM
            inner, outer = outer, min(reach, 2.5 * outer)

        # Each directed edge sweeps a tetrahedron with the site and its face's neighbour.
        for v in range(size):
            for edge in range(3):
                w, face = links[v, edge], planes[v, edge]
                if face < 6:
                    return INCONSISTENT
                swept[face] += (
                    vectors[face, 0] * (points[1, v] * points[2, w] - points[2, v] * points[1, w])
                    + vectors[face, 1] * (points[2, v] * points[0, w] - points[0, v] * points[2, w])
                    + vectors[face, 2] * (points[0, v] * points[1, w] - points[1, v] * points[0, w])
                )
        for face in range(6, count):
            if swept[face] > 1e-12 * spacing**3:
                if filled == len(who):
                    return _OUTPUT_FULL
                distance = np.sqrt(vectors[face, 3])
                who[filled, 0], who[filled, 1] = identities[face, 0], identities[face, 1]
                geometry[filled, 0], geometry[filled, 1] = swept[face] / (2 * distance), distance
                covered += swept[face] / 12
                filled += 1
            swept[face] = 0.0
        face_ends[site] = filled
    return OK if abs(covered - volume) < 1e-7 * volume else INCONSISTENT


@kernel
def tessellate_many(
    lattices: Floats, coords: Floats, offsets: Ints, status: Ints, starts: Ints, who: Ints, geometry: Floats
) -> bool:
    """Fill the arrays of `voronoi.Faces`. Return False if they are too short for the faces."""
    for structure in range(len(lattices)):
        first, last = offsets[structure], offsets[structure + 1]
        room: Any = np.int64(256)
        status[structure] = _NO_ROOM
        while status[structure] == _NO_ROOM:
            ends = starts[first + 1 : last + 1]
            status[structure] = _tessellate_one(
                lattices[structure], coords[first:last], room, ends, who, geometry, starts[first]
            )
            room *= 4
        if status[structure] == _OUTPUT_FULL:
            return False
        if status[structure] != OK:
            for site in range(first, last):
                starts[site + 1] = starts[first]
    return True
