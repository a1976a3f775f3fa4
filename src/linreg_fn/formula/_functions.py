"""The functions that a formula's code can call: formulaic's transforms, and some of R's."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import TRANSFORMS, C
from formulaic.transforms.contrasts import ContrastsState, CustomContrasts, TreatmentContrasts
from formulaic.utils.stateful_transforms import stateful_transform

from linreg_fn.formula._frames import listed

State = dict[str, Any]
"""What one factor has learnt from the rows of a fit, such as a mean or knots."""


def _categorical(data: Any, *options: Any, levels: Iterable[Any] | None = None, **more: Any) -> Any:
    """formulaic's `C`, which would count a label that `levels` omits as the first level."""
    if levels is not None:
        levels = list(levels)
        found = pd.Series(data).dropna().drop_duplicates().tolist()
        if omitted := [label for label in found if label not in levels]:
            raise ValueError(f"levels lacks {listed(omitted)}")
    return C(data, *options, levels=levels, **more)


def indicators(data: Any, var: Any = None, ref: Any = None, keep: Any = None, *, name: str) -> Any:
    """fixest's `i`, as the categories alone. `var` is a further factor of the same term.

    Without `ref` or `keep`, the first level is a baseline wherever the other terms call for one.
    """
    if var is not None and (np.ndim(var) != 1 or var.dtype.kind not in "biuf"):
        raise ValueError(
            "the second argument of i must be a column of numbers. Write i(t, ref=5) for a "
            "baseline, and i(a):i(b) for two sets of categories"
        )

    spans = ref is None and keep is None

    def encode(values: Any, reduced_rank: bool, encoder_state: State, **_: Any) -> Any:
        levels, codes = values.cat.categories.tolist(), values.cat.codes.to_numpy()
        wanted = levels[reduced_rank:] if keep is None else _among(levels, keep, "keep")
        baselines = [] if ref is None else _among(levels, ref, "ref")
        kept = [at for at, level in enumerate(levels) if level in wanted and level not in baselines]
        if not kept:
            raise ValueError(f"no level of {name!r} is left beside the baseline")
        # As `C` records its coding.
        coding = (
            TreatmentContrasts()
            if spans
            else CustomContrasts(np.equal.outer(range(len(levels)), kept))
        )
        encoder_state["contrasts"] = ContrastsState(coding, levels)
        columns = {f"::{_as_in_r(levels[at])}": (codes == at).astype(np.float64) for at in kept}
        return FactorValues(columns, format=name.replace("{", "{{").replace("}", "}}") + "{field}")

    encoder: Any = encode
    return FactorValues(data, kind="categorical", spans_intercept=spans, encoder=encoder)


def _among(levels: list[Any], chosen: Any, option: str) -> list[Any]:
    if chosen is True and not isinstance(levels[0], bool):  # As in fixest.
        return levels[:1]
    wanted = list(chosen) if np.ndim(chosen) else [chosen]
    if isinstance(levels[0], pd.Timestamp):
        wanted = [pd.Timestamp(label, tz=levels[0].tz) for label in wanted]
    if absent := [label for label in wanted if label not in levels]:
        raise ValueError(
            f"{option} has {listed(absent)}, which no row that is used has. The levels are "
            f"{listed(levels)}"
        )
    return wanted


def _as_in_r(level: object) -> object:
    if isinstance(level, pd.Timestamp) and level == level.normalize():
        return level.date()
    return int(level) if isinstance(level, float) and level.is_integer() else level


def _learning_from_finite(transform: Callable[..., Any]) -> Callable[..., Any]:
    """A transform of formulaic's, which would spread the NaN of one `log(x)` over every row."""

    def apply(data: Any, *options: Any, _state: State, **more: Any) -> Any:
        if not _state:
            values = np.asarray(data, np.float64)
            finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
            transform(values[finite] if finite.any() else values, *options, _state=_state, **more)
        return transform(data, *options, _state=_state, **more)

    return stateful_transform(apply)


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _exp10(x: Any) -> Any:
    return 10.0**x


MODULES = ("np", "contr")
_LEARNING = ("center", "scale", "standardize", "cr", "cs", "cc")

# formulaic's own exp10 is x¹⁰, and its lag goes by position.
SCOPE: dict[str, Any] = {name: value for name, value in TRANSFORMS.items() if name != "lag"}
SCOPE |= {"C": _categorical, "i": indicators, "offset": SCOPE["I"], "log": _log, "exp10": _exp10}
SCOPE |= {name: getattr(np, name) for name in ("sqrt", "log1p", "sin", "cos")}
SCOPE |= {name: _learning_from_finite(SCOPE[name]) for name in _LEARNING}

RELEASED_SCOPE = SCOPE | {name: TRANSFORMS[name] for name in ("lag", "log")}
"""What the code of a model that a release pickled was fitted with."""
