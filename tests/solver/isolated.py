"""Run a function in a process of its own: one that might hang, or needs other start-up settings."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from linreg_fn import engine

# The engine in use, and in the slow run the portable one as well.
ENGINES = [
    engine(),
    *([pytest.param("portable", marks=pytest.mark.slow)] * (engine() != "portable")),
]
# Far more than any of these programs takes, even on a busy machine.
TIME_LIMIT = 600


def run_python(*arguments, **variables):
    """Run Python with JAX's defaults and these environment variables, and check its exit."""
    run = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=TIME_LIMIT,
        check=False,
    )
    assert run.returncode == 0, run.stderr[-3000:]


def run_program(name, engine, devices=1):
    """Run the function `name` of `programs.py`."""
    run_python(
        "-m", "solver.programs", name, LINREG_FN_ENGINE=engine, JAX_NUM_CPU_DEVICES=str(devices)
    )
