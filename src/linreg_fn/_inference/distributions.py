"""The t and F distributions. JAX has neither, so SciPy evaluates them, in float64, on the host.

Their derivatives are those of the integral in `tail_integral.py`. An entry that is NaN or infinite
passes none, so it disturbs no other. Nor does a statistic of 0, where a two-sided tail has a kink.
"""

from collections.abc import Callable
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from numpy.typing import NDArray
from scipy import special

from linreg_fn._inference.tail_integral import log_tail
from linreg_fn._runtime.autodiff import ZERO, masked, with_tangents
from linreg_fn._runtime.linalg import epsilon
from linreg_fn._runtime.namespace import xp
from linreg_fn._runtime.placement import is_numpy, is_traced, on_each_shard

_Host = NDArray[np.float64]
# A statistic or a probability, and the degrees of freedom of the numerator and the denominator.
_Point = tuple[Array, Array, Array]

# Well above float64's smallest normal number, so the direct tail has all its digits down to here.
_FAR_TAIL = 1e-290
# In the far tail t² > 1300, so term n of the series is below (2n − 1)!!/1300ⁿ: 1e-19 at n = 8.
_SERIES_TERMS = 8
# t and F differ from their limits by about t⁴/df, which is rounding error from here on.
_INFINITE_DF = 1e25


def t_tail(t: Array, df: Array) -> Array:
    """P(|T| > |t|)."""
    return _of_t(_t_tail, partial(_tail_tangent, power=2), t, df)


def t_log_tail(t: Array, df: Array) -> Array:
    """log P(|T| > |t|), finite for any finite t."""
    return _of_t(_t_log_tail, _log_tail_tangent, t, df)


def t_critical(tail: Array, df: Array) -> Array:
    """The t for which P(|T| > t) = `tail`."""
    return _of_t(_t_critical, _critical_tangent, tail, df)


def critical_value(tail: Array, df: Array) -> tuple[Array, Array]:
    """The half-width of an interval in standard errors, or 0, and whether there is one."""
    exists = (tail > 0) & (tail < 1) & (df > 0)
    return xp.where(exists, t_critical(tail, df), 0), exists


def f_tail(f: Array, numerator: Array, denominator: Array) -> Array:
    """P(F > f). The numerator's degrees of freedom are a count, and have no derivative."""
    point = f, numerator, denominator
    return _moving(partial(_tail_tangent, power=1), _on_host(_f_tail, *point), point)


def _of_t(function: Callable[..., _Host], rule: Callable[..., Array], x: Array, df: Array) -> Array:
    """A function of the t distribution, whose square is F with a numerator of 1."""
    return _moving(rule, _on_host(function, x, df), (x, xp.ones_like(df), df))


def _moving(rule: Callable[..., Array], value: Array, point: _Point) -> Array:
    """`value`, with the tangent that `rule` gives it. That gets arrays with as many axes."""
    if not is_traced(value):
        return value
    x, numerator, df = (jnp.array(a, ndmin=value.ndim) for a in point)
    return with_tangents(rule, value, (x, numerator, df))


def _tail_tangent(p: Array, point: _Point, tangent: _Point, *, power: int) -> Array:
    return _log_change(point, tangent, power) * jnp.where(p > 0, p, 0)


def _log_tail_tangent(_: Array, point: _Point, tangent: _Point) -> Array:
    return _log_change(point, tangent, 2)


def _critical_tangent(t: Array, point: _Point, tangent: _Point) -> Array:
    """From log P(|T| > t) = log `tail`."""
    (tail, one, df), (d_tail, _, d_df) = point, tangent
    smooth, usable = _where_smooth((t, one, df), 2)
    of_tail = masked(smooth, d_tail) * (1 / jnp.where(smooth, tail, 1))
    of_df = _log_change((t, one, df), (ZERO, ZERO, d_df), 2)
    slope: Array = log_tail(*usable, power=2)[1]
    return (of_tail - of_df) * (1 / slope)


def _log_change(point: _Point, tangent: _Point, power: int) -> Array:
    """The tangent of log P(F > |x|^power)."""
    smooth, (x, numerator, df) = _where_smooth(point, power)
    (dx, _, d_df), change = tangent, ZERO
    at = partial(log_tail, x, numerator, power=power)
    if dx is not ZERO:
        change += masked(smooth, dx) * jnp.where(point[0] < 0, -at(df)[1], at(df)[1])
    if d_df is not ZERO:
        change += masked(smooth, d_df) * jax.jvp(lambda df: at(df)[0], [df], [jnp.ones_like(df)])[1]
    return change


def _where_smooth(point: _Point, power: int) -> tuple[Array, _Point]:
    """Where that logarithm is finite and x is not 0, and `point` with ones elsewhere."""
    x, numerator, df = jnp.abs(point[0]), *point[1:]
    if power == 1:
        # Of all numerators, only 2 gives the tail a finite slope at 0 that is not itself 0.
        x += jnp.where((x == 0) & (numerator == 2), epsilon(x) ** 2, jnp.zeros_like(x))
    in_range = jnp.isfinite(df) | ((1 / x) ** power > 0)
    smooth = (x > 0) & jnp.isfinite(x) & in_range & (numerator > 0) & (df > 0)
    numerator, df = (jnp.where(a > 0, a, 1) for a in (numerator, df))
    return smooth, (jnp.where(smooth, x, 1), numerator, df)


def _t_tail(t: _Host, df: _Host) -> _Host:
    return np.exp(_t_log_tail(t, df))


def _t_log_tail(t: _Host, df: _Host) -> _Host:
    tail: _Host = 2 * special.stdtr(df, -np.abs(t))
    if not (tail < _FAR_TAIL).any():
        return np.log(tail)
    # With a = df/2 the tail is the incomplete beta function I(a, ½) at x = df/(df + t²), which is
    # xᵃ(1 − x)^−½ / (a·B(a, ½)) · ₂F₁(½, 1; a + 1; −df/t²).
    a, log_ratio = df / 2, 2 * np.log(np.abs(t)) - np.log(df)
    series = np.ones_like(t)
    for n in reversed(range(_SERIES_TERMS)):
        series = 1 - (n + 0.5) / (a + 1 + n) * np.exp(-log_ratio) * series
    powers = np.logaddexp(0, -log_ratio) / 2 - a * np.logaddexp(0, log_ratio)
    far = powers - np.log(a) - special.betaln(a, 0.5) + np.log(series)
    far = np.where(df < _INFINITE_DF, far, np.log(2) + special.log_ndtr(-np.abs(t)))
    logarithm: _Host = np.where(tail < _FAR_TAIL, far, np.log(tail))
    return logarithm


def _t_critical(tail: _Host, df: _Host) -> _Host:
    lower: _Host = special.stdtrit(df, tail / 2)
    return -lower


def _f_tail(f: _Host, numerator: _Host, denominator: _Host) -> _Host:
    limit = special.chdtrc(numerator, numerator * f)
    # The tail is I(b, a) at 1/(1 + odds), and 1 − I(a, b) at the complement of that. The smaller
    # of the two arguments has all its digits.
    a, b, odds = numerator / 2, denominator / 2, numerator * f / denominator
    tail = np.where(
        odds < 1, special.betaincc(a, b, odds / (1 + odds)), special.betainc(b, a, 1 / (1 + odds))
    )
    return np.where(denominator >= _INFINITE_DF, limit, np.where((a > 0) & (b > 0), tail, np.nan))


def _on_host(function: Callable[..., _Host], *arguments: Array) -> Array:
    """Apply an elementwise NumPy function to an array and its parameters, of one dtype.

    The numbers travel as bytes. A callback may run on another thread, which does not see a scoped
    `jax.enable_x64` and would round float64 to float32.
    """
    shape, dtype = arguments[0].shape, arguments[0].dtype
    if is_numpy(arguments):
        return cast(Array, _in_float64(function, *map(np.asarray, arguments)))
    fixed = [jnp.broadcast_to(lax.stop_gradient(value), shape) for value in arguments]
    packed = [lax.bitcast_convert_type(value, jnp.uint8) for value in fixed]
    result = _callback(partial(_unpack_and_call, function, dtype))(*packed)
    return lax.bitcast_convert_type(result, dtype)


def _callback(function: Callable[..., NDArray[np.uint8]]) -> Callable[..., Array]:
    """`jax.pure_callback` for arrays of one shape, whose result is sharded as they are.

    JAX's own gathers an explicitly sharded batch on one device, and returns a result with no mesh.
    """

    def local(*arrays: Array) -> Array:
        result: Array = jax.pure_callback(function, arrays[0], *arrays)
        return jnp.zeros_like(arrays[0]) | result

    @custom_vmap
    def call(*arrays: Array) -> Array:
        return on_each_shard(local, *arrays)

    @call.def_vmap
    def call_once(_: int, batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
        zeros = jnp.zeros_like(arrays[batched.index(True)])
        whole = (a if axis else zeros | a[None] for a, axis in zip(arrays, batched, strict=True))
        return call(*whole), True

    return call


def _unpack_and_call(
    function: Callable[..., _Host], dtype: np.dtype[np.floating], *packed: Array
) -> NDArray[np.uint8]:
    arguments = (np.ascontiguousarray(bits).view(dtype) for bits in packed)
    return np.ascontiguousarray(_in_float64(function, *arguments)).view(np.uint8)


def _in_float64(
    function: Callable[..., _Host], *arguments: NDArray[np.floating]
) -> NDArray[np.floating]:
    # Both branches of a `where` are evaluated, and NaN and inf are answers here.
    with np.errstate(all="ignore"):
        return function(*(a.astype(np.float64) for a in arguments)).astype(arguments[0].dtype)
