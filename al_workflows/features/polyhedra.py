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

INCONSISTENT, _NO_ROOM, _OUTPUT_FULL = 3, 4, 5

# In a Minkowski-reduced basis a cell stays within 3/2 lattice vectors of its site
# (Nguyen and Stehlé, ACM Trans. Algorithms 5, 46), so a neighbour is within 3.
_MAX_REACH = 3.0
_DISTANCE_BUCKETS = 48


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
        x = vectors[plane, 0]
        y = vectors[plane, 1]
        z = vectors[plane, 2]
        offset = vectors[plane, 3] / 2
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
                planes[top, 0] = planes[v, edge]
                planes[top, 1] = plane
                planes[top, 2] = right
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
    basis = reduced_basis(lattice)
    if shortest_vector(basis) < MIN_LATTICE_VECTOR:
        return COLLAPSED
    cell = bin_sites(lattice, coords, basis)
    n_sites, volume = len(coords), cell.volume
    spacing = (volume / n_sites) ** (1 / 3)
    half_side = 0.51 * np.sqrt(dot(basis, 0, 0) + dot(basis, 1, 1) + dot(basis, 2, 2))

    points, outside = np.empty((4, room)), np.empty(room + 1, np.int64)
    links = np.empty((room, 3), np.int64)
    planes = np.empty((room, 3), np.int64)
    vectors = np.empty((8 * room, 4))
    identities = np.empty((8 * room, 2), np.int64)
    buckets = np.empty(8 * room, np.int64)
    order = np.empty(8 * room, np.int64)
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
            count = find_neighbours(cell, site, inner, outer, _MAX_REACH, vectors, identities, count)
            if count < 0:
                return _NO_ROOM
            for found in range(first, count):
                if vectors[found, 3] < MIN_DISTANCE**2:
                    return COINCIDENT
                buckets[found - first] = int(vectors[found, 3] * (_DISTANCE_BUCKETS / outer))
            sort_into_buckets(buckets, count - first, bucket_starts, order)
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
                who[filled, 0] = identities[face, 0]
                who[filled, 1] = identities[face, 1]
                geometry[filled, 0] = swept[face] / (2 * distance)
                geometry[filled, 1] = distance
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
