"""What models read: a matrix of descriptors, and for some models more."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from al_workflows.arrays import Floats, Ints, Mask

if TYPE_CHECKING:
    from al_workflows.models.spec import ModelSpec


@dataclass(frozen=True)
class Inputs:
    """Rows of descriptors that carry other features along. As an array, it is the descriptors."""

    descriptors: Floats
    extras: dict[str, NDArray[Any]]
    """Keyed as `features.kinds.KINDS` is."""

    def __len__(self) -> int:
        return len(self.descriptors)

    def __getitem__(self, rows: Ints | Mask | slice) -> Self:
        return type(self)(self.descriptors[rows], {kind: own[rows] for kind, own in self.extras.items()})

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.array(self.descriptors, dtype, copy=copy)


type Rows = Floats | Inputs


def extra(rows: Rows, kind: str) -> NDArray[Any] | None:
    """Return one kind of the features that some rows carry, if they do."""
    return rows.extras.get(kind) if isinstance(rows, Inputs) else None


def stack(first: Rows, second: Rows) -> Rows:
    """Return two sets of rows of the same kind as one."""
    descriptors = np.concatenate([np.asarray(first), np.asarray(second)])
    if not (isinstance(first, Inputs) and isinstance(second, Inputs)):
        return descriptors
    return Inputs(
        descriptors, {kind: np.concatenate([own, second.extras[kind]]) for kind, own in first.extras.items()}
    )


def extra_kinds(models: Iterable[ModelSpec]) -> list[str]:
    """Return the kinds of features that some models read besides the descriptors."""
    return sorted({model.reads for model in models} - {"descriptors"})
