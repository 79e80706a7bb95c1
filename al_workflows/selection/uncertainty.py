"""The paper's three active-learning rules: label what the models are least sure of."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from al_workflows.arrays import Floats
from al_workflows.errors import InputError
from al_workflows.models.catalog import RF, XGB, XGB_PLAIN
from al_workflows.models.inputs import Rows
from al_workflows.models.spec import BOOSTING, FOREST, ModelSpec
from al_workflows.selection.growing import Selector
from al_workflows.selection.ranking import Pool, Round, draw_seed, highest


@dataclass(frozen=True)
class UncertaintySampling(Selector):
    """Score each candidate on its own, and take the highest."""

    @abstractmethod
    def uncertainty(self, labelled: Pool, candidates: Rows, rng: np.random.Generator) -> Floats:
        """Return how unsure the models are of each candidate."""

    def select(
        self,
        labelled: Pool,
        candidates: Rows,
        *,
        n: int,
        rng: np.random.Generator,
        costs: Floats | None = None,
    ) -> Round:
        return highest(self.uncertainty(labelled, candidates, rng), n=n, rng=rng, costs=costs)


@dataclass(frozen=True)
class QueryByCommittee(UncertaintySampling):
    """Choose where the members' predictions are farthest apart."""

    name: str = "qbc"
    committee: tuple[ModelSpec, ...] = (RF, XGB)

    def __post_init__(self) -> None:
        if len(self.committee) < 2:
            raise InputError(f"a committee needs at least two models, not {len(self.committee)}")
        object.__setattr__(self, "committee", tuple(self.committee))  # a store returns a list

    def uncertainty(self, labelled: Pool, candidates: Rows, rng: np.random.Generator) -> Floats:
        votes = [
            member.fit(labelled.features, labelled.labels, seed=draw_seed(rng)).predict(candidates)
            for member in self.committee
        ]
        spread: Floats = np.ptp(votes, axis=0)
        return spread


@dataclass(frozen=True)
class ForestUncertainty(UncertaintySampling):
    """Choose the widest spread from the 5th to the 95th percentile of a forest's trees."""

    name: str = "rf-uncertainty"
    guide: ModelSpec = RF

    def __post_init__(self) -> None:
        if self.guide.estimator != FOREST:
            raise InputError(
                f"the guide of rf-uncertainty must be a forest such as rf, not {self.guide.name}"
            )

    def uncertainty(self, labelled: Pool, candidates: Rows, rng: np.random.Generator) -> Floats:
        forest = self.guide.fit(labelled.features, labelled.labels, seed=draw_seed(rng))
        low, high = np.percentile(forest.predict_per_tree(candidates), [5, 95], axis=1)
        spread: Floats = high - low
        return spread


@dataclass(frozen=True)
class BoostingUncertainty(UncertaintySampling):
    """Choose the largest IBUG variance (Brophy and Lowd, NeurIPS 2022)."""

    name: str = "xgb-uncertainty"
    guide: ModelSpec = XGB_PLAIN
    neighbours: int = 20
    """IBUG's k; at most half of the labelled rows are used."""

    def __post_init__(self) -> None:
        if self.guide.estimator != BOOSTING:
            raise InputError(f"the guide of xgb-uncertainty must be an XGBoost model, not {self.guide.name}")

    def uncertainty(self, labelled: Pool, candidates: Rows, rng: np.random.Generator) -> Floats:
        from al_workflows.selection.ibug import ibug_variance

        booster = self.guide.fit(labelled.features, labelled.labels, seed=draw_seed(rng)).estimator
        k = max(2, min(self.neighbours, len(labelled.labels) // 2))
        return ibug_variance(booster.apply, labelled, np.asarray(candidates), k=k)
