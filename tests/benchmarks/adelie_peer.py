"""adelie's lasso path. It needs NumPy 1, so it runs this file in a Python of its own:

python -m venv adelie-env && adelie-env/bin/pip install adelie
ADELIE_PYTHON=adelie-env/bin/python python tests/benchmarks sparse.wide_path
"""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

VARIABLE = "ADELIE_PYTHON"


@contextmanager
def adelie_path(x, y, alphas):
    """A function that runs the path there, and gives its last coefficients; None with no adelie."""
    if not os.environ.get(VARIABLE):
        print(f"adelie is left out: set {VARIABLE} to a Python that has it.")
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        problem = Path(folder, "problem.npz")
        np.savez(problem, x=np.asfortranarray(x), y=y, alphas=alphas)
        command = [os.environ[VARIABLE], "-I", __file__, problem]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

            def run():
                process.stdin.write(b"\n")
                process.stdin.flush()
                answer = process.stdout.read(8 * x.shape[1])
                if not answer:
                    raise RuntimeError(f"{command[0]} could not run adelie.")
                return np.frombuffer(answer)

            yield run


if __name__ == "__main__":
    import adelie

    x, y, alphas = (np.load(sys.argv[1])[name] for name in ("x", "y", "alphas"))
    # Left to itself, it would stop once 90% of the variance is explained, before the last penalty.
    options = {"lmda_path": alphas, "intercept": False, "early_exit": False, "progress_bar": False}
    while sys.stdin.buffer.readline():
        path = adelie.grpnet(x, adelie.glm.gaussian(y), **options).betas
        sys.stdout.buffer.write(path[len(alphas) - 1].toarray().tobytes())
        sys.stdout.buffer.flush()
