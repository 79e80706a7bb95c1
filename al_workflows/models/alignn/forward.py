"""The alignn package's forward pass, without the work that it repeats or never uses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from al_workflows.models.alignn.steps import Links, Step

GATE_FLOOR = 1e-6  # the package adds this to each node's sum of gates
_COSINE_INTERVALS = 1024


class Gate(NamedTuple):
    """The inputs of one edge-gated sum.

    An edge's gate is the sum of its source's row, its target's row, its own row, and the ``table``
    interpolated at its place.
    """

    by_source: Tensor
    by_target: Tensor
    values: Tensor
    by_edge: Tensor | None
    table: Tensor | None
    scale: Tensor | None
    """With ``shift``, the layer norm of the edges' updates; None if nothing reads those."""
    shift: Tensor | None


GatedSum = Callable[[Gate, Links, Tensor | None], tuple[Tensor, Tensor | None]]


def gated_sum(gate: Gate, links: Links, places: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Return each node's gated mean of its sources' values, and each edge's update."""
    logits = gate.by_source.index_select(0, links.sources) + gate.by_target.index_select(0, links.targets)
    logits = logits.float() if gate.by_edge is None else logits.float() + gate.by_edge
    if gate.table is not None and places is not None:
        below = places.long()
        rows = gate.table.index_select(0, below), gate.table.index_select(0, below + 1)
        logits = logits + torch.lerp(*rows, (places - below)[:, None])
    gates = torch.sigmoid(logits) * links.weights[:, None]
    zeros = logits.new_zeros(gate.values.shape)
    sums = zeros.index_add(0, links.targets, gates * gate.values.index_select(0, links.sources))
    means = sums / (zeros.index_add(0, links.targets, gates) + GATE_FLOOR)
    if gate.scale is None:
        return means, None
    return means, functional.silu(functional.layer_norm(logits, logits.shape[1:], gate.scale, gate.shift))


def angle_tables(network: Any) -> list[Tensor]:
    """Tabulate each ALIGNN layer's gate on the embedded cosine, which is a smooth function of one number."""
    grid = torch.arange(_COSINE_INTERVALS + 2, device=network.fc.weight.device) * (2 / _COSINE_INTERVALS) - 1
    embedded = _embed(network.angle_embedding, grid)
    return [layer.edge_update.edge_gate(embedded) for layer in network.alignn_layers]


def forward(network: Any, step: Step, tables: list[Tensor], gather: GatedSum = gated_sum) -> Tensor:
    """Return the output of an ``ALIGNNAtomWisePure`` for each structure of a step."""

    def convolve(
        layer: Any,
        nodes: Tensor,
        links: Links,
        by_edge: Tensor | None,
        table: Tensor | None,
        edges_wanted: bool,
    ) -> tuple[Tensor, Any]:
        norm = (layer.bn_edges.weight, layer.bn_edges.bias) if edges_wanted else (None, None)
        gate = Gate(
            layer.src_gate(nodes), layer.dst_gate(nodes), layer.dst_update(nodes), by_edge, table, *norm
        )
        means, updates = gather(gate, links, None if table is None else places)
        return nodes + functional.silu(layer.bn_nodes(layer.src_update(nodes) + means)), updates

    places = (step.cosines + 1) * (_COSINE_INTERVALS / 2)
    atoms = network.atom_embedding(network._species_table[step.numbers])
    bonds = _embed(network.edge_embedding, step.lengths)
    angle_updates = None  # what the layers so far have added to the tabulated embedding
    for layer, table in zip(network.alignn_layers, tables, strict=True):
        over_bonds, over_angles = layer.node_update, layer.edge_update
        atoms, updates = convolve(over_bonds, atoms, step.bonds, over_bonds.edge_gate(bonds), None, True)
        by_angle = (
            None if angle_updates is None else functional.linear(angle_updates, over_angles.edge_gate.weight)
        )
        is_last = layer is network.alignn_layers[-1]
        bonds, updates = convolve(over_angles, bonds + updates, step.angles, by_angle, table, not is_last)
        if not is_last:
            angle_updates = updates if angle_updates is None else angle_updates + updates
    for layer in network.gcn_layers:
        is_last = layer is network.gcn_layers[-1]
        atoms, updates = convolve(layer, atoms, step.bonds, layer.edge_gate(bonds), None, not is_last)
        bonds = bonds if is_last else bonds + updates
    with torch.autocast(atoms.device.type, enabled=False):
        per_atom: Tensor = network.fc(atoms.float())[:, 0] * step.shares
    return per_atom.new_zeros(step.n_structures).index_add(0, step.owners, per_atom)


def _embed(embedding: Any, values: Tensor) -> Tensor:
    # The far tails of the basis functions are subnormal numbers, which many processors handle slowly.
    embedded: Tensor = embedding[1:](functional.threshold(embedding[0](values), 1e-20, 0))
    return embedded
