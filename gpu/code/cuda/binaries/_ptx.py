"""Reads the declarations of a PTX module. Instructions are left to the driver's compiler."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from ._contents import Architecture, Contents, Damaged, Entry, Parameter, Symbol, check_parameters
from ._declarations import INTEGER, NAME, Variable, declare, integer
from ._flow import Flow, Routine
from ._types import ANY_INTEGER, UNKNOWN, VOID, CType, number, pointer

MAX_DEPTH = 256
"""How deep braces may nest. Compilers go three or four deep."""
MAX_REGISTERS = 1 << 22
"""How many registers one function may declare. The largest kernels declare a few hundred thousand."""

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_HEADER = re.compile(
    r"\s*\.version\s+(\d{1,3})\.(\d{1,3})\s+\.target\s+(?:sm|compute)_(\d{2,4})([af]?)\b(?:\s*,\s*\w+)*"
)
# The only statements with neither a semicolon nor braces to end them.
_UNTERMINATED = re.compile(r'\.address_size\s+\d+|\.file\s+\d+\s+"(?:[^"\\\n]|\\.)*+"(?:\s*,\s*\w+)*')
FUNCTION = re.compile(rf"\.(entry|func)\b\s*+(?:\.attribute\s*\(.{{0,99}}?\)\)\s*+)?(?:\([^()]*+\)\s*+)?({NAME})")
_DECLARATION = re.compile(r"(?<![\w.])\.(?:global|const|shared)\s[^;=]*+")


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
    functions: dict[str, Routine] = {}
    variables: dict[str, Variable] = {}
    mentioned: set[str] = set()
    for head, body, _ in statements(text, header.end()):
        if match := FUNCTION.search(head):
            if body is not None or match[2] not in functions:
                _check_registers(match[2], body or "")
                names = frozenset(re.findall(NAME, body or ""))
                mentioned |= names
                functions[match[2]] = Routine(match[0], head[match.end() :], body, match[1] == "entry", names)
        elif ".extern" not in head and ".section" not in head:
            mentioned.update(re.findall(NAME, body or head.partition("=")[2]))  # an initial value can be an address
            variables |= {variable.name: variable for variable in _variables(head)}
    entries = {
        name: _entry(name, functions, variables)
        for name, function in functions.items()
        if function.is_entry and function.body is not None
    }
    symbols = {
        name: Symbol(name, variable.size, _space(variable), used=name in mentioned)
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
            elif depth > MAX_DEPTH:
                raise Damaged(f"its braces nest more than {MAX_DEPTH} deep", _line(text, mark.start()))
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


def _variables(text: str) -> Iterator[Variable]:
    for match in _DECLARATION.finditer(text):
        yield from (variable for variable, _ in declare(match[0]))


def _check_registers(symbol: str, body: str) -> None:
    if (count := sum(map(integer, re.findall(rf"<\s*+({INTEGER})\s*+>", body)))) > MAX_REGISTERS:
        raise Damaged(f"{symbol} declares {count:,} registers, and the limit is {MAX_REGISTERS:,}")


def _space(variable: Variable) -> Literal["global", "const", "managed"]:
    return "managed" if variable.is_managed else "const" if variable.space == "const" else "global"


def _entry(symbol: str, functions: dict[str, Routine], variables: dict[str, Variable]) -> Entry:
    names, waiting = {symbol}, [symbol]
    while waiting:
        new = functions[waiting.pop()].names - names
        names |= new
        waiting += new & functions.keys()
    reached = {name: functions[name] for name in sorted(names & functions.keys())}
    code = "\n".join(function.body or "" for function in reached.values())
    shared = 0
    for variable in (*(variables[name] for name in sorted(names & variables.keys())), *_variables(code)):
        if variable.space == "shared":
            shared += -shared % variable.align + variable.size
    header = functions[symbol].header
    bounds = _dimensions(header, "maxntid")
    parameters = _parameters(symbol, header)
    return Entry(
        symbol,
        parameters,
        shared,
        max_threads=math.prod(bounds) if bounds else None,
        required_block=_dimensions(header, "reqntid"),
        cluster=_dimensions(header, "reqnctapercluster") or (() if ".explicitcluster" in header else None),
        # this_grid() finds its barrier through an environment register, and sync() traps if there is none.
        cooperative="trap" in names and not names.isdisjoint({"%envreg1", "%envreg2"}),
        calls=frozenset(name for name, function in reached.items() if function.body is None),
        uses_reserved_shared=any(name.startswith("%reserved_smem_offset") for name in names),
        flow=Flow(symbol, reached, [range(each.offset, each.offset + each.size) for each in parameters]),
    )


def _dimensions(header: str, directive: str) -> tuple[int, ...] | None:
    match = re.search(rf"\.{directive}\s++({INTEGER}(?:\s*+,\s*+{INTEGER}){{0,2}})", header)
    return (*(integer(size) for size in re.findall(INTEGER, match[1])), 1, 1)[:3] if match else None


def _parameters(symbol: str, header: str) -> tuple[Parameter, ...]:
    declared = re.match(r"\s*+\(([^()]*+)(\)?)", header)
    if declared and not declared[2]:
        raise Damaged(f"the parameter list of {symbol} is not closed")
    parameters, offset = [], 0
    for text in declared[1].split(",") if declared and declared[1].strip() else ():
        variable, _ = next(declare(text), (None, None))
        if variable is None or variable.space != "param":
            raise Damaged(f"{symbol} has the unreadable parameter {text.strip()[:80]!r}")
        offset += -offset % variable.align
        parameters.append(Parameter(offset, variable.size, _declared_type(variable)))
        offset += variable.size
    check_parameters(symbol, parameters)
    return tuple(parameters)


def _declared_type(parameter: Variable) -> CType:
    if parameter.is_array:
        return UNKNOWN
    if parameter.points_to and parameter.size == 8:
        return replace(pointer(replace(VOID, align=parameter.points_to)), spelling="")
    if parameter.type in ("f16", "f32", "f64"):
        return number("", f"f{parameter.size}")
    return ANY_INTEGER if re.match(r"[us]\d", parameter.type) and parameter.size <= 8 else UNKNOWN
