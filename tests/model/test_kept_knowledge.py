"""What one stage knows reaches the next: clusters, labels, counts and weights."""

import numpy as np
import pytest
from scipy import stats

import linreg_fn as lr

X, Y = [1, 2, 3, 4, 5], [1, 3, 2, 3, 5]


def test_clusters_keep_their_count():
    model = lr.fit(X, Y)
    covariance = lr.cluster_covariance(model, X, Y, list("aabbc"))
    table = lr.infer(model, covariance=covariance)
    # The clusters' scores for the slope are −0.06, −0.06 and 0.12, and the correction is 2.
    t = 0.8 / np.sqrt(2 * 0.0216)
    assert covariance.df == 2
    assert table.p[1] == pytest.approx(2 * stats.t.sf(t, 2), rel=1e-12)
    assert f"{table.p[1]:.5f}" == "0.06135"


def test_numbers_are_labels():
    models = lr.fit_groups([0, 1] * 3, [0, 1, 0, 2, 0, 6], [4, 4, 6, 6, 8, 8])
    assert (models.labels.tolist(), models.coef.mean()) == ([4, 6, 8], 3)
    (by_year,) = lr.group_effects([1, 3, 10, 14], [1988, 1988, 1982, 1982])
    assert by_year.tolist() == [12, 2]


def test_a_group_of_one_row_has_no_slope():
    models = lr.fit_groups([0, 1, 5], [0, 2, 7], list("aab"))
    np.testing.assert_array_equal(models.coef[:, 0], [2, np.nan])
    assert models.status[1] == lr.Status.TOO_FEW_ROWS


def test_a_ridge_determines_the_first_rows():
    models = lr.fit_trailing([[1, 0], [0, 1], [1, 1]], [2, 4, 6], ridge=1, intercept=False)
    assert models.coef[0].tolist() == [1, 0]


def test_counts_are_rows_to_a_robust_error():
    x, y, counts = [0, 0, 1, 1], [0, 2, 1, 5], lr.Counts([3, 3, 2, 2])
    model = lr.fit(x, y, weights=counts)
    covariance = lr.robust_covariance(model, x, y, weights=counts, kind="HC1")
    assert covariance[1, 1] == pytest.approx(35 / 24, rel=1e-14)


def test_a_weighted_fit_asks_for_the_weights_of_new_rows():
    with pytest.raises(ValueError, match="weights"):
        lr.predict_interval(lr.fit(X, Y, weights=np.full(5, 1e4)), [3])
