"""The strategies that have names, as each preset sets them."""

from typing import Any, Literal

from al_workflows.errors import InputError, require_known
from al_workflows.models.catalog import RF_LIGHT, XGB_LIGHT
from al_workflows.selection.growing import RandomSampling, Selector
from al_workflows.selection.pruning import Pruning
from al_workflows.selection.ranking import Strategy
from al_workflows.selection.reduction import ErrorReduction, VarianceReduction
from al_workflows.selection.uncertainty import BoostingUncertainty, ForestUncertainty, QueryByCommittee

PresetName = Literal["fast", "paper"]

# Rounds past the preset's largest subset would cost most, and change no point of a curve.
_FEWER_ROUNDS: dict[str, Any] = {"batch_fraction": 0.02, "growth": 0.2, "stop_fraction": 0.67}
_OURS = [VarianceReduction(), ErrorReduction()]
_STRATEGIES: dict[str, list[Strategy]] = {
    "paper": [
        RandomSampling(),
        Pruning(),
        QueryByCommittee(),
        ForestUncertainty(),
        BoostingUncertainty(),
        *_OURS,
    ],
    "fast": [
        RandomSampling(),
        Pruning(light=True, batch_fraction=0.02, batch_cap=0.6, stop_fraction=0.02),
        QueryByCommittee(committee=(RF_LIGHT, XGB_LIGHT), **_FEWER_ROUNDS),
        ForestUncertainty(guide=RF_LIGHT, **_FEWER_ROUNDS),
        BoostingUncertainty(guide=XGB_LIGHT, **_FEWER_ROUNDS),
        *_OURS,
    ],
}


def resolve_strategy(strategy: str | Strategy, preset: str = "fast") -> Strategy:
    """Return a strategy given by name, with the preset's settings; an instance is returned as it is."""
    if isinstance(strategy, Strategy):
        return strategy
    require_known("preset", [preset], _STRATEGIES)
    by_name = {known.name: known for known in _STRATEGIES[preset]}
    require_known("strategy", [strategy.lower()], by_name)
    return by_name[strategy.lower()]


def resolve_selector(strategy: str | Strategy) -> Selector:
    """Return a strategy that needs no candidate's label. A round costs little, so it gets full models."""
    resolved = resolve_strategy(strategy, "paper")
    if not isinstance(resolved, Selector):
        raise InputError(f"{resolved.name} needs every label, so it cannot choose among candidates")
    return resolved
