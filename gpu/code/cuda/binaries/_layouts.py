"""The members of structs and the types of variables, which only a compiler's debug information tells."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeAlias, TypedDict

from ._types import VOID, CType, Member, array, named, number, pointer

Node: TypeAlias = tuple[str, str, int, str, list[Any]]
"""A type's kind, name and size, the key of the type that it is made from, and its members or bounds."""

_MOST_POINTERS = 2  # a struct behind a parameter may have pointers, whose buffers are checked; no check goes further


class Table(TypedDict):
    """Types as plain data, for the cache."""

    symbols: dict[str, list[str]]
    """The keys of each kernel's parameters, and the key of each variable's type."""
    nodes: dict[str, Node]


_LIBRARY_NUMBERS = {
    (name, member): f"{space}::{name}"
    for space, member, names in (
        ("c10", "x", ("Half", "BFloat16", "Float8_e4m3fn", "Float8_e5m2")),
        ("cutlass", "storage", ("half_t", "bfloat16_t")),
    )
    for name in names
}
"""Structs that stand for a number, by their names without a namespace and their one member."""


class Layouts:
    """Makes types from a `Table`, each when it is first asked for."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._made: dict[tuple[str, int], CType] = {}

    def of(self, symbol: str) -> tuple[CType, ...] | None:
        """The types of a kernel's parameters, or the one type of a variable."""
        keys = self._table["symbols"].get(symbol)
        return None if keys is None else tuple(self._type(key, 0) for key in keys)

    def _type(self, key: str, pointers: int) -> CType:
        if (key, pointers) not in self._made:
            self._made[key, pointers] = self._make(self._table["nodes"][key], pointers) if key else VOID
        return self._made[key, pointers]

    def _make(self, node: Node, pointers: int) -> CType:
        kind, name, size, target, parts = node
        if kind == "number":
            if target and size <= 8:
                return number(name, "?" if target == "b" else f"{target}{size}")
            return CType(name, "integer" if target in ("i", "u") else "unknown", size=size, align=size or 1)
        if kind == "enum":
            return CType(name, "integer", size=size, align=size or 1)
        if kind == "pointer":
            return pointer(self._type(target, pointers + 1) if pointers < _MOST_POINTERS else VOID)
        if kind in ("struct", "union"):
            only_member = parts[0][0] if len(parts) == 1 else ""
            if (known := named(_LIBRARY_NUMBERS.get((name, only_member), name))).size == size > 0:
                return known
            members = tuple(self._members(parts, kind == "union", pointers))
            align = max((each.type.align for each in members if not each.offset % each.type.align), default=1)
            return CType(name, "struct", size=size, align=1 if size % align else align, members=members)
        inner = self._type(target, pointers)
        for count in reversed(parts):
            inner = array(inner, count)
        if kind == "const":
            spelling = f"{inner.spelling} const" if inner.pointee else f"const {inner.spelling}"
            return replace(inner, spelling=spelling, const=True)
        return inner

    def _members(self, parts: list[Any], shared: bool, pointers: int) -> Iterator[Member]:
        """The members of base classes and of anonymous structs and unions count as the struct's own."""
        for name, offset, key, first_bit, bits in parts:
            found = self._type(key, pointers)
            if found.kind == "struct" and not (name and found.members):
                for each in found.members:
                    yield each._replace(offset=offset + each.offset, shared=shared or each.shared)
            elif not name and found.kind == "number" and not bits:  # a base class such as float4
                element, size = number(str(found.dtype), str(found.dtype)), found.size // found.count
                yield from (Member(axis, offset + at * size, element) for at, axis in enumerate("xyzw"[: found.count]))
            elif name and found.size:
                yield Member(name, offset, found, shared, first_bit, bits)


def with_members(declared: CType, described: CType) -> CType:
    """`declared`, with the members that `described` has for the struct that it is or points to."""
    if declared.pointee and described.pointee:
        return replace(declared, pointee=with_members(declared.pointee, described.pointee))
    if declared.kind in ("struct", "named") and described.kind == "struct" and declared.size in (0, described.size):
        align = max(declared.align, 1) if declared.size else described.align
        return replace(declared, kind="struct", size=described.size, align=align, members=described.members)
    return declared
