"""Where `check_derivative` looks: a function seen as flat vectors, and points around `at`."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from numpy.typing import NDArray

from linreg_fn._data.precision import as_float, float_dtype
from linreg_fn._data.reading import read_table
from linreg_fn._runtime.placement import check_room, is_traced
from linreg_fn._runtime.process import enter_jax

Floats: TypeAlias = NDArray[np.float64]

# The relative move of the entries that matter most to f: far enough for the derivative at a
# stationary point to rise out of float32's rounding, near enough to stay in most domains.
STEP = 1 / 16
# Points besides `at`. Three, so that a median sets aside one that is unusual.
PROBES = 3
# Evaluations around each point, and their spread in eps: enough to change every rounding.
NEIGHBOURS, JITTER = 4, 8
# Entries whose steps are tried in one vectorised call, which bounds the memory.
BATCH = 64
# A probe that is outside f's domain after this many halvings is dropped.
PROBE_HALVINGS = 12

# Operations whose autodiff is that of their values. A test of equality can single out one point.
_PLAIN = {
    operation.name
    for operation in (vars(lax) | vars(lax.linalg)).values()
    if isinstance(operation, Primitive)
} - {"custom_linear_solve", "stop_gradient", "eq", "ne"} | {"jit", "add_any"}

_TRACED = "check_derivative needs concrete values: call it outside jit, vmap and grad."


class Space:
    """`f` and its derivatives as float64 host arrays, of shape `(outputs, *[entries] * order)`.

    Attributes:
        has_rules: Whether f may hold something that parts autodiff from its values.
        mirror: For each entry, the first of it and its image in a symmetric matrix.
    """

    def __init__(self, f: Callable[[Any], Any], at: Any, order: int) -> None:
        enter_jax()
        at = jax.tree.map(_read_leaf, at, is_leaf=_is_number_list)
        self.leaves, self._tree = jax.tree.flatten(at)
        self.origin = _flatten(self.leaves)
        if not self.origin.size or not np.isfinite(self.origin).all():
            raise ValueError("at must hold at least one number, and no NaN or inf.")
        self.order, self.mirror = order, _mirror(self.leaves)
        at = self.unflatten(self.origin)
        outputs = jax.tree.leaves(f(at))
        if is_traced(*outputs):
            raise TypeError(_TRACED)
        if not sum(map(np.size, outputs)):
            raise ValueError("f must return at least one number.")

        check_room(((sum(map(np.size, outputs)), *order * [self.origin.size]), self.origin.dtype))

        def values(z: Any) -> Array:
            return jnp.concatenate([jnp.ravel(v).astype(float) for v in jax.tree.leaves(f(z))])

        self._values, self._batched, self.has_rules = values, None, True
        wrap: Callable[[Any], Any] = jax.jit
        try:
            self.has_rules = not _is_plain(jax.make_jaxpr(values)(at))
            self._batched = jax.jit(jax.vmap(values))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            # f branches on its argument's values, which `grad` allows and `jit` does not.
            wrap = partial

        def differentiate(mode: Callable[[Any], Any]) -> Any:
            self._derivative = wrap(mode(f) if order == 1 else mode(mode(f)))
            return self._derivative(at)

        try:
            layout = differentiate(jax.jacrev)
        except ValueError:
            # A `custom_vjp` has reverse mode only, and a `while_loop` forward mode only.
            layout = differentiate(jax.jacfwd)

        blocks = jax.tree.leaves_with_path(layout)
        self._layout: Any = jax.tree.structure(layout)
        self._paths = [path for path, _ in blocks]
        self._shapes = [np.shape(block) for _, block in blocks]
        self.max_ndim = max(map(len, self._shapes))
        self.eps = max(_epsilon(jnp.result_type(v)) for v in self.leaves + outputs)

        # The place in the dense derivative of each entry of each block, in the pytree's order.
        inputs = _ranges(self.leaves)
        places = _ranges(outputs)
        self.shape = (sum(map(len, places)), *[self.origin.size] * order)
        for _ in range(order):
            places = [np.add.outer(a * self.origin.size, b).ravel() for a in places for b in inputs]
        self._places = np.concatenate(places)

    def unflatten(self, z: Floats) -> Any:
        """The argument of f for a flat vector, or a batch of arguments for a matrix of them."""
        parts = zip(_ranges(self.leaves), self.leaves, strict=True)
        leaves = [
            z[..., at].reshape(z.shape[:-1] + leaf.shape).astype(leaf.dtype) for at, leaf in parts
        ]
        return jax.tree.unflatten(self._tree, jax.device_put(leaves))

    def values(self, points: Floats) -> Floats:
        """The flat value of f at each row of `points`."""
        if self._batched is None:
            return np.array([self._values(self.unflatten(z)) for z in points], np.float64)
        # A batch has one of two sizes, so that f compiles twice at most.
        size = min(BATCH, self.origin.size) if len(points) <= self.origin.size else BATCH
        batches = np.resize(points, (-(-len(points) // size), size, self.origin.size))
        results = [np.asarray(self._batched(self.unflatten(z)), np.float64) for z in batches]
        return np.concatenate(results)[: len(points)]

    def derivative(self, z: Floats) -> Floats:
        """The derivative by automatic differentiation."""
        return self._dense(jax.tree.leaves(self._derivative(self.unflatten(z))))

    def read_claim(self, claimed: Callable[[Any], Any], z: Floats) -> Floats:
        """The claimed derivative, checked for its layout. A coarser dtype in it coarsens `eps`."""
        with np.errstate(all="ignore"):
            claim = claimed(self.unflatten(z))
        try:
            blocks = [
                read_table(b, "claimed(at)").values for b in self._layout.flatten_up_to(claim)
            ]
        except ValueError as error:
            raise ValueError(
                f"claimed(at) must have the structure {self._layout}: {error}"
            ) from None
        for block, path, shape in zip(blocks, self._paths, self._shapes, strict=True):
            if block.shape != shape:
                slip = " It may be transposed." if sorted(block.shape) == sorted(shape) else ""
                raise ValueError(
                    f"claimed(at){jax.tree_util.keystr(path)} must have shape {shape}, with the "
                    f"axes of f's value before those of `at`, not {block.shape}.{slip}"
                )
            if jnp.issubdtype(block.dtype, jnp.floating):
                self.eps = max(self.eps, _epsilon(block.dtype))
        return self._dense(blocks)

    def compare(self, claimed: Callable[[Any], Any], points: Floats) -> tuple[Floats, Floats]:
        """The true and the claimed derivatives, with the two leading axes of `points`."""
        truths = [[self.derivative(z) for z in cluster] for cluster in points]
        claims = [[self.read_claim(claimed, z) for z in cluster] for cluster in points]
        return np.array(truths), np.array(claims)

    def units(self, steps: Floats) -> Floats:
        """What turns each derivative of an output into a change of it, so that they compare."""
        return steps if len(self.shape) == 2 else np.outer(steps, steps)

    def largest_change(self, truths: Floats, steps: Floats) -> Floats:
        """At each point, the derivative that changes an output most, in the units of each entry."""
        changes = np.abs(truths).max(axis=1) * self.units(steps)
        largest: Floats = changes.max(axis=tuple(range(2, changes.ndim)), keepdims=True)
        return largest / self.units(steps)

    def index(self, place: int) -> tuple[Hashable, ...]:
        """The keys and indices, in the claimed derivative, of a place in the dense one."""
        for path, places in zip(self._paths, self._split(self._places), strict=True):
            for index in np.argwhere(places == place):
                return (*map(_key, path), *map(int, index))
        raise IndexError(place)

    def swap_axes(self, dense: Floats, i: int, j: int) -> Floats:
        """Swap two axes in every block that keeps its shape by it."""
        return self._dense(
            [
                b.swapaxes(i, j) if b.ndim > j and b.shape[i] == b.shape[j] else b
                for b in self._split(dense.ravel()[self._places])
            ]
        )

    def _dense(self, blocks: list[Any]) -> Floats:
        dense = np.empty(self.shape)
        dense.flat[self._places] = _flatten(blocks)
        return dense

    def _split(self, flat: NDArray[Any]) -> list[NDArray[Any]]:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes])
        return list(map(np.reshape, np.split(flat, ends[:-1]), self._shapes))


def choose_steps(space: Space) -> Floats:
    """A step for each entry, away from zero, such that all move f by about as much.

    A step relative to the entry is no use where that is zero or mere rounding, so each is found, by
    bisection of its exponent, to move f as much as the most effective relative step does.
    """
    z = space.origin
    centre = space.values(z[None])[0]

    def changes(steps: Floats) -> Floats:
        moves = []
        for entries in np.split(np.arange(len(z)), range(BATCH, len(z), BATCH)):
            points = np.tile(z, (len(entries), 1))
            points[np.arange(len(entries)), entries] += (_outward(z) * steps)[entries]
            moves.append(np.abs(space.values(points) - centre))
        return np.concatenate(moves)

    def finite(values: Floats) -> Floats:
        return np.where(np.isfinite(values), values, 0)

    formats = [np.finfo(leaf.dtype) for leaf in space.leaves for _ in range(leaf.size)]
    top, digits = np.array([(info.maxexp - 4, info.nmant - 4) for info in formats]).T
    base = np.where(z == 0, 1, np.abs(z))
    bottom, top = np.where(z == 0, -top, -digits), top - np.frexp(base)[1]

    with np.errstate(all="ignore"):
        # At a stationary point a relative step moves f by the order of its square.
        target = np.maximum(finite(changes(STEP * np.abs(z))).max(axis=0), STEP**2 * np.abs(centre))
        target[target == 0] = 1
        # Where f is bounded along an entry, a step may use only a small part of its range.
        far = [changes(np.ldexp(base, top // part)) for part in (1, 2, 4)]
        extent = np.fmax.reduce(far)
        target = np.fmin(target, np.where(extent > 0, STEP * extent, np.inf))

        low, high = bottom, top
        while (high - low > 1).any():
            middle = (low + high) // 2
            step = np.ldexp(base, middle)
            # Two steps out of ratio, lest one land on a whole number of f's periods.
            within = (np.maximum(changes(step), changes(step / np.sqrt(3))) <= target).all(axis=1)
            low, high = np.where(within, middle, low), np.where(within, high, middle)
        # An entry that moves f at every scale, or at none, keeps the relative step.
        steps = np.where((bottom < low) & (high < top), np.ldexp(base, low), STEP * base)

        # So does one that moves f only when it is large enough to round the others away. Over a
        # short stretch at that size f is flat or erratic, where any true effect is nearly linear.
        if (huge := steps * space.eps**0.25 > base).any():
            rises = np.diff(
                [changes(steps * (1 + i * STEP**2 / np.sqrt(3))) for i in range(6)], axis=0
            )
            idle = (np.ptp(rises, axis=0) >= np.abs(rises).max(axis=0) / 2).all(axis=1)
            steps = np.where(huge & idle, STEP * base, steps)
        return steps


def probe_points(space: Space, steps: Floats) -> Floats:
    """`at` and then points around it, each followed by a few floats next to it.

    No entry changes its sign, and a symmetric matrix stays symmetric, since derivations assume so.
    """
    z, random = space.origin, np.random.default_rng(0)
    moves = _outward(z) * steps * random.uniform(0.25, 1, (PROBES, len(z)))
    jitter = JITTER * space.eps * random.uniform(-1, 1, (PROBES + 1, NEIGHBOURS, len(z)))
    jitter[:, 0] = 0
    moves, jitter = moves[:, space.mirror], jitter[..., space.mirror]

    # Together the steps may leave a domain that none leaves alone.
    for move in moves:
        for _ in range(PROBE_HALVINGS):
            if np.isfinite(space.values((z + move)[None])).all():
                break
            move /= 2
    points: Floats = np.vstack([z, z + moves])[:, None, :] * (1 + jitter)
    return points


def _mirror(leaves: list[Any]) -> NDArray[np.intp]:
    return np.concatenate(
        [
            np.minimum(entries, entries.reshape(leaf.shape).T.ravel())
            if leaf.ndim == 2 and np.array_equal(leaf, leaf.T)
            else entries
            for entries, leaf in zip(_ranges(leaves), leaves, strict=True)
        ]
    )


def _is_plain(program: Any) -> bool:
    """Whether a traced program, with the programs that it calls, has only `_PLAIN` operations."""
    return all(
        step.primitive.name in _PLAIN and all(map(_is_plain, jax.tree.leaves(step.params)))
        for step in getattr(program, "eqns", ())
    )


def _outward(z: Floats) -> Floats:
    return np.where(z < 0, -1.0, 1.0)


def _is_number_list(node: object) -> bool:
    return isinstance(node, list) and all(
        isinstance(item, int | float | np.number) or _is_number_list(item) for item in node
    )


def _read_leaf(leaf: object) -> NDArray[Any]:
    table = read_table(leaf, "at")
    if is_traced(table.values):
        raise TypeError(_TRACED)
    return np.asarray(as_float(table, float_dtype(table.values)))


def _flatten(arrays: list[Any]) -> Floats:
    return np.concatenate([np.zeros(0), *(np.asarray(a, np.float64).ravel() for a in arrays)])


def _ranges(arrays: list[Any]) -> list[NDArray[np.intp]]:
    """The positions of each array's entries in the flat vector of them all."""
    ends = np.cumsum([np.size(a) for a in arrays])
    return np.split(np.arange(ends[-1]), ends[:-1])


def _key(entry: object) -> Hashable:
    """The dictionary key, position or attribute name in one step of a pytree path."""
    key: Hashable = next(getattr(entry, a) for a in ("key", "idx", "name") if hasattr(entry, a))
    return key


def _epsilon(dtype: np.dtype[Any]) -> float:
    """JAX's `finfo` knows bfloat16, which NumPy's does not."""
    return float(jnp.finfo(dtype).eps)  # type: ignore[no-untyped-call]
