"""A forked worker gets its fit, or an error whose remedy works. It never hangs."""

import subprocess
import sys
from pathlib import Path

import pytest

from linreg_fn import engine


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.parametrize("parent", ["used", "imported", "nothing"])
def test_a_forked_worker_fits_or_asks_for_spawn(parent):
    script = Path(__file__).with_name("forking.py")
    run = subprocess.run([sys.executable, script, parent], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    answers = dict(line.split(": ", 1) for line in run.stdout.splitlines())
    assert answers.pop("before JAX") == answers.pop("spawn", "2") == "2"
    if engine() != "portable":
        assert answers.pop("estimator") == "2"
    assert len(answers) >= 11
    assert all(answer == "2" or 'get_context("spawn")' in answer for answer in answers.values())
