"""Reads the declarations of a PTX module. Instructions are left to the driver's compiler."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ._contents import Architecture, Contents, Damaged, Entry, Parameter, Symbol, check_parameters
from ._types import INTEGER, UNKNOWN, VOID, CType, number, pointer

_NAME = r"[A-Za-z_$%][\w$]*+"
_INT = r"(?:0[xX][0-9a-fA-F]{1,16}|[1-9]\d{0,18}|0)\b"
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_HEADER = re.compile(
    r"\s*\.version\s+(\d{1,3})\.(\d{1,3})\s+\.target\s+(?:sm|compute)_(\d{2,4})([af]?)\b(?:\s*,\s*\w+)*"
)
# The only statements with neither a semicolon nor braces to end them.
_UNTERMINATED = re.compile(r'\.address_size\s+\d+|\.file\s+\d+\s+"(?:[^"\\\n]|\\.)*+"(?:\s*,\s*\w+)*')
FUNCTION = re.compile(rf"\.(entry|func)\b\s*+(?:\.attribute\s*\(.{{0,99}}?\)\)\s*+)?(?:\([^()]*+\)\s*+)?({_NAME})")
_VARIABLE = re.compile(rf"\.(global|const|shared)\s++((?:\.attribute\([^()]*+\)\s*+|\.\w++\s*+(?:{_INT}\s*+)?){{1,6}})")
_DECLARATOR = re.compile(rf"\s*+({_NAME})((?:\s*+\[\s*+(?:{_INT})?\s*+\]){{0,8}})\s*+")
_PARAMETER = re.compile(rf"\s*+\.param\s*+((?:\.\w++\s*+(?:{_INT}\s*+)?){{1,6}}){_DECLARATOR.pattern}")


@dataclass
class _Function:
    header: str
    """What follows the name."""
    body: str | None
    is_entry: bool
    names: frozenset[str]
    """Every identifier in the body."""


@dataclass
class _Variable:
    name: str
    space: str
    nbytes: int
    align: int
    managed: bool


def looks_like_ptx(text: str) -> bool:
    """Whether the first thing after any comments is PTX's `.version`."""
    return re.match(r"(?:\s++|//[^\n]*+|/\*(?s:.*?)\*/)*+\.version\b", text) is not None


def clean(text: str) -> str:
    """PTX as drivers want it: ASCII, with no comments. Every line keeps its number."""

    def replacement(match: re.Match[str]) -> str:
        found = match[0]
        if found.startswith('"'):
            return found.encode("ascii", errors="replace").decode()
        if found.startswith("/*") and not found[2:].endswith("*/"):
            raise Damaged("it ends inside a comment", _line(text, match.start()))
        return "\n" * found.count("\n") or " "

    cleaned = _STRING_OR_COMMENT.sub(replacement, text)
    if stray := re.search(r"[^\t\n\f -~]", cleaned):
        raise Damaged(f"it has the character {stray[0]!r} outside a comment", _line(cleaned, stray.start()))
    return cleaned


def read_ptx(text: str) -> Contents:
    """Describe PTX that has been through `clean`. Raises `Damaged`."""
    text = re.sub(_STRING, '""', text)
    header = _HEADER.match(text)
    if header is None:
        raise Damaged("it does not begin with .version and .target")
    if re.search(r"\.address_size\s+32\b", text):
        raise Damaged("it uses 32-bit addresses, which CUDA no longer runs")
    functions: dict[str, _Function] = {}
    variables: dict[str, _Variable] = {}
    mentioned: set[str] = set()
    for head, body, _ in statements(text, header.end()):
        if match := FUNCTION.search(head):
            if body is not None or match[2] not in functions:
                names = frozenset(re.findall(_NAME, body or ""))
                mentioned |= names
                functions[match[2]] = _Function(head[match.end() :], body, match[1] == "entry", names)
        elif ".extern" not in head and ".section" not in head:
            mentioned.update(re.findall(_NAME, body or head.partition("=")[2]))  # an initial value can be an address
            variables |= {variable.name: variable for variable in _variables(head)}
    entries = {
        name: _entry(name, functions, variables)
        for name, function in functions.items()
        if function.is_entry and function.body is not None
    }
    symbols = {
        name: Symbol(name, variable.nbytes, _space(variable), used=name in mentioned)
        for name, variable in variables.items()
        if variable.space != "shared"
    }
    return Contents(Architecture(int(header[3]), header[4]), entries, symbols, isa=(int(header[1]), int(header[2])))


def _line(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def statements(text: str, start: int) -> Iterator[tuple[str, str | None, int]]:
    """Each statement at module level: what comes before its braces, what is in them, and where it ends."""
    depth = opened = 0
    for mark in re.compile(rf"[{{}};]|{_STRING}").finditer(text, start):
        if mark[0] == "{":
            depth += 1
            if depth == 1:
                opened = mark.start()
        elif mark[0] == "}":
            depth -= 1
            if depth < 0:
                raise Damaged("it closes a brace that is not open", _line(text, mark.start()))
            if depth == 0:
                yield _UNTERMINATED.sub("", text[start:opened]), text[opened + 1 : mark.start()], mark.start()
                start = mark.end()
        elif mark[0] == ";" and depth == 0 and text[mark.start() - 1] != '"':  # a .pragma can be in a kernel's header
            yield _UNTERMINATED.sub("", text[start : mark.start()]), None, mark.start()
            start = mark.end()
    if depth or re.sub(rf"\.pragma\s+{_STRING};", "", _UNTERMINATED.sub("", text[start:])).strip():
        raise Damaged("it ends in the middle of a statement", text.rstrip().count("\n") + 1)


def _layout(qualifiers: str, bounds: str) -> tuple[int, int]:
    """The size and alignment of a declaration, from the likes of ".align 8 .b8" and "[16]"."""
    scalar = re.search(r"\.(?:[busf]|bf)(8|16|32|64|128)(x2)?\b", qualifiers)
    vector = re.search(r"\.v([248])\b", qualifiers)
    # The types without a width are references to textures and surfaces.
    element = (int(scalar[1]) // (4 if scalar[2] else 8) if scalar else 8) * (int(vector[1]) if vector else 1)
    # An alignment after .ptr is that of the memory pointed to.
    align = re.search(rf"\.align\s*({_INT})", qualifiers.partition(".ptr")[0])
    count = math.prod(int(bound, 0) for bound in re.findall(_INT, bounds))
    return element * count, max(int(align[1], 0) if align else 0, element)


def _variables(text: str) -> Iterator[_Variable]:
    for match in _VARIABLE.finditer(text):
        # Without this, the ".shared" of an instruction could pass for a declaration.
        if match.start() and text[match.start() - 1].isalnum():
            continue
        at = match.end()
        while declarator := _DECLARATOR.match(text, at):
            yield _Variable(declarator[1], match[1], *_layout(match[2], declarator[2]), ".managed" in match[2])
            at = declarator.end() + 1
            if text[at - 1 : at] != ",":
                break


def _space(variable: _Variable) -> Literal["global", "const", "managed"]:
    return "managed" if variable.managed else "const" if variable.space == "const" else "global"


def _entry(symbol: str, functions: dict[str, _Function], variables: dict[str, _Variable]) -> Entry:
    names, waiting = {symbol}, [symbol]
    while waiting:
        new = functions[waiting.pop()].names - names
        names |= new
        waiting += new & functions.keys()
    reached = {name: functions[name].body for name in sorted(names & functions.keys())}
    code = "\n".join(filter(None, reached.values()))
    shared = 0
    for variable in (*(variables[name] for name in sorted(names & variables.keys())), *_variables(code)):
        if variable.space == "shared":
            shared += -shared % variable.align + variable.nbytes
    header = functions[symbol].header
    bounds = _dimensions(header, "maxntid")
    return Entry(
        symbol,
        _parameters(symbol, header),
        shared,
        max_threads=math.prod(bounds) if bounds else None,
        required_block=_dimensions(header, "reqntid"),
        cluster=_dimensions(header, "reqnctapercluster") or (() if ".explicitcluster" in header else None),
        # this_grid() finds its barrier through an environment register, and sync() traps if there is none.
        cooperative="trap" in names and not names.isdisjoint({"%envreg1", "%envreg2"}),
        calls=frozenset(name for name, body in reached.items() if body is None),
        uses_reserved_shared=any(name.startswith("%reserved_smem_offset") for name in names),
    )


def _dimensions(header: str, directive: str) -> tuple[int, ...] | None:
    match = re.search(rf"\.{directive}\s++({_INT}(?:\s*+,\s*+{_INT}){{0,2}})", header)
    return (*(int(size, 0) for size in re.findall(_INT, match[1])), 1, 1)[:3] if match else None


def _parameters(symbol: str, header: str) -> tuple[Parameter, ...]:
    declared = re.match(r"\s*+\(([^()]*+)(\)?)", header)
    if declared and not declared[2]:
        raise Damaged(f"the parameter list of {symbol} is not closed")
    parameters, offset = [], 0
    for text in declared[1].split(",") if declared and declared[1].strip() else ():
        match = _PARAMETER.fullmatch(text)
        if match is None:
            raise Damaged(f"{symbol} has the unreadable parameter {text.strip()[:80]!r}")
        size, align = _layout(match[1], match[3])
        offset += -offset % align
        parameters.append(Parameter(offset, size, UNKNOWN if match[3] else _scalar_type(match[1], size)))
        offset += size
    check_parameters(symbol, parameters)
    return tuple(parameters)


def _scalar_type(qualifiers: str, size: int) -> CType:
    if ".ptr" in qualifiers and size == 8:
        align = re.search(rf"\.ptr.*\.align\s*({_INT})", qualifiers)
        return replace(pointer(replace(VOID, align=max(int(align[1], 0), 1) if align else 1)), spelling="")
    if re.search(r"\.f(16|32|64)\b", qualifiers) and size in (2, 4, 8):
        return number("", f"f{size}")
    return INTEGER if re.search(r"\.[us]\d", qualifiers) and size <= 8 else UNKNOWN
