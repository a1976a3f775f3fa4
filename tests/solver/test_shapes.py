"""The solver's arrays have the shapes that its annotations give."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_beartype_accepts_every_call_in_the_portable_engine():
    script = Path(__file__).with_name("traced_with_shapes.py")
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr[-2000:]
