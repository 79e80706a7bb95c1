import numpy as np
import pytest
from calibration import differences, shared_materials

from al_workflows.dft.calibration import calibrate


@pytest.fixture
def fractions():
    """60 ternaries of 12 elements."""
    rng = np.random.default_rng(0)
    amounts = rng.permuted(np.hstack([rng.integers(1, 5, (60, 3)), np.zeros((60, 9))]), axis=1)
    return amounts / amounts.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("wrong_by", [0, 3, -1000])
def test_the_shifts_are_found_despite_a_wrong_label(fractions, wrong_by):
    shifts = np.linspace(-0.5, 0.3, 12)
    known = fractions @ shifts + np.random.default_rng(1).normal(0, 0.005, 60)
    known[7] += wrong_by
    np.testing.assert_allclose(calibrate(fractions, np.zeros(60), known, "e_form").shifts, shifts, atol=0.02)


def test_noise_is_not_taken_for_shifts(fractions):
    known = 0.2 + np.random.default_rng(1).normal(0, 0.1, 20)
    shifts, scatter = calibrate(fractions[:20], np.zeros(20), known, "e_form")
    np.testing.assert_allclose(shifts, 0.2, atol=0.08)
    assert scatter == pytest.approx(known.std(), rel=0.3)


@pytest.mark.parametrize("n_insulators", range(5))
def test_polymorphs_that_are_mostly_metals(n_insulators):
    calculated = (np.arange(4) < n_insulators) * 1.0
    fractions = np.tile([0.5, 0.5, 0], (4, 1))
    found = calibrate(fractions, calculated, 1.5 * calculated, "band_gap")
    np.testing.assert_allclose(found.apply(fractions, calculated, "band_gap"), 1.5 * calculated)
    assert np.isnan(found.shifts[2])


@pytest.mark.usefixtures("real_data")
def test_it_brings_jarvis_nearer_to_the_materials_project():
    pairs = shared_materials()
    for target in ("e_form", "band_gap"):
        left = differences(pairs, target, size=100, seed=0)
        assert max(left["calibrated"], left["with one wrong label"]) < left["uncalibrated"]
