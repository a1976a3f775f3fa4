"""`check_derivative`: a derivation by hand against autodiff, and against the values of f."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, TypeVar, overload

import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from linreg_fn._core.checking.differences import compare, refuted
from linreg_fn._core.checking.probes import STEP, Floats, Space, choose_steps, probe_points
from linreg_fn._core.checking.small_terms import steady_gap
from linreg_fn._data.table import ArrayLike

Point = TypeVar("Point")

# In eps, the rounding allowed for relative to the terms that a derivative sums. The closed-form
# gradient of a least-squares problem of 100,000 rows uses about a tenth of it.
ROUNDING = 32
# How many times the noise seen between neighbouring floats is allowed for. The noise is measured
# from a few samples, so the multiple is generous.
NOISE_MULTIPLE = 16
# A slip that is offered as a hint must leave at most this share of the error.
UNEXPLAINED = 1 / 32


@register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class DerivativeCheck:
    """The verdict of `check_derivative`. It is true when `ok`, and prints as a sentence.

    Attributes:
        ok: Whether the claim matches: whether `error` is at most √eps.
        error: The largest error of an entry, relative to that entry's size plus an allowance for
            rounding. It has no units, and is inf where the claim is not finite. A smaller gap
            that grows steadily with the distance from `at`, as a forgotten term does, counts as
            √eps times the multiple that it is of what rounding explains.
        worst_index: That entry's index in the claimed derivative. In a pytree, the keys that lead
            to the array come first.
        hint: The likely slip (a sign, a constant factor, a transpose), or "" if none fits.
    """

    ok: bool
    error: float
    worst_index: tuple[Hashable, ...] = field(metadata={"static": True})
    hint: str = field(metadata={"static": True})

    def __bool__(self) -> bool:
        return bool(self.ok)

    def __repr__(self) -> str:
        error = f"{self.error:.2g}" if isinstance(self.error, float) else self.error
        return (
            f"DerivativeCheck(ok={self.ok}, error={error}, worst_index={self.worst_index}, "
            f"hint={self.hint!r})"
        )

    def __str__(self) -> str:
        if self.ok:
            return f"The derivative is right, to a relative error of {self.error:.1e}."
        entry = f" in entry {list(self.worst_index)}" if self.worst_index else ""
        wrong = f"The derivative is wrong, by a relative error of {self.error:.1e}{entry}."
        return f"{wrong} {self.hint}".strip()


@overload
def check_derivative(
    f: Callable[[Array], object],
    claimed: Callable[[Array], object],
    at: ArrayLike,
    *,
    order: int = 1,
) -> DerivativeCheck: ...
@overload
def check_derivative(
    f: Callable[[Point], object], claimed: Callable[[Point], object], at: Point, *, order: int = 1
) -> DerivativeCheck: ...
def check_derivative(
    f: Callable[[Point], object], claimed: Callable[[Point], object], at: object, *, order: int = 1
) -> DerivativeCheck:
    """Check that `claimed` is the derivative of `f`, at `at` and at a few other points.

    Those expose a wrong formula where the derivative vanishes, and a forgotten term that is small
    at `at`. Each entry is judged against its own size and its own rounding, so the verdict depends
    on the units of neither `f` nor any entry of `at`. This is a tool for tests and notebooks: it
    runs on concrete values, and evaluates `f` about thirty times for each entry of `at`.

    The reference is automatic differentiation. But if `f` holds a custom rule or a `stop_gradient`,
    some hundreds of its values for each entry test that first, and take its place where they refute
    it. So `check_derivative(f, jax.grad(f), at)` tests the rules inside `f`.

    Args:
        f: A JAX function of one argument. Its value is a scalar, an array or a pytree.
        claimed: A function of the same argument, in JAX or NumPy. Its value has the layout of
            `jax.jacobian(f)`, or of `jax.hessian(f)` for order 2: the axes of f's value first.
        at: A number, an array or a pytree of arrays. A list of numbers is one array.
        order: 1 for a gradient or Jacobian, 2 for a Hessian.

    Raises:
        ValueError: If the claim has the wrong shape, or `f` has no finite derivative at `at`.
        TypeError: If `claimed` is not a function, or the call is traced.

    Examples:
        >>> f = lambda w: (w**2).sum()
        >>> check_derivative(f, lambda w: 2 * w, [1.0, 2.0]).ok
        True
        >>> check_derivative(f, lambda w: w, [0.0, 0.0]).hint
        'It is off by a constant factor: multiply it by 2.'
    """
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}.")
    for name, function in (("f", f), ("claimed", claimed)):
        if not callable(function):
            raise TypeError(f"{name} must be a function of `at`, not {type(function).__name__}.")
    space = Space(f, at, order)
    first_claim = space.read_claim(claimed, space.origin)
    steps = choose_steps(space)
    points = probe_points(space, steps)
    doubted = refuted(space, points[:, 0], steps)
    truths, claims, bounds = compare(space, claimed, points, steps, doubted)
    if not (np.isfinite(space.derivative(space.origin)) | doubted & np.isfinite(bounds[0])).all():
        raise ValueError("f has no finite derivative at `at`, so there is nothing to compare with.")
    if not np.isfinite(first_claim).all():
        index = space.index(int(np.isfinite(first_claim).argmin()))
        hint = "It holds NaN or inf where the derivative is finite."
        return DerivativeCheck(ok=False, error=np.inf, worst_index=index, hint=hint)

    sound = np.array([entries.all() for entries in np.isfinite(truths) & np.isfinite(claims)])
    if not sound[0]:
        # `at` is on the edge of the domain, so it stands in for its own neighbours.
        truths[0], claims[0], sound[0] = truths[0, 0], claims[0, 0], True
    truths, claims, bounds = truths[sound], claims[sound], bounds[sound]

    tolerance = float(np.sqrt(space.eps))
    truth, claim = truths[:, 0], claims[:, 0]
    rounding = _rounding(space, truths, claims, steps)
    size = np.abs(truth) + (rounding + bounds) / tolerance

    def errors(candidate: Floats) -> Floats:
        worst: Floats = _ratio(np.abs(candidate - truth), size).max(axis=0)
        return worst

    error = np.maximum(errors(claim), ~doubted * _proportional_error(truths, claim, tolerance))
    wrong = error > tolerance
    left = min(tolerance, UNEXPLAINED * error.max())
    hint = _hint(space, truth, claim, wrong, lambda c: errors(c) <= left)
    if not wrong.any():
        error = np.maximum(error, tolerance * steady_gap(space, claimed, steps, rounding, doubted))
    return DerivativeCheck(
        ok=bool(error.max() <= tolerance),
        error=float(error.max()),
        worst_index=space.index(int(error.argmax())),
        hint=hint,
    )


def _rounding(space: Space, truths: Floats, claims: Floats, steps: Floats) -> Floats:
    """How far rounding alone may part a right claim from the truth, in each entry.

    The arguments have axes for points and for their neighbouring floats, then the derivative's.
    """
    # What cancels in an entry is about 1 / STEP times the largest change of its output.
    terms = np.median(space.largest_change(truths, steps), axis=0)

    # An ill-conditioned f or an unstable formula shows as noise between neighbouring floats. The
    # median passes over a point on a kink, and the cap keeps an erratic claim from excusing itself.
    noise = np.median(np.ptp(truths, axis=1), axis=0)
    noise += np.minimum(np.median(np.ptp(claims, axis=1), axis=0), np.sqrt(space.eps) * terms)
    rounding: Floats = ROUNDING * space.eps / STEP * terms + NOISE_MULTIPLE * noise
    return rounding


def _proportional_error(truths: Floats, claim: Floats, tolerance: float) -> Floats:
    """The error of entries that keep one ratio to a varying truth, as rounding never does.

    It convicts a wrong sign or factor in an entry whose effect on f is too small to judge by.
    """
    truth = truths[:, 0]
    ratio = _ratio(claim, truth)
    size = np.abs(truth).max(axis=0)
    steady = np.ptp(ratio, axis=0) < tolerance * np.abs(ratio[0])
    clean = np.ptp(truths, axis=1).max(axis=0) < tolerance * size
    distinct = (np.diff(np.sort(truth, axis=0), axis=0) > tolerance * size).all(axis=0)
    return np.where(steady & clean & distinct & (len(truth) > 2), np.abs(ratio[0] - 1), 0)


def _hint(
    space: Space, truth: Floats, claim: Floats, wrong: Any, matches: Callable[[Floats], Any]
) -> str:
    """The simplest slip that explains every wrong entry, at every point."""
    if not wrong.any():
        return ""
    swaps = list(combinations(range(space.max_ndim), 2))
    transposed = [np.array([space.swap_axes(c, *swap) for c in claim]) for swap in swaps]
    for candidate in transposed:
        if matches(candidate).all() and not matches(claim).all():
            return "It is transposed."

    for candidate in [claim, *transposed]:
        # The larger half of each entry's values are those that rounding has touched least.
        large = np.abs(truth) >= np.abs(truth).max(axis=0) / 2
        ratios = _ratio(truth, candidate)[large & wrong & (candidate != 0) & (truth != 0)]
        factor = float(np.sort(ratios)[len(ratios) // 2]) if len(ratios) else np.nan
        explained = matches(factor * candidate)
        slip = _describe(factor)
        if explained.all():
            return f"It {slip}." if candidate is claim else f"It is transposed, and {slip}."
        # Any one constant is some multiple of another, so a single entry has to vary.
        varies = wrong.sum() > 1 or np.ptp(truth, axis=0)[wrong].any() or factor == -1
        if candidate is claim and explained[wrong].all() and varies:
            return f"In {wrong.sum()} of {wrong.size} entries, it {slip}."
    return ""


def _describe(factor: float) -> str:
    if f"{factor:.4g}" == "-1":
        return "has the wrong sign"
    digits = 4 if f"{abs(factor):.4g}" != "1" else 10
    also = "has the wrong sign and " if factor < 0 else ""
    return f"{also}is off by a constant factor: multiply it by {factor:.{digits}g}"


def _ratio(a: Floats, b: Floats) -> Floats:
    """a / b, where 0 / 0 is 0, and anything else over 0 is huge."""
    with np.errstate(all="ignore"):
        return np.clip(np.nan_to_num(a / b), -1e300, 1e300)
