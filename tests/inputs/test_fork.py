"""A forked worker gets its fit, or an error whose remedy works. It never hangs."""

import subprocess
import sys
from pathlib import Path

import pytest

from linreg_fn import engine


@pytest.mark.slow
def test_a_forked_worker_fits_or_asks_for_spawn():
    script = Path(__file__).with_name("forking.py")
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    answers = dict(line.split(": ", 1) for line in run.stdout.splitlines())
    assert answers.pop("spawn fit") == "2"
    if engine() != "portable":
        assert answers.pop("fork estimator") == "2"
    assert len(answers) >= 6
    assert all(answer == "2" or 'get_context("spawn")' in answer for answer in answers.values())
