"""What a point still owes to the equalities, and which features can pay it.

The basic features pay E·(d − C·coef). A leftover row that owes something needs a held feature. If
none can move the right way, that row of E weighs the equalities into one that nothing within the
bounds satisfies (Farkas). Then the problem is infeasible, unless the debt is only rounding: that is
*forgiven*, and taken off the row's target.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._estimators.constrained.search.program import ROUNDING, Program
from linreg_fn._estimators.constrained.search.tableau import Tableau, unless_cancelled
from linreg_fn._runtime.double_word import DoubleWord
from linreg_fn._runtime.linalg import epsilon, matmul

# A row's size counts as changed beyond this factor. So rounding alone never changes a pivot.
_DRIFT = 4


class Ledger(NamedTuple):
    """What a search remembers of the equalities.

    Attributes:
        sizes: About the size of each row's terms.
        forgiven: What each was forgiven at that size.
        strained: Whether the last repair had to forgive one row while it paid for others.
    """

    sizes: Float[Array, " q"]
    forgiven: DoubleWord
    strained: Bool[Array, ""]

    def at(self, program: Program, coef: Float[Array, " p"]) -> "Ledger":
        """The same at a new point. A row that has shrunk owes again what it was forgiven."""
        sizes = term_sizes(program, coef)
        shrunk, grown = _DRIFT * sizes < self.sizes, sizes > _DRIFT * self.sizes
        sizes = jnp.where(shrunk | grown, sizes, self.sizes)
        return self._replace(sizes=sizes, forgiven=self.forgiven.where(~shrunk))


class Repair(NamedTuple):
    """The way back to the equalities.

    Attributes:
        step: What the basic features pay.
        helpers: The size of the entry of each held feature that could pay for one leftover row.
        ledger: With what is forgiven if there is no helper.
        conflict: Farkas's weights if the problem is infeasible, and else zeros.
        doubt: How far the rounding of the equalities can move each row's basic feature.
    """

    step: DoubleWord
    helpers: Float[Array, " p"]
    ledger: Ledger
    conflict: Float[Array, " q"]
    doubt: Float[Array, " q"]

    @property
    def needed(self) -> Bool[Array, ""]:
        """Whether any feature has to pay."""
        return self.step.hi.any() | self.helpers.any()


def repair_of(tableau: Tableau, program: Program, coef: DoubleWord, ledger: Ledger) -> Repair:
    """The repair of `coef`.

    Rows that conflict by rounding could pass a debt back and forth for ever. So a leftover row
    waits while its debt is only the rounding of the others', and a `strained` ledger forgives every
    row that holds to its own rounding, now or after the repair.
    """
    eps, inverse, zeros = epsilon(coef.hi), tableau.inverse, jnp.zeros_like(coef.hi)
    gain, sizes = jnp.abs(inverse.hi), term_sizes(program, coef.hi)
    noise = (ROUNDING + len(zeros)) * eps**2 * sizes
    missed = -((coef[None] * program.matrix).sum(1) - program.target)
    holds = jnp.abs(missed.hi) <= ROUNDING * eps * sizes
    forgiven = missed.where(ledger.strained & holds, ledger.forgiven)
    shortfall = missed - forgiven
    shortfall = shortfall.where(jnp.abs(shortfall.hi) > noise)
    terms = matmul(gain, jnp.abs(shortfall.hi))
    owed = unless_cancelled((inverse * shortfall[None]).sum(1), terms)
    step = owed.map(lambda word: tableau.with_basic(zeros, word))

    unpaid = owed.where(tableau.left_over & (jnp.abs(owed.hi) > ROUNDING * eps * terms))
    unmet, side = jnp.abs(unpaid.hi) > 2 * matmul(gain, noise), jnp.sign(owed.hi)
    waived = ledger.strained & (jnp.abs(forgiven.hi + unpaid.hi) <= ROUNDING * eps * sizes)
    pushes = jnp.where(unmet & ~waived, side, 0)[:, None] * tableau.solved.hi
    can_rise, can_fall = coef.hi < program.upper, coef.hi > program.lower
    helps = jnp.where(jnp.where(pushes > 0, can_rise[None], can_fall[None]), jnp.abs(pushes), 0)
    helpless = ~helps.any()

    reached = term_sizes(program, jnp.abs(coef.hi) + jnp.abs(step.hi))
    debt = side * (unpaid.hi + matmul(inverse.hi, forgiven.hi))
    infeasible = helpless & unmet & (debt > ROUNDING * eps * matmul(gain, reached))
    strained = helpless & unmet.any() & step.hi.any()
    return Repair(
        step=step,
        helpers=helps[jnp.argmax(helps.any(axis=1))],
        ledger=Ledger(ledger.sizes, forgiven + unpaid.where(helpless), strained),
        conflict=jnp.where(infeasible.any(), inverse.hi[jnp.argmax(infeasible)], 0),
        doubt=matmul(gain, noise + jnp.abs(forgiven.hi))
        + jnp.where(tableau.blurred, ROUNDING * eps * matmul(gain, sizes), 0),
    )


def term_sizes(program: Program, coef: Float[Array, " p"]) -> Float[Array, " q"]:
    """|C|·|coef| + |d|."""
    return matmul(jnp.abs(program.matrix), jnp.abs(coef)) + jnp.abs(program.target)
