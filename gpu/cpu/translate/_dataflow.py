"""What becomes of the values in a function: which are used, and which variable or parameter an address comes from."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection

from ._calls import CallSite
from ._syntax import Address, Function, Instruction, Operand, names

_WRITE_NO_REGISTER = frozenset(
    "label bra brx branchtargets ret exit trap st red sust cp prefetch fence membar nanosleep".split()  # noqa: SIM905
)
_COPIES = ("mov", "cvta")
_DEEPEST = 60  # definitions that are followed back from a register
_SHORT_LOOP = 30  # instructions
_COPYING = frozenset({"label", "mov", "cvt", "shl", "mul", "add", "ld", "st", "setp"})
_NO_ORIGIN = ""
_DISTANCE = "-"  # the difference of two pointers, which can move a third into any other variable


class Dataflow:
    """The analyses of one function. `roots` are the symbols that have an address, and `Unit.pointers`."""

    def __init__(self, function: Function, roots: Collection[str]) -> None:
        self._function = function
        self._roots = roots
        self._definitions: dict[str, list[Instruction]] = defaultdict(list)
        self._numbers: dict[object, int] = {}
        self._known: dict[str, int] = {}
        for instruction in function.body:
            for name in written(instruction):
                self._definitions[name].append(instruction)

    def is_used(self, operand: Operand) -> bool:
        """Whether anything depends on the registers in `operand`."""
        return not self._used.isdisjoint(names(operand))

    def origin(self, address: Operand) -> str:
        """The root or local variable that an address surely comes from. Empty if that is not certain."""
        (base,) = names(address)
        origin = self._origin(base, self._origins)
        return _NO_ORIGIN if origin in (None, _DISTANCE) else str(origin)

    def local(self, address: Operand) -> str:
        """The local variable that an address surely lies in, if any."""
        origin = self.origin(address)
        return "" if origin in self._roots else origin

    def is_peek(self, load: Instruction) -> bool:
        """Whether a plain load only guesses at what an atomic will find, as before a loop around atomicCAS."""
        return load in self._peeks

    def may_be_padding(self, load: Instruction) -> bool:
        """Whether a load copies a later part of a struct. Only the first part is sure to have been written."""
        return load in self._later_parts

    def parts_of_access(self, access: Instruction) -> dict[int, Instruction]:
        """By their offsets, the loads or stores that one line makes at one address, as for a struct's members."""
        return self._parts.get(access, {0: access})

    def is_in_copy_loop(self, store: Instruction) -> bool:
        """Whether a store is in the loop with which a debug build copies a large struct, padding and all."""
        return store in self._copy_loops

    @functools.cached_property
    def _parts(self) -> dict[Instruction, dict[int, Instruction]]:
        groups: dict[object, dict[int, Instruction]] = defaultdict(dict)
        found = {}
        for each in self._function.body:
            if each.op in ("ld", "st") and each.spot and "param" not in each.flags:
                base, offset = self._base_and_offset(each.args[each.op == "ld"])
                found[each] = group = groups[each.op, each.spot, self._number(base)]
                group[offset] = each
        return found

    def _base_and_offset(self, address: Operand) -> Address:
        base, offset = address if isinstance(address, Address) else (str(address), 0)
        for _ in range(_DEEPEST):
            if len(definitions := self._definitions.get(base, [])) != 1:
                break
            op, result, sources = definitions[0].op, definitions[0].args[0], definitions[0].args[1:]
            step = str(sources[-1]) if op == "add" else "0" if op == "mov" else ""
            if not step.isdecimal() or result != base or not isinstance(sources[0], str):
                break
            base, offset = sources[0], offset + int(step)
        return Address(base, offset)

    @functools.cached_property
    def _copy_loops(self) -> set[Instruction]:
        body, labels, found = self._function.body, {}, set[Instruction]()
        for at, each in enumerate(body):
            if each.op == "label":
                labels[str(each.args[0])] = at
            elif (
                each.op == "bra" and each.guard and 0 < at - (head := labels.get(str(each.args[0]), at)) <= _SHORT_LOOP
            ):
                loop = body[head:at]
                found.update(loop if _COPYING.issuperset(other.op for other in loop) else ())
        return found

    @functools.cached_property
    def _later_parts(self) -> set[Instruction]:
        """A struct is copied by a run of loads, with only additions between them, whose values are only stored."""
        body, parts, in_run = self._function.body, set(), False
        operands = (each.args[:1] if each.op == "st" else each.args[bool(written(each)) :] for each in body)
        computed_with = {name for each in operands for name in names(each)}
        for each in body:
            is_copy = each.op == "ld" and "param" not in each.flags and computed_with.isdisjoint(names(each.args[0]))
            if is_copy and in_run:
                parts.add(each)
            in_run = is_copy or (in_run and each.op == "add")
        return parts

    @functools.cached_property
    def _used(self) -> set[str]:
        used = set(self._function.results)
        for each in self._function.body:
            used.update(names(each.guard))
            if each.op != "mov":
                used.update(names(each.args[bool(written(each)) :]))
        waiting = list(used)
        while waiting:
            for each in self._definitions.get(waiting.pop(), ()):
                sources = set(names(each.args[1:])) - used if each.op == "mov" else set()
                used |= sources
                waiting += sources
        return used

    @functools.cached_property
    def _origins(self) -> dict[str, str]:
        """A register is absent until a definition of it has been worked out."""
        origins: dict[str, str] = {}
        changed = True
        while changed:
            changed = False
            for name, definitions in self._definitions.items():
                found = {origins.get(name), *(self._derive(each, origins) for each in definitions)} - {None}
                origin = (found.pop() or _NO_ORIGIN) if len(found) == 1 else _NO_ORIGIN if found else None
                if origin is not None and origins.get(name) != origin:
                    origins[name], changed = origin, True
        return origins

    def _origin(self, name: str, origins: dict[str, str]) -> str | None:
        if name in self._definitions:
            return origins.get(name)
        memory = self._function.memory
        if name in memory:  # what a parameter points to is not where it lies
            return name if memory[name].space == "local" else _NO_ORIGIN
        return name if name in self._roots else _NO_ORIGIN

    def _derive(self, instruction: Instruction, origins: dict[str, str]) -> str | None:
        sources = instruction.args[1:]
        if any(isinstance(operand, list) for operand in instruction.args):
            return _NO_ORIGIN
        if instruction.op == "ld" and "param" in instruction.flags:
            root = "{}+{}".format(*self._base_and_offset(sources[0]))
            return root if root in self._roots else _NO_ORIGIN
        if instruction.op == "sub":
            subtracted = self._origin(next(names(sources[-1])), origins)
            return subtracted and _DISTANCE
        if instruction.op == "mad":  # an index times a size, plus an address
            return self._origin(next(names(sources[-1])), origins)
        # A shared address has 32 bits until it is made generic.
        if instruction.op not in (*_COPIES, "add") and instruction.opcode != "cvt.u64.u32":
            return _NO_ORIGIN
        found = [self._origin(name, origins) for name in names(sources)]
        pointers = list(filter(None, found))
        return None if None in found else pointers[0] if len(pointers) == 1 else _NO_ORIGIN

    @functools.cached_property
    def _peeks(self) -> set[Instruction]:
        peeks, later = set(), set()
        for each in reversed(self._function.body):
            if each.op in ("atom", "red"):
                later.add(self._number(each.args[each.op == "atom"]))
            elif each.op == "ld" and later and self._number(each.args[1]) in later:
                peeks.add(each)
        return peeks

    def _number(self, operand: Operand, depth: int = 0) -> int:
        """The same for operands that are worked out in the same way."""
        key: object = operand
        if isinstance(operand, list):
            key = tuple(self._number(item, depth) for item in operand)
        elif isinstance(operand, Address):
            key = self._number(operand.base, depth), operand.offset
        elif operand in self._known:
            return self._known[operand]
        elif len(definitions := self._definitions.get(operand, [])) == 1 and depth < _DEEPEST:
            only = definitions[0]
            if only.args[0] == operand:
                sources = [self._number(item, depth + 1) for item in only.args[1:]]
                number = sources[0] if only.op in _COPIES else self._intern((only.opcode, *sources))
                return self._known.setdefault(operand, number)
        return self._intern(key)

    def _intern(self, key: object) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def read(instruction: Instruction) -> list[str]:
    """The registers, symbols and literals that an instruction reads, its guard included."""
    return [*names(instruction.args[bool(written(instruction)) :]), *names(instruction.guard)]


def written(instruction: Instruction) -> list[str]:
    """The registers that an instruction assigns."""
    if instruction.op == "call":
        return CallSite.of(instruction).results
    if instruction.op in _WRITE_NO_REGISTER or not instruction.args or isinstance(instruction.args[0], Address):
        return []
    return (
        [] if instruction.op in ("bar", "barrier") and "red" not in instruction.flags else [*names(instruction.args[0])]
    )
