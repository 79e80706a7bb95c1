"""`forward.gated_sum` and its gradient as compiled loops, which pass over the edges once on the CPU."""

from typing import Any

import numpy as np
import torch
from numba import types
from numba.extending import overload
from torch import Tensor

from al_workflows.models.alignn.forward import GATE_FLOOR, NODE_MAPS, NORM_FLOOR, Gate
from al_workflows.models.alignn.steps import Links
from al_workflows.parallel import inlined_kernel, vectorized_kernel

_NORM_FLOOR = np.float32(NORM_FLOOR)
_SOURCE, _TARGET, _VALUE, _OWN = range(len(NODE_MAPS))
_ZERO, _ONE = np.float32(0), np.float32(1)
_TAYLOR = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2))


@inlined_kernel
def _sigmoid(x: Any) -> Any:
    """Take the exponential as the 32nd power of a polynomial, since a call to exp stops vectorization."""
    t = min(max(x, np.float32(-24)), np.float32(24)) * np.float32(-1 / 32)
    a, b, c, d, e = _TAYLOR
    power = _ONE + t * (_ONE + t * (e + t * (d + t * (c + t * (b + t * a)))))
    power *= power
    power *= power
    power *= power
    power *= power
    return _ONE / (_ONE + power * power)


def _read(stored: Any) -> Any:
    """Return a float32 from itself, or from the bits of a bfloat16."""


@overload(_read, strict=False)
def _compile_read(stored: Any) -> Any:
    if isinstance(stored, types.Float):
        return lambda stored: stored
    return lambda stored: np.uint32(np.uint32(stored) << 16).view(np.float32)


def _stored(value: Any, array: Any) -> Any:
    """Undo `_read` for an array, rounding to the nearest."""


@overload(_stored, strict=False)
def _compile_stored(value: Any, array: Any) -> Any:
    if isinstance(array.dtype, types.Float):
        return lambda value, array: value
    return lambda value, array: np.uint16((np.float32(value).view(np.uint32) + 0x8000) >> 16)


@inlined_kernel
def _add_up(
    logits: Any, by_node: Any, by_edge: Any, table: Any, source: int, target: int, edge: int, places: Any
) -> None:
    for j in range(len(logits)):
        logits[j] = _read(by_node[source, _SOURCE, j]) + _read(by_node[target, _TARGET, j])
    if len(by_edge):
        for j in range(len(logits)):
            logits[j] += _read(by_edge[edge, j])
    if len(table):
        below = int(places[edge])
        above = places[edge] - np.float32(below)
        for j in range(len(logits)):
            logits[j] += (_ONE - above) * table[below, j] + above * table[below + 1, j]


@inlined_kernel
def _normalize(logits: Any) -> Any:
    """Normalize in place, and return the inverse of the deviation."""
    mean = variance = _ZERO
    for j in range(len(logits)):
        mean += logits[j]
    mean /= np.float32(len(logits))
    for j in range(len(logits)):
        variance += (logits[j] - mean) * (logits[j] - mean)
    inverse = _ONE / np.sqrt(variance / np.float32(len(logits)) + _NORM_FLOOR)
    for j in range(len(logits)):
        logits[j] = (logits[j] - mean) * inverse
    return inverse


@vectorized_kernel
def _forward(gate: Any, links: Any, places: Any, sums: Any, totals: Any, updates: Any) -> None:
    by_node, by_edge, table, scale, shift = gate
    sources, targets, weights = links
    width = by_node.shape[2]
    logits = np.empty(width, np.float32)
    for edge in range(len(sources)):
        source, target, weight = sources[edge], targets[edge], weights[edge]
        _add_up(logits, by_node, by_edge, table, source, target, edge, places)
        for j in range(width):
            opening = weight * _sigmoid(logits[j])
            sums[target, j] += opening * _read(by_node[source, _VALUE, j])
            totals[target, j] += opening
        if len(scale):
            _normalize(logits)
            for j in range(width):
                x = logits[j] * scale[j] + shift[j]
                updates[edge, j] = _stored(x * _sigmoid(x), updates)


@vectorized_kernel
def _backward(
    gate: Any, links: Any, places: Any, means: Any, d_sums: Any, d_updates: Any, d_gate: Any
) -> None:
    by_node, by_edge, table, scale, shift = gate
    d_by_node, d_by_edge, d_table, d_scale, d_shift = d_gate
    sources, targets, weights = links
    width = by_node.shape[2]
    logits = np.empty(width, np.float32)
    d_logits = np.empty(width, np.float32)
    d_normal = np.empty(width, np.float32)
    for edge in range(len(sources)):
        source, target, weight = sources[edge], targets[edge], weights[edge]
        _add_up(logits, by_node, by_edge, table, source, target, edge, places)
        for j in range(width):
            opening = _sigmoid(logits[j])
            d_value = weight * opening * d_sums[target, j]
            d_by_node[source, _VALUE, j] += d_value
            d_logits[j] = d_value * (_read(by_node[source, _VALUE, j]) - means[target, j]) * (_ONE - opening)
        if len(scale):
            inverse, level, tilt = _normalize(logits), _ZERO, _ZERO
            for j in range(width):
                x = logits[j] * scale[j] + shift[j]
                opening = _sigmoid(x)
                d_normal[j] = _read(d_updates[edge, j]) * opening * (_ONE + x * (_ONE - opening))
            for j in range(width):
                d_shift[j] += d_normal[j]
                d_scale[j] += d_normal[j] * logits[j]
            for j in range(width):
                level += d_normal[j] * scale[j]
                tilt += d_normal[j] * scale[j] * logits[j]
            level, tilt = level / np.float32(width), tilt / np.float32(width)
            for j in range(width):
                d_logits[j] += inverse * (d_normal[j] * scale[j] - level - logits[j] * tilt)
        for j in range(width):
            d_by_node[source, _SOURCE, j] += d_logits[j]
        for j in range(width):
            d_by_node[target, _TARGET, j] += d_logits[j]
        if len(by_edge):
            for j in range(width):
                d_by_edge[edge, j] = _stored(d_logits[j], d_by_edge)
        if len(table):
            below = int(places[edge])
            above = places[edge] - np.float32(below)
            for j in range(width):
                d_table[below, j] += (_ONE - above) * d_logits[j]
            for j in range(width):
                d_table[below + 1, j] += above * d_logits[j]


def _arrays(tensors: Any) -> tuple[Any, ...]:
    """NumPy has no bfloat16, so the kernels get its bits."""
    return tuple(
        (each.view(torch.uint16) if each.dtype == torch.bfloat16 else each).detach().numpy()
        for each in tensors
    )


class _GatedSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, links: Links, places: Tensor, *parts: Tensor) -> tuple[Tensor, Tensor]:
        by_node, _, _, scale, _ = parts
        own = by_node[:, _OWN]
        sums = torch.zeros(own.shape)
        totals = torch.full(own.shape, GATE_FLOOR)
        updates = own.new_empty(len(links.sources) if len(scale) else 0, own.shape[1])
        _forward(_arrays(parts), _arrays(links), *_arrays([places, sums, totals, updates]))
        means = sums.div_(totals)
        context.save_for_backward(places, means, totals, *parts)
        context.links = links
        return means + own, updates

    @staticmethod
    def backward(context: Any, d_nodes: Tensor, d_given: Tensor) -> tuple[Tensor | None, ...]:
        places, means, totals, *parts = context.saved_tensors
        d_parts = [
            torch.empty_like(part) if name == "by_edge" else torch.zeros(part.shape)
            for name, part in zip(Gate._fields, parts, strict=True)
        ]
        d_parts[0][:, _OWN] = d_nodes
        places, means, d_sums, d_updates = _arrays([places, means, d_nodes / totals, d_given.contiguous()])
        _backward(_arrays(parts), _arrays(context.links), places, means, d_sums, d_updates, _arrays(d_parts))
        return None, None, *d_parts


def fused_gated_sum(gate: Gate, links: Links, places: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Do what `forward.gated_sum` does."""
    # The kernels take an empty array for a missing one, so that they are compiled once for each precision.
    missing = Gate(gate.by_node, gate.by_node.new_empty(0, 0), torch.empty(0, 0), *[torch.empty(0)] * 2)
    parts = [empty if part is None else part for part, empty in zip(gate, missing, strict=True)]
    nodes, updates = _GatedSum.apply(links, torch.empty(0) if places is None else places, *parts)
    return nodes, None if gate.scale is None else updates
