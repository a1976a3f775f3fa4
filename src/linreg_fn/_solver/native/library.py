"""Choosing a build of the native engine, and telling XLA of it."""

import os
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import jax

ENGINES = ("avx512", "avx2", "baseline", "portable")
TARGET = "linreg_fn_kernel"


class Library(NamedTuple):
    """The engine in use.

    Attributes:
        name: One of `ENGINES`.
        module: Its extension module, or None for the portable engine.
        obstacle: Why no native engine runs, unless the user asked for none.
    """

    name: str
    module: ModuleType | None = None
    obstacle: str | None = None


def load(wanted: str | None) -> Library:
    """The `wanted` engine, or for None the best that this machine can run."""
    if wanted not in (None, *ENGINES):
        raise ValueError(f"LINREG_FN_ENGINE must be one of {', '.join(ENGINES)}, not {wanted!r}.")
    if wanted == "portable":
        return Library(wanted)
    try:
        return _load_native(wanted)
    except (ImportError, RuntimeError) as error:
        obstacle = " ".join(str(error).split())
        if isinstance(error, ModuleNotFoundError):
            obstacle = "it was not built, which takes a C++17 compiler at the time of installing"
        if wanted is None:
            return Library("portable", obstacle=obstacle)
        raise RuntimeError(
            f"LINREG_FN_ENGINE asks for {wanted}, which cannot run: {obstacle}. Unset it to get "
            "the best engine that can."
        ) from error


def _load_native(wanted: str | None) -> Library:
    # Even importing a build may run instructions that the processor lacks, so ask the plainest.
    runnable = import_module(f"{__package__}._baseline").instruction_sets()
    name = wanted or runnable[0]
    if name not in runnable:
        raise RuntimeError(f"this processor runs only {' and '.join(runnable)}")
    module = import_module(f"{__package__}._{name}")
    jax.ffi.register_ffi_target(TARGET, module.handler(), platform="cpu")
    return Library(name, module)


LIBRARY = load(os.environ.get("LINREG_FN_ENGINE") or None)
