"""Our two strategies: pick what would most lower the error over the whole pool."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from al_workflows.arrays import Floats, Mask
from al_workflows.models.catalog import EXTRA_TREES, KERNEL, XGB_SMALL, XGB_TINY
from al_workflows.models.inputs import Rows
from al_workflows.models.spec import ModelSpec
from al_workflows.parallel import one_blas_thread
from al_workflows.selection.growing import MIN_START, Growing, Selector
from al_workflows.selection.ranking import Pool, Round, at_random, draw_seed, placed_and_open
from al_workflows.selection.suspects import fenced, find_suspects

_TREE_VARIANCE_WEIGHT = 0.3
_SMALL_KERNEL = replace(KERNEL, params={"max_rows": 2000})


@dataclass(frozen=True)
class VarianceReduction(Selector):
    """Choose the candidates that explain most of a committee's doubt about the others.

    With no labels it chooses those that best represent the pool.
    """

    name: str = "variance-reduction"
    start_fraction: float = 0.02
    batch_fraction: float = 0.02
    growth: float = 0.15
    stop_fraction: float = 0.5
    guide: ModelSpec = XGB_TINY
    several_targets: ClassVar[bool] = True
    min_labels: ClassVar[int] = 0
    fixed_models: ClassVar[tuple[ModelSpec, ...]] = (EXTRA_TREES, _SMALL_KERNEL)

    def select(
        self,
        labelled: Pool,
        candidates: Rows,
        *,
        n: int,
        rng: np.random.Generator,
        costs: Floats | None = None,
    ) -> Round:
        from al_workflows.models.metric import learn_metric, plain_metric, sample_rows
        from al_workflows.selection.covariance import Needs, choose_batch

        known, offered = np.asarray(labelled.features), np.asarray(candidates)
        rows = sample_rows(len(known), rng)
        with one_blas_thread():
            metric = plain_metric(np.vstack([known[rows], offered[sample_rows(len(offered), rng)]]))
            doubt = np.ones(len(candidates))
            if len(rows) >= MIN_START:
                # One wild label would draw the whole batch to its neighbours.
                targets = np.array([fenced(labels) for labels in labelled.targets])
                metric = learn_metric(metric, known[rows], targets.T[rows])
                per_target = [self._doubt(labelled.features, labels, candidates, rng) for labels in targets]
                doubt = np.sum([each / (each.mean() or 1) for each in per_target], axis=0)
            needs = Needs(offered, metric.embed(offered), doubt, costs=costs)
            return choose_batch(metric.embed(known), needs, n=n, rng=rng)

    def _doubt(self, features: Rows, labels: Floats, candidates: Rows, rng: np.random.Generator) -> Floats:
        """Estimate squared errors from the disagreement of boosting, extra trees and the kernel model."""
        trees = EXTRA_TREES.fit(features, labels, seed=draw_seed(rng)).predict_per_tree(candidates)
        boosted = self.guide.fit(features, labels, seed=draw_seed(rng)).predict(candidates)
        smooth = _SMALL_KERNEL.fit(features, labels, seed=draw_seed(rng)).predict(candidates)
        # For three votes, this is the mean squared difference of a pair.
        disagreement = 3 * np.var([boosted, smooth, trees.mean(axis=1)], axis=0)
        doubt: Floats = disagreement + _TREE_VARIANCE_WEIGHT * trees.var(axis=1)
        return doubt


class _Prepared(NamedTuple):
    pool: Pool
    points: Floats
    suspect: Mask


@dataclass(frozen=True)
class ErrorReduction(Growing):
    """`VarianceReduction` for a pool whose labels are all known, so that true errors replace doubt.

    Suspect labels steer nothing, and end the ranking.
    """

    name: str = "error-reduction"
    start_fraction: float = 0.02
    batch_fraction: float = 0.02
    growth: float = 0.15
    stop_fraction: float = 0.4
    guide: ModelSpec = XGB_SMALL
    keep_suspects: bool = False
    """Take every label as true."""
    several_targets: ClassVar[bool] = True
    fixed_models: ClassVar[tuple[ModelSpec, ...]] = (XGB_TINY,)

    def prepare(self, pool: Pool, rng: np.random.Generator) -> _Prepared:
        from al_workflows.models.metric import learn_metric, plain_metric, sample_rows

        features = np.asarray(pool.features)
        suspect = np.zeros(len(features), bool)
        if not self.keep_suspects:
            for labels in pool.targets:
                suspect |= find_suspects(features, labels, rng=rng)
        trusted = np.flatnonzero(~suspect)
        rows = trusted[sample_rows(len(trusted), rng)]
        with one_blas_thread():
            metric = learn_metric(plain_metric(features[rows]), features[rows], pool.labels[rows])
            return _Prepared(pool, metric.embed(features), suspect)

    def next_round(self, prepared: _Prepared, history: Sequence[Round], rng: np.random.Generator) -> Round:
        from al_workflows.selection.covariance import Needs, choose_batch

        pool, points, suspect = prepared
        kept, left = placed_and_open(len(points), history)
        candidates = left[~suspect[left]]
        if not len(candidates):
            return at_random(left, n=len(left), rng=rng)

        features = pool.features[candidates]
        needs = Needs(np.asarray(features), points[candidates], np.ones(len(candidates)))
        if history:
            fits = (
                self.guide.fit(pool.features[kept], labels[kept], seed=draw_seed(rng))
                for labels in pool.targets
            )
            residuals = pool.targets[:, candidates] - [fit.predict(features) for fit in fits]
            residuals /= np.maximum(np.sqrt(np.mean(residuals**2, axis=1, keepdims=True)), 1e-30)
            needs = needs._replace(squared_errors=np.sum(residuals**2, axis=0), residuals=residuals.T)
        with one_blas_thread():
            batch = choose_batch(
                points[kept], needs, n=min(len(candidates), self.batch_size(len(points), len(kept))), rng=rng
            )
        batch = batch._replace(positions=candidates[batch.positions])
        return batch if history else batch._replace(suspects=np.flatnonzero(suspect))
