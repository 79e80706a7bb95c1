from threading import Thread

import numpy as np
import pytest
from scipy import linalg

from al_workflows.models import lapack

POINTS = np.random.default_rng(0).normal(size=(40, 7))
MATRIX = POINTS @ POINTS.T + np.eye(len(POINTS))
LOWER = linalg.cholesky(MATRIX, lower=True)


def test_the_factor_is_scipys_and_takes_no_more_memory():
    matrix = np.triu(MATRIX).astype(np.float32)
    lower = lapack.cholesky_in_place(matrix)
    np.testing.assert_allclose(np.tril(lower), LOWER, atol=1e-5)
    assert np.shares_memory(lower, matrix)


@pytest.mark.parametrize(
    "columns", [POINTS[:, 0], POINTS, np.asfortranarray(POINTS, np.float32), POINTS[:, :0]]
)
def test_solutions_are_scipys_and_read_only_the_lower_triangle(columns):
    lower, before = LOWER + np.triu(MATRIX, 1), columns.copy()
    np.testing.assert_allclose(lapack.solve(lower, columns), linalg.solve(MATRIX, columns), atol=1e-4)
    np.testing.assert_allclose(lapack.whiten(lower, columns), linalg.solve(LOWER, columns), atol=1e-4)
    np.testing.assert_array_equal(columns, before)


def test_no_rows_give_an_empty_solution():
    assert lapack.solve(lapack.cholesky_in_place(np.empty((0, 0))), np.empty(0)).shape == (0,)


def test_unusable_matrices_are_refused():
    with pytest.raises(np.linalg.LinAlgError, match="spotrf"):
        lapack.cholesky_in_place(-MATRIX)
    with pytest.raises(ValueError, match="39 rows"):
        lapack.solve(LOWER, POINTS[1:])


def test_another_thread_sees_a_factor_that_is_half_done():
    matrix = 4 * np.eye(3000, dtype=np.float32)
    worker, seen = Thread(target=lapack.cholesky_in_place, args=[matrix]), set()
    worker.start()
    while worker.is_alive():
        seen.add((matrix[0, 0], matrix[-1, -1]))
    assert (2, 4) in seen
