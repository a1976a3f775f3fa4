"""Python exits cleanly while daemon threads are in fits."""

import subprocess
import sys

import pytest

from linreg_fn import engine

pytestmark = pytest.mark.slow

# The slow destructor holds Python in its last stage, so that the threads come back during it.
PROGRAM = """
import queue, sys, threading, time
import jax, numpy as np
import linreg_fn as lr

class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.5)

sys.modules["slow"] = Slow()
x = np.random.default_rng(0).normal(size={shape})
jobs = [{jobs}]
started = threading.Barrier(len(jobs) + 1)

def repeat(job):
    started.wait()
    while True:
        job()

for job in jobs:
    threading.Thread(target=repeat, args=[job], daemon=True).start()
started.wait()
time.sleep(0.5)
sys.exit(7)
"""
FIT = "lambda: lr.fit(x, x[:, 0])"
TRACED = "lambda: jax.jit(lambda y: [lr.fit(x[:n], y[:n]) for n in [*range(20)] * 999])(x[:, 0])"
WAITING = "lambda: lr.fit_stream(iter(queue.SimpleQueue().get, None))"
LONG = (3000, 1000) if engine() != "portable" else (3000, 20)


@pytest.mark.parametrize(
    ("shape", "jobs"),
    [(LONG, [FIT, FIT]), ((20, 2), [FIT, FIT, FIT, WAITING]), ((20, 2), [TRACED])],
    ids=["in a kernel", "between kernels", "tracing"],
)
def test_daemon_threads_leave_the_exit_status_and_print_nothing(shape, jobs):
    program = PROGRAM.format(shape=shape, jobs=", ".join(jobs))
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (7, "")


def test_finalizers_wait_until_a_daemon_thread_has_left_its_call():
    """JAX's own drop the constants of a trace, which would then go on with the wrong ones."""
    report = "import weakref; weakref.finalize(lr, lambda: print(threading.active_count()))\n"
    program = PROGRAM.format(shape=(20, 2), jobs=TRACED).replace("sys.exit", report + "sys.exit")
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (7, "1\n", "")
