"""Which engine runs, and what a concrete call costs beside the fit."""

import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linreg_fn import engine, fit, normal_equation, predict, simple_regression
from linreg_fn._solver import dispatch, on_engine
from solver.isolated import ENGINES, run_program


@pytest.fixture
def two_engines(monkeypatch):
    """A function that adds 1 on the portable engine and 2 on the native one, and what they saw."""
    monkeypatch.setattr(dispatch, "engine", lambda: "baseline")
    seen = []

    def portable(a, b):
        seen.append("portable")
        return a * b + 1

    def native(a, b):
        seen.append(a)
        return a * b + 2

    return lambda a, b: on_engine(portable, native, a, b), seen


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

    calls(30, 2)
    compilations.clear()
    calls(41, 2 if engine() == "portable" else 13)
    assert compilations == []
    jax.jit(lambda a: a + 1)(1.0)
    assert compilations, "JAX no longer reports its compilations"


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
