"""How many threads and how much memory this process may use.

On Linux a container's limits are those of its control group, and of every group above that.
"""

import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

# A limit can change while the process runs. Reading them takes as long as a few small fits.
_SECONDS_KEPT = 10
# A process that could import JAX has this many bytes.
_SURELY_FITS = 2**26


class Limits(NamedTuple):
    """Cores' worth of time, and bytes. Either is infinite where no limit is known."""

    cores: float
    memory: float


class Layout(NamedTuple):
    """The plan for an array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class TooLargeError(MemoryError, ValueError):
    """The arguments ask for a result that memory cannot hold."""


def threads() -> int:
    """The least of what the affinity, the quota and `OMP_NUM_THREADS` allow, and at least 1."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return int(min(cores, _most_threads(os.environ.get("OMP_NUM_THREADS"), _period())))


def check_memory(layouts: Sequence[Layout]) -> None:
    """Refuse a result of these arrays, if they are more than this process could ever hold.

    The system would grant each of them, and end the process when it came to fill them.
    """
    # A length that is symbolic, for `jax.export`, gives no size yet.
    known = [(size, a.shape) for a in layouts if isinstance(size := a.bytes, int)]
    total = sum(size for size, _ in known)
    if total > _SURELY_FITS and total > (memory := _limits(_period()).memory):
        raise TooLargeError(
            f"The result would take {_gigabytes(total)}, and this process may use "
            f"{_gigabytes(memory)} of memory. Its largest array has shape {max(known)[1]}. "
            "Ask for less in one call."
        )


def read_limits(root: Path) -> Limits:
    """The limits of this process's control groups, of either version, and the machine's memory."""
    cores, memory = [math.inf], [math.inf]
    for group in _groups(root, "cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            if len(quota := _numbers(group, *names)) == 2:
                cores.append(quota[0] / quota[1])
    for group in _groups(root, "memory"):
        memory += _numbers(group, "memory.max", "memory.limit_in_bytes")
    if totals := re.findall(r"(?m)^(?:Mem|Swap)Total: *(\d+) kB", _text(root / "proc/meminfo")):
        memory.append(1024 * sum(map(int, totals)))
    else:
        with suppress(AttributeError, ValueError, OSError):
            pages = os.sysconf("SC_PHYS_PAGES")
            memory.append(pages * os.sysconf("SC_PAGE_SIZE") if pages > 0 else math.inf)
    return Limits(min(cores), min(memory))


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.0f} GB" if size >= 1e11 else f"{size / 1e9:.3g} GB"


def _period() -> float:
    return time.monotonic() // _SECONDS_KEPT


@lru_cache(1)
def _limits(period: float) -> Limits:
    return read_limits(Path("/"))


@lru_cache(1)
def _most_threads(setting: str | None, period: float) -> float:
    # OpenMP takes a list, with a number for each level of nesting, and ignores any other text.
    asked = re.fullmatch(r"\s*\+?0*([1-9][0-9]*)\s*(,.*)?", setting or "")
    return max(1, min(_limits(period).cores, float(asked[1]) if asked else math.inf))


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, as far as they are mounted."""
    # A line is "number:controllers:path", and that of version 2 names no controller.
    lines = re.findall(r"(?m)^\d+:([^:]*):(.*)$", _text(root / "proc/self/cgroup"))
    paths = {name: PurePosixPath(path) for names, path in lines for name in names.split(",")}
    mount = r"(?m)^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for top, folder, kind, options in re.findall(mount, _text(root / "proc/self/mountinfo")):
        path = paths.get("" if kind == "cgroup2" else controller)
        if path is None or (kind == "cgroup" and controller not in options.split(",")):
            continue
        # A container often has its own group mounted as the top.
        top, folder = _unescaped(top), _unescaped(folder)
        below = path.relative_to(top) if path.is_relative_to(top) else PurePosixPath()
        for group in (below, *below.parents):
            yield root / folder.lstrip("/") / group


def _unescaped(field: str) -> str:
    """The table of mounts has a space or a backslash in octal."""
    return re.sub(r"\\([0-7]{3})", lambda digits: chr(int(digits[1], 8)), field)


def _numbers(group: Path, *names: str) -> list[int]:
    """The positive numbers in these files. No limit is written "max" or "-1"."""
    words = [word for name in names for word in _text(group / name).split()]
    return [int(word) for word in words if word.isdecimal() and int(word)]


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
