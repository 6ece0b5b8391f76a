"""Whether a buffer's dtype and shape agree with the block that a shader reads it as."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator

import numpy as np

from ..._dtypes import DType
from ._spirv_types import Array, Struct, Type, leaves

_MAX_LEAVES = 4096
"""How many of an element's scalars are compared with a record's."""


@functools.lru_cache(maxsize=1024)
def misfit(block: Struct, dtype: DType, shape: tuple[int, ...]) -> str | None:
    """Why an array cannot be read as `block`, with the remedy; None if it can."""
    nbytes = math.prod(shape) * dtype.itemsize
    reason = None if dtype.type is np.void and not dtype.names else _disagreement(block, dtype, shape)
    if reason is None and nbytes < block.size:
        return f"{block.name} needs at least {block.size:,} bytes, and that has {nbytes:,}"
    return reason


def _disagreement(block: Struct, dtype: DType, shape: tuple[int, ...]) -> str | None:
    only = block.members[0]
    array = only.type if len(block.members) == 1 and only.offset == 0 and isinstance(only.type, Array) else None
    if dtype.names and array is None:
        return _difference(block, dtype, dtype.itemsize if dtype.itemsize >= block.size else math.inf)
    if dtype.names and array and dtype.itemsize == array.stride:
        return _difference(array.element, dtype, math.inf)
    if dtype.names and array and array.count and _difference(array, dtype, math.inf) is None:
        return None
    if (uniform := _as_numbers(dtype)) is None:
        assert array is not None
        return f"{array.name} has a stride of {array.stride} bytes, and those records have {dtype.itemsize}: pad them"
    scalar, count = uniform
    # No plain dtype describes a block of several types, so any one of them will do, and so will bytes.
    if scalar not in block.dtypes and not (scalar == np.uint8 and len(block.dtypes) > 1):
        wanted = " or ".join(sorted(map(str, block.dtypes)))
        return f"{(array or block).name} holds {wanted}, not {scalar}: convert the data, or reinterpret it with view()"
    return _wrong_stride(array, scalar, (*shape, count) if count > 1 else shape) if array else None


def _wrong_stride(array: Array, scalar: DType, shape: tuple[int, ...]) -> str | None:
    spans = list(itertools.accumulate(reversed(shape), operator.mul, initial=scalar.itemsize))
    for level in _levels(array):
        # Without padding any row of whole elements reads the same. With it, the shape must show the stride.
        if level.stride not in spans and (_is_padded(level) or spans[min(len(shape), 1)] % level.stride):
            return (
                f"{level.name} has a stride of {level.stride} bytes, which that shape does not: give it rows of "
                f"{level.stride // scalar.itemsize} {scalar}, or reinterpret it with view('V{array.stride}')"
            )
    return None


def _levels(array: Array) -> Iterator[Array]:
    """The array, and the arrays and matrices with padding that it is directly made of."""
    yield array
    while isinstance(array.element, Array) and _is_padded(array.element):
        array = array.element
        if array.stride > array.element.size:
            yield array


def _is_padded(array: Array) -> bool:
    return _payload(array.element) != array.stride


@functools.lru_cache(maxsize=1024)
def _payload(type: Type) -> int:
    """The bytes of a type that are not padding."""
    if isinstance(type, Array):
        return (type.count or 0) * _payload(type.element)
    return sum(_payload(member.type) for member in type.members) if isinstance(type, Struct) else type.size


def _difference(type: Type, record: DType, end: float) -> str | None:
    """The first scalar of `type` before byte `end` that `record` lacks."""
    for offset, wanted in itertools.islice(leaves(type), _MAX_LEAVES):
        found = _scalar_at(record, offset)
        if offset < end and (found is None or found != wanted):
            return (
                f"{type.name} has {wanted} at byte {offset}, where that record has "
                f"{'no field' if found is None else found}: match the shader's offsets, or reinterpret it with view()"
            )
    return None


def _scalar_at(dtype: DType, offset: int) -> DType | None:
    """The type of the number that starts at `offset`. A complex number counts as two floats."""
    if not 0 <= offset < dtype.itemsize:
        return None
    if dtype.fields:
        found = (_scalar_at(field[0], offset - field[1]) for field in dtype.fields.values())
        return next((scalar for scalar in found if scalar is not None), None)
    if dtype.subdtype or dtype.kind == "c":
        part = dtype.subdtype[0] if dtype.subdtype else np.dtype(f"f{dtype.itemsize // 2}")
        return _scalar_at(part, offset % part.itemsize)
    return None if offset else dtype


def _as_numbers(dtype: DType) -> tuple[DType, int] | None:
    """The type and count of the numbers in `dtype`, if they are all alike and leave no gaps."""
    first = _scalar_at(dtype, 0)
    if first is None:
        return None
    found = (_scalar_at(dtype, offset) for offset in range(0, dtype.itemsize, first.itemsize)[:_MAX_LEAVES])
    alike = all(scalar is not None and scalar == first for scalar in found)
    return (first, dtype.itemsize // first.itemsize) if alike else None
