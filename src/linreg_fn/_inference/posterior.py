"""The posterior of a fit whose penalty is read as a Gaussian prior, and the evidence for that."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from linreg_fn._data.arguments import read_features
from linreg_fn._data.display import show_numbers
from linreg_fn._data.rows import Rows
from linreg_fn._data.status import Status
from linreg_fn._data.table import ArrayLike
from linreg_fn._inference import arguments
from linreg_fn._inference.spread import Spread, spread_of
from linreg_fn._inference.terms import by_output, for_each_output, outputs_of, with_outputs
from linreg_fn._runtime.dispatch import at_once
from linreg_fn._runtime.linalg import epsilon, matmul, norm, power_of_two, reciprocal, root
from linreg_fn._runtime.namespace import invalidate, only, xp, zero_unless
from linreg_fn._runtime.placement import check_room, fetched, is_traced, unsplit
from linreg_fn._runtime.records import register_record
from linreg_fn._runtime.triangle import triangle_of_rows
from linreg_fn._solver.fit import Fit, check_single, geometry, has_decayed
from linreg_fn._solver.least_squares import least_squares

# The solver takes a singular value of a few eps for zero, and those of differences rise by factors
# below 4. So a rank is sure if the least value that it keeps is above this many eps.
_GAP = 32
# Rounding of this size beside the least singular value adds about its square to a log det.
_MOST_NOISE = 1 / 4
# One pass gives 0 for a residual norm below some tens of eps times the terms that cancel in it.
_RESOLUTION = 64

_MESSAGES = {
    "lacks": (
        "model is penalised, but was stored by a release that did not keep its ridge, which the "
        "posterior needs. Fit it again."
    ),
    "improper": (
        "The posterior is improper: neither the data nor the penalty determine every term. "
        "model.estimable shows which are open. Give those a ridge, or leave them out. If the "
        "penalty or the data are lost in the rounding of the other, bring the two closer."
    ),
    "heavy": (
        "The weights of model sum past the range of its dtype. Divide them and any ridge by a "
        "constant, and any penalty by its root."
    ),
    "decayed": (
        "The rows of model have decayed, so they say nothing sure of the noise. Pass its standard "
        "deviation as sigma=."
    ),
    "unresolved": (
        "Rounding hides the weakest directions of the penalty, or the misfit of the data beside "
        "the penalty. Use float64, fewer knots, a lower order of differences or strengths that "
        "are closer. With sigma=, only the evidence is lacking."
    ),
    "no rows": (
        "model has no rows beyond those that its unpenalised terms take, which leaves nothing from "
        "which to estimate the noise. Pass its standard deviation as sigma=."
    ),
}


@register_record
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Posterior:
    """The normal distribution of a fit's terms, given the data and σ. It is a pytree.

    There are q terms, the intercept first if one was fitted. With several outputs every result but
    `effective_df` gains a trailing axis. A masked term is exactly 0.

    Attributes:
        mean: `(q,)`, the intercept and the coefficients of the fit.
        stderr: `(q,)`, their standard deviations.
        sigma: The standard deviation of the noise, as given or estimated.
        log_evidence: The log density of y, with the terms integrated out. NaN under decay, or where
            rounding hides the weakest directions of the penalty or its least value.
        effective_df: tr (XᵀWX + S)⁻¹XᵀWX, the number of terms that the data determine in effect.
    """

    mean: Array
    stderr: Array
    sigma: Array
    log_evidence: Array
    effective_df: Array
    _model: Fit
    _spread: Spread

    def covariance(self) -> Array:
        """σ²(XᵀWX + S)⁻¹, of shape `(q, q)`. Nothing else forms such a matrix of a wide fit."""
        unnamed = self._single("covariance")
        arguments.check_room_for_covariance(self._model)
        return _covariance(unnamed)

    def sample(self, key: Array, shape: int | Sequence[int] = ()) -> Array:
        """Independent draws of the terms, of shape `(*shape, q)`, from a key of `jax.random`."""
        unnamed, dtype = self._single("sample"), arguments.dtype_of(self._model)
        lengths = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        size = self._spread.size + int(geometry(self._model).has_intercept)
        layout = (*lengths, *outputs_of(self._model), size), dtype
        check_room(layout)
        return _sample(unnamed, jax.random.normal(key, *layout))

    def predict(self, x: ArrayLike) -> tuple[Array, Array]:
        """The mean and the standard deviation of intercept + x·coef, shaped as by `predict`.

        They leave out the noise of a new observation, whose variance is σ² over its weight.
        """
        unnamed, model = self._single("predict"), self._model
        rows = unsplit(read_features(x, model.coef, model.feature_names))
        check_room(*2 * [(rows.shape[:-1] + outputs_of(model), rows.dtype)])
        return _predict(unnamed, rows)

    def __repr__(self) -> str:
        names = "mean", "stderr", "sigma", "log_evidence", "effective_df"
        return f"Posterior({', '.join(f'{a}={show_numbers(getattr(self, a))}' for a in names)})"

    def _single(self, method: str) -> "Posterior":
        if batch := np.shape(self.effective_df):
            raise ValueError(
                f"{method} is for one Posterior, but this is a batch of shape {batch}. Map over "
                f"it, as in jax.vmap(lambda one: one.{method}(...))(batch)."
            )
        return replace(self, _model=arguments.unnamed(self._model))


def posterior(model: Fit, *, sigma: ArrayLike | None = None) -> Posterior:
    """The posterior of the terms, if the penalty of `model` is a Gaussian prior.

    For S = diag(ridge) + DᵀD, the prior has the precision S/σ², and is flat where S is zero, as it
    is for the intercept. The posterior is then normal about the fit, with the covariance
    σ²(XᵀWX + S)⁻¹. `log_evidence` is the negated criterion of REML, and its gradient can choose the
    penalty.

    Args:
        model: A fit by least squares or `fit_gls`, with any `ridge` and `penalty` or none.
        sigma: The standard deviation of the noise in a row of weight 1, or one for each output. By
            default it is the one of most evidence. Decayed rows need it.

    Raises:
        ValueError: If the posterior is improper, or `sigma` is needed; a traced call gives NaN. Or
            if `model` is by the lasso, within bounds, or has fixed effects or instruments.

    Examples:
        >>> from linreg_fn import fit, posterior
        >>> belief = posterior(fit([0, 1, 2, 3, 4], [1, 3, 2, 3, 5], ridge=1.0), sigma=1.0)
        >>> mean, stderr = belief.predict([2.0])
        >>> print(f"{mean[0]:.1f} ± {stderr[0]:.3f}, df = {belief.effective_df:.2f}")
        2.8 ± 0.447, df = 1.91
    """
    check_single(model, "posterior")
    if not (estimator := geometry(model).estimator).has_posterior:
        raise ValueError(
            f"posterior is not defined for a fit by the estimator {estimator.name!r}. It takes "
            "those of fit, solve and fit_gls, with a ridge or a penalty or neither."
        )
    known = arguments.read_sigma(sigma, model)
    if not is_traced(model) and np.asarray(model.status) > Status.EMPTY:
        raise ValueError(f"model has status {Status(int(model.status)).name}, and no posterior.")
    result, faults = _posterior(arguments.unnamed(model), known)
    arguments.refuse(faults, _MESSAGES, result)
    return replace(result, _model=model)


class _Prior(NamedTuple):
    """What the evidence needs of the prior.

    Attributes:
        nullity: That of S.
        log_det: log det⁺S.
        least: The least value of the penalty alone, over a unit².
        unsure: Whether rounding may have decided the first two.
    """

    nullity: Float[Array, ""]
    log_det: Float[Array, ""]
    least: Float[Array, " k"] | float
    unsure: Bool[Array, ""]


@at_once
def _posterior(model: Fit, given: Array | None) -> tuple[Posterior, dict[str, Bool[Array, ""]]]:
    kept, (spread, log_det, fitted) = geometry(model), spread_of(model)
    assert kept.ridge is not None
    unit, decayed = power_of_two(by_output(model, kept.y_norm)), has_decayed(model)
    prior, has_penalty = _prior(model, kept.ridge, unit), (kept.ridge > 0).any()
    if kept.penalty is not None:
        fitted -= xp.square(spread.sources(kept.penalty.matrix)).sum()
        decayed, has_penalty = kept.penalty.decayed, kept.penalised
    terms, lengths = by_output(model, model.coef), spread.lengths()
    if kept.has_intercept:
        terms = xp.vstack([by_output(model, model.intercept)[None], terms])
        lengths = xp.append(norm(_sources(model, spread, -kept.x_mean[None]), axis=1), lengths)
        log_det, fitted = log_det - 2 * xp.log(_of_mean(model)), fitted + 1

    df, least = model.n_obs - prior.nullity, _objective(model, kept.ridge, unit) - prior.least
    least = xp.where(least < 0, 0, least)
    sigma = unit * root(least / xp.where(df > 0, df, 1))
    sigma = sigma if given is None else for_each_output(model, given)
    # `least` is a difference, which must keep half its digits.
    rounding = epsilon(unit) * prior.least + _hidden_rss(model, unit)
    cancels = rounding > epsilon(unit) ** 0.5 * (least + xp.square(sigma / unit))
    unresolved, safe = prior.unsure | cancels.any(), xp.where(sigma > 0, sigma, 1)
    misfit = df * (math.log(2 * math.pi) + 2 * xp.log(safe)) + least * xp.square(unit / safe)
    evidence = xp.where(
        sigma > 0, (kept.log_weight_sum + prior.log_det - log_det - misfit) / 2, np.inf
    )

    faults = {
        "lacks": kept.penalised & ~has_penalty,
        "improper": ~_is_proper(model, kept.ridge),
        "heavy": xp.isinf(kept.weight_sum),
        "decayed": decayed & (given is None),
        "unresolved": unresolved & (given is None),
        "no rows": (df <= 0) & (given is None),
    }
    bad = xp.stack([*faults.values(), ~(sigma >= 0).all()]).any()
    fields = {
        "mean": terms,
        "stderr": xp.outer(lengths, sigma),
        "sigma": sigma,
        "log_evidence": only(evidence, ~(decayed | unresolved)),
    }
    result = Posterior(
        **{name: with_outputs(model, invalidate(value, bad)) for name, value in fields.items()},
        effective_df=invalidate(fitted, bad),
        _model=model,
        _spread=spread,
    )
    return result, faults


def _is_proper(model: Fit, ridge: Float[Array, " p"]) -> Bool[Array, ""]:
    """Without data that takes a proper prior, and so no intercept."""
    kept, empty = geometry(model), model.status == Status.EMPTY.value
    gone = kept.mean_decay < np.finfo(ridge.dtype).tiny
    negligible = kept.x_norm * np.finfo(ridge.dtype).tiny ** 0.5 <= root(epsilon(ridge) * ridge)
    determined = xp.where(gone, (ridge > 0) & negligible, model.estimable) | ~kept.columns
    usable = (model.status == Status.OK.value) | empty
    proper: Array = usable & determined.all() & ~((empty | gone) & kept.has_intercept)
    return proper


def _prior(model: Fit, ridge: Float[Array, " p"], unit: Float[Array, " k"]) -> _Prior:
    """The null space of S is that of D in the features that have no ridge.

    Let the rows of F span the rest of those, and let E be D·Λ^−½ in the other features. Then
    det⁺S = det Λ · det([DFᵀ, E]ᵀ[DFᵀ, E] + diag(0, I)) / det FFᵀ.
    """
    kept, least = geometry(model), _least_penalty(model, ridge, unit)
    flat = kept.columns & (ridge == 0)
    nullity = flat.sum().astype(ridge.dtype) + int(kept.has_intercept)
    log_det = xp.log(xp.where(ridge > 0, ridge, 1)).sum()
    if kept.penalty is None or not kept.penalty.matrix.size:
        return _Prior(nullity, log_det, least, xp.zeros_like(nullity, bool))
    d = kept.penalty.matrix
    f, rank, unsure = _row_space(d, flat)
    spare = (f == 0).all(axis=1).astype(f.dtype)
    spanned, e = matmul(d, f.T), d * reciprocal(root(ridge))[None]
    if len(d) > len(ridge):
        spanned, diagonal = xp.hstack([spanned, e]), xp.append(spare, xp.ones_like(ridge))
    else:  # Eliminating E by I + EEᵀ forms no p×p matrix.
        of_ridged = triangle_of_rows(e.T, xp.ones_like(e[:, 0]))
        spanned, diagonal = matmul(of_ridged.whitener, spanned), spare
        log_det += of_ridged.log_det
        unsure |= _condition(of_ridged.whitener, norm(e.T)) * epsilon(d) > _MOST_NOISE
    found = triangle_of_rows(spanned, diagonal)
    log_det += found.log_det - triangle_of_rows(f.T, spare).log_det
    # Strong rows that depend on each other leave their rounding, where only weak ones should count.
    is_noisy = _condition(found.whitener, norm(spanned)) * epsilon(d) > _MOST_NOISE
    unsure |= is_noisy & (rank < (d != 0).any(axis=1).sum(dtype=np.int32))
    return _Prior(nullity - rank.astype(nullity.dtype), log_det, least, unsure)


def _row_space(d: Float[Array, "r p"], columns: Bool[Array, " p"]) -> tuple[Array, Array, Array]:
    """Rows that span those of D in these columns, their rank, and whether that is in doubt.

    Each row is judged at its own size, so that a weak penalty does not pass for the rounding of a
    strong one.
    """
    size = zero_unless(xp.abs(d), columns[None])
    scale = power_of_two((size / power_of_two(size.max(axis=0))[None]).max(axis=1))
    rows = Rows(d / scale[:, None], xp.zeros_like(d[:, :1]), columns=columns)
    alone = fetched(least_squares(rows, intercept=False))
    kept, most = geometry(alone), xp.minimum(*((size > 0).any(axis=a).sum() for a in (0, 1)))
    is_close = _condition(kept.whitener, kept.x_norm) * epsilon(d) > 1 / _GAP
    return kept.whitener, alone.rank, (alone.rank < most.astype(np.int32)) & is_close


def _condition(whitener: Float[Array, "m c"], norms: Float[Array, " c"]) -> Float[Array, ""]:
    """The norm of the pseudoinverse of columns with these norms, once they are scaled to 1."""
    return norm(norm(whitener) * norms)


def _least_penalty(model: Fit, ridge: Array, unit: Array) -> Array | float:
    penalty = geometry(model).penalty
    if penalty is None or penalty.target is None:
        return 0.0
    rows = Rows(penalty.matrix, by_output(model, penalty.target), columns=geometry(model).columns)
    return _objective(fetched(least_squares(rows, ridge, intercept=False)), ridge, unit)


def _objective(model: Fit, ridge: Float[Array, " p"], unit: Array) -> Float[Array, " k"]:
    """The least penalised sum of squares over unit². The residual norm has the penalty's rows."""
    coef = by_output(model, model.coef) / unit[None]
    residual = by_output(model, geometry(model).residual_norm) / unit
    return residual * residual + (ridge[:, None] * coef * coef).sum(axis=0)


def _hidden_rss(model: Fit, unit: Float[Array, " k"]) -> Float[Array, " k"] | float:
    """What an rss of 0 may stand for, over unit². Beside a strong D, that is all of the misfit."""
    if (kept := geometry(model)).penalty is None:
        return 0.0
    size = (kept.x_norm[:, None] * xp.abs(by_output(model, model.coef) / unit[None])).sum(axis=0)
    is_zero = kept.penalised & (by_output(model, kept.residual_norm) == 0)
    return xp.where(is_zero, xp.square(_RESOLUTION * epsilon(unit) * size), 0)


def _of_mean(model: Fit) -> Float[Array, ""]:
    """The deviation of ȳ over σ. It is independent of the coefficients."""
    return reciprocal(root(geometry(model).weight_sum) * root(geometry(model).mean_decay))


def _sources(model: Fit, spread: Spread, centred: Float[Array, "c p"]) -> Float[Array, "c s"]:
    """Those of ȳ + centred·coef, or without an intercept of centred·coef."""
    sources = spread.sources(centred)
    if not geometry(model).has_intercept:
        return sources
    return xp.hstack([xp.broadcast_to(_of_mean(model), (len(centred), 1)), sources])


def _terms(model: Fit, spread: Spread, sources: Float[Array, "c s"]) -> Float[Array, "c q"]:
    """What these values of the sources add to the terms."""
    if not geometry(model).has_intercept:
        return spread.coefficients(sources)
    coef = spread.coefficients(sources[:, 1:])
    intercept = sources[:, 0] * _of_mean(model) - matmul(coef, geometry(model).x_mean)
    return xp.hstack([intercept[:, None], coef])


@at_once
def _covariance(belief: Posterior) -> Array:
    model, spread, kept = belief._model, belief._spread, geometry(belief._model)
    sources = spread.sources(xp.diag(xp.ones_like(kept.x_mean)))
    if kept.has_intercept:
        of_intercept = _sources(model, spread, -kept.x_mean[None])
        sources = xp.vstack([of_intercept, xp.pad(sources, ((0, 0), (1, 0)))])

    def of_output(sigma: Array) -> Array:
        matrix = _terms(model, spread, sources * sigma) * sigma
        return matrix / 2 + matrix.T / 2

    return with_outputs(model, xp.stack(list(map(of_output, by_output(model, belief.sigma))), -1))


@at_once
def _sample(belief: Posterior, noise: Float[Array, "*draws s"]) -> Array:
    model, mean = belief._model, by_output(belief._model, belief.mean)
    *draws, size = noise.shape
    (q, k), count = mean.shape, math.prod(draws)
    moves = _terms(model, belief._spread, noise.reshape(count, size)).reshape(count // k, k, q)
    terms = mean[None] + moves.swapaxes(1, 2) * by_output(model, belief.sigma)[None, None]
    return terms.reshape(*draws[: len(draws) - len(outputs_of(model))], *belief.mean.shape)


@at_once
def _predict(belief: Posterior, x: Float[Array, "*n p"]) -> tuple[Array, Array]:
    model, kept = belief._model, geometry(belief._model)
    rows = zero_unless(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), kept.columns[None])
    live = xp.isfinite(rows).all(axis=1, keepdims=True)
    # Like `predict`, this answers in the precision of x where that is more than the model's.
    centred = zero_unless(rows - kept.x_mean.astype(x.dtype)[None], live)
    coef = by_output(model, belief.mean)[int(kept.has_intercept) :].astype(x.dtype)
    mean = by_output(model, kept.y_mean).astype(x.dtype)[None] + matmul(centred, coef)
    lengths = norm(_sources(model, belief._spread, centred.astype(kept.x_mean.dtype)), axis=1)
    stderr = xp.outer(lengths, by_output(model, belief.sigma)).astype(x.dtype)
    first, second = (
        only(a, live).reshape(x.shape[:-1] + outputs_of(model)) for a in (mean, stderr)
    )
    return first, second
