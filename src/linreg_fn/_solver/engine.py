"""Which engine computes values on a CPU."""

import logging
from functools import cache

import jax

from linreg_fn._solver.native import LIBRARY


def engine() -> str:
    """The engine that fits on a CPU: `"avx512"`, `"avx2"`, `"baseline"` or `"portable"`.

    The first three are builds of the native engine, in C++, and importing the package picks the
    best that the processor can run. The portable engine is JAX alone. It gives the same answers
    more slowly, and serves GPUs, TPUs, `jax.export` and installs that found no compiler.

    To choose one, set the environment variable `LINREG_FN_ENGINE` before the import. An engine that
    cannot run is then an error.

    Examples:
        >>> from linreg_fn import engine
        >>> engine() in ("avx512", "avx2", "baseline", "portable")
        True
    """
    return LIBRARY.name


@cache
def log_missing_engine() -> None:
    """Say why fits are slow, once, if a CPU has to do without the native engine."""
    if LIBRARY.obstacle and jax.default_backend() == "cpu":
        logging.getLogger("linreg_fn").warning(
            "linreg_fn is on its slower portable engine, as the native one cannot run: %s.",
            LIBRARY.obstacle,
        )
