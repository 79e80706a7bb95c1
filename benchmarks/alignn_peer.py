"""The alignn package's own graphs and training step, as the reference for ours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from alignn.torch_graph_builder import TorchGraph, _line_graph_edges, batch_torch_graphs

from al_workflows.features.bonds import find_bonds
from al_workflows.materials import Materials


def whole_graphs(materials: Materials, network: Any) -> list[tuple[TorchGraph, TorchGraph]]:
    """Return our bonds, with nothing merged, as the package's graphs and line graphs."""
    crystals, pairs = materials.crystals(), []
    for row in range(len(materials)):
        one = crystals.part(slice(row, row + 1))
        _, starts, far, bonds = find_bonds(one.lattices[0], one.frac_coords)
        sources = torch.from_numpy(np.repeat(np.arange(len(one.numbers)), np.diff(starts)))
        graph = TorchGraph(
            len(one.numbers),
            sources,
            torch.from_numpy(far),
            {"atom_features": network._species_table[one.numbers]},
            {"r": torch.from_numpy(bonds[:, :3] * bonds[:, 3:]).float()},
        )
        pairs.append((graph, TorchGraph(len(far), *_line_graph_edges(graph.src, graph.dst, graph.num_nodes))))
    return pairs


def collate(pairs: Sequence[tuple[TorchGraph, TorchGraph]], network: Any) -> tuple[Any, ...]:
    """Return the network's input, on its device."""
    device = network.fc.weight.device
    return *(batch_torch_graphs(list(part)).to(device) for part in zip(*pairs, strict=True)), None


def package_output(network: Any, pairs: Sequence[tuple[TorchGraph, TorchGraph]]) -> torch.Tensor:
    return network(collate(pairs, network))["out"].reshape(-1)
