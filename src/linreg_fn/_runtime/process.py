"""When this process may call JAX: not after a fork of a running JAX, nor while Python exits."""

import atexit
import os
import sys
import threading
import time
import weakref
from pathlib import Path
from traceback import walk_stack
from types import FrameType

import jax

# Linux sets this bit of a process's flags at a fork, and clears it at an exec.
_FORKED_WITHOUT_EXEC = 0x40
# At exit, a thread that is outside JAX may be waiting for good, as for the next chunk of a stream.
_PATIENCE_SECONDS = 1.0

_forked = False
_used = False
_exiting_thread: int | None = None


def backend() -> str:
    """`jax.default_backend()`, after `enter_jax`."""
    enter_jax()
    return jax.default_backend()


def enter_jax() -> None:
    """Make sure that JAX can run. It comes before any other use of JAX in a call.

    Raises:
        RuntimeError: In a process that has inherited JAX's pools of threads without the threads,
            and so would wait for ever.
        SystemExit: In a daemon thread, once Python is exiting. It ends the thread quietly.
    """
    global _used
    if _forked:
        raise RuntimeError(
            "JAX cannot run in a process that was forked after JAX had started. Start the workers "
            'afresh, as multiprocessing.get_context("spawn").Pool() does, or use threads.'
        )
    if _exiting_thread is not None and _exiting_thread != threading.get_ident():
        raise SystemExit
    _used = True


def _has_jax_started() -> bool:
    """Any public way to ask would start it. Without the private one, only our own use counts."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", _used))


def _note_fork() -> None:
    global _forked, _exiting_thread
    _forked, _exiting_thread = _has_jax_started(), None


def _lost_its_threads() -> bool:
    """Whether this process was forked, and has none of the threads of XLA. Only Linux tells."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        tasks = list(Path("/proc/self/task").iterdir())
    except (OSError, IndexError, ValueError):
        return False
    return bool(flags & _FORKED_WITHOUT_EXEC) and not any(map(_is_of_xla, tasks))


def _is_of_xla(task: Path) -> bool:
    try:
        name = (task / "comm").read_bytes()
    except OSError:  # The thread has just ended.
        return False
    return name.startswith(b"tf_") or b"XLA" in name


def _let_daemons_leave_jax() -> None:
    """Wait for each daemon thread that is in a call of ours to end, or to be in a native kernel.

    Python is about to stop those threads where they are. In jaxlib, that aborts the process.
    """
    global _exiting_thread
    _exiting_thread, start = threading.get_ident(), time.monotonic()
    ours: set[int] = set()
    while not _forked:
        stacks = {thread: _places(frame) for thread, frame in sys._current_frames().items()}
        del stacks[_exiting_thread]
        ours.update(thread for thread, stack in stacks.items() if _is_in("linreg_fn", stack))
        patient = time.monotonic() < start + _PATIENCE_SECONDS
        if not any(_must_wait(stacks[thread], patient=patient) for thread in ours & stacks.keys()):
            return
        time.sleep(0.01)


def _places(innermost: FrameType) -> list[str]:
    frames = (frame for frame, _ in walk_stack(innermost))
    return [f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" for frame in frames]


def _is_in(package: str, stack: list[str]) -> bool:
    return any(place.startswith(f"{package}.") for place in stack)


def _must_wait(stack: list[str], *, patient: bool) -> bool:
    # `compiled` enters jaxlib with no frame of JAX.
    in_jax = _is_in("jax", stack) or stack[0] == "linreg_fn._runtime.dispatch.compiled"
    return in_jax or (patient and stack[0] != "linreg_fn._native.call.call")


# The fork may have come before this import.
_forked = _has_jax_started() and _lost_its_threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
# At exit, `weakref` runs all its finalizers, and JAX's drop the constants of a trace in progress.
# Its first one registers that step, which then runs after ours.
weakref.finalize(jax, lambda: None).detach()
atexit.register(_let_daemons_leave_jax)
