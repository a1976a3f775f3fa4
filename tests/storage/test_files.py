import copy
import io
import os
import pickle
import signal
import stat
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from linreg_fn import Status, infer, load, merge, predict, save, solve, summarize
from linreg_fn._solver.estimator import ESTIMATORS, Estimator
from linreg_fn._solver.fit import Minimum
from linreg_fn._storage import layout
from linreg_fn._storage.labels import KINDS

FIXTURES = Path(__file__).parent / "fixtures"
# The fixtures hold the fit and the summary of these rows, whose line is 0.4 + 0.8x.
X, Y = pd.DataFrame({"größe": [1.0, 2, 3, 4, 5]}), np.array([1.0, 3, 2, 3, 5])


@pytest.fixture(params=["fit-v1", "summary-v1", "fit", "summary"])
def fixture(request, tmp_path_factory):
    """A file of each kind, in version 1 and as `save` writes it today."""
    path = FIXTURES / f"{request.param}.npz"
    if not request.param.endswith("-v1"):
        path = tmp_path_factory.mktemp("today") / path.name
        with jax.enable_x64(True):
            save(path, load(FIXTURES / f"{request.param}-v1.npz"))
    return path


def assert_same(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for u, v in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        np.testing.assert_array_equal(u, v, strict=True)


def rewritten(source, target, **changes):
    with np.load(source) as file:
        arrays = dict(file) | changes
    np.savez(target, **{name: array for name, array in arrays.items() if array is not None})
    return target


def assert_round_trip(value, folder):
    for shaped in (value, jax.tree.map(lambda leaf: np.stack([leaf] * 3), value)):
        save(folder / "value", shaped)
        assert_same(load(str(folder / "value")), shaped)
    assert [path.name for path in folder.iterdir()] == ["value"]


def assert_is_the_line(model):
    assert model.feature_names == ("größe",)
    np.testing.assert_allclose(predict(model, X), 0.4 + 0.8 * X["größe"], rtol=1e-14)
    # The rss is 2.4 on 3 degrees of freedom, and Σ(x − x̄)² is 10.
    np.testing.assert_allclose(np.square(infer(model).stderr), [0.88, 0.08], rtol=1e-13)


def test_a_version_1_fit_keeps_its_meaning():
    assert_is_the_line(load(FIXTURES / "fit-v1.npz"))


@pytest.mark.slow
def test_a_version_1_summary_keeps_its_meaning():
    summary = load(FIXTURES / "summary-v1.npz")
    assert merge(summary, summarize(X, Y)).n_obs == 10
    assert_is_the_line(solve(summary))


def test_round_trip(fixture, tmp_path):
    assert_round_trip(load(fixture), tmp_path)


@pytest.mark.slow
def test_round_trip_of_several_outputs_and_a_large_count(dtype, tmp_path):
    summary = summarize(X, pd.DataFrame({"up": Y / 3, "down": -Y}), weights=Y / 7)
    for _ in range(31):
        summary = merge(summary, summary)
    for value in (summary, solve(summary)):
        assert_round_trip(value, tmp_path)


@pytest.mark.parametrize("method", ESTIMATORS.values())
def test_round_trip_of_a_method_with_its_mask_and_effects(method, tmp_path):
    plain = load(FIXTURES / "fit-v1.npz")
    geometry = replace(
        plain._geometry, estimator=method, columns=np.array([False]), absorbed=np.int32(2)
    )
    if method.loss:
        own = ["log_likelihood"] if method.inverse_link else ["scale", "threshold"]
        minimum = Minimum(**{name: plain.rss + i for i, name in enumerate(["deviance", *own])})
        geometry = replace(geometry, minimum=minimum)
    for status in Status:
        assert_round_trip(replace(plain, status=np.int32(status), _geometry=geometry), tmp_path)


@pytest.fixture
def new_estimator():
    yield Estimator(name="median", no_inference="a median")
    del ESTIMATORS["median"]


def test_a_new_estimator_is_saved_by_its_name(new_estimator, tmp_path):
    plain = load(FIXTURES / "fit-v1.npz")
    model = replace(plain, _geometry=replace(plain._geometry, estimator=new_estimator))
    save(tmp_path / "a", model)
    for again in (load(tmp_path / "a"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert again._geometry.estimator is new_estimator
    with pytest.raises(ValueError, match="Another estimator is called 'median'"):
        Estimator(name="median")


def test_an_unknown_method_is_refused(tmp_path):
    save(tmp_path / "a.npz", load(FIXTURES / "fit-v1.npz"))
    with pytest.raises(ValueError, match="unknown method, 'quantile'"):
        load(rewritten(tmp_path / "a.npz", tmp_path / "b.npz", method="quantile"))


def test_float64_is_refused_with_x64_off(x64_off, fixture):
    with pytest.raises(ValueError, match=rf"{fixture.name}.*Enable x64"):
        load(fixture)


def test_damage_is_refused_or_harmless(fixture, tmp_path):
    whole, value, path = fixture.read_bytes(), load(fixture), tmp_path / "damaged.npz"
    flipped = (
        whole[:i] + bytes([whole[i] ^ 16]) + whole[i + 1 :] for i in range(0, len(whole), 47)
    )
    messages = []
    for damaged in (*flipped, *(whole[:i] for i in range(0, len(whole), 500))):
        path.write_bytes(damaged)
        try:
            assert_same(load(path), value)
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > 30
    assert all(str(path) in message for message in messages)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": None}, "not written by"),
        ({"version": np.int64(layout.VERSION + 1)}, "newer"),
        ({"kind": "path"}, "unknown kind"),
        ({"n_obs": None}, "lacks the array 'n_obs'"),
        ({"extra": 1.0}, "unknown array"),
        ({"log_weight_sum": np.zeros(5)}, "log_weight_sum is float64"),
        ({"log_weight_sum": np.float32(0)}, "float32"),
        ({"feature_names": np.array(["a"], object)}, "not numbers or text"),
    ],
)
def test_other_files_are_refused(fixture, tmp_path, changes, message):
    with pytest.raises(ValueError, match=rf"other\.npz.*{message}"):
        load(rewritten(fixture, tmp_path / "other.npz", **changes))


def test_a_summary_must_be_finite(tmp_path):
    path = rewritten(FIXTURES / "summary-v1.npz", tmp_path / "s.npz", x_mean=[np.inf])
    with pytest.raises(ValueError, match="not those of a summary"):
        load(path)


def test_a_huge_declared_size_is_refused_unread(fixture, tmp_path):
    path, header = rewritten(fixture, tmp_path / "huge.npz", n_obs=None), io.BytesIO()
    declared = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, declared)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("n_obs.npy", header.getvalue())
    with pytest.raises(ValueError, match=r"huge\.npz.*past the limit"):
        load(path)


def test_save_refuses_what_load_would(fixture, tmp_path, monkeypatch):
    value = load(fixture)
    with pytest.raises(TypeError, match="a Fit or a Summary"):
        save(tmp_path / "a", Y)
    with pytest.raises(TypeError, match="concrete"):
        jax.jit(lambda value: save(tmp_path / "a", value))(value)
    with pytest.raises(FileNotFoundError, match="absent"):
        save(tmp_path / "absent" / "a", value)
    with pytest.raises(ValueError, match=r"unknown code|changed by arithmetic"):
        save(tmp_path / "a", jax.tree.map(lambda leaf: np.full_like(leaf, 7), value))
    monkeypatch.setattr(layout, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="past the limit"):
        save(tmp_path / "a", value)
    assert not list(tmp_path.iterdir())


def test_swapped_arguments_are_told_the_order(fixture, tmp_path):
    value = load(fixture)
    with pytest.raises(TypeError, match=r"path first.*save\(path, value\)"):
        save(value, tmp_path / "a")
    save(tmp_path / "a", value)
    assert_same(load(tmp_path / "a"), value)
    for call in (lambda: save(io.BytesIO(), value), lambda: load(io.BytesIO())):
        with pytest.raises(TypeError, match=r"must be a str or a pathlib\.Path, not BytesIO"):
            call()


def link_to_a_pipe(path):
    os.mkfifo(path.with_name("pipe"))
    path.symlink_to("pipe")


def loop_of_links(path):
    path.with_name("back").symlink_to(path)
    path.symlink_to("back")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's special files")
@pytest.mark.parametrize("make", ["pipe", "folder", "link", "loop"])
def test_a_special_file_is_refused_and_left_alone(make, tmp_path):
    def listing():
        return {path.name: stat.S_IFMT(path.lstat().st_mode) for path in tmp_path.iterdir()}

    makers = {
        "pipe": os.mkfifo,
        "folder": Path.mkdir,
        "link": link_to_a_pipe,
        "loop": loop_of_links,
    }
    makers[make](path := tmp_path / "special")
    before = listing()
    for call in (lambda: save(path, load(FIXTURES / "fit-v1.npz")), lambda: load(path)):
        with pytest.raises(OSError, match="special"):
            call()
    assert listing() == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_save_writes_through_a_link(tmp_path):
    (tmp_path / "latest").symlink_to("model")
    for name in ("fit-v1.npz", "summary-v1.npz"):  # At first the link leads nowhere.
        save(tmp_path / "latest", value := load(FIXTURES / name))
        assert (tmp_path / "latest").is_symlink()
        assert_same(load(tmp_path / "model"), value)


# The kernel kills this process as its new file grows past 1,000 bytes.
KILLED = """
import resource, signal, sys, jax, linreg_fn
jax.config.update("jax_enable_x64", True)
value = linreg_fn.load(sys.argv[1])
sys.dont_write_bytecode = True
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
linreg_fn.save(sys.argv[2], value)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")
def test_a_process_killed_during_save_leaves_the_earlier_file(tmp_path):
    path, earlier = tmp_path / "state.npz", load(FIXTURES / "summary-v1.npz")
    save(path, earlier)
    command = [sys.executable, "-c", KILLED, FIXTURES / "fit-v1.npz", path]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGXFSZ
    assert [draft.stat().st_size for draft in tmp_path.glob(".*.tmp")] == [1000]
    assert_same(load(path), earlier)


def test_every_array_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "file-format.md").read_text(encoding="utf-8")
    tables = [table for kinds in layout.LAYOUTS.values() for table in kinds.values()]
    names = {name for table in (layout.HEADER, *tables) for name in table}
    names |= {*KINDS, *Status.__members__}
    assert {name for name in names if f"`{name}`" not in page} == set()
