import json
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import exact
from linreg_fn import fit_sharded
from scale.checks import rows
from scale.on_devices import N


def run(*commands):
    """Start a process for each command of `on_devices`, and give what each printed."""
    start = [sys.executable, "-m", "scale.on_devices"]
    options = {"cwd": Path(__file__).parents[1], "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*start, *map(str, command)], **options) for command in commands]
    try:
        printed = [process.communicate(timeout=1800)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert [process.returncode for process in processes] == [0] * len(commands)
    return [json.loads(text.splitlines()[-1]) for text in printed]


@pytest.mark.slow
def test_two_processes_both_get_the_whole_fit():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    first, second = run(("joined", port, 0), ("joined", port, 1))
    x, y, _ = map(np.concatenate, zip(rows(N, seed=0), rows(N, seed=1), strict=True))
    assert first == second
    np.testing.assert_allclose(
        first, np.array(exact.solve(x, y, intercept=True), float), rtol=1e-12
    )


@pytest.mark.slow
def test_no_rows_are_gathered():
    (operations,) = run(("exchanged",))
    assert {kind for kind, _ in operations} == {"all-reduce"}
    # Four summaries of three columns, where one device's rows alone are 1,500 numbers.
    assert sum(entries for _, entries in operations) < 4 * 60


@pytest.mark.slow
@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_uneven_rows_gradients_and_a_users_own_shard_map(axis_type):
    (errors,) = run(("against_the_formula", axis_type))
    assert np.max(errors) < 1e-9


def test_the_mesh_is_checked():
    mesh = jax.make_mesh((1,), ("rows",), devices=jax.devices()[:1])
    with pytest.raises(ValueError, match="axis_name must be among"):
        fit_sharded([1, 2], [1, 2], mesh=mesh, axis_name="data")
    with pytest.raises(TypeError, match="mesh must be"):
        fit_sharded([1, 2], [1, 2], mesh=jax.devices(), axis_name="rows")
