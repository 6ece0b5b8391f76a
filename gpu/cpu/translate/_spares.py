"""For the sanitizer: the loads whose values some threads cannot use, and which therefore race with nothing there.

Where a tile has fewer elements than a block has threads, Triton lets several threads load each element and compute with
it. A condition on `threadIdx.x` then lets only one of them store the result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from ._dataflow import read, written
from ._syntax import Function, Instruction, names

_ARITHMETIC = frozenset(
    "mov cvt add sub mul mad fma div rem neg abs min max copysign sqrt rsqrt rcp ex2 lg2 sin cos tanh "  # noqa: SIM905
    "and or xor not shl shr shf prmt bfe bfi setp selp".split()
)
_THREAD_BITS = 1023
_UNUSED = -1


def spare_bits(function: Function) -> dict[Instruction, int]:
    """For some loads, bits of `threadIdx.x`. In a thread that has any of them set, nothing depends on the value."""
    if not any(each.op == "st" and each.guard for each in function.body):
        return {}
    definitions = defaultdict[str, list[Instruction]](list)
    for each in function.body:
        for name in written(each):
            definitions[name].append(each)
    clear = _ClearBits(definitions)
    bits = defaultdict(lambda: _UNUSED, dict.fromkeys(function.results, 0))
    sources = {
        name: [x for each in found if each.op in _ARITHMETIC for x in read(each)] for name, found in definitions.items()
    }
    for at, each in enumerate(function.body):
        if each.op == "bra" and (chosen := _chosen_by(function.body, at)) is not None:
            for name in chosen:
                sources[name] += names(each.guard)
        elif each.op == "st" and each.guard and not each.guard.startswith("!"):
            for name in names(each.args):
                bits[name] &= clear.if_true(each.guard)
            bits[each.guard] = 0
        elif each.op not in _ARITHMETIC or "cc" in each.flags:
            bits.update(dict.fromkeys(read(each), 0))
    waiting = list(bits)
    while waiting:
        result = waiting.pop()
        for name in sources.get(result, ()):
            if bits[name] & ~bits[result]:
                bits[name] &= bits[result]
                waiting.append(name)
    found = {}
    for load in (each for each in function.body if each.op == "ld"):
        common = _UNUSED
        for name in written(load):
            common &= bits[name]
        found[load] = max(common, 0)
    return found


def _chosen_by(body: Sequence[Instruction], at: int) -> list[str] | None:
    """The registers whose values a branch decides. None unless its paths only do arithmetic until they meet again."""
    ahead, chosen = set[str](), []
    for each in islice(body, at, None):
        if each.op == "bra":
            ahead.update(names(each.args))
        elif each.op == "label":
            ahead.difference_update(names(each.args))
        elif each.op in _ARITHMETIC:
            chosen += written(each)
        else:
            return None
        if not ahead:
            return chosen
    return None


class _ClearBits:
    """The bits of `threadIdx.x` that must be clear, given something about a register."""

    def __init__(self, definitions: dict[str, list[Instruction]]) -> None:
        self._only = {name: found[0] for name, found in definitions.items() if len(found) == 1 and not found[0].guard}

    def if_true(self, predicate: str) -> int:
        if (source := self._only.get(predicate)) is None or source.args[0] != predicate:
            return 0
        first, second, *rest = *map(str, source.args[1:]), "", ""
        if source.op == "and":
            return self.if_true(first) | self.if_true(second)
        if source.op != "setp" or any(rest) or not second.isdecimal():
            return 0
        if "eq" in source.flags and second == "0":
            return self._if_zero(first)
        is_below_a_power = "lt" in source.flags and int(second).bit_count() == 1 and self._is_thread(first)
        return _THREAD_BITS & -int(second) if is_below_a_power else 0

    def _if_zero(self, name: str) -> int:
        if self._is_thread(name):
            return _THREAD_BITS
        source = self._only.get(name)
        match [source.op, *map(str, source.args[1:])] if source else []:
            case ["or", first, second]:
                return self._if_zero(first) | self._if_zero(second)
            case ["and", first, mask] if mask.isdecimal() and self._is_thread(first):
                return _THREAD_BITS & int(mask)
            case ["shr", first, start] if start.isdecimal() and self._is_thread(first):
                return _THREAD_BITS & -1 << int(start)
            case ["bfe", first, start, count] if (start + count).isdecimal() and self._is_thread(first):
                return _THREAD_BITS & ((1 << int(count)) - 1) << int(start)
        return 0

    def _is_thread(self, name: str) -> bool:
        source = self._only.get(name)
        return source is not None and source.op == "mov" and source.args[1] == "%tid.x"
