"""A JAX that refuses the native engine, or that lacks a private name, still gives the fits."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import linreg_fn as lr
from linreg_fn._runtime import placement, process

# A stand-in for the engine, whose handler tells XLA of a version that it does not know. The offsets
# are those of the call frame, the extension and the metadata in jaxlib's xla/ffi/api/c_api.h.
REFUSED = """
import ctypes, sys, types
import jax

@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
def handler(frame):
    extension = ctypes.c_void_p.from_address(frame + 8).value
    metadata = ctypes.c_void_p.from_address(extension + 24).value
    (ctypes.c_int * 2).from_address(metadata + 24)[:] = {version}

sys.modules["linreg_fn._native._baseline"] = types.SimpleNamespace(
    instruction_sets=lambda: ("baseline",), handler=lambda: jax.ffi.pycapsule(handler)
)
{before}
import linreg_fn as lr
print(lr.engine(), jax.numpy.arange(3).sum(), lr.fit([0, 1, 2], [1, 3, 5]).coef[0])
"""


@pytest.mark.slow
@pytest.mark.parametrize(("version", "before"), [((0, 0), ""), ((99, 0), "jax.devices()")])
def test_if_xla_refuses_the_engine_jax_starts_and_the_log_says_why(version, before, monkeypatch):
    monkeypatch.delenv("LINREG_FN_ENGINE", raising=False)
    program = REFUSED.format(version=version, before=before)
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "portable 3 2.0\n", run.stderr
    assert re.search(
        r"portable engine.*XLA.*refuses.*version \({}.{}\)".format(*version), run.stderr
    )


def test_no_import_statement_names_a_private_part_of_jax():
    private = re.compile(r"jaxlib|jax\.(lib|experimental)\b|jax(\.\w+)*\._[a-z]")
    for file in Path(lr.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                assert not any(private.match(module + name.name) for name in node.names), file


def test_this_jax_has_the_private_names_that_are_used_where_they_exist(monkeypatch):
    assert placement._short_cut() is not None
    monkeypatch.setattr(process, "_used", False)
    assert process._has_jax_started()
    assert callable(sys.modules["jaxlib._jax"].register_custom_call_target)


@pytest.mark.parametrize("change", ["module", "name", "arguments", "result"])
def test_results_reach_jax_without_the_short_cut(change, monkeypatch):
    module = type(sys)("jaxlib.xla_client")
    if change in ("arguments", "result"):
        module.batched_device_put = {"arguments": lambda: None, "result": lambda *a, **_: a}[change]
    monkeypatch.setitem(sys.modules, "jaxlib.xla_client", None if change == "module" else module)
    placement._short_cut.cache_clear()
    try:
        predicted = lr.predict([2.0], np.array([[1.0], [3.0]]))
    finally:
        placement._short_cut.cache_clear()
    assert isinstance(predicted, jax.Array)
    assert predicted.tolist() == [2, 6]
