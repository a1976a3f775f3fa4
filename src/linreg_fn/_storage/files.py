"""Writing a file whole or not at all, and reading one that may be anything."""

import errno
import math
import os
import secrets
import shutil
import stat
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from linreg_fn._runtime.process import enter_jax
from linreg_fn._runtime.records import check_width
from linreg_fn._scale.summary import Summary
from linreg_fn._solver.fit import Fit
from linreg_fn._storage.layout import (
    FORMAT,
    LAYOUTS,
    PLAIN_KINDS,
    VERSION,
    Arrays,
    Declared,
    check_layout,
    check_numbers,
    check_size,
)
from linreg_fn._storage.migration import migrate
from linreg_fn._storage.values import from_arrays, to_arrays

# The header is read before the layout is known. Each of its members is one word.
_MAX_HEADER_BYTES = 512


def save(path: str | os.PathLike[str], value: Fit | Summary) -> None:
    """Write a `Fit` or a `Summary`, batched or not, as a versioned `.npz` file with no pickle.

    The write is atomic: if it fails or the process dies, an earlier file at `path` stays whole.
    The file gets exactly the name given. A fit's `labels` are saved with it.

    Raises:
        ValueError: The arrays hold more than 2 GiB, which `load` would refuse; or a label is of a
            type that a file cannot hold, such as a class of your own.
        OSError: `path` cannot be written, or is a folder, a pipe, a device or a loop of links.

    Examples:
        >>> import pathlib, tempfile
        >>> from linreg_fn import summarize
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(pathlib.Path(folder, "seen.npz"), summarize([1.0, 2.0], [3.0, 5.0]))
        ...     load(pathlib.Path(folder, "seen.npz"))
        Summary(n_obs=2, features=1, dtype=float32)
    """
    if isinstance(path, Fit | Summary):
        kind = type(path).__name__
        raise TypeError(f"save takes the path first, then the {kind}: save(path, value).")
    with suppress(FileNotFoundError):
        _check_regular_file(path, "save")
    try:
        arrays = to_arrays(value)
        check_size(sum(array.nbytes for array in arrays.values()))
        declared = {name: Declared(array.shape, array.dtype) for name, array in arrays.items()}
        check_layout(VERSION, str(arrays["kind"]), declared)
        check_numbers(arrays)
    except ValueError as error:
        raise ValueError(f"Cannot save this value to {os.fspath(path)}: {error}.") from None
    target = Path(path).resolve()
    # A rename is atomic only within one file system, so the draft lies beside its target.
    draft = target.with_name(f".linreg_fn-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            np.savez(file, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def load(path: str | os.PathLike[str]) -> Fit | Summary:
    """Read the `Fit` or the `Summary` that `save` wrote, in this release or an earlier one.

    Nothing in the file is ever executed.

    Raises:
        ValueError: The file is damaged, foreign or of a newer version, or declares more than
            2 GiB; or it holds float64 and x64 is off. The message names the file.
        OSError: `path` cannot be read, or is not a regular file.

    Examples:
        >>> import pathlib, tempfile
        >>> from linreg_fn import fit
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(pathlib.Path(folder, "line.npz"), fit([1.0, 2.0, 3.0], [3.0, 5.0, 7.0]))
        ...     load(pathlib.Path(folder, "line.npz"))
        Fit(coef=[2], intercept=1, ...)
    """
    enter_jax()
    _check_regular_file(path, "load")
    with Path(path).open("rb") as file:
        try:
            arrays = _read(file)
            check_numbers(arrays)
            return from_arrays(migrate(arrays))
        except MemoryError:
            raise
        except ValueError as error:
            raise ValueError(f"Cannot load {os.fspath(path)}: {error}.") from None
        # Damage shows as nearly any error of zipfile, zlib, or the parser of an array's header.
        except Exception as error:
            reason = f"it is damaged, or not an .npz file ({error})"
            raise ValueError(f"Cannot load {os.fspath(path)}: {reason}.") from error


def _check_regular_file(path: object, function: str) -> None:
    """A rename would replace a pipe or a device, and reading one may wait for ever."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"The path of {function} must be a str or a pathlib.Path, not {type(path).__name__}."
        )
    mode = Path(path).stat().st_mode
    if not stat.S_ISREG(mode):
        code = errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL
        raise OSError(code, "Not a regular file", os.fspath(path))


def _read(file: IO[bytes]) -> Arrays:
    """Every array, once the sizes, types and shapes that the file declares have been checked."""
    with zipfile.ZipFile(file) as archive:
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}

        def header(name: str) -> object:
            if name not in members or members[name].file_size > _MAX_HEADER_BYTES:
                return None
            scalar = _declared(archive, members[name]).shape == ()
            return _array(archive, members[name]).item() if scalar else None

        if header("format") != FORMAT:
            raise ValueError("it was not written by linreg_fn.save")
        version = header("version")
        if not isinstance(version, int) or version not in LAYOUTS:
            newer = isinstance(version, int) and version > VERSION
            advice = "; it is newer, so upgrade linreg_fn" if newer else ""
            raise ValueError(f"its format version is {version!r}, not 1 to {VERSION}{advice}")
        declared = {name: _declared(archive, info) for name, info in members.items()}
        check_size(sum(math.prod(shape) * dtype.itemsize for shape, dtype in declared.values()))
        check_layout(version, str(header("kind")), declared)
        check_width(declared["log_weight_sum"].dtype.newbyteorder("="), "it")
        return {name: _array(archive, info) for name, info in members.items()}


def _declared(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Declared:
    # Python bounds what the other methods unpack by nothing, not even the declared size.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{info.filename} is neither stored nor deflated")
    with archive.open(info) as member:
        # Later versions of .npy exist for longer headers than any of these arrays needs.
        if npy.read_magic(member) != (1, 0):
            raise ValueError(f"{info.filename} is not in version 1.0 of the .npy format")
        shape, _, dtype = npy.read_array_header_1_0(member)
        size = math.prod(shape) * dtype.itemsize
        check_size(size)
        if dtype.kind not in PLAIN_KINDS or not dtype.itemsize:
            raise ValueError(f"{info.filename} holds {dtype}, not numbers or text")
        if min(shape, default=0) < 0 or member.tell() + size != info.file_size:
            raise ValueError(f"it is damaged: {info.filename} is not of the size that it declares")
    return Declared(shape, dtype)


def _array(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> NDArray[Any]:
    """Reading a member to its end checks its CRC."""
    with archive.open(info) as member:
        array = npy.read_array(member, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
