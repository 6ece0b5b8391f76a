"""Whether a buffer's dtype and shape agree with the block that a shader reads it as."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import itertools
import math
import operator
import re
from collections.abc import Iterator

import numpy as np

from ...._dtypes import DType
from ..spirv._types import Array, Struct, Type, leaves

TRANSPOSED = ".T"
"""Ends the name of a record's field whose matrix is stored the other way round from how the shader indexes it."""

_MAX_LEAVES = 4096
"""How many of an element's scalars are compared with a record's."""
_PADDING = re.compile(r"_*(pad|padding|unused|reserved)[_\d]*", re.IGNORECASE)
_EXACT = "make the dtype with shader.dtype(name), or reinterpret it with view()"


@functools.lru_cache(maxsize=1024)
def misfit(block: Struct, dtype: DType, shape: tuple[int, ...]) -> str | None:
    """Why an array cannot be read as `block`, with the remedy; None if it can."""
    nbytes = math.prod(shape) * dtype.itemsize
    is_typed = bool(block.members) and not _is_opaque(dtype)
    if is_typed and (reason := _disagreement(block, dtype, shape)):
        return reason
    if nbytes < block.size:
        return f"{block.name} needs at least {block.size:,} bytes, and that has {nbytes:,}"
    return _misread(block, dtype, shape) if is_typed else None


def _misread(block: Struct, dtype: DType, shape: tuple[int, ...]) -> str | None:
    """Why an array of the right size would still be misread, judging by its field names, scalar type and rows."""
    array = only_array(block)
    if dtype.names and (reason := _misnamed(block, dtype) or (_misnamed(array, dtype) if array else None)):
        return reason
    if (dtype.names and not (array and array.stride != dtype.itemsize)) or not (uniform := _as_numbers(dtype)):
        return None
    if (scalar := uniform[0]) == np.uint8:
        return None
    # Signed and unsigned integers of one size agree on every count and index, as in an indexed draw command.
    alike = {scalar, *(np.dtype(f"{kind}{scalar.itemsize}") for kind in "iu" if scalar.kind in "iu")}
    if others := " and ".join(sorted(map(str, _meant_dtypes(block) - alike))):
        return (
            f"{(array or block).name} also holds {others}, which would get the bits of {scalar} values: make records "
            "with shader.dtype(name), give a uniform block as a dict, or pass view('u1') if the bits are right"
        )
    if array or len(shape) < 2:
        return None
    rows = np.dtype([("each row", dtype, (min(math.prod(shape[:-1]), _MAX_LEAVES), shape[-1]))])
    reason = _shifted(block, rows)
    return reason and f"{reason}. If the numbers already lie as the shader reads them, pass reshape(-1)"


@functools.lru_cache(maxsize=1024)
def _meant_dtypes(type: Type) -> frozenset[DType]:
    """The scalar types inside a type, but for members that are named as padding."""
    if isinstance(type, Struct):
        return frozenset().union(*(_meant_dtypes(m.type) for m in type.members if not _PADDING.fullmatch(m.name)))
    return _meant_dtypes(type.element) if isinstance(type, Array) else type.dtypes


def only_array(block: Struct) -> Array | None:
    """The array that is all of a block, if there is one."""
    only = block.members[0] if len(block.members) == 1 else None
    return only.type if only and only.offset == 0 and isinstance(only.type, Array) else None


def as_stored(array: Array) -> Array:
    """A matrix whose first index runs fastest in memory, with its two indices swapped. Any other array as it is."""
    inner = array.element
    if not isinstance(inner, Array) or array.stride >= inner.size:
        return array
    size = (array.count or 0) * array.stride
    vector = dataclasses.replace(inner, size=size, count=array.count, stride=array.stride)
    return dataclasses.replace(array, element=vector, count=inner.count, stride=inner.stride)


def _is_opaque(dtype: DType) -> bool:
    return dtype.type is np.void and not dtype.names


def _disagreement(block: Struct, dtype: DType, shape: tuple[int, ...]) -> str | None:
    array = only_array(block)
    if dtype.names and array is None:
        return _difference(block, dtype, dtype.itemsize if dtype.itemsize >= block.size else math.inf)
    lone = array and isinstance(array.element, Struct) and math.prod(shape) == 1 and block.size == array.element.size
    if dtype.names and array and (dtype.itemsize == array.stride or lone):
        return _difference(array.element, dtype, math.inf)
    if dtype.names and array and array.count and _missing(array, dtype, math.inf) is None:
        return _shifted(array, dtype) or _cut_short(block, dtype)
    if (uniform := _as_numbers(dtype)) is None:
        assert array is not None
        return f"{array.name} has a stride of {array.stride} bytes, and those records have {dtype.itemsize}: {_EXACT}"
    scalar, count = uniform
    # No plain dtype describes a block of several types, so bytes will do for one.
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
                f"{level.stride // scalar.itemsize} {scalar}, or reinterpret it with view('V{as_stored(array).stride}')"
            )
    return None


def _levels(array: Array) -> Iterator[Array]:
    """The array, and the arrays and matrices with padding that it is directly made of."""
    yield (array := as_stored(array))
    while isinstance(array.element, Array) and _is_padded(as_stored(array.element)):
        array = as_stored(array.element)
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
    return _missing(type, record, end) or _shifted(type, record) or _cut_short(type, record)


def _missing(type: Type, record: DType, end: float) -> str | None:
    """The first scalar of `type` before byte `end` that `record` lacks."""
    for offset, wanted in itertools.islice(leaves(type), _MAX_LEAVES):
        found = _scalar_at(record, offset)
        if offset < end and (found is None or found != wanted):
            return (
                f"{type.name} has {wanted} at byte {offset}, where that record has "
                f"{'no field' if found is None else found}: {_EXACT}"
            )
    return None


def _shifted(type: Type, record: DType) -> str | None:
    """A field that runs on through the shader's padding, so that its later numbers land in the wrong places.

    A field may cover padding if each of its rows starts on a number, and it ends where a member does.
    """
    sizes = dict(sorted((offset, dtype.itemsize) for offset, dtype in itertools.islice(leaves(type), _MAX_LEAVES)))
    offsets, members = list(sizes), list(itertools.islice(_members(type), _MAX_LEAVES))
    for name, start, field in itertools.islice(_fields(record), _MAX_LEAVES):
        end = start + field.itemsize
        inside = offsets[bisect.bisect_left(offsets, start) : bisect.bisect_left(offsets, end)]
        if not (inside and field.shape):
            continue
        rows = range(start, min(end, offsets[-1]), field.shape[-1] * field.base.itemsize)
        gap = next((at + sizes[at] for at, after in itertools.pairwise(inside) if at + sizes[at] != after), None)
        stray = next((row for row in rows if row not in sizes), None)
        if stray is None and any(first < end < first + member.size for first, member in members):
            stray = gap
        if stray is not None:
            return f"{type.name} has padding at byte {stray}, where {name!r} has data, so the rest is shifted: {_EXACT}"
    return None


def _cut_short(type: Type, record: DType) -> str | None:
    """A field that is named after a padded array or matrix, and is packed without that padding."""
    for member in type.members if isinstance(type, Struct) else ():
        field = record[member.name] if member.name in (record.names or ()) else None
        if field is not None and field.base.names:
            inner = member.type.element if isinstance(member.type, Array) else member.type
            if reason := _cut_short(inner, field.base):
                return reason
        elif field is not None and _payload(member.type) <= field.itemsize < member.type.size:
            return (
                f"{member.type.name} {member.name} spans {member.type.size} bytes with its padding, and that field has "
                f"{field.itemsize}: {_EXACT}"
            )
    return None


def _misnamed(type: Type, record: DType) -> str | None:
    """The first field that has a member's name at another offset, or is named as padding and holds a member."""
    while isinstance(type, Array):
        type = type.element
    if not isinstance(type, Struct):
        return None
    members = {member.name: member for member in type.members if not _PADDING.fullmatch(member.name)}
    for name, (field, start, *_) in (record.fields or {}).items():
        if namesake := members.get(name.removesuffix(TRANSPOSED)):
            if namesake.offset != start:
                return f"{type.name} has {name} at byte {namesake.offset}, and that record at byte {start}: {_EXACT}"
            if reason := _misnamed(namesake.type, field.base):
                return reason
        for member in members.values() if _PADDING.fullmatch(name) else ():
            numbers = itertools.islice(leaves(member.type, member.offset), _MAX_LEAVES)
            if _payload(member.type) < member.type.size and any(0 <= at - start < field.itemsize for at, _ in numbers):
                return f"{type.name} reads part of {member.name} from the field {name!r}: {_EXACT}"
    return None


def _members(type: Type, offset: int = 0) -> Iterator[tuple[int, Type]]:
    """Each number, vector, matrix and array of those, with its offset."""
    if isinstance(type, Struct):
        for member in type.members:
            yield from _members(member.type, offset + member.offset)
    elif isinstance(type, Array) and isinstance(type.element, Struct) and type.element.size:
        for index in range(type.count or 1):
            yield from _members(type.element, offset + index * type.stride)
    else:
        yield offset, type


def _fields(record: DType, offset: int = 0) -> Iterator[tuple[str, int, DType]]:
    """The name, offset and dtype of each field that is a number or an array of numbers."""
    for name, (field, start, *_) in (record.fields or {}).items():
        if field.base.names and field.itemsize:
            for at in range(start, start + field.itemsize, field.base.itemsize):
                yield from _fields(field.base, offset + at)
        elif field.itemsize:
            yield name, offset + start, field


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
