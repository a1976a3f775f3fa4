"""Our solvers and the peers, each set up on its own kind of input before the clock starts."""

import json
import subprocess
import sys
import tempfile
import venv
from contextlib import contextmanager
from pathlib import Path

import jax
import jax.numpy as jnp
import lineax
import numpy as np
from measuring import Contender
from scipy.linalg import cho_factor, cho_solve
from sklearn.linear_model import LinearRegression

import linreg_fn as lr

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
# polars-ols needs an older Polars than the tests do, and intelex brings threads of its own.
ENVIRONMENTS = {
    "polars-ols": ["polars-ols", "polars<1.30", "numpy"],
    "intelex": ["scikit-learn-intelex"],
}


def terms(model):
    """The intercept and coefficients of a `Fit`, batched or not."""
    return np.concatenate([np.asarray(model.intercept)[..., None], model.coef], axis=-1)


def ours(x, y):
    return Contender(lambda: lr.fit(x, y), terms)


def numpy_cholesky(X, y):
    def run():
        try:
            return cho_solve(cho_factor(X.T @ X, check_finite=False), X.T @ y, check_finite=False)
        except np.linalg.LinAlgError:
            return np.full(X.shape[1], np.nan)

    return Contender(run)


def scikit_learn(x, y):
    return Contender(
        lambda: LinearRegression().fit(x, y), lambda model: np.r_[model.intercept_, model.coef_]
    )


@jax.jit
def lineax_qr(X, y):
    return lineax.linear_solve(lineax.MatrixLinearOperator(X), y, lineax.QR()).value


@jax.jit
def jax_lstsq(X, y):
    return jnp.linalg.lstsq(X, y)[0]


@jax.jit
def naive_formula(X, y):
    return jnp.linalg.inv(X.T @ X) @ (X.T @ y)


@contextmanager
def foreign(environment, task, **arrays):
    """A contender that lives in another environment, or None where that cannot be installed."""
    python = _interpreter(environment)
    if python is None:
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data.npz")
        np.savez(data, **arrays)
        command = [python, HERE / "foreign.py", task, data]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as worker:

            def ask(request):
                print(request, file=worker.stdin, flush=True)
                return json.loads(worker.stdout.readline())

            yield Contender(lambda: ask("run"), lambda _: ask("read"))


def in_fresh_process(*arguments):
    """What fresh.py reports."""
    command = [sys.executable, HERE / "fresh.py", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _interpreter(environment):
    folder = ROOT / ".venv-peers" / environment
    python = folder / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    ready = folder / "installed"
    if not ready.exists():
        print(f"  Installing {environment} in {folder.relative_to(ROOT)}", flush=True)
        venv.create(folder, with_pip=True)
        install = [python, "-m", "pip", "install", "--quiet", *ENVIRONMENTS[environment]]
        if subprocess.run(install, check=False).returncode:
            print(f"  {environment} did not install on this machine, and is left out.")
            return None
        ready.touch()
    return python
