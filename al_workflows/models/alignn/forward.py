"""The alignn package's forward pass, without the work that it repeats or never uses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from al_workflows.models.alignn.groups import Interpolation
from al_workflows.models.alignn.steps import Links, Step

GATE_FLOOR = 1e-6  # the package adds this to each node's sum of gates
NORM_FLOOR = 1e-5  # torch's layer norm adds this to the variance
NODE_MAPS = ("src_gate", "dst_gate", "dst_update", "src_update")
_COSINE_INTERVALS = 1024

Prepared = dict[tuple[Any, str], Tensor]
"""Tensors by their module and their role."""


class Gate(NamedTuple):
    """The inputs of one edge-gated sum.

    An edge's gate is the sum of its source's row, its target's row, its own row, and the ``table``
    interpolated at its place.
    """

    by_node: Tensor
    """(nodes, 4, width) in the order of `NODE_MAPS`."""
    by_edge: Tensor | None
    table: Tensor | None
    scale: Tensor | None
    """With ``shift``, the layer norm of the edges' updates; None if nothing reads those."""
    shift: Tensor | None


GatedSum = Callable[[Gate, Links, Tensor | None], tuple[Tensor, Tensor | None]]


def gated_sum(gate: Gate, links: Links, places: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Return each node's own row plus the gated mean of its sources' values, and each edge's update."""
    by_source, by_target, values, own = gate.by_node.float().unbind(1)
    logits = by_source[links.sources] + by_target[links.targets]
    if gate.by_edge is not None:
        logits = logits + gate.by_edge
    if gate.table is not None and places is not None:
        logits = logits + Interpolation.apply(gate.table, places)
    gates = torch.sigmoid(logits) * links.weights[:, None]
    sums = _add_up(gates * values[links.sources], links.targets, len(own))
    nodes = own + sums / (_add_up(gates, links.targets, len(own)) + GATE_FLOOR)
    if gate.scale is None:
        return nodes, None
    return nodes, functional.silu(functional.layer_norm(logits, logits.shape[1:], gate.scale, gate.shift))


def prepare(network: Any, precision: torch.dtype) -> Prepared:
    """Return what depends on the weights alone, and so is shared by all the steps of a batch.

    That is each element's embedding, each layer's matrices, joined and in the given precision, and a table
    of each gate on the embedded cosine, which is a smooth function of one number.
    """
    grid = torch.arange(_COSINE_INTERVALS + 2, device=network.fc.weight.device) * (2 / _COSINE_INTERVALS) - 1
    cosines = _embed(network.angle_embedding, grid)
    prepared = {(network, "elements"): network.atom_embedding(network._species_table)}
    for layer in network.alignn_layers:
        prepared[layer.edge_update, "table"] = functional.linear(cosines, layer.edge_update.edge_gate.weight)
    for layer in (module for module in network.modules() if hasattr(module, "edge_gate")):
        maps = [getattr(layer, name) for name in NODE_MAPS]
        biases = [maps[0].bias + layer.edge_gate.bias, *(each.bias for each in maps[1:])]
        prepared[layer, "nodes"] = torch.cat([each.weight for each in maps]).to(precision)
        prepared[layer, "bias"] = torch.cat(biases).to(precision)
        prepared[layer, "edges"] = layer.edge_gate.weight.to(precision)
    return prepared


def forward(network: Any, step: Step, prepared: Prepared, gather: GatedSum = gated_sum) -> Tensor:
    """Return the output of an ``ALIGNNAtomWisePure`` for each structure of a step."""

    def convolve(
        layer: Any, nodes: Tensor, edges: Tensor | None, links: Links, edges_wanted: bool
    ) -> tuple[Tensor, Any]:
        by_node = functional.linear(nodes, prepared[layer, "nodes"], prepared[layer, "bias"])
        by_edge = None if edges is None else functional.linear(edges, prepared[layer, "edges"])
        norm = (layer.bn_edges.weight, layer.bn_edges.bias) if edges_wanted else (None, None)
        table = prepared.get((layer, "table"))
        gate = Gate(by_node.unflatten(1, (len(NODE_MAPS), -1)), by_edge, table, *norm)
        gathered, updates = gather(gate, links, None if table is None else places)
        return nodes + functional.silu(layer.bn_nodes(gathered)), updates

    places = (step.cosines + 1) * (_COSINE_INTERVALS / 2)
    atoms = prepared[network, "elements"][step.numbers]
    bonds = _embed(network.edge_embedding, step.lengths)
    angles = None  # what the layers so far have added to the tabulated embedding
    for layer in network.alignn_layers:
        is_last = layer is network.alignn_layers[-1]
        atoms, updates = convolve(layer.node_update, atoms, bonds, step.bonds, True)
        bonds, updates = convolve(layer.edge_update, bonds + updates, angles, step.angles, not is_last)
        if not is_last:
            angles = updates if angles is None else angles + updates
    for layer in network.gcn_layers:
        is_last = layer is network.gcn_layers[-1]
        atoms, updates = convolve(layer, atoms, bonds, step.bonds, not is_last)
        bonds = bonds if is_last else bonds + updates
    with torch.autocast(atoms.device.type, enabled=False):
        per_atom: Tensor = network.fc(atoms)[:, 0] * step.shares
    return _add_up(per_atom, step.owners, step.n_structures)


def _add_up(rows: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    # On CUDA, index_add and the gradient of index_select add in another order in each run. Indexing does not.
    return rows.new_zeros(n_groups, *rows.shape[1:]).index_put_((groups,), rows, accumulate=True)


def _embed(embedding: Any, values: Tensor) -> Tensor:
    # The far tails of the basis functions are subnormal numbers, which many processors handle slowly.
    embedded: Tensor = embedding[1:](functional.threshold(embedding[0](values), 1e-20, 0))
    return embedded
