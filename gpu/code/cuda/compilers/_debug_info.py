"""The layouts of kernels' parameters and of variables, from the DWARF that `-G` puts in PTX."""

from __future__ import annotations

import inspect
import io
import re
from collections.abc import Collection
from typing import Any

from ..binaries._layouts import Node, Table
from ..binaries._mangling import same_in_every_build

_SECTION = re.compile(r"\.section\s+\.(debug_(?:info|abbrev|str))\s*\{([^{}]*)\}")
_ITEM = re.compile(r"^\s*(?:\.b(8|16|32|64)\s+([^\n/]+)|([\w$]+):)", re.MULTILINE)
_ENCODINGS = {2: "b", 4: "f", 5: "i", 6: "i", 7: "u", 8: "u", 16: "u"}
_AGGREGATES = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type")


def read_debug_info(ptx: str, symbols: Collection[str]) -> Table:
    """The types of these kernels and variables, as far as `ptx` describes them."""
    wanted = {same_in_every_build(symbol): symbol for symbol in symbols}
    table = Table(symbols={}, nodes={})
    waiting: list[Any] = []
    for die in (die for unit in _units(ptx) for die in unit.get_top_DIE().iter_children()):
        name = same_in_every_build(_text(die, "MIPS_linkage_name") or _text(die, "linkage_name") or _text(die, "name"))
        if die.tag in ("DW_TAG_subprogram", "DW_TAG_variable") and name in wanted:
            typed = [die] if die.tag == "DW_TAG_variable" else _children(die, "DW_TAG_formal_parameter")
            table["symbols"][wanted.pop(name)] = [_refer(each, waiting) for each in typed]
            if not wanted:
                break
    while waiting:
        if str((die := waiting.pop()).offset) not in table["nodes"]:
            table["nodes"][str(die.offset)] = _node(die, waiting)
    return table


def _node(die: Any, waiting: list[Any]) -> Node:
    name, size, target = _text(die, "name"), _value(die, "byte_size", 0), _refer(die, waiting)
    if die.tag == "DW_TAG_base_type":
        return "number", name, size, _ENCODINGS.get(_value(die, "encoding"), ""), []
    if die.tag == "DW_TAG_enumeration_type":
        return "enum", name, size, "", []
    if die.tag == "DW_TAG_array_type":
        bounds = _children(die, "DW_TAG_subrange_type")
        return "array", "", 0, target, [_value(each, "count", _value(each, "upper_bound", -1) + 1) for each in bounds]
    if die.tag in _AGGREGATES:
        members = [_member(each, waiting) for each in _children(die, "DW_TAG_member", "DW_TAG_inheritance")]
        return "union" if "union" in die.tag else "struct", name, size, "", [*filter(None, members)]
    kind = "pointer" if die.tag in _POINTERS else "const" if die.tag == "DW_TAG_const_type" else "alias"
    return kind, name, size, target, []


def _member(die: Any, waiting: list[Any]) -> list[Any] | None:
    """The name, offset and type of a member, then a bit-field's first bit and width. None for a static one."""
    from elftools.dwarf.dwarf_expr import DWARFExprParser

    place, width = _value(die, "data_member_location"), _value(die, "bit_size", 0)
    if isinstance(place, list):
        operation = DWARFExprParser(die.cu.structs).parse_expr(place)[0]
        place = operation.args[0] if operation.op_name == "DW_OP_plus_uconst" else None
    if place is None:
        return None
    # DWARF 2 counts a bit-field's place from the top bit of the integer that holds it.
    first = 8 * _value(die, "byte_size", 0) - _value(die, "bit_offset", 0) - width if width else 0
    first = _value(die, "data_bit_offset", 8 * place + first)
    name = re.sub(r"^__b_\w+", "", _text(die, "name"))  # nvcc describes a base class as a member
    return [name, first // 8, _refer(die, waiting), first % 8, width]


def _refer(die: Any, waiting: list[Any]) -> str:
    """The key of the type of `die`, which joins `waiting`. Empty for void."""
    if "DW_AT_type" not in die.attributes:
        return ""
    waiting.append(die.get_DIE_from_attribute("DW_AT_type"))
    return str(waiting[-1].offset)


def _children(die: Any, *tags: str) -> list[Any]:
    return [child for child in die.iter_children() if child.tag in tags]


def _value(die: Any, attribute: str, default: Any = None) -> Any:
    found = die.attributes.get(f"DW_AT_{attribute}")
    return default if found is None else found.value


def _text(die: Any, attribute: str) -> str:
    return str(_value(die, attribute, b""), "utf-8", "replace")


def _units(ptx: str) -> Any:
    """The compile units in the debug sections, which PTX writes as lists of numbers and labels."""
    from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

    arguments: dict[str, Any] = {name: None for name in inspect.signature(DWARFInfo).parameters if "_sec" in name}
    labels: dict[str, int] = {}
    for name, text in sorted(_SECTION.findall(ptx), reverse=True):  # the strings first, since the rest refer to them
        data = bytearray()
        for bits, values, label in _ITEM.findall(text):
            if label:
                labels[label] = len(data)
            for value in values.replace(",", " ").split():
                number = int(value) if value.lstrip("-").isdecimal() else labels.get(value, 0)
                data += (number % (1 << int(bits))).to_bytes(int(bits) // 8, "little")
        arguments[f"{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)
    return DWARFInfo(DwarfConfig(True, "CUDA", 8), **arguments).iter_CUs()
