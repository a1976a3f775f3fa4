"""The arrays that `Fit` declares are those of format 3, and of the native engine."""

import pytest

import linreg_fn as lr
from linreg_fn._native.call import _signature
from linreg_fn._solver.fit import ARRAYS, PER_OUTPUT
from linreg_fn._storage.layout import LAYOUTS

# Files are kept for good. If `Fit` must change, freeze this table in layout.py and add a version.
FORMAT_3 = {
    "fit": {
        ("text", ""): "method",
        ("text", "p"): "feature_names",
        ("text", "b"): "label_objects",
        ("any", "b"): "labels",
        ("bool", ""): "has_intercept has_offset has_given_scale",
        ("bool", "b"): "intercept_estimable weighted penalised penalty_decayed",
        ("bool", "bp"): "estimable columns",
        ("int32", "b"): "rank status absorbed",
        ("float", "b"): (
            "n_obs condition error_bound weight_sum log_weight_sum effective_rows mean_decay "
            "deviance log_likelihood scale threshold"
        ),
        ("float", "bp"): "x_mean x_norm null_vector ridge",
        ("float", "bjp"): "penalty",
        ("float", "bjk"): "penalty_target",
        ("float", "bk"): "intercept rss y_mean y_norm explained_norm residual_norm",
        ("float", "bpk"): "coef",
        ("float", "bmp"): "whitener",
    },
    "summary": {
        ("text", "p"): "feature_names",
        ("text", "k"): "output_names",
        ("bool", "b"): "invalid weighted rounded decayed",
        ("bool", "bp"): "invalid_features",
        ("float", "b22"): "decay_sums",
        ("uint64", "b"): "n_obs",
        ("int32", "b"): "weight_exponent decay_exponent",
        ("int32", "bp"): "x_exponent",
        ("int32", "bk"): "y_exponent",
        ("float", "b"): "log_weight_sum log_weight_sum_low cutoff",
        ("float", "b3rd"): "gram",
    },
}


@pytest.mark.parametrize("kind", FORMAT_3)
def test_format_3_has_not_changed(kind):
    pinned = {name: entry for entry, names in FORMAT_3[kind].items() for name in names.split()}
    assert LAYOUTS[3][kind] == pinned


def test_the_arrays_of_each_output_are_those_that_end_in_k():
    assert set(PER_OUTPUT) == {"coef", *FORMAT_3["fit"]["float", "bk"].split()}


@pytest.mark.skipif(lr.engine() == "portable", reason="needs the native engine")
@pytest.mark.parametrize(("symbol", "batch"), [("solve_sums", ""), ("solve_groups", "g")])
def test_the_native_engine_gives_the_declared_arrays(symbol, batch):
    declared = {(name, dtype[0], batch + axes) for name, (dtype, axes) in ARRAYS.items()}
    assert set(_signature(symbol).gives) == declared
