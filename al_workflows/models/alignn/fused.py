"""`forward.gated_sum` and its gradient as compiled loops, which pass over the edges once on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from al_workflows.models.alignn.forward import GATE_FLOOR, Gate
from al_workflows.models.alignn.steps import Links
from al_workflows.parallel import inlined_kernel, vectorized_kernel

_NORM_FLOOR = np.float32(1e-5)  # torch's default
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


@inlined_kernel
def _add_up(
    logits: Any,
    by_source: Any,
    by_target: Any,
    by_edge: Any,
    table: Any,
    source: int,
    target: int,
    edge: int,
    places: Any,
) -> None:
    for j in range(len(logits)):
        logits[j] = by_source[source, j] + by_target[target, j]
    if len(by_edge):
        for j in range(len(logits)):
            logits[j] += by_edge[edge, j]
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
    by_source, by_target, values, by_edge, table, scale, shift = gate
    sources, targets, weights = links
    width = values.shape[1]
    logits = np.empty(width, np.float32)
    for edge in range(len(sources)):
        source, target, weight = sources[edge], targets[edge], weights[edge]
        _add_up(logits, by_source, by_target, by_edge, table, source, target, edge, places)
        for j in range(width):
            opening = weight * _sigmoid(logits[j])
            sums[target, j] += opening * values[source, j]
            totals[target, j] += opening
        if len(scale):
            _normalize(logits)
            for j in range(width):
                x = logits[j] * scale[j] + shift[j]
                updates[edge, j] = x * _sigmoid(x)


@vectorized_kernel
def _backward(
    gate: Any, links: Any, places: Any, means: Any, d_sums: Any, d_updates: Any, d_gate: Any
) -> None:
    by_source, by_target, values, by_edge, table, scale, shift = gate
    d_by_source, d_by_target, d_values, d_by_edge, d_table, d_scale, d_shift = d_gate
    sources, targets, weights = links
    width = values.shape[1]
    logits, d_logits, d_normal = (
        np.empty(width, np.float32),
        np.empty(width, np.float32),
        np.empty(width, np.float32),
    )
    for edge in range(len(sources)):
        source, target, weight = sources[edge], targets[edge], weights[edge]
        _add_up(logits, by_source, by_target, by_edge, table, source, target, edge, places)
        for j in range(width):
            opening = _sigmoid(logits[j])
            d_value = weight * opening * d_sums[target, j]
            d_values[source, j] += d_value
            d_logits[j] = d_value * (values[source, j] - means[target, j]) * (_ONE - opening)
        if len(scale):
            inverse, level, tilt = _normalize(logits), _ZERO, _ZERO
            for j in range(width):
                x = logits[j] * scale[j] + shift[j]
                opening = _sigmoid(x)
                d_normal[j] = d_updates[edge, j] * opening * (_ONE + x * (_ONE - opening))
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
            d_by_source[source, j] += d_logits[j]
            d_by_target[target, j] += d_logits[j]
        if len(by_edge):
            for j in range(width):
                d_by_edge[edge, j] = d_logits[j]
        if len(table):
            below = int(places[edge])
            above = places[edge] - np.float32(below)
            for j in range(width):
                d_table[below, j] += (_ONE - above) * d_logits[j]
            for j in range(width):
                d_table[below + 1, j] += above * d_logits[j]


def _arrays(tensors: Any) -> tuple[Any, ...]:
    return tuple(tensor.detach().numpy() for tensor in tensors)


class _GatedSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, links: Links, places: Tensor, *parts: Tensor) -> tuple[Tensor, Tensor]:
        _, _, values, _, _, scale, _ = parts
        sums, totals = torch.zeros_like(values), torch.full_like(values, GATE_FLOOR)
        updates = values.new_empty(len(links.sources) if len(scale) else 0, values.shape[1])
        _forward(_arrays(parts), _arrays(links), *_arrays([places, sums, totals, updates]))
        means = sums.div_(totals)
        context.save_for_backward(places, means, totals, *parts)
        context.links = links
        return means, updates

    @staticmethod
    def backward(context: Any, d_means: Tensor, d_given: Tensor) -> tuple[Tensor | None, ...]:
        places, means, totals, *parts = context.saved_tensors
        d_parts = [
            torch.empty_like(part) if name == "by_edge" else torch.zeros_like(part)
            for name, part in zip(Gate._fields, parts, strict=True)
        ]
        places, means, d_sums, d_updates = _arrays([places, means, d_means / totals, d_given.contiguous()])
        _backward(_arrays(parts), _arrays(context.links), places, means, d_sums, d_updates, _arrays(d_parts))
        return None, None, *d_parts


def fused_gated_sum(gate: Gate, links: Links, places: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Do what `forward.gated_sum` does."""
    # The kernels take an empty array for a missing one, so that they are compiled only once.
    parts = [
        torch.empty([0] * dimensions) if part is None else part.float()
        for part, dimensions in zip(gate, (2, 2, 2, 2, 2, 1, 1), strict=True)
    ]
    means, updates = _GatedSum.apply(links, torch.empty(0) if places is None else places, *parts)  # type: ignore[no-untyped-call]
    return means, None if gate.scale is None else updates
