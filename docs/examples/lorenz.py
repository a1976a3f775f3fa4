"""Find the Lorenz equations from a trajectory, by fitting and thresholding in turn.

Each velocity is regressed on all the monomials of the state up to degree 3. Terms with a small
coefficient are then masked, and the rest are fitted again. A mask keeps every shape fixed, so the
whole search is one `scan`, and the three equations are one `vmap`.
"""

from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp

from linreg_fn import fit

SIGMA, RHO, BETA = 10.0, 28.0, 8 / 3
DT, STEPS, NOISE = 0.002, 10_000, 0.001
THRESHOLD, ROUNDS = 0.2, 5


def lorenz(state):
    x, y, z = state
    return jnp.array([SIGMA * (y - x), x * (RHO - z) - y, x * y - BETA * z])


def runge_kutta(state, _):
    k1 = lorenz(state)
    k2 = lorenz(state + DT / 2 * k1)
    k3 = lorenz(state + DT / 2 * k2)
    k4 = lorenz(state + DT * k3)
    return state + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4), state


# All that the search sees is a noisy trajectory.
_, trajectory = jax.lax.scan(runge_kutta, jnp.array([-8.0, 7.0, 27.0]), length=STEPS)
trajectory += NOISE * jax.random.normal(jax.random.key(0), trajectory.shape)
states, velocities = trajectory[1:-1], (trajectory[2:] - trajectory[:-2]) / (2 * DT)

monomials = [m for degree in range(4) for m in combinations_with_replacement(range(3), degree)]
names = ["".join("xyz"[i] for i in monomial) or "1" for monomial in monomials]


@jax.jit
def find_equations(states, velocities):
    library = jnp.column_stack([states[:, list(monomial)].prod(axis=1) for monomial in monomials])

    def find_equation(velocity):
        def refit(columns, _):
            coef = fit(library, velocity, intercept=False, columns=columns).coef
            return jnp.abs(coef) > THRESHOLD, coef

        _, coefs = jax.lax.scan(refit, jnp.ones(len(monomials), bool), length=ROUNDS)
        return coefs[-1]

    return jax.vmap(find_equation)(velocities.T)


equations = [
    {name: value for name, value in zip(names, coef, strict=True) if value}
    for coef in find_equations(states, velocities).tolist()
]
for variable, terms in zip("xyz", equations, strict=True):
    print(f"d{variable}/dt =", *(f"{value:+.3f}·{name}" for name, value in terms.items()))
