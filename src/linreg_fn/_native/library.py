"""Choosing a build of the native engine, and telling XLA of it."""

import os
import sysconfig
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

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
        obstacle = " ".join(str(error).split()).rstrip(".")
        if isinstance(error, ModuleNotFoundError):
            obstacle = f"it was not built, as {_why_not_built()}"
        if wanted is None:
            return Library("portable", obstacle=obstacle)
        raise RuntimeError(
            f"LINREG_FN_ENGINE asks for {wanted}, which cannot run: {obstacle}. Unset it to get "
            "the best engine that can."
        ) from error


def _load_native(wanted: str | None) -> Library:
    # Even importing a build may run instructions that the processor lacks, so ask the plainest.
    runnable = import_module(f"{__package__}._baseline").instruction_sets()
    if wanted not in (None, *runnable):
        raise RuntimeError(f"this processor runs only {' and '.join(runnable)}")
    for name in [wanted] if wanted else runnable:
        with suppress(ModuleNotFoundError):
            module = import_module(f"{__package__}._{name}")
            _register(module.handler())
            return Library(name, module)
    raise RuntimeError("it is not among the engines that were built")


def _register(handler: object) -> None:
    """Tell XLA of the handler, or raise if XLA refuses it.

    XLA takes a handler whose version of the FFI is about a year old at most, and no newer than its
    own. JAX only queues a handler until its backend starts, where a refusal would fail that start
    for good. So XLA is first asked directly, by a private name, since no public one does that.
    """
    try:
        ask: Any = import_module("jaxlib._jax").register_custom_call_target
    except (ImportError, AttributeError):
        ask = None
    try:
        with suppress(TypeError):  # There is no such function, or it takes other arguments.
            ask(f"{TARGET}_trial", handler, "cpu", 1)
        jax.ffi.register_ffi_target(TARGET, handler, platform="cpu")
    except (RuntimeError, ValueError) as error:
        raise RuntimeError(
            f"the XLA of JAX {jax.__version__} refuses it, until the package is built again or "
            f"upgraded: {error}"
        ) from error


def _why_not_built() -> str:
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "this Python is free-threaded, and so lacks the stable ABI that the engine uses"
    try:
        return str(import_module(f"{__package__}._obstacle").REASON)  # From attempt.cmake.
    except ImportError:
        return (
            "this copy was not installed by pip, or CMake could not run then. It takes CMake and "
            "a C++17 compiler"
        )


LIBRARY = load(os.environ.get("LINREG_FN_ENGINE") or None)
