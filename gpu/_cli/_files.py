"""The files that commands read and write, with errors that name them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .._dtypes import as_dtype
from .._errors import ArgumentError


def read_array(path: Path) -> NDArray[Any]:
    """A .npy file's values, in C order and this machine's byte order. Nothing is ever unpickled."""
    try:
        with path.open("rb") as file:
            _check_header(file)
            file.seek(0)
            array = npy.read_array(file, allow_pickle=False)
        return np.asarray(array, as_dtype(array.dtype), order="C")
    except ArgumentError as error:
        raise ArgumentError(f"cannot use {str(path)!r}: {error}") from None
    except OSError as error:
        raise ArgumentError(f"cannot read {str(path)!r}: {error.strerror or error}") from None
    except (ValueError, TypeError, SyntaxError, TokenError, OverflowError, RecursionError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise ArgumentError(f"{str(path)!r} is a damaged .npy file ({cause}): save or copy it again") from None


def write_array(path: Path, array: NDArray[Any]) -> None:
    """Save as .npy, under exactly this name."""
    with writing(path) as file:
        npy.write_array(file, array, allow_pickle=False)


def check_writable(path: Path) -> None:
    """Refuse a hopeless destination before any work is done."""
    if os.path.isdir(path):
        raise ArgumentError(f"cannot write {str(path)!r}: it is a folder")
    if not os.path.isdir(path.parent):
        raise ArgumentError(f"cannot write {str(path)!r}: there is no folder {str(path.parent)!r}")


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Open a file to replace its content."""
    try:
        with path.open("wb") as file:
            yield file
    except OSError as error:
        raise ArgumentError(f"cannot write {str(path)!r}: {error.strerror or error}") from None


def _check_header(file: BinaryIO) -> None:
    """NumPy would allocate whatever the header claims, and ignore any data beyond that."""
    start = file.read(len(npy.MAGIC_PREFIX))
    if start.startswith(b"PK"):
        raise ArgumentError("it is a .npz or other zip archive. Save each array by itself with numpy.save")
    if start != npy.MAGIC_PREFIX:
        raise ArgumentError(f"it is {'not a .npy file' if start else 'empty'}. Write it with numpy.save")
    file.seek(0)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ArgumentError("it holds pickled Python objects, which are never loaded. Save an array of numbers")
    promised, present = math.prod(shape) * dtype.itemsize, os.fstat(file.fileno()).st_size - file.tell()
    if promised != present:
        raise ValueError(f"its header promises {promised:,} bytes of data, and it has {present:,}")
