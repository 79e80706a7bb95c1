"""What a campaign does, and when it stops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from monty.json import MSONable

from al_workflows.errors import InputError
from al_workflows.stores.dft_documents import BatchDoc

MIN_TEST = 5
_MOST_TEST = 200


@dataclass(frozen=True)
class Limits(MSONable):
    """When a campaign stops. Raising a limit extends a finished campaign."""

    budget: int | None = None
    """The most calculations, counting references, calibration, the test set and failures."""
    cost_budget: float | None = None
    """The most estimated cost, in sites cubed. Candidates are then valued per unit of cost."""
    target_error: float | None = None
    """Stop at this RMSE on the test set."""
    patience: int | None = None
    """Stop when this many rounds have lowered that RMSE by less than ``min_gain`` of it."""
    min_gain: float = 0.02

    def __post_init__(self) -> None:
        if self.budget is None and self.cost_budget is None:
            raise InputError("a campaign needs a budget (in calculations) or a cost_budget (in sites cubed)")
        for name in ("budget", "cost_budget", "target_error", "patience"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be above 0, not {value}")

    def left(self, rounds: Sequence[BatchDoc]) -> tuple[float, float]:
        """Return how many calculations, and how much cost, may still be spent."""
        return (
            (self.budget or math.inf) - sum(batch.n_calculations for batch in rounds),
            (self.cost_budget or math.inf) - sum(batch.cost for batch in rounds),
        )

    def test_size(self, given: int | None, affordable: float) -> int:
        """Return the test set's size: by default a tenth of the materials that the budget pays for."""
        is_needed = bool(self.target_error or self.patience)
        tenth = min(int(affordable) // 10, _MOST_TEST)
        size = given if given is not None else max(tenth, MIN_TEST) if is_needed or tenth >= MIN_TEST else 0
        if is_needed and size < MIN_TEST:
            raise InputError(f"target_error and patience need a test set of at least {MIN_TEST}, not {size}")
        return size

    def reached(self, rounds: Sequence[BatchDoc]) -> str | None:
        """Say which limit on the error, if any, these rounds have reached."""
        errors = [batch.rmse for batch in rounds if batch.rmse is not None]
        if errors and self.target_error and errors[-1] <= self.target_error:
            return f"the test RMSE of {errors[-1]:.3g} meets the target of {self.target_error:g}"
        earlier = errors[: -(self.patience or len(errors))]
        latest = errors[-(self.patience or 0) :]
        if earlier and min(latest) > (1 - self.min_gain) * min(earlier):
            return f"{self.patience} rounds lowered the test RMSE by under {100 * self.min_gain:g} %"
        return None


@dataclass(frozen=True)
class Sampling(MSONable):
    """Which candidates a campaign labels."""

    batch: int | None = None
    """Picks a round; by default the strategy's own, up to a fifth of what the budget pays for."""
    test: int | None = None
    calibrate: int = 0
    """How many labelled materials to recalculate, to carry the recipe's labels over to the data's."""
    elements: list[str] = field(default_factory=list)
    """If given, a candidate may hold only these."""
    max_sites: int | None = None
    keep_implausible: bool = False
