"""The threads and the memory that a call may use."""

import math
import os
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest

import linreg_fn as lr
from linreg_fn._native import allowance, call
from linreg_fn._native.allowance import Limits, read_limits, threads
from linreg_fn._runtime import placement
from linreg_fn.formula import lm
from linreg_fn.sklearn import LinearRegression

PORTABLE = lr.engine() == "portable"
V2 = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 25 0:27 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 25 0:28 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 25 0:29 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
)
IN_V1 = "5:memory:/a/b\n4:cpu,cpuacct:/a/b\n3:cpuset:/\n0::/\n"
MACHINE = 3 * 2**30


def quota(folder, microseconds):
    files = {"cpu.cfs_quota_us": microseconds, "cpu.cfs_period_us": 100000}
    return {f"cpu,cpuacct/{folder}/{name}": value for name, value in files.items()}


GROUPS = {
    "none": ("", "", {}, (math.inf, MACHINE)),
    "2": ("0::/\n", V2, {"cpu.max": "150000 100000", "memory.max": 999}, (1.5, 999)),
    "2, unlimited": (
        "0::/\n",
        V2,
        {"cpu.max": "max 100000", "memory.max": "max"},
        (math.inf, MACHINE),
    ),
    "2, nested": (
        "0::/a/b/c\n",
        V2,
        {
            "a/cpu.max": "400000 100000",
            "a/b/cpu.max": "100000 50000",
            "a/b/c/cpu.max": "max 100000",
            "a/other/cpu.max": "1000 100000",
            "a/memory.max": 500,
            "a/b/c/memory.max": 700,
        },
        (2, 500),
    ),
    "2, a space": (
        "0::/a b:c\n",
        V2.replace("cgroup rw,no", "cgroup/x\\040y rw,no"),
        {"x y/a b:c/cpu.max": "3 1"},
        (3, MACHINE),
    ),
    "1, nested": (
        IN_V1,
        V1.format(top="/"),
        quota("", -1)
        | quota("a", 300000)
        | quota("a/b", -1)
        | {"memory/a/memory.limit_in_bytes": 9},
        (3, 9),
    ),
    "1, mounted as the top": (IN_V1, V1.format(top="/a/b"), quota("", 50000), (0.5, MACHINE)),
    "1, below the top": (IN_V1, V1.format(top="/a"), quota("b", 200000), (2, MACHINE)),
    "1, unlimited": (
        IN_V1,
        V1.format(top="/a/b"),
        quota("", -1) | {"memory/memory.limit_in_bytes": 9223372036854771712},
        (math.inf, MACHINE),
    ),
    "nonsense": (
        "0::/\n?\n",
        f"?\n{V2}",
        {"cpu.max": "5 0", "memory.max": ""},
        (math.inf, MACHINE),
    ),
}


@pytest.mark.parametrize(("groups", "mounts", "files", "expected"), GROUPS.values(), ids=GROUPS)
def test_limits_are_the_least_of_a_group_and_those_above(tmp_path, groups, mounts, files, expected):
    texts = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in files.items()}
    texts |= {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
    texts["proc/meminfo"] = "MemTotal:  2097152 kB\nMemFree: 5 kB\nSwapTotal:  1048576 kB\n"
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read_limits(tmp_path) == expected


@pytest.fixture
def limit(monkeypatch):
    """Pretend that the process has 8 cores, and the limits that this is called with."""

    def pretend(cores=math.inf, memory=math.inf):
        monkeypatch.setattr(allowance, "_limits", lambda _: Limits(cores, memory))
        allowance._most_threads.cache_clear()

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(allowance, "_SURELY_FITS", 0)
    yield pretend
    allowance._most_threads.cache_clear()


@pytest.mark.parametrize(
    ("setting", "cores", "expected"),
    [
        *((ignored, math.inf, 8) for ignored in ("", "0", "-2", "many", "2.5", "9" * 400)),
        *((three, math.inf, 3) for three in ("3", " 3 ", "3,2", "03")),
        ("64", 20, 8),
        ("4", 2.9, 2),
        ("", 0.1, 1),
    ],
)
def test_threads_are_the_least_of_what_is_allowed(limit, monkeypatch, setting, cores, expected):
    limit(cores=cores)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads() == expected


@pytest.mark.skipif(PORTABLE or sys.platform != "linux", reason="counts the native threads")
@pytest.mark.parametrize("allowed", [1, 3])
def test_a_kernel_starts_no_more_threads_than_are_allowed(limit, monkeypatch, allowed):
    x = np.random.default_rng(0).normal(size=(3000, 600))
    lr.fit(x[:9, :2], x[:9, 2])
    limit()
    monkeypatch.setenv("OMP_NUM_THREADS", str(allowed))
    seen, done = set(), threading.Event()

    def tasks():
        return {task.name for task in Path("/proc/self/task").iterdir()}

    def watch():
        while not done.wait(0.001):
            seen.update(tasks())

    watcher = threading.Thread(target=watch)
    watcher.start()
    before = tasks()
    lr.fit(x[:, 1:], x[:, 0])
    done.set()
    watcher.join()
    assert len(seen - before) <= allowed - 1
    assert call.threads() == allowed


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs an affinity")
def test_a_plain_call_keeps_to_the_affinity():
    program = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
        "from linreg_fn._native.allowance import threads; print(threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"


def ones(*shape):
    return np.broadcast_to(1.0, shape)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.fixture(scope="module")
def wide():
    """A fit that has residuals, since its columns are zero."""
    return lr.fit(np.zeros((3, 3000)), [1.0, 2, 4])


@pytest.fixture(scope="module")
def outputs():
    return lr.fit(noise(5, 1), noise(5, 300))


MEMORY = 2 * 10**7
# From a few megabytes at most, each asks for over 60 MB. The first argument may be traced.
LARGE = {
    "hessian": (lr.hessian, lambda _: [ones(1, 3000)]),
    "design_matrix": (lambda x: lr.design_matrix(x, degree=3000), lambda _: [ones(3000)]),
    "predict": (lr.predict, lambda _: [ones(1, 3000), ones(3000, 1)]),
    "predict of a fit": (lambda x, m: lr.predict(m, x), lambda f: [ones(30000), f("outputs")]),
    "interval": (lambda x, m: lr.predict_interval(m, x), lambda f: [ones(30000), f("outputs")]),
    "infer": (lambda level, m: lr.infer(m, level=level), lambda f: [0.9, f("wide")]),
    "covariance": (
        lambda y, m: lr.cluster_covariance(m, np.zeros((3, 3000)), y, [0, 1, 2]),
        lambda f: [np.array([1.0, 2, 4]), f("wide")],
    ),
    "ridge_path": (lr.ridge_path, lambda _: [noise(2, 3000), noise(2), ones(3000)]),
    "lasso_path": (lr.lasso_path, lambda _: [noise(2, 3000), noise(2), ones(3000)]),
    "group_effects": (
        lambda a: lr.group_effects(a, [0, 1], num_groups=10**5),
        lambda _: [ones(2, 90)],
    ),
    "fit": (lr.fit, lambda _: [noise(2, 3000), noise(2, 3000)]),
    "summarize": (lr.summarize, lambda _: [noise(2, 2000), noise(2)]),
    "fit_groups": (
        lambda x: lr.fit_groups(x, [1.0, 2], [0, 1], num_groups=10**5),
        lambda _: [noise(2, 9)],
    ),
    "fit_rolling": (lambda x: lr.fit_rolling(x, x[:, 0], window=1), lambda _: [noise(3000, 50)]),
    "fit_trailing": (lambda x: lr.fit_trailing(x, x[:, 0]), lambda _: [noise(3000, 50)]),
}
CONCRETE = {
    "fit_stream": lambda: lr.fit_stream([(noise(2, 2000), noise(2))]),
    "formula": lambda: lm("y ~ C(u)", {"y": noise(3000), "u": np.arange(3000)}),
    "estimator": lambda: LinearRegression().fit(noise(5, 1), noise(5, 300)).predict(ones(30000, 1)),
    "check_derivative": lambda: lr.check_derivative(np.sum, np.sum, np.ones(3000), order=2),
    "vmap": lambda: jax.vmap(lr.summarize, (None, 0))(noise(2, 50), noise(3000, 2)),
}
REFUSAL = r"result would take 0\.\d+ GB, and this process may use 0\.02 GB"
tracing_is_slow = pytest.mark.slow if PORTABLE else lambda test: test


@tracing_is_slow
@pytest.mark.parametrize(("function", "make"), LARGE.values(), ids=LARGE)
def test_a_result_too_large_is_refused_with_its_size(limit, request, function, make):
    first, *others = make(request.getfixturevalue)
    limit(memory=MEMORY)
    with pytest.raises(MemoryError, match=REFUSAL):
        jax.jit(lambda a: function(a, *others)).trace(first)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=REFUSAL):
            function(first, *others)
        assert tracemalloc.get_traced_memory()[1] < MEMORY
    finally:
        tracemalloc.stop()


@tracing_is_slow
@pytest.mark.parametrize("run", CONCRETE.values(), ids=CONCRETE)
def test_so_is_that_of_a_stream_a_formula_or_a_batch(limit, run):
    limit(memory=MEMORY)
    with pytest.raises(MemoryError, match=REFUSAL):
        run()


@pytest.mark.skipif(os.name == "nt", reason="the memory is not known there")
def test_this_machine_has_no_room_for_terabytes():
    for summarize in lr.summarize, jax.jit(lr.summarize).trace:
        with pytest.raises(ValueError, match=r"would take 2\d\d,\d\d\d GB"):
            summarize(ones(2, 3 * 10**6), ones(2))


def test_a_symbolic_length_and_another_device_are_not_refused(limit, monkeypatch):
    limit(memory=1)
    placement.check_room((jax.export.symbolic_shape("n, 3"), np.dtype(float)))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    placement.check_room(((9, 3), np.dtype(float)))
