"""Effects are absorbed once, and what they leave serves every later step."""

import numpy as np
import pytest

import linreg_fn as lr
from linreg_fn._data.rows import read_rows
from linreg_fn._estimators.panel import identification
from linreg_fn._estimators.panel.instruments import two_stages
from linreg_fn._estimators.panel.within import absorb, read_ways
from panel.support import assert_close, make_panel

X, Y, Z, GROUPS, WEIGHTS = PANEL = make_panel()


def test_any_columns_of_absorbed_rows_give_the_public_fits():
    rows = read_rows(np.column_stack([X, Z[:, 1:]]), Y, WEIGHTS)
    within, effects = absorb(rows, read_ways(GROUPS, None, rows))
    own = within.posing(within.features.take(slice(2)), within.targets)
    model, stages = identification.regress(own), two_stages(own, within.features.take([0, 2, 3]))
    for found, expected in [
        (model, lr.fit_effects(X, Y, GROUPS, weights=WEIGHTS)),
        (stages.fit, lr.fit_iv(X, Y, Z, groups=GROUPS, weights=WEIGHTS)),
        (stages.first, lr.fit_effects(Z, X, GROUPS, weights=WEIGHTS)),
    ]:
        assert_close(found.coef.squeeze(), expected.coef)
        assert_close(found.rss.squeeze(), expected.rss)
        assert (found.rank, found.absorbed) == (expected.rank, expected.absorbed)
    of_model = lr.group_effects(Y - X @ model.coef[:, 0], GROUPS, weights=WEIGHTS)
    for way, expected in zip(effects.by_way(), of_model, strict=True):
        assert_close(way[:, -1] - way[:, :2] @ model.coef[:, 0], expected)


def test_columns_far_above_their_noise_take_one_solve_a_stage(monkeypatch):
    solve, widths = identification.least_squares, []

    def counted(rows, *arguments, **options):
        widths.append(rows.x.shape[1])
        return solve(rows, *arguments, **options)

    monkeypatch.setattr(identification, "least_squares", counted)
    lr.fit_effects(X, Y, GROUPS)
    assert widths == [2]
    lr.fit_iv(X, Y, Z, groups=GROUPS)
    assert widths[1:] == [3, 2]


@pytest.mark.filterwarnings("ignore::linreg_fn.RankWarning")
def test_the_first_solve_never_overrules_the_verdict_on_noise(dtype, monkeypatch):
    x, y, z, groups, _ = PANEL.astype(dtype)
    twin = 2 * x[:, 0] + (100 * np.sin(groups).sum(1)).astype(dtype)
    steps = (np.finfo(dtype).eps * 2.0 ** np.arange(4, 20)).astype(dtype)

    def ranks():
        designs = (np.column_stack([x, twin + step * z[:, 2]]) for step in steps)
        return [int(lr.fit_effects(design, y, groups).rank) for design in designs]

    found = ranks()
    monkeypatch.setattr(identification, "_BEYOND_DOUBT", -1)
    assert found == ranks() == sorted(found)
    assert set(found) == {2, 3}
