"""Measurements that need a process of their own: first calls, peak memory, another engine."""

import os
import pickle
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax


def in_fresh_process(function, *arguments, engine=None):
    """What a module-level `function` returns in a new process, on this engine or on `engine`.

    There x64 is on, nothing is cached, and JAX and the function's module are already imported.
    """
    environment = os.environ | ({"LINREG_FN_ENGINE": engine} if engine else {})
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "exchange")
        exchange.write_bytes(pickle.dumps((function, arguments)))
        subprocess.run([sys.executable, __file__, exchange], env=environment, check=True)
        return pickle.loads(exchange.read_bytes())


def timed(run):
    """The seconds that one call of `run` takes, and its value."""
    start = time.perf_counter()
    value = jax.block_until_ready(run())
    return time.perf_counter() - start, value


def peak_bytes():
    """The most memory that this process has held."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, `ru_maxrss` starts from the parent's.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    jax.devices()
    exchange = Path(sys.argv[1])
    function, arguments = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps(function(*arguments)))
