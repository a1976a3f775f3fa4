"""`Tally`: the sums of some rows, with the arrays that carry their derivatives."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass
from jaxtyping import Float

from linreg_fn._scale.factors import Factored, sums_of_factor
from linreg_fn._scale.sums import Sums


@register_dataclass
@dataclass(frozen=True, eq=False)
class Tally:
    """Sums that can be differentiated. Of `sums`, only `log_weight_sum` has a derivative itself.

    A derivative has one word, and that of G would lose the digits of data far from zero. So the
    derivatives are those of the Gram matrix about the mean, in the coordinates of `frames.py`.

    Attributes:
        sums: The values.
        perturbation: Zero, with the derivatives of that matrix.
        anchor: Rows that are all dead have no mean, but have derivatives in their weights. Under
            differentiation this is a point among them, which stands in for it.
    """

    sums: Sums
    perturbation: Float[Array, "*batch d d"]
    anchor: Float[Array, "*batch d"]

    @staticmethod
    def of(sums: Sums) -> "Tally":
        """Sums that depend on nothing."""
        shape, dtype = sums.exponent.shape, sums.words.dtype
        zeros: Any = np.zeros((*shape, shape[-1]), dtype), np.zeros(shape, dtype)
        return Tally(sums, *zeros)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle. Release 0.1 kept a mean and a triangular factor."""
        if (old := state.get("moments")) is not None:
            mean = np.asarray(old.origin) + np.asarray(old.offset)
            rows = Factored(old.factor, mean, old.weight_sum, old.log_weight_sum, old.invalid)
            state = vars(jax.device_put(Tally.of(sums_of_factor(rows, state["count"]))))
        self.__dict__.update(state)
