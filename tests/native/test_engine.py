"""The choice of an engine."""

import sys

import pytest

from linreg_fn import engine
from linreg_fn._solver.native import library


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
