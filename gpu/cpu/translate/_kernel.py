"""One kernel, with the functions that it calls, as a file of C++."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...code.cuda.binaries._contents import Parameter
from ...code.cuda.binaries._declarations import Variable
from ...code.cuda.binaries._mangling import variable_name
from ...code.cuda.kernels._kernel import Kernel
from . import _control, _floats, _images, _integers, _matrices, _memory, _threads  # noqa: F401 (they fill TRANSLATORS)
from ._calls import CallGraph, CallSite
from ._context import RESERVED_SHARED, TRANSLATORS, Context, Unit, c_name, c_type, mark_name, uncovered
from ._control import function_name
from ._dataflow import written
from ._fusing import fuse
from ._marks import MARKS_ITSELF, passed_on
from ._memory import is_local, polls, size_of
from ._order import Order, order
from ._syntax import Function, Instruction, Source, Spot, Uncovered, names

_GAP = 1024  # between shared variables under the sanitizer, so that an overrun lands in none of them
_SHORT = 2000  # instructions, beyond which the sanitizer's inlined checks would take too long to build
_MOST_PLACES = 1 << 15  # that the sanitizer can tell apart


class Needs(NamedTuple):
    """What a launch must know of a translated kernel. It is plain data, since it is cached as JSON."""

    variables: list[str]
    """The module's variables, in the order in which the code asks for their addresses."""
    shared: list[tuple[str, int, int]]
    """Each shared variable's name, offset and size. Dynamic ones have no size."""
    static_end: int
    dynamic_start: int
    """Zero if the kernel has no dynamic shared memory."""
    is_recursive: bool
    lock_step: bool
    has_volatile: bool
    """Whether it may rely on the lock-step to order its lanes' accesses."""
    acquires: bool
    """Whether a thread can learn from an atomic or volatile read that another has got somewhere."""
    written: list[int]
    """The origins of the addresses that it writes to. Zero stands for any."""


def translate(source: Source, kernel: Kernel, *, sanitize: bool, optimised: Source) -> tuple[str, Needs]:
    """The C++ for a kernel. `optimised` is the build that a GPU would run, perhaps `source`. Raises `Uncovered`."""
    graph = CallGraph(source, source.spelling(kernel.symbol))
    if kernel.needs_cluster:
        raise Uncovered("thread block clusters", next((each.place for each in graph.entry.body if each.place), None))
    slots = dict(zip(graph.entry.parameters, kernel.parameters, strict=True))
    pointers = [f"{name}+{offset}" for name, slot in slots.items() for offset in pointers_in(slot)]
    unit = Unit(
        source, graph, sanitize, {name: slot.offset for name, slot in slots.items()}, pointers, places={source.name: 0}
    )
    everything = [instruction for function in graph.functions.values() for instruction in function.body]
    mentioned = dict.fromkeys(name for instruction in everything for name in names(instruction.args))
    variables = {name: source.variables[name] for name in mentioned if name in source.variables}
    unit.variables = [name for name, each in variables.items() if each.space != "shared" and not each.is_extern]
    shared = {name: each for name, each in variables.items() if each.space == "shared"}
    static_end, dynamic_start = _lay_out(unit, shared)
    unit.widths = {} if optimised is source else _widths(CallGraph(optimised, kernel.symbol))
    unit.inlines_checks = len(everything) <= _SHORT
    unit.has_fences = any(instruction.op in ("fence", "membar") for instruction in everything)

    for function in graph.functions.values():
        fuse(function)
    contexts = [Context(unit, function) for function in graph.functions.values()]
    unit.lock_step = any(_sees_lanes(c, instruction) for c in contexts for instruction in c.function.body)
    waiting = {c.function.symbol for c in contexts if unit.lock_step and any(_parks(c, i) for i in c.function.body)}
    waiting = graph.reaching(waiting)
    definitions = [_definition(c, waiting) for c in contexts]
    if len(unit.places) > _MOST_PLACES:
        raise Uncovered(f"a kernel of more than {_MOST_PLACES:,} lines")
    lines = [
        '#include "kernel.h"',
        "using namespace __vkcuda;",
        f"VKCUDA_EXPORT const char* const vkcuda_places[] = {{{', '.join(map(_quoted, unit.places))}}};",
        *(f"{_head(unit, c.function)};" for c in contexts[1:]),
        *definitions,
    ]
    layout = [
        (variable_name(each.name), unit.shared[name], 0 if each.is_extern else each.size)
        for name, each in shared.items()
    ]
    has_volatile = any(_is_volatile(c, instruction) for c in contexts for instruction in c.function.body)
    behaviour = graph.is_recursive, unit.lock_step, has_volatile, unit.acquires, sorted(unit.written)
    needs = Needs(unit.variables, layout, static_end, dynamic_start, *behaviour)
    return "\n".join(lines), needs


def pointers_in(parameter: Parameter) -> list[int]:
    """The offsets of the pointers that a parameter is or holds."""
    return [0] if parameter.type.kind == "pointer" else [offset for offset, _ in parameter.type.pointers()]


def _lay_out(unit: Unit, shared: dict[str, Variable]) -> tuple[int, int]:
    """Give each shared variable its offset. Returns where the static ones end, and where the dynamic ones begin."""
    gap, end, offsets = _GAP * unit.sanitize, RESERVED_SHARED, {}
    for name, variable in shared.items():
        if not variable.is_extern:
            offsets[name] = end + gap + -(end + gap) % variable.align
            end = offsets[name] + variable.size
    aligns = [variable.align for variable in shared.values() if variable.is_extern]
    dynamic = end + gap + -(end + gap) % max(16, *aligns) if aligns else 0
    unit.shared = {name: offsets.get(name, dynamic) for name in shared}
    return end, dynamic


def _widths(graph: CallGraph) -> dict[tuple[str, Spot | None], int]:
    widths: dict[tuple[str, Spot | None], int] = {}
    for function in graph.functions.values():
        for i in function.body:
            if i.op in ("ld", "st") and i.spot and len(i.types) == 1 and i.flags.isdisjoint({"param", "local"}):
                widths[i.op, i.spot] = min(size_of(i), widths.get((i.op, i.spot), 16))
    return widths


def _is_volatile(c: Context, i: Instruction) -> bool:
    return "volatile" in i.flags and not is_local(c, i)


def _sees_lanes(c: Context, i: Instruction) -> bool:
    """Whether an instruction can tell if the lanes of a warp move together."""
    return i.op == "activemask" or _is_volatile(c, i)


def _parks(c: Context, i: Instruction) -> bool:
    return _sees_lanes(c, i) or polls(c, i)


def _own_memory(c: Context) -> dict[str, int]:
    function = c.function
    own = function.memory.keys() & c.mentioned - {*function.parameters, *function.results}
    return {name: function.memory[name].size for name in sorted(own)}


def _head(unit: Unit, function: Function) -> str:
    def declared(name: str) -> str:
        if not (kind := function.registers.get(name)):
            return f"char* {c_name(name)}"
        reference = "&" * (name in function.results)
        return f"{c_type(kind)}{reference} {c_name(name)}" + f", Mark{reference} {mark_name(name)}" * unit.sanitize

    formals = map(declared, (*function.results, *function.parameters))
    return f"static void {function_name(unit, function)}({', '.join(['u32 at', *formals])})"


def _definition(c: Context, waiting: set[str]) -> str:
    function, unit = c.function, c.unit
    body = "\n".join(_statements(c, waiting))
    own = sorted(function.registers.keys() & c.mentioned - {*function.parameters, *function.results})
    declarations = [
        "bool carry = false; u32 together = 0;",
        *(f"{c_type(function.registers[name])} {c_name(name)} = 0;" for name in own),
        *(
            f"alignas({max(function.memory[name].align, 1)}) char {c_name(name)}[{size}];"
            for name, size in _own_memory(c).items()
        ),
        *(_first_marks(c) if unit.sanitize else ()),
    ]
    constants = "\n".join(f"const auto {name} = {expression};" for expression, name in c.constants.items())
    code = "\n".join(["{", *declarations, body, "}", "done:;"])
    if not function.is_entry:
        return f"{_head(unit, function)} {{\n{'check_stack();' * unit.graph.is_recursive}\n{constants}\n{code}\n}}"
    # One call runs a row of threads in a loop, until one of them has to wait: see `row_end` in abi.h.
    return (
        f"VKCUDA_EXPORT void vkcuda_entry(const char* parameters) {{\nconst u32 at = 0;\n{constants}\n"
        f"for (u32 thread_x = threadIdx.x;; threadIdx.x = thread_x) {{\n{code}\n"
        "if (++thread_x >= row_end) return;\n}\n}"
    )


def _first_marks(c: Context) -> Iterator[str]:
    """A function's own variables begin undefined."""
    for name in sorted(c.marked - {*c.function.parameters, *c.function.results}):
        first = f"mark_of_unwritten_local({c.place(c.unwritten[name])})" if name in c.unwritten else "0"
        yield f"Mark {mark_name(name)} = {first};"
    for name, size in _own_memory(c).items():
        yield f"set_marks({c.once('block_marks()')}, {c_name(name)}, {size}, never_written);"


def _statements(c: Context, waiting: set[str]) -> Iterator[str]:
    def calls_waiting(i: Instruction) -> bool:
        callees = c.unit.graph.targets(c.function, CallSite.of(i)) if i.op == "call" else []
        return any(each.symbol in waiting for each in callees)

    in_step = c.function.symbol in waiting
    ranks, turns = order(c.function, lambda i: _parks(c, i) or calls_waiting(i)) if in_step else Order({}, {})
    place = None
    for instruction in c.function.body:
        place = instruction.place or place
        try:
            statement = _translated(c, instruction)
        except Uncovered as error:
            raise Uncovered(str(error), place or c.unit.graph.callers.get(c.function.symbol)) from None
        if instruction in turns:
            statement = f"park({turns[instruction]}); {statement}"
        elif in_step and calls_waiting(instruction):
            statement = f"enter_call({ranks[instruction]}); {statement} leave_call();"
        elif in_step and _parks(c, instruction):
            # No lane may touch memory again before the others have made this access.
            after = f"park({ranks[instruction] + 1});" * ("volatile" in instruction.flags)
            statement = f"together = park({ranks[instruction]}); {statement} {after}"
        yield _guarded(c, instruction, instruction.guard, statement) if instruction.guard else statement


def _guarded(c: Context, i: Instruction, guard: str, statement: str) -> str:
    # A library may compare what lies in a spare slot, and then drop the result.
    defined = "" if i.spot and i.spot.is_library else c.require_defined(i, c.mark(guard), "branch")
    return f"{defined} if ({c.get(guard, 'pred')}) {{ {statement} }}"


def _translated(c: Context, i: Instruction) -> str:
    for flags, translator in TRANSLATORS.get(i.op, ()):
        if i.flags <= flags:
            try:
                return _marking(c, i) + translator(c, i)
            except (ValueError, LookupError, StopIteration):  # it has other types or operands than the form expects
                break
    raise uncovered(i)


def _marking(c: Context, i: Instruction) -> str:
    if i.op in MARKS_ITSELF or not c.marked or c.marked.isdisjoint(written(i)):
        return ""
    return c.put_mark(i.args[0], passed_on(i, c.mark, lambda: c.get(i.args[3], "pred")))


def _quoted(text: str) -> str:
    """A C string literal, with every byte escaped."""
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'
