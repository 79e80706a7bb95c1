import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression
from sklearn import metrics

from al_workflows.evaluation.curves import crossing, informative_fraction, measure
from al_workflows.evaluation.labels import label_defects
from al_workflows.evaluation.splits import hold_out
from al_workflows.evaluation.validation import are_wild, loses_little

FRACTIONS = np.array([0.05, 0.1, 0.4, 1.0])


def test_metrics_equal_scikit_learns():
    labels, predictions = np.random.default_rng(0).normal(size=(2, 50))
    result = measure(predictions, labels)
    assert result.rmse == pytest.approx(metrics.root_mean_squared_error(labels, predictions))
    assert result.mae == pytest.approx(metrics.mean_absolute_error(labels, predictions))
    assert result.r2 == pytest.approx(metrics.r2_score(labels, predictions))
    assert measure(predictions, np.full(50, 0.1)).r2 is None


@pytest.mark.parametrize(
    ("rmses", "expected"),
    [
        ([2, 1.2, 1.0, 1], 0.2),
        ([1.05, 1, 1, 1], 0.05),
        ([3, 3, 1.2, 1], 0.4**0.5),
        pytest.param([1.09, 1.2, 1.0, 1], 0.2, id="a lucky small subset"),
        pytest.param([1.2, 1.0, 1.11, 1], 0.005**0.5, id="an unlucky large subset"),
    ],
)
def test_the_crossing_is_interpolated_in_log_size(rmses, expected):
    assert crossing(FRACTIONS, np.array(rmses), limit=1.1) == pytest.approx(expected)


@given(st.lists(st.integers(-20, 40), min_size=1, max_size=12))
def test_the_crossing_is_where_the_closest_falling_curve_has_it(steps):
    rmses, limit = np.array([*steps, -20]) + 100.0, 100.001
    fractions = np.linspace(0.05, 1, len(rmses))
    n_above = np.sum(isotonic_regression(rmses, increasing=False).x > limit)
    found = crossing(fractions, rmses, limit=limit)
    assert fractions[max(n_above - 1, 0)] <= found <= fractions[n_above]
    assert rmses[n_above] <= limit


def test_the_interval_covers_the_truth_and_widens_with_groups():
    def estimate(seed, copies=1, grouped=False):
        rng = np.random.default_rng(seed)
        excess = np.sqrt(np.array([2, 1.2, 1, 1])[:, None] ** 2 - 1)
        errors = np.repeat(rng.normal(size=400) + excess * rng.normal(size=(4, 400)), copies, axis=1)
        groups = np.arange(400 * copies) // (copies if grouped else 1)
        return informative_fraction(FRACTIONS, errors, groups=groups, tolerance=0.1, seed=0)

    assert sum(found.low <= 0.2 <= found.high for found in map(estimate, range(40))) >= 35
    naive, grouped = estimate(0, copies=5), estimate(0, copies=5, grouped=True)
    assert grouped.high - grouped.low > 1.5 * (naive.high - naive.low)


@given(st.lists(st.integers(0, 60), min_size=1, max_size=200), st.integers(0, 99))
def test_groups_stay_together_whatever_the_row_order(numbers, seed):
    groups = [str(number) for number in numbers]
    held = hold_out(groups, fraction=0.2, seed=seed)
    assert not set(np.array(groups)[held]) & set(np.array(groups)[~held])
    assert held.sum() <= round(0.2 * len(groups))
    np.testing.assert_array_equal(hold_out(groups[::-1], fraction=0.2, seed=seed), held[::-1])


def test_a_gap_of_zero_is_a_label_but_a_modulus_of_zero_is_not():
    labels = np.array([0, -5, np.nan, np.inf, 1.2])
    assert (label_defects("band_gap", labels) == "").tolist() == [True, True, False, False, True]
    assert (label_defects("bulk_modulus", labels) == "").tolist() == [False, False, False, False, True]


def test_a_subset_is_enough_only_if_enough_rows_show_it():
    full = np.random.default_rng(0).normal(size=2000)
    other = np.random.default_rng(1).normal(size=2000)
    assert loses_little(1.09 * full, full)
    assert not loses_little(1.11 * full, full)
    assert loses_little(other, full)
    assert not loses_little(full[:5][::-1], full[:5])
    assert loses_little(np.zeros(3), np.zeros(3))


def test_only_a_few_huge_errors_are_wild():
    errors = np.random.default_rng(0).normal(size=500)
    errors[:3] = -40, 20, 8
    assert np.flatnonzero(are_wild(errors)).tolist() == [0, 1]
    assert not are_wild(np.zeros(10)).any()
    assert not are_wild(np.ones(1)).any()
