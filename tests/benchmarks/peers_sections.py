"""Beside other libraries, with no target: the solvers of docs/speed.png."""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import lineax
import picture
from contenders import numpy_cholesky, scikit_learn
from measuring import Contender
from problems import TALL, condition, generate, solution, triangular_factor, with_ones

import linreg_fn as lr

PICTURE = Path(__file__).resolve().parents[2] / "docs" / "speed.png"
IN_JAX = {
    picture.OURS: lr.normal_equation,
    "jnp.linalg.lstsq": jax.jit(lambda X, y: jnp.linalg.lstsq(X, y)[0]),
    "lineax QR": jax.jit(
        lambda X, y: lineax.linear_solve(lineax.MatrixLinearOperator(X), y, lineax.QR()).value
    ),
    "inv(XᵀX) in JAX": jax.jit(lambda X, y: jnp.linalg.inv(X.T @ X) @ (X.T @ y)),
}


def solvers(report):
    """normal_equation beside the other solvers"""
    panels = {}
    cases = [(*shape, "plain") for shape in TALL] + [(2**18, 50, "table"), (2**18, 50, "κ=1e8")]
    for *shape, kind in cases:
        n, p = report.shape(*shape)
        x, y = generate(n, p, kind)
        X = with_ones(x)
        data = jax.device_put((X, y))
        contenders = {name: Contender(partial(solve, *data)) for name, solve in IN_JAX.items()}
        contenders["NumPy XᵀX + Cholesky"] = numpy_cholesky(X, y)
        contenders["scikit-learn"] = scikit_learn(x, y)
        title = f"{n}×{p}"
        if kind != "plain":
            title += f", κ = {condition(triangular_factor(X)):.0e}"
        panels[title] = report.race(title, contenders, solution(n, p, kind))
    if report.picture or report.shrink == 1:
        picture.draw(panels, report.picture or PICTURE)


SECTIONS = [solvers]
