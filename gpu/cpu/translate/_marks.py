"""For the sanitizer: which registers may hold an undefined value, and how an instruction passes that on.

Reading an unwritten variable, a lane that has left or an unfinished copy is harmless until the value matters, and
libraries do it on purpose. So such a value only gets a mark, which follows it through registers and through shared and
local memory. It is reported when it is stored in global memory, given to an atomic, or used as an address or to branch.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable

from ._dataflow import read, written
from ._syntax import Function, Instruction, names

MARKS_ITSELF = frozenset({"ld", "ldu", "atom", "shfl", "call", "mma", "wmma", "ldmatrix", "movmatrix"})
"""The instructions whose translations mark their own results."""

# These can build a value out of parts, or mask a part away. One mark stands for a whole register, so any part will do.
_ASSEMBLE = frozenset({"mov", "cvt", "and", "or", "lop3", "prmt", "bfi", "shf"})


def combined(rule: str, marks: Iterable[str]) -> str:
    """C++ for the mark of a value that is undefined if "any" or if "all" of these are."""
    distinct = list(dict.fromkeys(marks))
    if "0" in distinct:
        distinct = [mark for mark in distinct if mark != "0" and rule == "any"]
    return functools.reduce(f"{rule}_of({{}}, {{}})".format, distinct) if distinct else "0"


def passed_on(i: Instruction, mark: Callable[[str], str], choice: Callable[[], str]) -> str:
    """The mark of an ordinary instruction's results. `choice` gives the C++ of a `selp`'s condition."""
    marks = [mark(name) for name in names(i.args[1:])]
    if i.op == "selp":
        return combined(
            "any", [marks[2], marks[0] if marks[0] == marks[1] else f"{choice()} ? {marks[0]} : {marks[1]}"]
        )
    if i.op == "and" and str(i.args[2]).isdecimal():  # A negative mask clears a bit field, and any other reads one.
        return marks[0]
    return combined("all" if i.op in _ASSEMBLE else "any", marks[:2] if i.op in ("prmt", "bfi", "shf") else marks)


def unwritten_registers(function: Function) -> dict[str, Instruction]:
    """The registers that some path reads before it writes them, each with the first instruction that reads it."""
    blocks: list[list[Instruction]] = [[]]
    for each in function.body:
        if each.op == "label" or (blocks[-1] and blocks[-1][-1].op in ("bra", "brx", "ret", "exit")):
            blocks.append([])
        blocks[-1].append(each)
    starts = {block[0].args[0]: at for at, block in enumerate(blocks) if block and block[0].op == "label"}
    tables = [name for each in function.body if each.op == "branchtargets" for name in names(each.args)]
    bits: dict[str, int] = {}
    readers: dict[str, Instruction] = {}
    exposed, assigned, successors = [], [], []
    for at, block in enumerate(blocks):
        reads, writes = 0, set[str]()
        for each in block:
            for name in read(each):
                if name in function.registers and name not in writes:
                    reads |= bits.setdefault(name, 1 << len(bits))
                    readers.setdefault(name, each)
            writes.update(() if each.guard else written(each))
        exposed.append(reads)
        assigned.append(writes)
        last = block[-1] if block else Instruction("label", [])
        falls = at + 1 < len(blocks) and (last.guard or last.op not in ("bra", "brx", "ret", "exit"))
        targets = tables if last.op == "brx" else names(last.args) if last.op == "bra" else ()
        successors.append([starts[name] for name in targets if name in starts] + [at + 1] * bool(falls))
    kept = [~sum(bits.get(name, 0) for name in writes) for writes in assigned]
    live, changed = exposed, True
    while changed:
        changed = False
        for at in reversed(range(len(blocks))):
            for successor in successors[at]:
                if more := live[successor] & kept[at] & ~live[at]:
                    live[at], changed = live[at] | more, True
    return {name: readers[name] for name, bit in bits.items() if live[0] & bit and name not in function.parameters}


def marked_registers(function: Function, seeds: Iterable[str], is_source: Callable[[Instruction], bool]) -> set[str]:
    """The registers that need a mark: `seeds`, the results of the sources, and all that is worked out from those."""
    marked, followers = set(seeds), defaultdict[str, list[str]](list)
    for each in function.body:
        results = written(each)
        if is_source(each):
            marked.update(results)
        elif each.op not in ("ld", "ldu", "atom"):
            for name in names(each.args[1:]):
                followers[name] += results
    waiting = list(marked)
    while waiting:
        more = set(followers.pop(waiting.pop(), ())) - marked
        marked |= more
        waiting += more
    return marked & function.registers.keys()
