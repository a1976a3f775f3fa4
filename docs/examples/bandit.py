"""Thompson sampling for a linear bandit, as one `scan` that carries a summary.

Each round offers ten arms, described by their features. The player draws coefficients from the
posterior, and takes the arm that is best under them. Before the first row, that is the prior.
"""

import jax
import jax.numpy as jnp

from linreg_fn import merge, posterior, solve, summarize

ROUNDS, ARMS, FEATURES, NOISE = 500, 10, 6, 0.5
truth = jax.random.normal(jax.random.key(0), (FEATURES,))


def play(seen, key):
    of_arms, of_draw, of_noise = jax.random.split(key, 3)
    arms = jax.random.normal(of_arms, (ARMS, FEATURES))
    # This ridge is the prior that each coefficient is standard normal.
    belief = posterior(solve(seen, ridge=NOISE**2, intercept=False), sigma=NOISE)
    chosen = arms[jnp.argmax(arms @ belief.sample(of_draw))]
    reward = chosen @ truth + NOISE * jax.random.normal(of_noise)
    regret = jnp.max(arms @ truth) - chosen @ truth
    return merge(seen, summarize(chosen[None], reward[None])), regret


nothing = summarize(jnp.zeros((0, FEATURES)), jnp.zeros(0))
seen, regrets = jax.lax.scan(play, nothing, jax.random.split(jax.random.key(1), ROUNDS))
print(f"Regret a round: {regrets[:10].mean():.2f} at first, {regrets[-100:].mean():.3f} at the end")
