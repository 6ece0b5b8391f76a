"""What a kernel's PTX does with the bytes of its parameters: which it may store through, and which are floats.

The analysis ignores the order of instructions. It builds a graph from each register to everything that its value was
computed from, and walks that back from the instructions of interest to the parameters. A value that is loaded from
memory does not depend on its address, so an index that is read through one pointer taints no store through another.
A pointer that goes where the graph cannot follow, such as into global memory, counts as stored through.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from ._declarations import INTEGER, NAME, integer

_LOCATION = r"\.loc(?:\s++\d++){3}(?:\s*+,\s*+function_name[^,;]++,\s*+inlined_at(?:\s++\d++){3})?"
_STATEMENT = re.compile(
    rf"(?:\s++|[{{}}]|{NAME}\s*+:(?!:)|{_LOCATION}|@\s*+!?\s*+{NAME})*+(\.?[\w:.]*+)([^;]*+)(?:;|\Z)"
)
_NAMES = re.compile(rf"(?<![\w.]){NAME}")
_DESTINATION = re.compile(r"\s*+(\{[^}]*+\}|[^,]*+)(.*)", re.DOTALL)
_ADDRESS = re.compile(rf"\[\s*+({NAME})\s*+(?:\+\s*+({INTEGER})\s*+)?\]")
_CALL = re.compile(rf"\s*+(?:\(([^()]*+)\)\s*+,)?\s*+({NAME})\s*+(?:,\s*+\(([^()]*+)\))?")
_SCALAR = re.compile(r"\.([busf])(8|16|32|64|128)$")
_READS = re.compile(r"(ld|ldu|ldmatrix|wmma\.load|tex|tld4|suld|txq|suq|prefetchu?|createpolicy)\.")
_INTEGER_ARITHMETIC = re.compile(r"(add|sub|mul|mad|div|rem|min|max|cvt|setp)(\.\w+)*\.[su]\d+$")
_FLOAT_ARITHMETIC = re.compile(r"(add|sub|mul|mad|fma|div|rcp|sqrt|min|max|setp|cvt)(\.\w+)*\.f(32|64)$")
_HARMLESS_CALLS = ("vprintf", "__assertfail")

# The nodes that are no register. Each of the first four leads to what is used in that way.
_STORED, _FLOAT, _INTEGER, _ACCESSED, _STACK = "<stored>", "<float>", "<integer>", "<accessed>", "<stack>"
_ELEMENTS = {"f32": "<f32>", "f64": "<f64>"}


class Routine(NamedTuple):
    """A function of a PTX module."""

    head: str
    """What stands before its name, with its results."""
    header: str
    """What follows its name: its parameters and directives."""
    body: str | None
    is_entry: bool
    names: frozenset[str]
    """Every identifier in the body."""


class Flow:
    """Answers for one kernel, about places in its block of parameters. The work is done at the first question."""

    def __init__(self, symbol: str, functions: Mapping[str, Routine], places: Sequence[range]) -> None:
        """`functions` are the kernel and all that it can call, and `places` the bytes of each of its parameters."""
        self._symbol, self._functions, self._places = symbol, functions, places

    def may_store(self, at: int) -> bool:
        """Whether the kernel might store through the pointer at byte `at`."""
        return self._meets(_STORED, at)

    def is_float(self, at: int, size: int) -> bool | None:
        """Whether the parameter at byte `at` is one float or one integer. None if the code does not show it."""
        as_float, as_integer = (range(at, at + size) in self._uses[node] for node in (_FLOAT, _INTEGER))
        return None if as_float == as_integer or (as_float and size not in (4, 8)) else as_float

    def element(self, at: int) -> str | None:
        """The type of every access through the pointer at byte `at`, if that is "f32" or "f64"."""
        found = [name for name, node in _ELEMENTS.items() if self._meets(node, at)]
        return found[0] if len(found) == 1 and not self._meets(_ACCESSED, at) else None

    def _meets(self, use: str, at: int) -> bool:
        return any(each.start < at + 8 and at < each.stop for each in self._uses[use])

    @cached_property
    def _uses(self) -> dict[str, set[range]]:
        graph = _Graph(self._functions)
        places = dict(zip(_formals(self._symbol, self._functions[self._symbol].header), self._places, strict=False))
        graph.resolve_loads(places)
        uses = {node: graph.reached(node, graph.sources) for node in (_STORED, _ACCESSED, *_ELEMENTS.values())}
        return uses | {node: graph.reached(node, graph.copies) for node in (_FLOAT, _INTEGER)}


class _Graph:
    """A node is a name with its function before it. The leaves are ranges of the block of parameters."""

    def __init__(self, functions: Mapping[str, Routine]) -> None:
        self.sources: dict[str, list[str]] = defaultdict(list)
        self.copies: dict[str, list[str]] = defaultdict(list)
        """Those of `sources` that only move a value."""
        self._leaves: dict[str, list[range]] = defaultdict(list)
        self._loads: list[tuple[str, str, slice]] = []
        """The register, the base and the bytes of each load of a parameter."""
        self._computed: set[str] = set()
        """The registers that instructions other than loads write."""
        self._functions = functions
        for symbol, function in functions.items():
            if function.body is not None:
                self._read(symbol, function.body)

    def resolve_loads(self, places: Mapping[str, range]) -> None:
        """Tie loads to the kernel's parameters, which lie at `places`."""
        for register, base, part in self._loads:
            held = self.sources.get(base, ())
            name = held[0] if len(held) == 1 and held[0] in self.copies.get(base, ()) else base
            if name in places:
                self._leaves[register].append(places[name][part])
            else:
                self.sources[register] += [base, _STACK] if base in self._computed else [base]
        # A parameter whose address is taken can be read like the stack.
        named = {name for sources in self.sources.values() for name in sources}
        self._leaves[_STACK] += (place for name, place in places.items() if name in named)
        moved = {name for copies in self.copies.values() for name in copies}
        for symbol, function in self._functions.items():
            self.sources[_STACK] += moved.intersection(_formals(symbol, function.header))

    def reached(self, start: str, edges: Mapping[str, Collection[str]]) -> set[range]:
        """The bytes of the parameters that `start` leads to."""
        seen, waiting = {start}, [start]
        while waiting:
            for node in edges.get(waiting.pop(), ()):
                if node not in seen:
                    seen.add(node)
                    waiting.append(node)
        return {leaf for node in seen & self._leaves.keys() for leaf in self._leaves[node]}

    def _read(self, symbol: str, body: str) -> None:
        sources, copies = self.sources, self.copies
        renamed: dict[str, str] = {}  # each call declares its parameters anew, under the same names

        def nodes(text: str) -> list[str]:
            return [renamed.get(name) or f"{symbol} {name}" for name in _NAMES.findall(text)]

        for index, (opcode, operands) in enumerate(_STATEMENT.findall(body)):
            if opcode.startswith(".param"):
                renamed |= {name: f"{symbol} {name} {index}" for name in _NAMES.findall(operands)}
            elif opcode.startswith("call"):
                match = _CALL.match(operands)
                results, callee, arguments = match.groups("") if match else ("", "", operands)
                self._call(callee, nodes(arguments), nodes(results))
            elif "[" in operands and not opcode.startswith("."):
                before, _, rest = operands.partition("[")
                inside, _, after = rest.partition("]")
                self._access(opcode, nodes(before), nodes(inside), nodes(after), operands)
            elif opcode[:1] not in "." and (match := _DESTINATION.match(operands)):
                written, read = nodes(match[1]), nodes(match[2])
                if not opcode.startswith("setp"):
                    self._computed.update(written)
                    for node in written:
                        sources[node] += read
                if opcode.startswith(("mov", "cvta")) and len(written) == len(read) == 1:
                    copies[written[0]] += read
                if _FLOAT_ARITHMETIC.match(opcode):
                    copies[_FLOAT] += read
                elif _INTEGER_ARITHMETIC.match(opcode):
                    copies[_INTEGER] += read

    def _access(self, opcode: str, before: list[str], address: list[str], after: list[str], operands: str) -> None:
        """An instruction with an address in brackets. `before` and `after` are the operands on either side of it."""
        sources, scalar = self.sources, _SCALAR.search(opcode)
        is_load, is_store = opcode.startswith(("ld.", "ldu.")), opcode.startswith("st.")
        is_float = scalar is not None and scalar[1] == "f"
        if is_float and (is_load or is_store):
            self.copies[_FLOAT] += before + after
        if is_load and ".param" in opcode:
            plain = _ADDRESS.search(operands)
            offset, size = (integer(plain[2] or "0"), int(scalar[2]) // 8) if plain and scalar else (0, 0)
            for position, node in enumerate(before):
                start = offset + position * size
                self._loads += ((node, base, slice(start, start + size if size else None)) for base in address)
        elif is_store and ".param" in opcode:
            for node in address:
                sources[node] += after
        elif is_store and ".local" in opcode:
            sources[_STACK] += after
        else:
            sources[_ELEMENTS.get(opcode[-3:], _ACCESSED)] += address
            if opcode.startswith("cp."):  # the destination comes first
                sources[_STORED] += address
                sources[_ACCESSED] += after
            elif not _READS.match(opcode):
                sources[_STORED] += address + after
            elif is_load and not re.search(r"\.(global|shared|const)", opcode):
                for node in before:
                    sources[node].append(_STACK)

    def _call(self, callee: str, arguments: list[str], results: list[str]) -> None:
        function = self._functions.get(callee)
        if function is None or function.body is None:
            if callee not in _HARMLESS_CALLS:
                self.sources[_STORED] += *arguments, _STACK
            return
        for formal, argument in zip(_formals(callee, function.header), arguments, strict=False):
            self.sources[formal].append(argument)
        for result in results:
            self.sources[result] += _formals(callee, function.head)


def _formals(symbol: str, text: str) -> list[str]:
    """The nodes of the first list of parameters in `text`."""
    listed = re.findall(r"\((\s*+\.(?:param|reg)[^()]*+)\)", text)[:1]
    return [f"{symbol} {name}" for listing in listed for name in _NAMES.findall(listing)]
