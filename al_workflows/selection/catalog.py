"""The strategies that have names, as each preset sets them."""

from typing import Any, Literal

from al_workflows.errors import unknown
from al_workflows.models.catalog import RF_LIGHT, XGB_LIGHT
from al_workflows.selection.growing import RandomSampling
from al_workflows.selection.pruning import Pruning
from al_workflows.selection.ranking import Strategy
from al_workflows.selection.reduction import ErrorReduction, VarianceReduction
from al_workflows.selection.uncertainty import BoostingUncertainty, ForestUncertainty, QueryByCommittee

PresetName = Literal["fast", "paper"]

_LARGER_BATCHES: dict[str, Any] = {"batch_fraction": 0.02, "growth": 0.2}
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
        Pruning(guide=XGB_LIGHT, batch_fraction=0.02, batch_cap=0.6, stop_fraction=0.02),
        QueryByCommittee(committee=(RF_LIGHT, XGB_LIGHT), **_LARGER_BATCHES),
        ForestUncertainty(guide=RF_LIGHT, **_LARGER_BATCHES),
        BoostingUncertainty(guide=XGB_LIGHT, **_LARGER_BATCHES),
        *_OURS,
    ],
}


def resolve_strategy(strategy: str | Strategy, preset: str = "fast") -> Strategy:
    """Return a strategy given by name, with the preset's settings; an instance is returned as it is."""
    if isinstance(strategy, Strategy):
        return strategy
    if preset not in _STRATEGIES:
        raise unknown("preset", preset, _STRATEGIES)
    by_name = {known.name: known for known in _STRATEGIES[preset]}
    if strategy.lower() not in by_name:
        raise unknown("strategy", strategy, by_name)
    return by_name[strategy.lower()]
