"""Whether the bytes of a NumPy dtype mean what a C type takes them for, and what to advise if they do not."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...._dtypes import DType
from ...._errors import ArgumentError
from ..._scalars import is_floating
from ..binaries._types import CType

_MAX_ADVICE = 1500
_BYTE = np.dtype("u1")


def fields(dtype: DType, start: int = 0) -> Iterator[tuple[int, DType]]:
    """The scalar members of a record with their offsets, one for each array. A scalar is its own member."""
    if dtype.base.fields is None:
        yield start, dtype.base
        return
    for field, offset, *_ in dtype.base.fields.values():
        yield from fields(field, start + offset)


def holds(dtype: DType, element: DType) -> bool:
    """Whether `dtype` is made of `element`s."""
    return all(_family(field) == _family(element) for _, field in fields(dtype))


def check_struct(dtype: DType, struct: CType, what: str, advice: str = "") -> None:
    """Raise unless `dtype` can stand for `struct`: as one record, or as numbers of which each member is made.

    `advice` is a further remedy. Where the members are not known, only a record's size and alignment are checked.
    """
    if not struct.members:
        if dtype.names:
            _check_blindly(dtype, struct.size, struct.align, what)
        return
    problem: str | None
    if dtype.names and dtype.itemsize != struct.size:
        problem = f"has {struct.size} bytes, not {dtype.itemsize}"
    elif dtype.names:
        problem = _misplaced(dtype, struct) or _mismatch(dtype, 0, struct, "")
    else:
        problem = None if dtype == _BYTE else _mismatch(dtype, 0, struct, "")
    if problem:
        name, wanted = struct.spelling.removeprefix("const "), _spelled_type(struct)
        given = "this record" if dtype.names else dtype
        remedy = f"np.dtype({wanted})" if len(wanted) < _MAX_ADVICE else "a record with the struct's members"
        raise ArgumentError(f"{what} cannot take {given}, since {name} {problem}: use {remedy}{advice}")


def _scalar_at(dtype: DType, offset: int) -> tuple[DType, int] | None:
    """The scalar that covers a byte of an endless array of `dtype`, and how far into it that byte is."""
    base = dtype.base
    offset %= base.itemsize or 1
    if base.fields is None:
        return base, offset % (base.itemsize // 2) if base.kind == "c" else offset
    inside = (_scalar_at(f, offset - at) for f, at, *_ in base.fields.values() if 0 <= offset - at < f.itemsize)
    return next(inside, None)


def wide_integers(dtype: DType, start: int = 0) -> list[int]:
    """The offset of every 64-bit integer in a record."""
    base = dtype.base
    if base.fields is None:
        own = [0] * (base.kind in "iu" and base.itemsize == 8)
    else:
        own = [at for field, offset, *_ in base.fields.values() for at in wide_integers(field, offset)]
    return [start + item + at for at in own for item in range(0, dtype.itemsize, base.itemsize)]


def ctypes_dtype(kind: Any) -> DType:
    """The dtype of a ctypes type. Pointers are 64-bit integers; unions and bit-fields are plain bytes."""
    if issubclass(kind, ctypes.Array):
        return np.dtype((ctypes_dtype(kind._type_), (kind._length_,)))
    if issubclass(kind, ctypes._Pointer) or getattr(kind, "_type_", None) in ("P", "z", "Z"):
        return np.dtype("u8")
    if issubclass(kind, ctypes._SimpleCData):
        return np.dtype("i1" if kind is ctypes.c_char else "i4" if kind is ctypes.c_wchar else kind)
    members = [each for base in reversed(kind.__mro__) for each in vars(base).get("_fields_", ())]
    if issubclass(kind, ctypes.Union) or any(len(each) > 2 for each in members):
        return np.dtype([("bytes", f"V{ctypes.sizeof(kind)}")])
    names, formats = [each[0] for each in members], [ctypes_dtype(each[1]) for each in members]
    offsets = [getattr(kind, name).offset for name in names]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": ctypes.sizeof(kind)})


def _family(scalar: DType) -> str:
    """Signs are not told apart, and a complex number is two real ones."""
    if scalar.kind == "c":
        return f"float{scalar.itemsize * 4}"
    return scalar.name if is_floating(scalar) else f"int{scalar.itemsize * 8}"


def _misplaced(dtype: DType, struct: CType) -> str | None:
    """Fields may have other names than the members, but a field with a member's name belongs where that is."""
    given, last = dict(dtype.base.fields or {}), {member.name: member for member in struct.members}
    for name in given.keys() & last.keys():
        (field, offset, *_), member = given[name], last[name]
        if offset != member.offset and not member.bits:
            return f"has {name} at byte {member.offset}, not at {offset}"
        if problem := _misplaced(field, member.type.innermost):
            return f"has {name}, which {problem}"
    return None


def _mismatch(dtype: DType, offset: int, wanted: CType, path: str) -> str | None:
    """Describes the first scalar of `wanted`, which lies at `offset`, for which `dtype` has something else."""
    if wanted.kind == "array" or wanted.count > 1:
        element = wanted.innermost
        if element.spelling == "char":  # as a char* takes any buffer
            return None
        step = element.size // element.count
        count = wanted.size // step if dtype.names else min(wanted.size // step, 2)
        if element.count > 1:
            element = CType(element.spelling, "number", element.dtype, size=step)
        found = (_mismatch(dtype, offset + at * step, element, path) for at in _sample(count))
        return next(filter(None, found), None)
    if wanted.kind == "struct" and not _wraps_bits(wanted):
        plain = (each for each in wanted.members if not (each.shared or each.bits))
        found = (_mismatch(dtype, offset + each.offset, each.type, f"{path}.{each.name}") for each in plain)
        return next(filter(None, found), None)
    scalar, within = _scalar_at(dtype, offset) or (None, 0)
    if scalar is not None and ((scalar.kind == "V" and not is_floating(scalar)) or wanted.kind == "unknown"):
        return None
    if scalar is not None and not within:
        if wanted.kind == "struct" and scalar.itemsize == wanted.size:
            return None
        if _family(scalar) == (f"int{8 * min(wanted.size, 8)}" if wanted.dtype is None else _family(wanted.dtype)):
            return None
    name = f" {path[1:]}" * bool(path)
    instead = "padding" if scalar is None else f"the middle of a {scalar}" if within else scalar
    return f"has {wanted.spelling}{name} at byte {offset}, not {instead}"


def _sample(count: int, most: int = 4096) -> range:
    """Which elements of an array are compared: all of them, or of a long one evenly many with the last among them."""
    step = -(-count // most) or 1
    return range((count - 1) % step, count, step)


def _wraps_bits(struct: CType) -> bool:
    """Libraries make their narrow floats as a struct around one small integer, such as `at::Half`."""
    first = struct.members[0].type if len(struct.members) == 1 else struct
    return struct.size <= 2 and first.dtype is not None and first.dtype.kind == "u" and first.count == 1


def _spelled_type(wanted: CType) -> str:
    """What `np.dtype` takes for a C type."""
    shape, element = (*wanted.shape,), wanted.innermost
    if element.kind == "struct":
        members = [each for each in element.members if not each.shared and not each.bits]
        spare = {each.offset: each for each in reversed(element.members) if each.shared or each.bits}
        ends = {each.offset + at for each in spare.values() for at in range(1, min(each.type.size, 64))}
        members += [each for offset, each in spare.items() if offset not in ends and not each.bits]
        members.sort(key=lambda each: each.offset)
        formats = ", ".join(_spelled_type(each.type) for each in members)
        base = (
            f"{{'names': {[each.name for each in members]}, 'formats': [{formats}], "
            f"'offsets': {[each.offset for each in members]}, 'itemsize': {element.size}}}"
        )
    elif element.dtype is None:
        base = repr(f"u{element.size}" if element.size <= 8 else f"V{element.size}")
    else:
        base = repr(element.dtype.name)
    return f"({base}, {shape})" if shape else base


def _check_blindly(dtype: DType, size: int, align: int, what: str) -> None:
    """A binary tells a struct's size, and C aligns each member as far as the struct is."""
    if size and dtype.itemsize != size:
        aligned = f" aligned to {align}" * (align > 1)
        raise ArgumentError(
            f"{what} takes records of {size} bytes{aligned}, not of {dtype.itemsize}: {_remedy(dtype, size, align)}"
        )
    for offset, field in fields(dtype):
        if offset % min(field.alignment, align):
            raise ArgumentError(
                f"{what} cannot have a {field} at byte {offset}, as {dtype} does: {_remedy(dtype, size, align)}"
            )


def _remedy(dtype: DType, size: int, align: int) -> str:
    """How to make `dtype` fit a struct of this size and alignment. Zero is a size that is not known."""
    names = list(dtype.names or ())
    members = [dtype[name] for name in names]
    natural = max((field.alignment for _, field in fields(dtype)), default=1)
    if not dtype.isalignedstruct and natural >= align and size in (0, _lay_out(members, 1, natural)[1]):
        return "make the dtype with align=True, and give it the struct's members in order"
    # NumPy does not know that a float4 is aligned to 16 bytes. A binary does not tell the struct's alignment.
    for widest in (align if align > 1 else 16, 1):
        offsets, end = _lay_out(members, widest, align)
        if end == size:
            formats = ", ".join(map(_spelled, members))
            return (
                f"with its padding, that is np.dtype({{'names': {names}, 'formats': [{formats}], 'offsets': {offsets}, "
                f"'itemsize': {size}}}). Check those offsets against the struct, where a vector of 2 or 4, such as a "
                "float4, starts at a multiple of its size"
            )
    return "no padding makes these fields fit, so give the dtype all the struct's members, in order and of their types"


def _lay_out(members: list[DType], widest: int, align: int) -> tuple[list[int], int]:
    """The offsets and size that C gives, if arrays of 2 or 4 are vectors that are aligned to at most `widest`."""
    offsets, end = [], 0
    for member in members:
        step = max(field.alignment for _, field in fields(member))
        if member.shape[-1:] in ((2,), (4,)) and not member.base.names:
            step = max(step, min(step * member.shape[-1], widest))
        offsets.append(end := end + -end % step)
        end, align = end + member.itemsize, max(align, step)
    return offsets, end + -end % align


def _spelled(member: DType) -> str:
    base = str(member.base) if member.base.names else repr(member.base.name)
    return f"({base}, {member.shape})" if member.shape else base
