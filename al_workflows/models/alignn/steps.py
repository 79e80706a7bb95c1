"""Graphs joined into steps of bounded size."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from al_workflows.features.packed_graph import Graph


class Links(NamedTuple):
    """The edges of a graph. Each stands for ``weights`` edges of the unmerged graph."""

    sources: Tensor
    targets: Tensor
    weights: Tensor


class Step(NamedTuple):
    """Some structures as one graph of atoms and one of bonds."""

    numbers: Tensor
    owners: Tensor
    """Each atom's structure."""
    shares: Tensor
    """The share of its structure's sites that each atom stands for."""
    lengths: Tensor
    cosines: Tensor
    bonds: Links
    angles: Links
    n_structures: int


def divide(graphs: Sequence[Graph], max_angles: int) -> list[slice]:
    """Cut a list into runs of at most ``max_angles`` angles. A larger graph is a run of its own."""
    starts, total = [0], 0
    for position, graph in enumerate(graphs):
        if total and total + len(graph.angles) > max_angles:
            starts.append(position)
            total = 0
        total += len(graph.angles)
    return list(map(slice, starts, [*starts[1:], len(graphs)], strict=True))


def filler(graphs: Sequence[Graph]) -> Graph:
    """Return a graph, unconnected to the others, that rounds up their numbers of atoms, bonds and angles."""
    sizes = np.sum([[len(part) for part in graph] for graph in graphs], axis=0)
    units = np.array([16, 64, 512])
    atoms, bonds, angles = map(
        np.zeros, units - sizes % units, (part.dtype for part in graphs[0]), strict=True
    )
    atoms["count"], bonds["n_angles"][0] = 1, len(angles)
    return Graph(atoms, bonds, angles)


def send(values: NDArray[Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Copy an array to a device, without waiting for the work that a GPU still has."""
    staged = torch.empty(len(values), dtype=dtype, pin_memory=device.type == "cuda")
    staged.numpy()[:] = values
    return staged.to(device, non_blocking=True)


def join(graphs: Sequence[Graph], device: torch.device) -> Step:
    """Put some graphs on a device as one."""
    # np.concatenate is slow on records.
    atoms, bonds, angles = (np.frombuffer(b"".join(kin), kin[0].dtype) for kin in zip(*graphs, strict=True))
    sizes = np.array([[len(part) for part in graph] for graph in graphs]).T
    first_atom, first_bond, _ = np.cumsum(sizes, axis=1) - sizes
    owners = np.repeat(np.arange(len(graphs)), sizes[0])
    atom_shift = np.repeat(first_atom, sizes[1])

    def whole(values: NDArray[Any]) -> Tensor:
        return send(values, torch.int64, device)

    def real(values: NDArray[Any]) -> Tensor:
        return send(values, torch.float32, device)

    return Step(
        whole(atoms["number"]),
        whole(owners),
        real(atoms["count"] / np.bincount(owners, atoms["count"])[owners]),
        real(bonds["length"]),
        real(angles["cosine"]),
        Links(
            whole(bonds["source"] + atom_shift), whole(bonds["target"] + atom_shift), real(bonds["weight"])
        ),
        Links(
            whole(angles["source"] + np.repeat(first_bond, sizes[2])),
            whole(np.repeat(np.arange(len(bonds)), bonds["n_angles"])),
            real(angles["weight"]),
        ),
        len(graphs),
    )
