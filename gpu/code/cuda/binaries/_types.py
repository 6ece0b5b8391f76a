"""C++ types, as far as passing an argument needs them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...._dtypes import DType, as_dtype


@dataclass(frozen=True)
class CType:
    """What is known of a type.

    A "number" is `count` elements of `dtype`: a scalar, or a vector such as float4. A "struct" is known to be one; a
    "named" type is a struct or an enum. An "array" is `count` times `element`. Binaries leave "integer" (of
    unknown sign, or an address) and "unknown".
    """

    spelling: str
    kind: Literal["void", "number", "pointer", "array", "struct", "named", "integer", "unknown"]
    dtype: DType | None = None
    count: int = 1
    size: int = 0
    """Zero where it is not known."""
    align: int = 1
    const: bool = False
    pointee: CType | None = None
    arguments: tuple[CType, ...] = ()
    """A template's. One that is a value has nothing but its spelling."""
    element: CType | None = None
    members: tuple[Member, ...] = ()
    """A struct's, where they are known."""

    @property
    def innermost(self) -> CType:
        """What an array of any number of dimensions is made of. Any other type is its own."""
        return self.element.innermost if self.element else self

    @property
    def shape(self) -> tuple[int, ...]:
        """The dimensions of an array, and last the length of a vector."""
        return (self.count, *self.element.shape) if self.element else (self.count,) * (self.count > 1)

    def pointers(self, start: int = 0) -> Iterator[tuple[int, CType]]:
        """The pointers that a value of this type holds, with their offsets. Those in unions are left out."""
        if self.pointee:
            yield start, self
        elif self.element and any(self.element.pointers()):
            for index in range(self.count):
                yield from self.element.pointers(start + index * self.element.size)
        for member in self.members:
            if not member.shared:
                yield from member.type.pointers(start + member.offset)


class Member(NamedTuple):
    """A member of a struct."""

    name: str
    offset: int
    type: CType
    shared: bool = False
    """Whether it is in a union."""
    first_bit: int = 0
    bits: int = 0
    """The width of a bit-field, else zero."""


VOID = CType("void", "void")
UNKNOWN = CType("", "unknown")
ANY_INTEGER = CType("", "integer")

_SCALARS = {
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "c10::Float8_e4m3fn": "float8_e4m3fn",
    "c10::Float8_e5m2": "float8_e5m2",
    "cutlass::float_e4m3_t": "float8_e4m3fn",
    "cutlass::float_e5m2_t": "float8_e5m2",
    "cutlass::half_t": "float16",
    "cutlass::bfloat16_t": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}
_PAIRS = {"__half2": "float16", "__nv_bfloat162": "bfloat16"}
_ELEMENTS = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "long": "long",
    "ulong": "ulong", "longlong": "i8", "ulonglong": "u8", "float": "f4", "double": "f8",
}  # fmt: skip


def number(spelling: str, element: str, count: int = 1, align: int = 0) -> CType:
    """A scalar or vector of the dtype called `element`."""
    dtype = as_dtype(element)
    return CType(spelling, "number", dtype, count, dtype.itemsize * count, align or dtype.itemsize)


def pointer(pointee: CType) -> CType:
    """A pointer to `pointee`."""
    return CType(f"{pointee.spelling}*", "pointer", size=8, align=8, pointee=pointee)


def array(element: CType, count: int) -> CType:
    """An array of `count` elements."""
    base, bracket, bounds = element.spelling.partition("[")
    spelling, size = f"{base}[{count}]{bracket}{bounds}", element.size * count
    return CType(spelling, "array", None, count, size, element.align, element.const, element=element)


def named(spelling: str, arguments: tuple[CType, ...] = ()) -> CType:
    """The class or enum with this qualified name. CUDA's own scalars and vectors are recognised."""
    if spelling in _SCALARS:
        return number(spelling, _SCALARS[spelling])
    if spelling in _PAIRS:
        return number(spelling, _PAIRS[spelling], 2, 4)
    if spelling == "dim3":
        return number(spelling, "u4", 3)
    if (match := re.fullmatch(r"([a-z]+)([1-4])(?:_(16|32)a)?", spelling)) and match[1] in _ELEMENTS:
        element, count = _ELEMENTS[match[1]], int(match[2])
        natural = 0 if count == 3 else min(as_dtype(element).itemsize * count, 16)
        return number(spelling, element, count, int(match[3] or natural))
    if match := re.fullmatch(r"(?:cuda|thrust|std|c10)::(?:\w+::)*complex<(float|double)>", spelling):
        return number(spelling, "c8" if match[1] == "float" else "c16")
    return CType(spelling, "named", arguments=arguments)
