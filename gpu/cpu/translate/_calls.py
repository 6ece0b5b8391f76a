"""The functions that a kernel reaches, with the small ones inlined.

Unoptimised PTX wraps every atomic and intrinsic in a function. Inlining shows the analyses what becomes of
addresses and results, and gives a library's instructions the line of the user's call.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from ._syntax import Address, Function, Instruction, Operand, Source, Uncovered, names

_SMALL = 80  # instructions
_LARGE = 20_000


class CallSite(NamedTuple):
    """A call instruction's operands."""

    results: list[str]
    target: str
    arguments: list[str]

    @classmethod
    def of(cls, instruction: Instruction) -> CallSite:
        args = instruction.args
        results, target, arguments, *_ = ([*args, []] if isinstance(args[0], list) else [[], *args, []]) + [[]]
        return cls([*names(results)], str(target), [*names(arguments)])


class CallGraph:
    """A kernel and every function that it may call. Raises `Uncovered`."""

    def __init__(self, source: Source, symbol: str) -> None:
        self._source = source
        self._serial = itertools.count()
        self._prepared: dict[str, Function] = {}
        self._open: set[str] = set()
        self.entry = self._prepare(symbol)
        self.functions = {symbol: self.entry}
        self.callers: dict[str, str | None] = {}
        """For each function, a line of the user's that leads to it."""
        self.callees: dict[str, set[str]] = {}
        waiting = [self.entry]
        while waiting:
            function = waiting.pop()
            self.callees[function.symbol] = set()
            for instruction in (each for each in function.body if each.op == "call"):
                for callee in self.targets(function, CallSite.of(instruction)):
                    self.callees[function.symbol].add(callee.symbol)
                    if callee.symbol not in self.functions:
                        self.functions[callee.symbol] = callee
                        self.callers[callee.symbol] = instruction.place or self.callers.get(function.symbol)
                        waiting.append(callee)

    def targets(self, caller: Function, call: CallSite) -> list[Function]:
        """The functions of this module that a call may go to."""
        if call.target not in caller.registers:
            return [self._prepare(call.target)] if self._source.defines(call.target) else []
        wanted = _shape(caller, call.results, call.arguments)
        candidates = map(self._prepare, self._source.pointed_to)
        return [each for each in candidates if _shape(each, each.results, each.parameters) == wanted]

    def reaching(self, symbols: set[str]) -> set[str]:
        """These functions, and those that lead to them."""
        while more := {symbol for symbol, callees in self.callees.items() if callees & symbols} - symbols:
            symbols = symbols | more
        return symbols

    @property
    def is_recursive(self) -> bool:
        """Whether a function can call itself."""
        remaining = dict(self.callees)
        while leaves := [symbol for symbol, callees in remaining.items() if callees.isdisjoint(remaining)]:
            for symbol in leaves:
                del remaining[symbol]
        return bool(remaining)

    def _prepare(self, symbol: str) -> Function:
        if symbol not in self._prepared:
            self._prepared[symbol] = function = self._source.parse(symbol)
            self._open.add(symbol)
            body: list[Instruction] = []
            for instruction in function.body:
                inlined = instruction.op == "call" and len(body) < _LARGE and self._inline(function, instruction)
                body += inlined or [instruction]
            function.body = _without_idle_labels(body)
            self._open.remove(symbol)
        return self._prepared[symbol]

    def _inline(self, caller: Function, instruction: Instruction) -> list[Instruction] | None:
        call = CallSite.of(instruction)
        if instruction.guard or call.target in self._open or not self._source.defines(call.target):
            return None
        try:
            callee = self._prepare(call.target)
        except Uncovered as error:
            raise Uncovered(str(error), error.place or instruction.place) from None
        formal, actual = [*callee.results, *callee.parameters], [*call.results, *call.arguments]
        if len(callee.body) > _SMALL or any(
            each.op == "call" for each in callee.body if each.args[:1] == [call.target]
        ):
            return None
        suffix, end = f"_{next(self._serial)}", f"%0_{next(self._serial)}"
        # A struct is passed where it lies. A scalar is copied, since the callee may assign to it.
        given = {name: other for name, other in zip(formal, actual, strict=True) if name in callee.memory}
        caller.registers |= {name + suffix: kind for name, kind in callee.registers.items()}
        caller.memory |= {name + suffix: each for name, each in callee.memory.items() if name not in given}

        def rename(name: str) -> str:
            return given.get(name) or (name + suffix if name.lstrip("!")[1:2].isdigit() and "%" in name[:2] else name)

        def renamed(operand: Operand) -> Operand:
            if isinstance(operand, list):
                return [*map(renamed, operand)]
            return Address(rename(operand.base), operand.offset) if isinstance(operand, Address) else rename(operand)

        def copies(own: list[str], theirs: list[str], step: int) -> list[Instruction]:
            pairs = [(name, other) for name, other in zip(own, theirs, strict=True) if name not in given]
            return [
                Instruction(f"mov.{callee.registers[name]}", [*(rename(name), other)[::step]], None, instruction.place)
                for name, other in pairs
            ]

        body = copies(callee.parameters, call.arguments, 1)
        for each in callee.body:
            opcode, args = ("bra", [end]) if each.op == "ret" else (each.opcode, [*map(renamed, each.args)])
            guard = each.guard and rename(each.guard)
            body.append(Instruction(opcode, [*args], guard, each.place or instruction.place, each.spot))
        return [*body, Instruction("label", [end]), *copies(callee.results, call.results, -1)]


def _shape(function: Function, *lists: list[str]) -> list[list[tuple[bool, int]]]:
    return [[(name in function.memory, function.size_of(name)) for name in each] for each in lists]


def _without_idle_labels(body: list[Instruction]) -> list[Instruction]:
    """Without jumps to the next instruction, and labels that nothing names. A debug build has many of both."""
    kept: list[Instruction] = []
    for instruction in body:
        if instruction.op == "label" and kept and kept[-1].op == "bra" and kept[-1].args == instruction.args:
            kept.pop()
        kept.append(instruction)
    used = {name for each in kept if each.op in ("bra", "brx", "branchtargets") for name in names(each.args)}
    return [each for each in kept if each.op != "label" or each.args[0] in used]
