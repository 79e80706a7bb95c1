"""`forward.gated_sum` on a GPU, through the `cuda_kernels`."""

import logging
from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from al_workflows.models.alignn import cuda_kernels
from al_workflows.models.alignn.forward import Gate
from al_workflows.models.alignn.groups import Groups, TableGroups
from al_workflows.models.alignn.steps import Links

_OLDEST_GPU = (8, 0)  # the compute capability from which Triton is supported
logger = logging.getLogger(__name__)


class _Wiring:
    """One graph's edges, with the groupings that all its layers share."""

    def __init__(self, links: Links, places: Tensor | None, gate: Gate) -> None:
        self.links, self.places = links, places
        self.by_target = Groups.of(links.targets, len(gate.by_node))
        if torch.is_grad_enabled():
            self.by_source = Groups.of(links.sources, len(gate.by_node))
            if places is not None and gate.table is not None:
                self.by_place = TableGroups.of(places, len(gate.table))

    def launch(self, kernel: Any, gate: Gate, *tensors: Tensor | None) -> None:
        n_nodes, _, width = gate.by_node.shape
        edges = self.links.sources, self.links.weights, self.places, *self.by_target
        with torch.cuda.device_of(gate.by_node):
            kernel[(n_nodes,)](*gate, *edges, *tensors, width, triton.next_power_of_2(width), num_warps=1)


class _GatedSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, wiring: _Wiring, *parts: Any) -> tuple[Tensor, Tensor | None]:
        gate = Gate(*parts)
        n_nodes, _, width = gate.by_node.shape
        nodes, means, totals = (gate.by_node.new_empty(n_nodes, width, dtype=torch.float32) for _ in range(3))
        updates = None if gate.scale is None else gate.by_node.new_empty(len(wiring.links.sources), width)
        wiring.launch(cuda_kernels.forward, gate, nodes, means, totals, updates)
        context.save_for_backward(means, totals, *gate)
        context.wiring = wiring
        return nodes, updates

    @staticmethod
    def backward(context: Any, d_nodes: Tensor, d_updates: Tensor | None) -> tuple[Tensor | None, ...]:
        means, totals, *parts = context.saved_tensors
        gate, wiring, (n_nodes, width) = Gate(*parts), context.wiring, means.shape
        given = d_nodes.contiguous(), None if d_updates is None else d_updates.contiguous()
        d_logits, d_values = (means.new_empty(len(wiring.links.sources), width) for _ in range(2))
        d_targets, d_norms = torch.empty_like(means), means.new_empty(n_nodes, 2, width)
        wiring.launch(
            cuda_kernels.backward, gate, means, totals, *given, d_logits, d_values, d_targets, d_norms
        )
        by_source = wiring.by_source.add_up
        return (
            None,
            torch.stack([by_source(d_logits), d_targets, by_source(d_values), d_nodes], 1),
            None if gate.by_edge is None else d_logits,
            None if gate.table is None else wiring.by_place.add_up(d_logits),
            *((None, None) if gate.scale is None else d_norms.sum(0)),
        )


class StepSums:
    """Does what `forward.gated_sum` does, for the layers of one step."""

    def __init__(self) -> None:
        self._wirings: dict[Tensor, _Wiring] = {}

    def __call__(self, gate: Gate, links: Links, places: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if links.targets not in self._wirings:
            self._wirings[links.targets] = _Wiring(links, places, gate)
        nodes, updates = _GatedSum.apply(self._wirings[links.targets], *gate)
        return nodes, updates


@cache
def compiles_for(device: torch.device) -> bool:
    """Return whether Triton works here. It needs a recent GPU, a C compiler and Python's headers."""
    if torch.cuda.get_device_capability(device) < _OLDEST_GPU:
        return False
    try:
        triton.runtime.driver.active.get_current_target()  # builds Triton's own C module
    except Exception as error:  # its type depends on what is missing
        logger.warning("ALIGNN runs more slowly, since Triton cannot compile here: %s", error)
        return False
    return True
