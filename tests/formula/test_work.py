"""What `lm` computes once, it passes on."""

import numpy as np
import pytest

from linreg_fn._estimators.panel import within
from linreg_fn.formula import lm


def test_effects_are_taken_out_of_each_column_once(panel, monkeypatch):
    calls, project = [], within.project

    def recorded(columns, *others):
        calls.append(np.asarray(columns))
        return project(columns, *others)

    monkeypatch.setattr(within, "project", recorded)
    model = lm("y ~ x | firm + year | w ~ z + u", panel, cluster=["firm", "year"])
    model.tidy(), model.predict(panel), model.effects, model.test("w = 0"), repr(model)
    (columns,) = calls
    np.testing.assert_array_equal(columns, panel[["w", "x", "y", "z", "u"]])


@pytest.mark.parametrize("effects", ["state + firm + year", "year + firm + state"])
def test_an_effect_that_adds_nothing_changes_no_clustered_error(panel, effects):
    """Each firm is in one state, so the states' dummies are sums of the firms'."""
    more, fewer = (
        lm(f"y ~ x | {ways}", panel, cluster="state") for ways in (effects, "firm + year")
    )
    np.testing.assert_allclose(more.inference.stderr, fewer.inference.stderr, rtol=1e-12)
