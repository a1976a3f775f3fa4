"""The platform that code is being traced for, which in an exported program is not this one.

A kernel's portable twin is traced once for each platform, and may ask which. JAX's caches do not
know of this, so a function that asks must not be under a `jit` of its own inside the twin.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax

# These compute in float64. A TPU only emulates it, and other platforms may lack it.
FLOAT64_PLATFORMS: tuple[str, ...] = ("cpu", "gpu")

_PLATFORM: ContextVar[str | None] = ContextVar("platform", default=None)


def platform() -> str:
    """`"cpu"`, `"gpu"` or another name. Outside a twin it is that of JAX's default backend."""
    return _PLATFORM.get() or jax.default_backend()


def has_float64() -> bool:
    """Whether this is a twin on a platform that has float64. It may then use that with x64 off."""
    return _PLATFORM.get() in FLOAT64_PLATFORMS


@contextmanager
def tracing_for(name: str) -> Iterator[None]:
    """Trace or lower a twin. The caller's own arrays and configuration stay as they are."""
    token = _PLATFORM.set(name)
    try:
        with jax.enable_x64(has_float64() or jax.enable_x64.value):
            yield
    finally:
        _PLATFORM.reset(token)
