"""Push constants and uniform blocks: Python values laid out as a shader's block says."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ...._array import DeviceArray
from ...._dtypes import DType
from ...._errors import ArgumentError, UnsupportedError, show
from ..._packed import ArgumentBlock, Late, Param, Relocation
from ..._scalars import as_numpy, encoder, refuse, refuse_by_value
from ..spirv._types import Array, Member, Reference, Scalar, Struct, Type
from ._fit import TRANSPOSED, misfit

_MAX_SIZE = 1 << 16
"""The most that Vulkan writes from a command buffer at once, and that most devices take for a uniform block."""
_LEFT_OUT = object()


@dataclass
class _Output:
    data: bytearray
    at_submit: bool = False
    """Whether a `gpu.param`'s value is being packed, when it is too late for buffers and other params."""
    relocations: list[Relocation] = field(default_factory=list)
    late: list[Late] = field(default_factory=list)


_Writer: TypeAlias = Callable[[Any, int, _Output], None]
"""Checks a value and stores it at an offset."""


class Block:
    """Lays out the values of a block's members. `size` counts from offset 0, and is 0 if there are none."""

    def __init__(self, members: Sequence[Member], path: str, owner: str, *, optional: Collection[str] = ()) -> None:
        """Messages call it `path` of `owner`. A dict may leave out the `optional` members, which are then zero."""
        self.members = tuple(members)
        self.type = Struct.of(path, self.members)
        self.size = -(-self.type.size // 4) * 4
        if self.size > _MAX_SIZE:
            raise UnsupportedError(f"{path} takes {self.size:,} bytes: move the values to a buffer")
        self._write = _deferring(self.type, _struct_writer(self.type, path, owner, optional), f"{path} of {owner}")

    def arguments(self, values: object) -> ArgumentBlock:
        """The block, from its members' values in order or by name."""
        out = _Output(bytearray(self.size))
        self._write(() if values is None else values, 0, out)
        return ArgumentBlock(bytes(out.data), out.relocations, out.late)


def merge_members(members: Iterable[Member], what: str) -> list[Member]:
    """The members of several declarations of one block, in order of offset. They may share members."""
    merged: list[Member] = []
    for member in sorted(members, key=lambda member: member.offset):
        last = merged[-1] if merged else None
        if last is None or member.offset >= last.offset + last.type.size:
            merged.append(member)
        elif isinstance(last.type, Struct) and isinstance(member.type, Struct) and member.offset == last.offset:
            inner = merge_members((*last.type.members, *member.type.members), what)
            merged[-1] = last._replace(type=Struct.of(last.type.name, tuple(inner)))
        elif (member.offset, member.type.size, member.type.dtypes) != (last.offset, last.type.size, last.type.dtypes):
            raise ArgumentError(
                f"{last.name!r} and {member.name!r} overlap in {what}: declare the same block in each stage, or part "
                "them with layout(offset=)"
            )
        elif _writable_addresses(member.type) > _writable_addresses(last.type):
            merged[-1] = member
    return merged


def _writable_addresses(type: Type) -> int:
    """How many of a type's parts are addresses that the code may store through."""
    if isinstance(type, Array):
        return _writable_addresses(type.element)
    if isinstance(type, Struct):
        return sum(_writable_addresses(member.type) for member in type.members)
    return type.writes if isinstance(type, Reference) else np.dtype(np.uint64) in type.dtypes


def is_sequence(value: object) -> bool:
    """Whether a value has parts in order."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _writer(type: Type, path: str, owner: str, *, interleaved: bool = False) -> _Writer:
    what = f"{path} of {owner}"
    if isinstance(type, Struct):
        write = _struct_writer(type, path, owner)
    elif isinstance(type, Array):
        write = _array_writer(type, path, owner)
    else:
        assert isinstance(type, Scalar)
        write = _address_writer(type, what) if type.dtype == np.uint64 else _number_writer(type, what)
    return _deferring(type, write, what, interleaved=interleaved)


def _deferring(type: Type, write: _Writer, what: str, *, interleaved: bool = False) -> _Writer:
    """`write`, made to take a `Param` too."""

    def encode(value: object) -> bytes:
        out = _Output(bytearray(type.size), at_submit=True)
        write(value, 0, out)
        return bytes(out.data)

    def write_or_defer(value: object, offset: int, out: _Output) -> None:
        if not isinstance(value, Param):
            write(value, offset, out)
        elif isinstance(type, Reference) or out.at_submit:
            raise ArgumentError(f"{what} cannot be a gpu.param: buffers are fixed when work is recorded")
        elif isinstance(type, Array) and interleaved:
            # The columns of a row-major matrix interleave, so nothing may be written between the elements.
            for start in range(0, type.size, type.stride):
                part = slice(start, start + type.element.size)
                out.late.append(Late(value.name, offset + start, functools.partial(_part, encode, part)))
        else:
            out.late.append(Late(value.name, offset, encode))

    return write_or_defer


def _part(encode: Callable[[object], bytes], part: slice, value: object) -> bytes:
    return encode(value)[part]


def _number_writer(type: Scalar, what: str) -> _Writer:
    encode, size = encoder(type.dtype, what), type.size

    def write(value: object, offset: int, out: _Output) -> None:
        out.data[offset : offset + size] = encode(value)

    return write


def _address_writer(type: Scalar, what: str) -> _Writer:
    """For a `buffer_reference`, or a `uint64_t` that the shader may cast to one."""
    encode = encoder(type.dtype, what)
    block, align, writes = (type.block, type.alignment, type.writes) if isinstance(type, Reference) else (None, 1, True)

    def write(value: object, offset: int, out: _Output) -> None:
        if isinstance(value, DeviceArray):
            if out.at_submit:
                raise ArgumentError(f"{what} cannot be given a buffer at submit: pass the buffer itself when recording")
            if block and (reason := misfit(block, value.dtype, value.shape)):
                raise ArgumentError(f"{what} cannot take {value!r}: {reason}")
            out.relocations.append(Relocation(offset, value, writes, align, what))
        elif block is None:
            out.data[offset : offset + 8] = encode(value)
        elif not isinstance(value, int | np.integer | None):
            refuse(value, what, "a buffer")
        elif address := int.from_bytes(encode(value or 0), "little"):
            if out.at_submit:
                raise ArgumentError(f"{what} cannot be given an address at submit: pass the buffer when recording")
            out.relocations.append(Relocation(offset, address, writes, align, what))

    return write


def _array_writer(type: Array, path: str, owner: str) -> _Writer:
    what, count = f"{path} of {owner}", type.count
    if count is None:
        raise UnsupportedError(f"{path} is an array of no length, so it needs a buffer")
    write_element = _writer(type.element, f"{path}[i]", owner, interleaved=type.stride < type.element.size)
    write_wrapper = type.wrapper and _struct_writer(type.wrapper, path, owner)
    shape, strides, leaf = _dimensions(type)
    flat = math.prod(shape)

    def write(value: Any, offset: int, out: _Output) -> None:
        value = as_numpy(value)
        if isinstance(value, np.ndarray) and value.shape in (shape, (flat,)) and _casts_plainly(value.dtype, leaf):
            with suppress(FloatingPointError), np.errstate(over="raise"):  # the slow way names the number at fault
                np.ndarray(shape, leaf.dtype, out.data, offset, strides)[...] = value.reshape(shape)  # type: ignore[attr-defined]
                return
        if write_wrapper and (isinstance(value, Mapping) or (is_sequence(value) and len(value) == 1 < count)):
            write_wrapper(value, offset, out)
            return
        if not is_sequence(value):
            refuse_by_value(value, what, f"a sequence of {count} ({type.name})")
        if len(value) == flat != count:
            value = [value[start : start + flat // count] for start in range(0, flat, flat // count)]
        if len(value) != count:
            raise ArgumentError(f"{what} is {type.name}, so it takes {count} values, not {len(value)}")
        for index, element in enumerate(value):
            write_element(element, offset + index * type.stride, out)

    return write


def _struct_writer(type: Struct, path: str, owner: str, optional: Collection[str] = ()) -> _Writer:
    what = f"{path} of {owner}"
    names = [member.name or f"member_{index}" for index, member in enumerate(type.members)]
    listing = ", ".join(f"{member.type.name} {name}" for name, member in zip(names, type.members, strict=True))
    writers = [
        (m.offset, _writer(m.type, f"{path}.{name}", owner)) for name, m in zip(names, type.members, strict=True)
    ]

    def by_name(values: Mapping[str, object]) -> list[object]:
        problems = [f"has no member {show(name)}" for name in values if name not in names]
        problems += [f"lacks a value for {name!r}" for name in names if name not in values and name not in optional]
        if problems:
            raise ArgumentError(f"{what} {problems[0]}: it takes {listing or 'nothing'}")
        return [values.get(name, _LEFT_OUT) for name in names]

    def write(value: Any, offset: int, out: _Output) -> None:
        if isinstance(value, tuple):
            pass
        elif isinstance(value := as_numpy(value), Mapping):
            value = by_name(value)
        elif isinstance(value, np.void | np.ndarray) and value.dtype.names and value.size == 1:
            value = by_name(dict(_field(np.reshape(value, ()), name) for name in value.dtype.names))
        elif not is_sequence(value):
            refuse_by_value(value, what, f"a tuple or a dict ({listing or 'empty'})")
        if len(value) != len(writers):
            raise ArgumentError(f"{what} takes {len(writers)} values ({listing or 'none'}), not {len(value)}")
        for (start, write_member), member in zip(writers, value, strict=True):
            if member is not _LEFT_OUT:
                write_member(member, offset + start, out)

    return write


def _field(record: Any, name: str) -> tuple[str, object]:
    """A record's field as a member's name and value."""
    if name.endswith(TRANSPOSED):
        return name.removesuffix(TRANSPOSED), record[name].swapaxes(-1, -2)
    return name, record[name]


def _dimensions(type: Type) -> tuple[tuple[int, ...], tuple[int, ...], Type]:
    """The shape and strides of nested arrays, and what they hold."""
    if not isinstance(type, Array):
        return (), (), type
    shape, strides, leaf = _dimensions(type.element)
    return (type.count or 0, *shape), (type.stride, *strides), leaf


def _casts_plainly(dtype: DType, leaf: Type) -> bool:
    """Whether NumPy's cast gives what checking each number would, unless it overflows."""
    return isinstance(leaf, Scalar) and (dtype == leaf.dtype or (dtype.char in "fd" and leaf.dtype.char in "efd"))
