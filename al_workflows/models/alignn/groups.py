"""Sums by group in a fixed order. A GPU's atomic additions would round differently in each run."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

_CHUNK = 64


class Groups(NamedTuple):
    """Group ``g`` holds the rows ``order[starts[g] : starts[g + 1]]``."""

    order: Tensor
    starts: Tensor

    @classmethod
    def of(cls, keys: Tensor, n_groups: int) -> Self:
        """Group rows by their keys, which are below ``n_groups``."""
        ordered, order = keys.int().sort(stable=True)
        return cls(order, torch.searchsorted(ordered, torch.arange(n_groups + 1, device=keys.device)))

    def add_up(self, rows: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return each group's sum. The ``weights`` are in the groups' order."""
        return functional.embedding_bag(
            self.order, rows, self.starts, mode="sum", per_sample_weights=weights, include_last_offset=True
        )


class TableGroups(NamedTuple):
    """Rows grouped by the two table entries between which they lie.

    One entry can have a tenth of all rows, so the groups are summed in chunks.
    """

    chunks: Groups
    weights: Tensor
    entries: Groups

    @classmethod
    def of(cls, places: Tensor, n_entries: int) -> Self:
        """Group rows by their places in a table."""
        below = places.floor()
        above = places - below
        order, starts = Groups.of(torch.cat([below, below + 1]), n_entries)
        cuts = torch.cat([starts, torch.arange(0, len(order), _CHUNK, device=order.device)]).sort().values
        owners = torch.searchsorted(starts[1:-1], cuts[:-1], right=True)
        weights = torch.cat([1 - above, above])[order]
        return cls(Groups(order % len(places), cuts), weights, Groups.of(owners, n_entries))

    def add_up(self, rows: Tensor) -> Tensor:
        """Return the gradient of the table from that of the rows interpolated in it."""
        return self.entries.add_up(self.chunks.add_up(rows, self.weights))


class Interpolation(torch.autograd.Function):
    """A table's rows at some places. Torch's own gradient would add a crowded entry's rows one by one."""

    @staticmethod
    def forward(context: Any, table: Tensor, places: Tensor) -> Tensor:
        context.places, context.n_entries, below = places, len(table), places.long()
        return torch.lerp(table[below], table[below + 1], (places - below)[:, None])

    @staticmethod
    def backward(context: Any, d_rows: Tensor) -> tuple[Tensor, None]:
        return TableGroups.of(context.places, context.n_entries).add_up(d_rows), None
