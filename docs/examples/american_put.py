"""Price an American put by the method of Longstaff and Schwartz.

Going back in time, the value of holding on is regressed on the price, over the paths that are in
the money. Those differ at each date, so a mask picks them and every shape stays fixed in `scan`.
"""

import jax
import jax.numpy as jnp

from linreg_fn import Status, design_matrix, fit, predict

SPOT, STRIKE, RATE, VOLATILITY, YEARS = 36.0, 40.0, 0.06, 0.2, 1.0
DATES, PATHS = 50, 100_000
DT = YEARS / DATES


def simulate(key):
    """Prices at each exercise date, on antithetic pairs of paths."""
    shocks = jax.random.normal(key, (DATES, PATHS // 2))
    log_returns = (RATE - VOLATILITY**2 / 2) * DT + VOLATILITY * DT**0.5 * jnp.c_[shocks, -shocks]
    return SPOT * jnp.exp(log_returns.cumsum(axis=0))


def step_back(cash, prices):
    cash = cash * jnp.exp(-RATE * DT)
    payoff = STRIKE - prices
    in_the_money = payoff > 0
    powers = design_matrix(prices, degree=3, intercept=False)
    holding = fit(powers, cash, weights=in_the_money)
    exercise = in_the_money & (payoff > predict(holding, powers))
    return jnp.where(exercise, payoff, cash), holding.status


@jax.jit
def value(key):
    prices = simulate(key)
    at_expiry = jnp.maximum(STRIKE - prices[-1], 0)
    cash, statuses = jax.lax.scan(step_back, at_expiry, prices[:-1], reverse=True)
    return cash.mean() * jnp.exp(-RATE * DT), statuses


price, statuses = value(jax.random.key(0))
print(f"American put: {price:.3f}")
print("Statuses of the fits:", *{Status(code).name for code in statuses.tolist()})
