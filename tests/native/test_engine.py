"""The choice of an engine."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path
from runpy import run_path
from shutil import which
from types import SimpleNamespace

import pytest

from linreg_fn import engine
from linreg_fn._native import library


@pytest.fixture
def not_built(monkeypatch):
    monkeypatch.setitem(sys.modules, f"{library.__package__}._baseline", None)


def test_an_unknown_engine_is_an_error_that_lists_the_others():
    with pytest.raises(ValueError, match="avx512, avx2, baseline, portable, not 'fast'"):
        library.load("fast")


def test_the_portable_engine_is_always_there_and_needs_no_excuse(not_built):
    assert library.load("portable") == ("portable", None, None)


def test_without_a_build_the_default_is_portable_and_says_why(not_built):
    name, _, obstacle = library.load(None)
    assert name == "portable"
    assert "compiler" in obstacle


def test_asking_for_an_engine_that_was_not_built_is_an_error(not_built):
    with pytest.raises(RuntimeError, match=r"LINREG_FN_ENGINE asks for avx2.*compiler"):
        library.load("avx2")


@pytest.mark.skipif(engine() == "portable", reason="needs the native engine")
def test_asking_for_instructions_that_the_processor_lacks_is_an_error(monkeypatch):
    baseline = sys.modules[f"{library.__package__}._baseline"]
    monkeypatch.setattr(baseline, "instruction_sets", lambda: ("baseline",))
    with pytest.raises(RuntimeError, match="runs only baseline"):
        library.load("avx512")


def test_the_reason_is_the_one_that_the_build_left(not_built, monkeypatch):
    left = SimpleNamespace(REASON="the compiler was MSVC")
    monkeypatch.setitem(sys.modules, f"{library.__package__}._obstacle", left)
    assert library.load(None).obstacle == "it was not built, as the compiler was MSVC"


def test_a_free_threaded_python_is_named_and_no_compiler_is_blamed(not_built, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_config_var", {"Py_GIL_DISABLED": 1}.get)
    obstacle = library.load(None).obstacle
    assert "free-threaded" in obstacle
    assert "compiler" not in obstacle


@pytest.mark.skipif(engine() == "portable", reason="needs the native engine")
def test_the_best_engine_that_was_built_is_taken(monkeypatch):
    baseline = sys.modules[f"{library.__package__}._baseline"]
    monkeypatch.setattr(baseline, "instruction_sets", lambda: ("unbuilt", engine()))
    assert library.load(None).name == engine()


# Each is the compiler, and what the build must then say. "$@" are the compiler's arguments.
COMPILERS = {
    "none": ("exit 1", "no working C\\+\\+ compiler"),
    "failing": (
        'case "$*" in *binding*|*unity*)\n'
        """  printf '%s\\n' 'a.cc:1: error: "b" \\ c'; exit 1;;\n"""
        'esac; c++ "$@"',
        r'the build failed with: a.cc:1: error: "b" \\ c$',
    ),
    "MSVC": ('c++ "$@"', "MSVC"),
}


@pytest.mark.slow
@pytest.mark.skipif(not (which("cmake") and which("c++")), reason="needs CMake and a compiler")
@pytest.mark.parametrize("name", COMPILERS)
def test_a_build_that_fails_installs_its_reason(name, tmp_path):
    script, expected = COMPILERS[name]
    compiler, build = tmp_path / "compiler", tmp_path / "build"
    compiler.write_text(f"#!/bin/sh\n{script}\n")
    compiler.chmod(0o755)
    settings = [f"-DPython_EXECUTABLE={sys.executable}", *["-DMSVC=ON"] * (name == "MSVC")]
    for command in (
        ["-S", Path(library.__file__).parent, "-B", build, *settings],
        ["--build", build],
        ["--install", build, "--prefix", tmp_path],
    ):
        subprocess.run(["cmake", *command], check=True, env=os.environ | {"CXX": str(compiler)})
    assert re.search(expected, run_path(tmp_path / "linreg_fn/_native/_obstacle.py")["REASON"])
