"""Which engine runs, and what a concrete call costs beside the fit."""

import sys
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linreg_fn import RankWarning, Status, engine, fit, normal_equation, predict, simple_regression
from linreg_fn._native.library import Library
from linreg_fn._runtime import dispatch, kernel
from linreg_fn._runtime.kernel import Kernel
from solver.isolated import ENGINES, run_program


@pytest.fixture
def two_engines(monkeypatch):
    """A function that adds 1 on the portable engine and 2 on the native one, and what they saw."""
    monkeypatch.setattr(kernel, "engine", lambda: "baseline")
    seen = []

    def portable(a, b):
        seen.append("portable")
        return a * b + 1

    def native(symbol, given, lengths):
        seen.append(given.a)
        return {"total": given.a * given.b + 2}

    monkeypatch.setattr(kernel, "call", native)
    both = Kernel(symbol="total", portable=portable, result=lambda arrays, *_: arrays["total"])
    return both, seen


@pytest.fixture
def compilations():
    events = []

    def record(event, duration, **details):
        events.extend([details] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)


def test_concrete_arrays_reach_the_native_engine_as_they_are(two_engines):
    (function, seen), a = two_engines, np.zeros(3)
    assert_array_equal(function(a, a), 2)
    assert seen[0] is a


def test_a_cpu_program_never_traces_the_portable_engine(two_engines):
    (function, seen), a = two_engines, np.zeros(3)
    assert_array_equal(jax.jit(jax.vmap(function, (0, None)))(a, a), np.full((3, 3), 2))
    assert not any(isinstance(entry, str) for entry in seen)


def test_an_exported_program_is_portable(two_engines):
    (function, _), a = two_engines, np.zeros(3)
    assert_array_equal(jax.export.export(jax.jit(jax.vmap(function)))(a, a).call(a, a), 1)


def test_a_missing_engine_is_logged_once(monkeypatch, caplog):
    monkeypatch.setattr(kernel, "LIBRARY", Library("portable", obstacle="it was not built"))
    kernel._log_missing_engine.cache_clear()
    for n in 1, 2:
        Kernel(symbol="negative", portable=lambda a: -a, result=dict)(np.ones(n))
    (line,) = caplog.messages
    assert "portable engine" in line
    assert "it was not built" in line


def test_only_recent_shapes_keep_their_programs():
    def double(a):
        return 2 * a

    client, counts = jax.devices()[0].client, []
    for n in range(dispatch.KEPT_PROGRAMS + 8):
        assert_array_equal(dispatch.compiled(double, np.ones(n)), np.full(n, 2))
        counts.append(len(client.live_executables()))
    assert counts[-1] <= counts[dispatch.KEPT_PROGRAMS]


def test_a_new_shape_compiles_nothing(compilations):
    """The portable engine shares programs between lengths, and the native one needs none."""
    rng = np.random.default_rng(0)

    def calls(n, p):
        x, y = rng.normal(size=(n, p)), rng.normal(size=n)
        predict(fit(x, y), x), predict(normal_equation(x, y), x), simple_regression(x[:, 0], y)
        fit(*jax.device_put((x, y)), weights=y > 0, ridge=1, columns=np.arange(p) > 0)
        with pytest.warns(RankWarning):
            fit(0 * x, y)
        with pytest.raises(ValueError, match="NaN"):
            fit(np.nan * x, y)

    calls(30, 2)
    compilations.clear()
    calls(41, 2 if engine() == "portable" else 13)
    assert compilations == []
    jax.jit(lambda a: a + 1)(1.0)
    assert compilations, "JAX no longer reports its compilations"


@pytest.mark.skipif(engine() == "portable", reason="JAX copies what it compiles for")
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, pd.DataFrame])
def test_the_native_engine_copies_no_data(layout):
    values = np.random.default_rng(0).normal(size=(100_000, 8))
    x, y = layout(values), values @ np.arange(8.0)
    fit(x[:20], y[:20])  # The first frame imports modules.
    tracemalloc.start()
    try:
        model, (_, peak) = fit(x, y), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < y.nbytes / 2
    assert_allclose(model.coef, np.arange(8), atol=1e-12)


def test_a_plain_fit_holds_only_jax_arrays_that_are_free_to_move():
    leaves = jax.tree.leaves(fit([0, 1, 2], [1, 3, 5]))
    assert all(isinstance(a, jax.Array) and not a.committed and not a.weak_type for a in leaves)


def test_constant_data_inside_jit_report_their_fault_as_traced_data_do():
    assert jax.jit(lambda: fit([0, 1, np.nan], [1, 3, 5]))().status == Status.INVALID_INPUT


def test_a_call_has_finished_reading_its_buffer_when_it_returns():
    x, y = np.empty((400_000, 2)), np.arange(400_000.0)
    pattern, results = np.column_stack([y, y % 7]), []
    for scale in range(1, 5):
        x[:] = pattern * scale
        model = fit(x, y)
        results.append((model.coef[0] * scale, predict(model, x)[-1]))
        x[:] = np.nan
    assert_allclose(results, [(1, y[-1])] * 4)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("engine", ENGINES)
def test_a_thousand_shapes_leave_the_mappings_flat(engine):
    run_program("many_shapes", engine)
