"""Python's handlers of signals run during a plain call, and one that raises stops it."""

import signal
import sys
import time
from contextlib import contextmanager

import jax
import numpy as np
import pytest

import linreg_fn as lr
from linreg_fn._native import call

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
native_only = pytest.mark.skipif(lr.engine() == "portable", reason="needs the native engine")


@contextmanager
def signalled(handler, every=0.01):
    former = signal.signal(signal.SIGALRM, lambda _, frame: handler(frame))
    signal.setitimer(signal.ITIMER_REAL, every, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, former)


class Bystander:
    """A handler that acts on its `times`th run in one kernel. The return explains only one."""

    def __init__(self, action, times=2):
        self.action, self.times = action, times
        self.place, self.count, self.acted = None, 0, False

    def __call__(self, frame):
        if frame.f_code is call.call.__code__ and not self.acted:
            place = id(frame.f_locals.get("results")), frame.f_lasti
            self.place, self.count = place, self.count + 1 if place == self.place else 1
            if self.count == self.times:
                self.acted = True
                self.action()


def interrupt():
    raise KeyboardInterrupt


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def repeated(n, p):
    """So many rows in little memory: each is the last one, moved on by an entry."""
    return np.lib.stride_tricks.sliding_window_view(normal(n + p - 1), p)


def chain(n):
    """Two ways whose levels form one path, along which conjugate gradients crawl."""
    return np.c_[np.arange(n) // 4, (np.arange(n) + 2) // 4]


def mixed_units(n, p):
    return normal(n, p) * np.logspace(-100, 100, p)


# Each would take many seconds, and is left after a fraction of one.
LONG = {
    "tall": lambda: lr.fit(repeated(10**6, 1000), np.ones(10**6)),
    "summary": lambda: lr.summarize(repeated(10**6, 500), np.ones(10**6)),
    "pivoted": lambda: lr.fit(np.tile(repeated(3000, 1500), 2), normal(3000)),
    "wide": lambda: lr.fit(mixed_units(1500, 3000), normal(1500), ridge=1e-9),
    "groups": lambda: lr.fit_groups(repeated(10**6, 600), normal(10**6), np.arange(10**6) % 2),
    "windows": lambda: lr.fit_rolling(repeated(10**6, 200), normal(10**6), window=10**6 - 1),
    "lasso": lambda: lr.fit_lasso(normal(1500, 3000), normal(1500), 1e-3),
    "effects": lambda: lr.demean(normal(10**6, 2), chain(10**6)),
}


@pytest.fixture(params=[1, 3])
def threads(request, monkeypatch):
    monkeypatch.setattr(call, "threads", lambda: request.param)


@pytest.mark.slow
@native_only
@pytest.mark.parametrize("run", LONG.values(), ids=LONG)
def test_ctrl_c_stops_every_kernel_and_the_next_call_works(run, threads):
    """The times are those that this thread was running, so other work cannot stretch them."""
    times, handler = [], Bystander(interrupt, times=4)

    def timing(frame):
        times.append(time.thread_time())
        handler(frame)

    with signalled(timing), pytest.raises(KeyboardInterrupt):
        run()
    assert np.diff([*times, time.thread_time()]).max() < 1
    assert lr.fit([0, 1, 2], [1, 3, 5]).coef.tolist() == [2]


@pytest.mark.slow
@native_only
def test_a_handler_that_returns_may_fit_and_changes_no_bit(threads):
    x, y, inner = repeated(200_000, 400), normal(200_000), []
    while True:
        handler = Bystander(lambda: inner.append(lr.fit(normal(9000, 40), normal(9000))))
        with signalled(handler):
            found = lr.fit(x, y)
        if handler.acted:
            break
        x, y = repeated(2 * len(x), 400), normal(2 * len(x))
    pairs = (found, *inner), (lr.fit(x, y), lr.fit(normal(9000, 40), normal(9000)))
    jax.tree.map(np.testing.assert_array_equal, *pairs)


@native_only
def test_the_handlers_own_error_comes_out_and_the_arrays_are_let_go(monkeypatch):
    monkeypatch.setattr(call, "threads", lambda: 2)
    x, y = repeated(10**6, 1000), np.ones((10**6, 1))
    references = sys.getrefcount(x)
    with signalled(Bystander(lambda: 1 / 0)), pytest.raises(ZeroDivisionError):
        lr.fit(x, y)
    assert sys.getrefcount(x) == references
