"""The words that stand for a kernel's or shader's arguments."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._dtypes import DType, as_dtype
from .._errors import ArgumentError
from .._host import convert
from ._files import read_array, split_key

_WORDS = {"true": True, "false": False, "null": None}
_SUFFIXES = (".npy", ".npz")
_FORMS = "a .npy or .npz file, zeros:SHAPE:DTYPE, a number, numbers with commas, DTYPE:NUMBER, value:FILE or null"


class Argument(NamedTuple):
    """`value` is an array for a buffer, and otherwise what the launch is given."""

    value: Any
    name: str
    named: bool
    """Whether the user chose the name."""

    @property
    def is_buffer(self) -> bool:
        return isinstance(self.value, np.ndarray)


def read_argument(word: str, position: int) -> Argument:
    """Read `[NAME=]VALUE`, and any file that it names."""
    name, equals, text = word.partition("=")
    if equals and name.isidentifier() and not os.path.isfile(word):
        return Argument(read_value(text, name), name, True)
    path, key = split_key(word)
    is_file = path.lower().endswith(_SUFFIXES) or os.path.isfile(path)
    stem = Path(path if os.path.isfile(path) else path.split(":", 1)[-1]).stem
    return Argument(read_value(word), key or (stem if is_file else str(position)), False)


def read_value(text: str, name: str | None = None) -> Any:
    """An array for a buffer, or a value to pass. A number wins over a file. `name` picks from an archive."""
    with suppress(ValueError):
        return _numbers(text)
    path, _ = split_key(text)
    prefix, _, rest = text.partition(":")
    if os.path.exists(path) or (":" not in path and path.lower().endswith(_SUFFIXES)):
        return read_array(text, name)
    if prefix == "zeros":
        return _zeros(rest)
    if prefix == "value" and rest:
        return _by_value(rest, name)
    if rest:
        return _typed(rest, prefix, text, name)
    raise ArgumentError(f"there is no file {text!r}, and an argument is {_FORMS}")


def read_number(text: str, what: str) -> Any:
    """A number or a boolean."""
    try:
        return _number(text)
    except ValueError:
        raise ArgumentError(f"{what} takes a number, not {text!r}") from None


def as_elements(array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Give opaque elements their type back: a .npy file cannot name bfloat16 or the 8-bit floats."""
    opaque = array.dtype.type is np.void and not array.dtype.names
    return array.view(dtype) if opaque and array.itemsize == dtype.itemsize else array


def _number(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    with suppress(ValueError):
        return int(text, 16 if "0x" in text.lower() else 10)
    return float(re.sub(r"(?<=[\d.])[fF]$", "", text))  # C's 2.0f


def _numbers(text: str) -> Any:
    return tuple(map(_number, text.split(","))) if "," in text else _number(text)


def _zeros(description: str) -> NDArray[Any]:
    shape, _, dtype = description.partition(":")
    if not dtype or not re.fullmatch(r"\d+([x,]\d+)*", shape):
        raise ArgumentError(f"a new buffer is written as zeros:1000:f4 or zeros:480x640:u1, not zeros:{description}")
    element = as_dtype(dtype)
    try:
        return np.zeros([int(size) for size in re.split("[x,]", shape)], element)
    except (ValueError, MemoryError):
        raise ArgumentError(f"zeros:{description} is too large for this machine's memory") from None


def _by_value(text: str, name: str | None) -> Any:
    array = read_array(text, name)
    if array.size != 1:
        raise ArgumentError(f"value: takes a file of one number or record, and {text!r} has {array.size}")
    return array.reshape(())[()]


def _typed(rest: str, prefix: str, text: str, name: str | None) -> Any:
    """`DTYPE:NUMBER`, or `DTYPE:FILE`."""
    try:
        dtype = as_dtype(prefix)
    except ArgumentError as error:
        raise ArgumentError(f"there is no file {text!r}, and {error}: an argument is {_FORMS}") from None
    try:
        given = _number(rest)
    except ValueError:
        given = as_elements(read_array(rest, name), dtype)
    try:
        converted = convert(given, dtype)
    except ArgumentError as error:
        raise ArgumentError(f"cannot use {text!r}: {error}") from None
    return converted if isinstance(given, np.ndarray) else converted[()]
