"""`forward.gated_sum` and its gradient in Triton, with one program for each target node.

Rows have ``width`` numbers, which ``block`` rounds up to a power of two. A missing tensor is None.
"""

from collections.abc import Callable
from typing import cast

import triton
import triton.language as tl

from al_workflows.models.alignn.forward import GATE_FLOOR, NODE_MAPS, NORM_FLOOR

_N_MAPS, _GATE_FLOOR, _NORM_FLOOR = map(tl.constexpr, (len(NODE_MAPS), GATE_FLOOR, NORM_FLOOR))
_SOURCE, _TARGET, _VALUE, _OWN = map(tl.constexpr, range(len(NODE_MAPS)))


def _jit[Function: Callable[..., object]](function: Function) -> Function:
    return cast(Function, triton.jit(function))


@_jit
def _row(matrix: tl.tensor, row: tl.tensor, width: tl.constexpr, block: tl.constexpr) -> tl.tensor:
    columns = tl.arange(0, block)
    return tl.load(matrix + row * width + columns, columns < width, 0).to(tl.float32)


@_jit
def _write(
    matrix: tl.tensor, row: tl.tensor, values: tl.tensor, width: tl.constexpr, block: tl.constexpr
) -> None:
    columns = tl.arange(0, block)
    tl.store(matrix + row * width + columns, values, columns < width)


@_jit
def _logits(
    by_node: tl.tensor,
    by_edge: tl.tensor,
    table: tl.tensor,
    places: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    edge: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> tl.tensor:
    logits = _row(by_node, source * _N_MAPS + _SOURCE, width, block)
    logits += _row(by_node, target * _N_MAPS + _TARGET, width, block)
    if by_edge is not None:
        logits += _row(by_edge, edge, width, block)
    if table is not None:
        place = tl.load(places + edge)
        below = place.to(tl.int32)
        lower = _row(table, below, width, block)
        logits += lower + (place - below) * (_row(table, below + 1, width, block) - lower)
    return logits


@_jit
def _normalize(logits: tl.tensor, width: tl.constexpr, block: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return the normalized logits, and the inverse of their deviation."""
    centred = tl.where(tl.arange(0, block) < width, logits - tl.sum(logits) / width, 0)
    inverse = tl.rsqrt(tl.sum(centred * centred) / width + _NORM_FLOOR)
    return centred * inverse, inverse


@_jit
def forward(
    by_node: tl.tensor,
    by_edge: tl.tensor,
    table: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    sources: tl.tensor,
    weights: tl.tensor,
    places: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    nodes: tl.tensor,
    means: tl.tensor,
    totals: tl.tensor,
    updates: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Fill ``nodes``, ``means``, ``totals`` and ``updates``."""
    target = tl.program_id(0).to(tl.int64)
    summed, total = tl.zeros([block], tl.float32), tl.full([block], _GATE_FLOOR, tl.float32)
    for position in range(tl.load(starts + target), tl.load(starts + target + 1)):
        edge = tl.load(order + position)
        source = tl.load(sources + edge)
        logits = _logits(by_node, by_edge, table, places, source, target, edge, width, block)
        opening = tl.load(weights + edge) * tl.sigmoid(logits)
        summed += opening * _row(by_node, source * _N_MAPS + _VALUE, width, block)
        total += opening
        if scale is not None:
            normal, _ = _normalize(logits, width, block)
            x = normal * _row(scale, 0, width, block) + _row(shift, 0, width, block)
            _write(updates, edge, x * tl.sigmoid(x), width, block)
    mean = summed / total
    _write(nodes, target, mean + _row(by_node, target * _N_MAPS + _OWN, width, block), width, block)
    _write(means, target, mean, width, block)
    _write(totals, target, total, width, block)


@_jit
def backward(
    by_node: tl.tensor,
    by_edge: tl.tensor,
    table: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    sources: tl.tensor,
    weights: tl.tensor,
    places: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    means: tl.tensor,
    totals: tl.tensor,
    d_nodes: tl.tensor,
    d_updates: tl.tensor,
    d_logits: tl.tensor,
    d_values: tl.tensor,
    d_targets: tl.tensor,
    d_norms: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Fill ``d_logits`` and ``d_values`` for each edge, and ``d_targets`` and ``d_norms`` for each node."""
    target = tl.program_id(0).to(tl.int64)
    mean = _row(means, target, width, block)
    d_sum = _row(d_nodes, target, width, block) / tl.maximum(_row(totals, target, width, block), _GATE_FLOOR)
    d_target = tl.zeros([block], tl.float32)
    d_scale, d_shift = d_target, d_target
    for position in range(tl.load(starts + target), tl.load(starts + target + 1)):
        edge = tl.load(order + position)
        source = tl.load(sources + edge)
        logits = _logits(by_node, by_edge, table, places, source, target, edge, width, block)
        opening = tl.sigmoid(logits)
        d_value = tl.load(weights + edge) * opening * d_sum
        d_logit = d_value * (_row(by_node, source * _N_MAPS + _VALUE, width, block) - mean) * (1 - opening)
        if scale is not None:
            normal, inverse = _normalize(logits, width, block)
            x = normal * _row(scale, 0, width, block) + _row(shift, 0, width, block)
            d_x = _row(d_updates, edge, width, block) * tl.sigmoid(x) * (1 + x * (1 - tl.sigmoid(x)))
            d_scale += d_x * normal
            d_shift += d_x
            d_normal = d_x * _row(scale, 0, width, block)
            d_logit += inverse * (d_normal - (tl.sum(d_normal) + normal * tl.sum(d_normal * normal)) / width)
        _write(d_logits, edge, d_logit, width, block)
        _write(d_values, edge, d_value, width, block)
        d_target += d_logit
    _write(d_targets, target, d_target, width, block)
    if scale is not None:
        _write(d_norms, 2 * target, d_scale, width, block)
        _write(d_norms, 2 * target + 1, d_shift, width, block)
