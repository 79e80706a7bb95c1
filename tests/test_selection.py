from dataclasses import replace

import numpy as np
import pytest
from monty.json import MontyDecoder
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from small import BOOSTER, ERROR, FOREST, PRUNE, QBC, SELECTORS
from threadpoolctl import threadpool_limits

from al_workflows.flows.presets import PRESETS
from al_workflows.models.spec import ModelSpec
from al_workflows.selection.catalog import resolve_strategy
from al_workflows.selection.ibug import ibug_variance
from al_workflows.selection.pruning import Pruning
from al_workflows.selection.ranking import Pool, rank
from al_workflows.selection.uncertainty import ForestUncertainty, QueryByCommittee

every_strategy = pytest.mark.parametrize(
    "strategy", [PRUNE, ERROR, *SELECTORS], ids=lambda strategy: strategy.name
)
every_selector = pytest.mark.parametrize("strategy", SELECTORS, ids=lambda strategy: strategy.name)


def make_pool(size=300, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(size, 12)).astype(np.float32)
    return Pool(features, np.sin(features[:, 0]) + features[:, 1] ** 2 + rng.normal(0, 0.05, size))


class FirstColumn(BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return X[:, 0]


@every_strategy
@pytest.mark.parametrize("size", [5, 6, 23, 300])
def test_a_ranking_holds_each_material_once(strategy, size):
    assert sorted(rank(strategy, make_pool(size), seed=0).positions) == list(range(size))


@every_strategy
def test_the_seed_alone_decides(strategy, monkeypatch):
    with threadpool_limits(2, user_api="blas"):
        first, other = (rank(strategy, make_pool(), seed=seed).positions.tolist() for seed in (1, 2))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with threadpool_limits(1, user_api="blas"):
        assert rank(strategy, make_pool(), seed=1).positions.tolist() == first != other


@every_strategy
def test_a_head_is_the_start_of_the_whole_ranking(strategy):
    whole = rank(strategy, make_pool(), seed=0).positions
    np.testing.assert_array_equal(rank(strategy, make_pool(), seed=0, head=70).positions, whole[:70])


@every_strategy
def test_stored_rounds_resume_to_the_same_ranking(strategy):
    rounds = []
    whole = rank(
        strategy, make_pool(), seed=0, memo=lambda _, compute: rounds.append(compute()) or rounds[-1]
    )
    resumed = rank(
        strategy,
        make_pool(),
        seed=0,
        memo=lambda number, compute: rounds[number] if number < 2 else compute(),
    )
    np.testing.assert_array_equal(resumed.positions, whole.positions)


@every_strategy
def test_constant_labels_and_identical_materials_are_ranked(strategy):
    pool = Pool(np.ones((40, 3), np.float32), np.zeros(40))
    assert len(set(rank(strategy, pool, seed=0).positions)) == 40


@every_strategy
def test_a_strategy_survives_serialization(strategy):
    assert MontyDecoder().decode(strategy.to_json()) == strategy


@every_selector
def test_labels_not_yet_asked_for_change_nothing(strategy):
    pool = make_pool()
    clean = rank(strategy, pool, seed=0)
    for last_round in range(clean.rounds.max() + 1):
        labels = pool.labels.copy()
        labels[clean.positions[clean.rounds >= last_round]] = 1e6
        chosen = clean.positions[clean.rounds <= last_round]
        corrupted = rank(strategy, Pool(pool.features, labels), seed=0, head=len(chosen))
        np.testing.assert_array_equal(corrupted.positions, chosen)


def test_the_paper_grows_by_one_percent():
    strategy = replace(resolve_strategy("qbc", "paper"), committee=(FOREST, BOOSTER))
    assert np.bincount(rank(strategy, make_pool(1000), seed=0, head=40).rounds).tolist() == [10] * 4


def test_one_last_round_ranks_what_is_left_at_the_stop_fraction():
    pool = Pool(np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32), np.arange(100.0))
    whole, stopped = (rank(replace(QBC, growth=0, stop_fraction=stop), pool, seed=0) for stop in (1, 0.3))
    assert np.bincount(stopped.rounds).tolist() == [5, 10, 10, 10, 65]
    assert stopped.positions[:45].tolist() == whole.positions[:45].tolist()


@pytest.mark.parametrize("name", ["qbc", "rf-uncertainty", "xgb-uncertainty"])
def test_the_fast_preset_stops_past_every_subset_that_it_scores(name):
    assert PRESETS["fast"].fractions[-2] <= resolve_strategy(name, "fast").stop_fraction < 1


def test_qbc_takes_the_largest_disagreement():
    zero = ModelSpec.from_estimator(DummyRegressor(strategy="constant", constant=0))
    strategy = QueryByCommittee(committee=(zero, ModelSpec.from_estimator(FirstColumn())))
    candidates = make_pool(seed=1).features
    batch = strategy.select(make_pool(), candidates, n=7, rng=np.random.default_rng(0))
    np.testing.assert_array_equal(batch.positions, np.argsort(-np.abs(candidates[:, 0]))[:7])


def test_forest_uncertainty_is_the_ninety_percent_width():
    pool, candidates = make_pool(), make_pool(seed=1).features
    strategy = ForestUncertainty(guide=FOREST.with_params({"random_state": 3}))
    trees = RandomForestRegressor(5, max_features=0.1, random_state=3).fit(*pool[:2]).estimators_
    votes = [tree.predict(candidates) for tree in trees]
    widths = np.percentile(votes, 95, axis=0) - np.percentile(votes, 5, axis=0)
    batch = strategy.select(pool, candidates, n=9, rng=np.random.default_rng(0))
    np.testing.assert_allclose(batch.scores, np.sort(widths)[::-1][:9])
    np.testing.assert_allclose(widths[batch.positions], batch.scores)


@pytest.mark.parametrize("k", [2, 20])
def test_ibug_equals_brute_force(k):
    pool, candidates = make_pool(2500), make_pool(40, seed=1).features
    booster = BOOSTER.fit(*pool[:2], seed=0).estimator
    known = booster.apply(pool.features)
    expected = []
    for leaves in booster.apply(candidates):
        shared = [(int(np.sum(leaves == row)), number) for number, row in enumerate(known)]
        expected.append(np.var([pool.labels[number] for _, number in sorted(shared)[-k:]]))
    np.testing.assert_allclose(ibug_variance(booster.apply, pool, candidates, k=k), expected)


def test_pruning_drops_errors_below_half_the_first_mae():
    errors = np.random.default_rng(0).exponential(size=2000)
    pool = Pool(np.zeros((2000, 1), np.float32), errors)
    strategy = Pruning(guide=ModelSpec.from_estimator(FirstColumn()))
    rounds = []
    ranking = rank(strategy, pool, seed=0, memo=lambda _, compute: rounds.append(compute()) or rounds[-1])

    *pruned, core = rounds
    threshold = pruned[0].threshold
    assert threshold == pytest.approx(0.5, rel=0.15)
    assert {done.threshold for done in pruned} == {threshold}
    assert len(pruned[0].positions) == pytest.approx(400 * (1 - np.exp(-threshold)), rel=0.2)
    for done in pruned[:-1]:
        assert len(done.positions) == 20 or (
            len(done.positions) > 20 and errors[done.positions].max() < threshold
        )
    assert len(core.positions) == 100
    np.testing.assert_array_equal(ranking.positions[-len(pruned[0].positions) :], pruned[0].positions)
    assert errors[ranking.positions[:400]].mean() > 2 * errors.mean()
