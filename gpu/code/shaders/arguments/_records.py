"""NumPy dtypes with a shader's own offsets."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from ...._dtypes import DType
from ..spirv._types import Array, Member, Reference, Scalar, Struct, Type
from ._fit import TRANSPOSED, as_stored, only_array


def block_dtype(block: Struct, length: int) -> DType:
    """A block as one record, in which an open array has `length`. For a block that is just that array, an element."""
    array = only_array(block)
    if array is None or array.count:
        return _record(closed(block, length))
    element = _dtype(array.element, array.stride)
    # A buffer's dtype has no shape of its own, so a vector becomes a record's one field.
    return np.dtype([(_field_name(block.members[0], 0), element)]) if element.shape else element


def closed(block: Struct, length: int) -> Struct:
    """A block whose open array, if it has one, has `length`, or is left out for 0."""
    match block.members:
        case [*others, last] if isinstance(last.type, Array) and last.type.count is None:
            size = (length - 1) * last.type.stride + last.type.element.size
            array = dataclasses.replace(last.type, count=length, size=size)
            return Struct.of(block.name, (*others, *[last._replace(type=array)] * (length > 0)))
    return block


def struct_dtypes(types: Iterable[Type]) -> dict[str, list[DType]]:
    """For each name of a struct among the types, inside them or behind their pointers, how it is laid out."""
    found: dict[str, list[DType]] = {}
    for struct, span in _structs(types):
        found.setdefault(struct.name, []).append(_record(struct, span) if span else block_dtype(struct, 0))
    return found


def _structs(types: Iterable[Type]) -> Iterator[tuple[Struct, int | None]]:
    """Each struct, with its stride where it is an array's element."""
    stack: list[tuple[Type, int | None]] = [(type, None) for type in types]
    seen: set[object] = set()
    while stack:
        type, span = stack.pop()
        key = type.id if isinstance(type, Reference) else (type, span)  # pointers can lead in circles
        if key in seen:
            continue
        seen.add(key)
        if isinstance(type, Struct):
            yield type, span
            stack += [(member.type, None) for member in type.members]
        elif isinstance(type, Array):
            stack.append((type.element, type.stride))
        elif isinstance(type, Reference):
            stack.append((type.block, None))


def _dtype(type: Type, span: int | None = None) -> DType:
    """A type as it lies in memory, padded to `span` bytes. Padding between numbers shows as extra columns."""
    if isinstance(type, Struct):
        return _record(type, span)
    if isinstance(type, Scalar):
        return np.dtype((type.dtype, (span // type.size,))) if span and span > type.size else type.dtype
    assert isinstance(type, Array)
    array = as_stored(type)
    inner = _dtype(array.element, array.stride)
    return np.dtype((inner.base, (span // array.stride if span else array.count or 0, *inner.shape)))


def _record(struct: Struct, span: int | None = None) -> DType:
    formats = [_dtype(member.type) for member in struct.members]
    offsets = [member.offset for member in struct.members]
    end = max((offset + dtype.itemsize for offset, dtype in zip(offsets, formats, strict=True)), default=0)
    unit = max((dtype.itemsize for dtype in struct.dtypes), default=1)
    names = [_field_name(member, index) for index, member in enumerate(struct.members)]
    names = [f"{name}_{index}" if name in names[:index] else name for index, name in enumerate(names)]
    size = max(span or 0, -(-end // unit) * unit)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def _field_name(member: Member, index: int) -> str:
    name = "value" if member.name == "__member0" else member.name or f"member_{index}"
    return name + TRANSPOSED * _is_transposed(member.type)


def _is_transposed(type: Type) -> bool:
    """Whether it holds matrices whose first index runs fastest in memory, which no NumPy field can describe."""
    return isinstance(type, Array) and (as_stored(type) is not type or _is_transposed(type.element))
