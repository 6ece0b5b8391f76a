"""PTX as data. Function bodies are parsed only when a kernel needs them."""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from ...code.cuda.binaries._declarations import NAME, Variable, declare, integer
from ...code.cuda.binaries._mangling import same_in_every_build
from ...code.cuda.binaries._ptx import FUNCTION, statements

BITS = {
    "pred": 8, "f16": 16, "bf16": 16, "f16x2": 32, "bf16x2": 32, "tf32": 32, "f32": 32, "f64": 64, "b128": 128,
    "e4m3": 8, "e5m2": 8, "e4m3x2": 16, "e5m2x2": 16, "s16x2": 32, "u16x2": 32,
    **{f"{kind}{bits}": bits for kind in "bsu" for bits in (8, 16, 32, 64)},
}  # fmt: skip
"""The types that are covered, and their sizes."""

_INTEGER = re.compile(r"-?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d{0,19})U?")
_STATEMENT = re.compile(
    rf"""\s*+(?:
      \.loc\s++(?P<at>\d+\s+\d+\s+\d+)(?:\s*,\s*function_name[^,]+,\s*inlined_at\s+(?P<within>\d+\s+\d+\s+\d+))?
    | (?P<brace>[{{}}]) | (?P<label>{NAME})\s*:(?!:)
    | (?:@\s*(?P<guard>!?\s*{NAME})\s*)?(?P<word>\.?[\w:]*+(?:\.[\w:]++)*+)(?P<rest>[^;]*+);
    )""",
    re.VERBOSE,
)
_ITEM = re.compile(r"(?:\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,])+")
_CALLEE = re.compile(rf"call(?:\.uni)?\s*(?:\([^)]*\)\s*,\s*)?({NAME})")
_FRAMEWORK = re.compile(r"/(triton/language|numba/(cuda|core|cpython|np|misc)|warp/_src)/")
_MOST_LOCAL_BYTES = 512 << 10  # as on a GPU
_SUM = re.compile(rf"({NAME}|\d\w*)(?:\+?(-?\d\w*))?")


class Uncovered(Exception):
    """A construct that the cpu route has no translation for. `place` is the user's file and line, where known."""

    def __init__(self, construct: str, place: str | None = None) -> None:
        super().__init__(construct)
        self.place = place


class Address(NamedTuple):
    """`[base + offset]`, or the same sum as a value."""

    base: str
    offset: int


Operand: TypeAlias = "str | Address | list[Operand]"
"""A list stands for `{a, b}`, `(a, b)`, `a|b` or `[image, coordinates]`. A function's own names are like "%12"."""


class Spot(NamedTuple):
    """The line that an instruction was compiled from, which may be a library's. It is alike in every build."""

    file: str
    line: str
    is_library: bool


@dataclass(slots=True, eq=False)
class Instruction:
    """Also a label, whose one operand is its name."""

    opcode: str
    args: list[Operand]
    guard: str | None = None
    place: str | None = None
    """The user's file and line. None in a library's function."""
    spot: Spot | None = None
    op: str = field(init=False)
    types: tuple[str, ...] = field(init=False)
    flags: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        self.op, self.types, self.flags = _split(self.opcode)


@dataclass
class Function:
    """A kernel or a device function. Its scalar parameters, and those of its calls, are among `registers`."""

    symbol: str
    is_entry: bool
    parameters: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    registers: dict[str, str] = field(default_factory=dict)
    """The type of each."""
    memory: dict[str, Variable] = field(default_factory=dict)
    body: list[Instruction] = field(default_factory=list)

    def size_of(self, name: str) -> int:
        """The bytes of a register or of a variable in memory."""
        return self.memory[name].size if name in self.memory else BITS[self.registers[name]] // 8


class Source:
    """A module of PTX that has been through `clean`.

    `files` are the user's source files, whose lines reports name. With none, reports name the Python files that the PTX
    was made from, or else the lines of the PTX itself.
    """

    def __init__(self, text: str, name: str, files: Sequence[str]) -> None:
        self.text, self.name = text, name
        self.digest = hashlib.sha256(text.encode()).digest()
        self.is_debug = bool(re.search(r"\.target[^\n]*\bdebug\b", text[:4096]))
        self.variables: dict[str, Variable] = {}
        self.declared: set[str] = set()
        """Every function, with a body or not."""
        self._bodies: dict[str, tuple[str, str, int]] = {}
        known = {_comparable(file): file for file in files}
        listed = re.findall(r'\.file\s+(\d+)\s+"(.*)"', text)
        self.paths = dict(listed)
        """Every file that it was compiled from, by its number."""
        self.files: dict[str, str] | None = {} if files else _python_files(self.paths)
        for number, path in listed:
            parts = _comparable(path).split("/")  # a compiler may put its own folder before a name
            if found := [known[tail] for at in range(len(parts)) if (tail := "/".join(parts[at:])) in known]:
                self.files = {**(self.files or {}), number: found[0]}
        for head, body, end in statements(text, 0):
            if match := FUNCTION.search(head):
                self.declared.add(match[2])
                if body is not None:
                    self._bodies[match[2]] = head[match.start() :], body, end - len(body)
            elif match := re.search(r"(\.extern\s+)?\.(global|const|shared)\b", head):
                declaration, _, initial = head[match.start() :].partition("=")
                for variable, _ in declare(declaration):
                    if variable.type in BITS:
                        self.variables[variable.name] = variable._replace(initial=body or initial)

    def defines(self, symbol: str) -> bool:
        """Whether a function has a body here."""
        return symbol in self._bodies

    def spelling(self, symbol: str) -> str:
        """What this build calls a function that another build of the same source calls `symbol`."""
        wanted = same_in_every_build(symbol)
        return (
            symbol
            if symbol in self._bodies
            else next(key for key in self._bodies if same_in_every_build(key) == wanted)
        )

    def is_longer(self, symbol: str, most: int) -> bool:
        """Whether a function and all that it calls have more than so many statements."""
        waiting, seen = [symbol], {symbol}
        while waiting and most >= 0:
            body = self._bodies[waiting.pop()][1]
            most -= body.count(";")
            callees = (self._bodies.keys() & _CALLEE.findall(body)) - seen
            seen |= callees
            waiting += callees
        return most < 0

    def parse(self, symbol: str) -> Function:
        """Raises `Uncovered`. The function's shared variables join `variables`."""
        return _Parser(self, symbol).parse(*self._bodies[symbol])

    @functools.cached_property
    def pointed_to(self) -> list[str]:
        """The device functions whose address is taken."""
        taken = re.findall(rf"\bmov\.\w+\s+[^,;]+,\s*({NAME})", self.text)
        taken += [name for variable in self.variables.values() for name in re.findall(NAME, variable.initial)]
        return sorted(name for name in self._bodies.keys() & taken if self._bodies[name][0].startswith(".func"))


def names(operand: Operand | None) -> Iterator[str]:
    """The registers, symbols and literals in an operand."""
    if isinstance(operand, list):
        for item in operand:
            yield from names(item)
    elif operand is not None:
        yield operand.base if isinstance(operand, Address) else operand.lstrip("!")


@functools.cache
def _split(opcode: str) -> tuple[str, tuple[str, ...], frozenset[str]]:
    op, *rest = (
        opcode.replace("shared::cta", "shared")
        .replace("param::entry", "param")
        .replace("param::func", "param")
        .split(".")
    )
    return op, tuple(word for word in rest if word in BITS), frozenset(word for word in rest if word not in BITS)


def _python_files(listed: dict[str, str]) -> dict[str, str] | None:
    """The Python files among a module's. Those of Triton, Numba and Warp themselves count only if there is no other."""
    python = {number: path for number, path in listed.items() if path.endswith(".py")}
    return {number: path for number, path in python.items() if not _FRAMEWORK.search(path)} or python or None


def _comparable(path: str) -> str:
    """A path without the characters that compilers escape or replace."""
    return re.sub(r"\\[0-7]{3}|[^\w./<>-]", "", os.path.normpath(path), flags=re.ASCII)


class _Parser:
    def __init__(self, source: Source, symbol: str) -> None:
        self._source = source
        self._function = Function(symbol, False)
        self._count = 0
        self._ranges: dict[str, tuple[int, str]] = {}
        """The count and type of each range of registers, such as `%r<9>`. Only those that are used get a name."""
        self._parameters: set[str] = set()
        """The scalar ones, of this function and of its calls."""

    def parse(self, head: str, body: str, start: int) -> Function:
        function, scope = self._function, ChainMap[str, str]()
        match = FUNCTION.match(head)
        assert match
        function.is_entry = match[1] == "entry"
        for declared, text in ((function.results, match[0]), (function.parameters, head[match.end() :])):
            for listing in re.findall(r"\((\s*\.(?:param|reg)[^()]*)\)", text)[:1]:
                for item in listing.split(","):
                    declared += self._declare(item, scope, in_memory=function.is_entry)
        # A label may be used before it stands, so operands are resolved at the end.
        for instruction, rest, scope in list(self._statements(body, scope, start)):  # noqa: B020
            instruction.args = self._operands(rest, scope)
            instruction.guard = instruction.guard and self._name("".join(instruction.guard.split()), scope)
            function.body.append(self._through_registers(instruction))
        return function

    def _statements(
        self, body: str, scope: ChainMap[str, str], start: int
    ) -> Iterator[tuple[Instruction, str, ChainMap[str, str]]]:
        files, at, place, spot = self._source.files, 0, None, None
        line = self._source.text.count("\n", 0, start) + 1 if files is None else 0
        places: dict[tuple[str, ...], str | None] = {}
        while match := _STATEMENT.match(body, at):
            at, word = match.end(), match["word"]
            if files is None:
                line += match[0].count("\n")
                place = f"{self._source.name}:{line}"
            if match["at"] and files is not None and match["at"].split()[1] != "0":
                here, within = (tuple((match[group] or "").split()) for group in ("at", "within"))
                # A debug build does not say where it inlined a library's code: that is after the user's last line.
                place = places[here] = _place(files, here) or places.get(within) or _place(files, within) or place
                spot = Spot(self._source.paths.get(here[0], ""), here[1], here[0] not in files)
            elif match["brace"]:
                scope = scope.new_child() if match["brace"] == "{" else scope.parents
            elif match["label"]:
                scope[match["label"]] = self._fresh()
                yield Instruction("label", [], None, place), match["label"], scope
            elif word in (".branchtargets", ".calltargets", ".callprototype"):
                yield Instruction(word[1:], [], None, place), match["rest"] * (word == ".branchtargets"), scope
            elif word and word.startswith("."):
                if word != ".pragma" and not self._declare(word + match["rest"], scope):
                    raise Uncovered(f"the declaration `{' '.join((word + match['rest']).split())}`", place)
            elif word:
                yield Instruction(word, [], match["guard"], place, spot), match["rest"], scope
        if body[at:].strip():
            raise Uncovered(f"the text `{body[at:].split()[0]}`", place)

    def _declare(self, text: str, scope: ChainMap[str, str], *, in_memory: bool = False) -> list[str]:
        function, found = self._function, []
        for variable, count in declare(text):
            if variable.space in ("global", "const") or (variable.space == "reg" and variable.is_array):
                return []
            if variable.type not in BITS or (count is not None and variable.space != "reg"):
                return []
            if variable.space != "shared" and variable.size > _MOST_LOCAL_BYTES:
                raise Uncovered(f"local variables of more than {_MOST_LOCAL_BYTES:,} bytes, which no GPU allows")
            name = f"{function.symbol}:{variable.name}" if variable.space == "shared" else self._fresh()
            scope[variable.name + "<>" * (count is not None)] = name
            found.append(name)
            if count is not None:
                self._ranges[name] = count, variable.type
            elif variable.space == "shared":
                self._source.variables[name] = variable
            elif variable.space == "reg":
                function.registers[name] = variable.type
            elif variable.space == "param" and not variable.is_array and not in_memory:
                function.registers[name] = f"b{BITS[variable.type]}"
                self._parameters.add(name)
            else:
                function.memory[name] = variable
        return found

    def _fresh(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def _operands(self, text: str, scope: ChainMap[str, str]) -> list[Operand]:
        return [self._operand(item, scope) for item in _ITEM.findall("".join(text.split()))]

    def _operand(self, text: str, scope: ChainMap[str, str]) -> Operand:
        if "|" in text:
            return [self._operand(part, scope) for part in text.split("|")]
        if text[0] in "{(" or (text[0] == "[" and "," in text):
            return self._operands(text[1:-1], scope)
        if (text[0] == "[" or "+" in text) and (match := _SUM.fullmatch(text.strip("[]"))):
            return Address(self._name(match[1], scope), integer(match[2] or "0"))
        return self._name(text, scope)

    def _name(self, text: str, scope: ChainMap[str, str]) -> str:
        if _INTEGER.fullmatch(text):  # translations see every integer in decimal
            return str(integer(text))
        if text[0] == "!":
            return "!" + self._name(text[1:], scope)
        splits = range(max(len(text.rstrip("0123456789")), len(text) - 9), len(text))
        for declared in scope.maps:
            if text in declared:
                return declared[text]
            for at in splits:
                if (first := declared.get(text[:at] + "<>")) and int(text[at:]) < self._ranges[first][0]:
                    self._function.registers[name := f"{first}r{text[at:]}"] = self._ranges[first][1]
                    return name
        return text

    def _through_registers(self, instruction: Instruction) -> Instruction:
        """A load or store of a scalar parameter becomes a move, which the analyses see through."""
        if instruction.op in ("ld", "st") and instruction.flags == {"param"}:
            at = int(instruction.op == "ld")
            address = instruction.args[at]
            if isinstance(address, Address) and address.base in self._parameters and not address.offset:
                instruction.args[at] = address.base
                return replace(instruction, opcode=f"mov.{instruction.types[0]}")
        return instruction


def _place(files: dict[str, str], location: tuple[str, ...]) -> str | None:
    return f"{files[location[0]]}:{location[1]}" if location and location[0] in files else None
