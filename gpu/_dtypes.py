"""Element types, shapes and other plain arguments, as users give them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from ._errors import ArgumentError, show

DType: TypeAlias = np.dtype[Any]
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
"""A length, or a size for each dimension."""

_MAX_DIMENSIONS = 32
_known: dict[object, DType] = {}


def as_dtype(dtype: object) -> DType:
    """Turn a string, a NumPy dtype or a torch dtype into a NumPy dtype in native byte order."""
    if not isinstance(dtype, (str, type)) and type(dtype).__module__ != "torch":
        return _convert(dtype)
    if dtype not in _known:
        _known[dtype] = _convert(dtype)
    return _known[dtype]


def as_shape(shape: ShapeLike) -> tuple[int, ...]:
    """Turn an integer or a sequence of them into a shape."""
    if type(shape) is int and shape >= 0:
        return (shape,)
    try:
        sizes = tuple(map(operator.index, shape)) if isinstance(shape, Sequence) else (operator.index(shape),)
    except TypeError:
        raise ArgumentError(f"a shape is an integer or a sequence of integers, not {show(shape)}") from None
    if any(size < 0 for size in sizes):
        raise ArgumentError(f"shape {sizes} has a negative size")
    if len(sizes) > _MAX_DIMENSIONS or (0 in sizes and math.prod(filter(None, sizes)) >> 48):
        raise ArgumentError(f"shape {show(sizes)} has too many dimensions, or sizes that no array can have")
    return sizes


def packed_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """The strides of a dense array in C order, in the unit of `itemsize`."""
    return tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))


def whole_number(value: Any, what: str, least: int = 0, most: int = (1 << 64) - 1) -> int:
    """Check that `value` is an integer in a range, ends included."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or not least <= number <= most:
        raise ArgumentError(f"{what} must be an integer from {least:,} to {most:,}, not {show(value)}")
    return number


def one_of(value: object, choices: Iterable[object], what: str) -> None:
    """Check that `value` is one of a few names, or None where that is among them."""
    if not isinstance(value, str | None) or value not in choices:
        raise ArgumentError(f"{what} must be one of {list(choices)}, not {show(value)}")


def _convert(dtype: Any) -> DType:
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype.startswith(("bfloat16", "float8_")):
        import ml_dtypes

        dtype = getattr(ml_dtypes, dtype, dtype)
    try:
        result: DType | None = None if dtype is None else np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError, RecursionError):
        result = None
    if result is None:
        raise ArgumentError(f"{show(dtype)} is not a dtype")
    if result.hasobject or result.kind in "SUMmT" or not result.itemsize:
        raise ArgumentError(f"dtype {result} cannot live on a GPU: use numbers, booleans or records of them")
    if result.subdtype:
        raise ArgumentError(f"dtype {result} has a shape of its own: move that into the buffer's shape")
    return result if result.isnative else result.newbyteorder("=")
