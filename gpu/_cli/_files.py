"""The files that commands read and write, with errors that name them."""

from __future__ import annotations

import copy
import io
import math
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .._dtypes import as_dtype
from .._errors import ArgumentError
from .._files import replacing

# What NumPy's reader and zipfile raise. RuntimeError covers deep nesting, encryption and unknown compression.
_DAMAGE = (
    ValueError, TypeError, SyntaxError, TokenError, OverflowError, RuntimeError, EOFError,
    zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def read_array(text: str, name: str | None = None) -> NDArray[Any]:
    """The values in `FILE`, or in `FILE.npz:KEY`, in C order and this machine's byte order. Nothing is unpickled.

    With no key, an archive gives its only array, or else the one called `name`.
    """
    path, key = split_key(text)
    try:
        with open(path, "rb") as file:
            if file.peek(2).startswith(b"PK"):
                array = _from_archive(file, key, name)
            elif key is None:
                array = _from_npy(file, os.fstat(file.fileno()).st_size)
            else:
                raise ArgumentError("it is not a .npz archive, so it has no keys")
        return np.asarray(array, as_dtype(array.dtype), order="C")
    except ArgumentError as error:
        raise ArgumentError(f"cannot use {text!r}: {error}") from None
    except OSError as error:
        raise ArgumentError(f"cannot read {path!r}: {error.strerror or error}") from None
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0][:200]
        raise ArgumentError(f"{path!r} is a damaged .npy or .npz file ({cause}): save or copy it again") from None


def split_key(text: str) -> tuple[str, str | None]:
    """The file and the key in `FILE.npz:KEY`. Any other text is all a file's name."""
    match = None if os.path.exists(text) else re.fullmatch(r"(.+\.npz):(.+)", text, re.IGNORECASE)
    return (match[1], match[2]) if match else (text, None)


def is_archive(path: Path) -> bool:
    """Whether the name asks for a .npz file, or the file that has it is one."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(2) == b"PK":
                    return True
    return path.suffix.lower() == ".npz"


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Save under exactly this name: the one array as .npy, or all in an archive, which keeps its other members."""
    with replacing(path) as file:
        if not is_archive(path):
            (only,) = arrays.values()
            npy.write_array(file, only, allow_pickle=False)
            return
        # numpy.savez would take an array called "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive, _old_archive(path) as old:
            for entry in old.infolist():
                if entry.filename.removesuffix(".npy") not in arrays:
                    with old.open(entry) as source, archive.open(copy.copy(entry), "w", force_zip64=True) as member:
                        shutil.copyfileobj(source, member)
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, array, allow_pickle=False)


def same_file(one: str | Path, other: str | Path) -> bool:
    """Whether both paths lead to one file that exists."""
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def check_writable(path: Path) -> None:
    """Refuse a hopeless destination before any work is done."""
    if os.path.isdir(path):
        raise ArgumentError(f"cannot write {str(path)!r}: it is a folder")
    if not os.path.isdir(path.parent):
        raise ArgumentError(f"cannot write {str(path)!r}: there is no folder {str(path.parent)!r}")


@contextmanager
def _old_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """The archive that is about to be replaced, or an empty one."""
    try:
        exists = path.is_file() and path.stat().st_size
        with zipfile.ZipFile(path) if exists else zipfile.ZipFile(io.BytesIO(), "w") as archive:
            yield archive
    except _DAMAGE as error:
        raise ArgumentError(
            f"cannot add to {str(path)!r}, which is a damaged .npz file ({error}): remove it, or name another"
        ) from None


def _from_archive(file: BinaryIO, key: str | None, name: str | None) -> NDArray[Any]:
    with zipfile.ZipFile(file) as archive:
        members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
        wanted = key or (next(iter(members)) if len(members) == 1 else name)
        if wanted not in members:
            listing = ", ".join(list(members)[:50]) or "none"
            problem = f"it has no array {key!r}" if key else "name one of its arrays, as in data.npz:x"
            raise ArgumentError(f"{problem}. It has: {listing}")
        with archive.open(members[wanted]) as member:
            return _from_npy(member, members[wanted].file_size)


def _from_npy(file: IO[bytes], nbytes: int) -> NDArray[Any]:
    """NumPy would allocate whatever the header claims, and ignore any data beyond that."""
    start = file.read(len(npy.MAGIC_PREFIX))
    if start != npy.MAGIC_PREFIX:
        raise ArgumentError(f"it is {'not a .npy file' if start else 'empty'}. Write it with numpy.save")
    file.seek(0)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ArgumentError("it holds pickled Python objects, which are never loaded. Save an array of numbers")
    promised, present = math.prod(shape) * dtype.itemsize, nbytes - file.tell()
    if promised != present:
        raise ValueError(f"its header promises {promised:,} bytes of data, and it has {present:,}")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
