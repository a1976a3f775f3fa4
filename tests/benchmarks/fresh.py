"""Measurements that need a process of their own: first calls, and peak memory."""

import json
import re
import resource
import sys
import time
from pathlib import Path

import jax
import numpy as np
from contenders import lineax_qr, terms
from problems import generate, with_ones

import linreg_fn as lr


def first_fit():
    x, y = generate(100, 5)
    return _timed(lambda: terms(lr.fit(x, y)))


def first_lineax():
    x, y = generate(100, 5)
    X = with_ones(x)
    return _timed(lambda: np.asarray(lineax_qr(X, y)))


def stream(period, repeats):
    """Stream new chunks that repeat every `period` rows, so that the solution is known."""
    x, y = generate(period, 10)

    def chunks(times):
        for _ in range(times):
            for part in zip(np.array_split(x, 10), np.array_split(y, 10), strict=True):
                yield tuple(array.copy() for array in part)

    lr.fit_stream(chunks(10))
    return _timed(lambda: terms(lr.fit_stream(chunks(repeats)))) | {"peak": _peak_bytes()}


def _timed(run):
    start = time.perf_counter()
    answer = run()
    return {"seconds": time.perf_counter() - start, "terms": answer.tolist()}


def _peak_bytes():
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, `ru_maxrss` starts from the parent's.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    jax.devices()
    task = {each.__name__: each for each in (first_fit, first_lineax, stream)}[sys.argv[1]]
    print(json.dumps(task(*map(int, sys.argv[2:]))))
