"""Maps that are linear though their programs are not, and so can be transposed.

A fit is linear in y, but its program scales y, looks for NaN in it and iterates. JAX transposes a
program one operation at a time, and stops at the first of those. So the whole program becomes one
primitive. A linear map is its own derivative, so its transpose is its pullback at zero. Every
other transformation passes through to the program.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, TypeVar

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

T = TypeVar("T")

_NOT_LINEAR = (
    "This has no transpose, since it is not linear. A fit's coef and intercept are linear in y "
    "alone, and a prediction in the coefficients or the features but not both. For the transpose "
    "of the derivative at a point, use jax.vjp."
)


def linear(
    function: Callable[..., T], *arguments: Any, gives: Callable[[T], object] = lambda whole: whole
) -> T:
    """`function(*arguments)`, which is linear in each argument while the others stay fixed.

    An argument is a pytree, and `function` may read other traced arrays. `gives` picks the parts
    of the result that are linear. To transpose any other part, or in any other array, is an error.
    """
    if not may_be_transposed(*arguments):
        return function(*arguments)
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    leaves, place, part = jax.tree.leaves(arguments), count(), count()
    sides = tuple(frozenset(next(place) for _ in jax.tree.leaves(side)) for side in arguments)
    parts = frozenset(jax.tree.leaves(gives(jax.tree.map(lambda _: next(part), shapes))))

    def opened(*operands: Array) -> Any:
        return jax.core.eval_jaxpr(closed.jaxpr, operands[len(leaves) :], *operands[: len(leaves)])

    results = _bind(opened, [*leaves, *closed.consts], sides=sides, parts=parts)
    result: T = jax.tree.unflatten(jax.tree.structure(shapes), results)
    return result


def may_be_transposed(*trees: object) -> bool:
    """Whether a leaf is being recorded. A plain `vmap` or `grad` is spared the recording."""
    for leaf in jax.tree.leaves(trees):
        inner = leaf
        while hasattr(inner, "batch_dim"):
            inner = inner.val
        if isinstance(inner, jax.core.Tracer) and not hasattr(inner, "primal"):
            return True
    return False


def _bind(function: Callable[..., Any], operands: Sequence[Any], **linearity: Any) -> Any:
    return _linear_p.bind(*operands, program=jax.make_jaxpr(function)(*operands), **linearity)


def _run(*operands: Any, program: ClosedJaxpr, **_: object) -> Any:
    return jaxpr_as_fun(program)(*operands)


def _run_with(program: ClosedJaxpr, operands: Sequence[Any], changed: dict[int, Array]) -> Any:
    return _run(*(changed.get(i, a) for i, a in enumerate(operands)), program=program)


def _differentiate(operands: Any, tangents: Any, *, program: ClosedJaxpr, **_: object) -> Any:
    slopes = {i: a for i, a in enumerate(tangents) if not isinstance(a, ad.Zero)}
    moves: list[bool] = []

    def of_moving(moving: dict[int, Array]) -> Any:
        results = _run_with(program, operands, moving)
        # `jvp` fills in zeros for what does not move, on which later rules would spend work.
        moves.extend(
            isinstance(a, ad.JVPTracer) and not isinstance(a.tangent, ad.Zero) for a in results
        )
        return results

    values, moved = jax.jvp(of_moving, [{i: operands[i] for i in slopes}], [slopes])
    return values, [
        a if kept else ad.Zero(jax.typeof(value).to_tangent_aval())
        for value, a, kept in zip(values, moved, moves, strict=True)
    ]


def _batch(operands: Any, axes: Any, *, program: ClosedJaxpr, **linearity: Any) -> Any:
    results = _bind(jax.vmap(jaxpr_as_fun(program), tuple(axes)), operands, **linearity)
    return results, [0] * len(results)


def _transpose(
    cotangents: Any,
    *operands: Any,
    program: ClosedJaxpr,
    sides: tuple[frozenset[int], ...],
    parts: frozenset[int],
) -> Any:
    unknown = {i for i, a in enumerate(operands) if isinstance(a, ad.UndefinedPrimal)}
    given = {i: a for i, a in enumerate(cotangents) if not isinstance(a, ad.Zero)}
    if not (any(unknown <= side for side in sides) and parts.issuperset(given)):
        raise NotImplementedError(_NOT_LINEAR)

    def of_unknown(values: dict[int, Array]) -> dict[int, Array]:
        results = _run_with(program, operands, values)
        return {i: results[i] for i in given}

    zeros = {i: ad.zeros_like_aval(operands[i].aval) for i in unknown}
    (pulled,) = jax.vjp(of_unknown, zeros)[1](given)
    return [pulled.get(i) for i in range(len(operands))]


_linear_p: Any = Primitive("linreg_fn_linear")
_linear_p.multiple_results = True
_linear_p.def_impl(_run)
_linear_p.def_effectful_abstract_eval(
    lambda *_, program, **__: (program.out_avals, program.effects)
)
# `lower_fun` expands any high-level operations in `program` itself.
_linear_p.is_high = lambda *_, **__: False
mlir.register_lowering(_linear_p, mlir.lower_fun(_run))
ad.primitive_jvps[_linear_p] = _differentiate
ad.primitive_transposes[_linear_p] = _transpose
batching.primitive_batchers[_linear_p] = _batch
