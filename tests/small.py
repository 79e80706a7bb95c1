"""Models and studies that take moments."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import al_workflows
from al_workflows.dft.recipe import CalculationError, Outcome, Recipe
from al_workflows.models.catalog import ALIGNN, RF, XGB_LIGHT
from al_workflows.selection.growing import RandomSampling
from al_workflows.selection.pruning import Pruning
from al_workflows.selection.reduction import ErrorReduction, VarianceReduction
from al_workflows.selection.uncertainty import BoostingUncertainty, ForestUncertainty, QueryByCommittee

ROOT = Path(__file__).parents[1]
FOREST = RF.with_params({"n_estimators": 5, "max_features": 0.1})
BOOSTER = XGB_LIGHT.with_params({"n_estimators": 15, "learning_rate": 0.3})
NETWORK = ALIGNN.with_params({"hidden_features": 16, "epochs": 1})
BATCHES = {"batch_fraction": 0.1, "growth": 0.5}

PRUNE = Pruning(guide=BOOSTER, batch_fraction=0.1, stop_fraction=0.1)
QBC = QueryByCommittee(committee=(FOREST, BOOSTER), **BATCHES)
VARIANCE = VarianceReduction(guide=BOOSTER, **BATCHES)
ERROR = ErrorReduction(guide=BOOSTER, **BATCHES)
SELECTORS = [
    RandomSampling(),
    QBC,
    ForestUncertainty(guide=FOREST, **BATCHES),
    BoostingUncertainty(guide=BOOSTER, **BATCHES),
    VARIANCE,
]
STUDY = {"strategies": [PRUNE, QBC], "models": [BOOSTER], "fractions": [0.2, 0.5]}


def many(alloys, size):
    """Return any number of materials, no two with the same cell."""
    frame = alloys.iloc[np.arange(size) % len(alloys)].reset_index(drop=True)
    stretches = 1 + np.outer(np.arange(size) / size, [0.3] * 3 + [0] * 6)
    return frame.assign(
        material_id=frame.index.astype(str), lattice=list(np.stack(frame["lattice"]) * stretches)
    )


def replay(data, **changes):
    return al_workflows.replay(data, **{"target": "e_form", "name": "run", **STUDY, **changes})


def rankings(workspace=None, run="run"):
    return {
        name: al_workflows.subset(run, strategy=name, fraction=1, workspace=workspace)["material_id"].tolist()
        for name in ("random", "prune", "qbc")
    }


CALCULATED = []


@dataclass(frozen=True)
class Counting(Recipe):
    """Stands in for DFT where a test must count the calculations or make them fail."""

    name: str = "counting"
    faults: list = field(default_factory=list)

    def calculate(self, structure, run):
        fault = dict(enumerate(self.faults)).get(len(CALCULATED))
        CALCULATED.append((len(structure), structure.volume))
        if fault in ("crash", "unconverged"):
            raise (
                OSError("segmentation fault") if fault == "crash" else CalculationError("it did not converge")
            )
        numbers = np.array(structure.atomic_numbers)
        return Outcome(
            structure, np.nan if fault else -numbers.mean() - numbers.std() / 100, band_gap=numbers.std()
        )

    def inputs(self, structure):
        return {"in.txt": structure.formula}

    def pressure(self, structure, relaxed, run):
        return 1000 * (1 - structure.volume / relaxed.volume)
