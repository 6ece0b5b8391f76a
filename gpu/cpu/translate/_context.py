"""What the translations of instructions are given: C++ for their operands, and a table to enter themselves in."""

from __future__ import annotations

import functools
import hashlib
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from ...code.cuda.binaries._declarations import integer
from ...code.cuda.binaries._mangling import same_in_every_build
from ._calls import CallGraph
from ._dataflow import Dataflow
from ._marks import MARKS_ITSELF, combined, marked_registers, unwritten_registers
from ._spares import spare_bits
from ._syntax import BITS, Address, Function, Instruction, Operand, Source, Spot, Uncovered, names

Translator: TypeAlias = "Callable[[Context, Instruction], str]"

TRANSLATORS: dict[str, list[tuple[frozenset[str], Translator]]] = {}
"""For each instruction, its forms: the modifiers that one understands, and what writes its C++."""

RESERVED_SHARED = 1024
"""As on a GPU, a block's shared memory begins with bytes that are the system's."""

_SPECIAL = {
    **{f"%{name}.{axis}": f"{ours}.{axis}" for axis in "xyz" for name, ours in
       (("tid", "threadIdx"), ("ntid", "blockDim"), ("ctaid", "blockIdx"), ("nctaid", "gridDim"))},
    "%envreg1": "u32(grid_workspace() >> 32)", "%envreg2": "u32(grid_workspace())",
    "%dynamic_smem_size": "dynamic_shared_bytes()", "%total_smem_size": "shared_window.writable",
}  # fmt: skip
_CHANGING = {
    "%laneid": "lane()", "%warpid": "(thread_rank() / 32)", "%nwarpid": "64", "WARP_SZ": "32",
    "%lanemask_eq": "(1u << lane())", "%lanemask_lt": "((1u << lane()) - 1)", "%lanemask_le": "((2u << lane()) - 1)",
    "%lanemask_gt": "(~1u << lane())", "%lanemask_ge": "(~0u << lane())", "%smid": "0", "%nsmid": "1",
    "%reserved_smem_offset_1": "256", "%globaltimer_hi": "(nanoseconds() >> 32)",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), "nanoseconds()"),
}  # fmt: skip


def translates(ops: str, flags: str = "") -> Callable[[Translator], Translator]:
    """Enter a function for these instructions, when they have no modifiers but types and `flags`."""

    def enter(translator: Translator) -> Translator:
        for op in ops.split():
            TRANSLATORS.setdefault(op, []).append((frozenset(flags.split()), translator))
        return translator

    return enter


def uncovered(instruction: Instruction) -> Uncovered:
    """The refusal of a form that has no translation."""
    return Uncovered(f"the instruction {instruction.opcode}")


@functools.cache
def c_type(kind: str) -> str:
    """How C++ holds a PTX type. Narrow floats and pairs are their bits."""
    named = {"pred": "bool", "f32": "float", "f64": "double"}
    return named.get(kind) or f"{'i' if kind[0] == 's' and 'x' not in kind else 'u'}{BITS[kind]}"


def c_name(name: str) -> str:
    """The C++ name of a function's own register, variable or label."""
    return "v" + name[1:]


def mark_name(name: str) -> str:
    """The C++ name of a register's mark."""
    return "m" + name[1:]


def function_address(symbol: str) -> int:
    """What stands for a function in a pointer. Kernels are built apart, so it cannot be the code's real address."""
    return 0xF << 60 | int.from_bytes(hashlib.sha256(same_in_every_build(symbol).encode()).digest()[:7]) << 4


@dataclass
class Unit:
    """What the functions of one kernel share, and what they turn out to need."""

    source: Source
    graph: CallGraph
    sanitize: bool
    parameters: dict[str, int]
    """The offset of each of the kernel's."""
    pointers: list[str]
    """The pointers among and within them, each as its parameter's name, a plus sign and its offset in that."""
    shared: dict[str, int] = field(default_factory=dict)
    """The offset of each shared variable."""
    variables: list[str] = field(default_factory=list)
    places: dict[str, int] = field(default_factory=dict)
    written: set[int] = field(default_factory=set)
    """The origins of the addresses that it writes to, for the sanitizer."""
    widths: dict[tuple[str, Spot | None], int] = field(default_factory=dict)
    """For a debug build: the fewest bytes that the optimised one loads or stores at once for each line."""
    inlines_checks: bool = False
    lock_step: bool = False
    has_fences: bool = False
    acquires: bool = False

    def origin_number(self, origin: str) -> int:
        """Counts from 1 through the pointer parameters, the shared variables and the module's variables."""
        roots = [*self.pointers, *self.shared, *self.variables]
        return roots.index(origin) + 1 if origin in roots else 0


class Context:
    """One function, as it is translated."""

    def __init__(self, unit: Unit, function: Function) -> None:
        self.unit, self.function = unit, function
        roots = {*unit.shared, *unit.variables, *(unit.pointers if function.is_entry else ())}
        self.flow = Dataflow(function, roots)
        self.spare_bits = spare_bits(function) if unit.sanitize else {}
        self.constants: dict[str, str] = {}
        """Expressions that are the same throughout a call, and the names under which they are worked out once."""
        self.mentioned: set[str] = set()
        self.after_fence = False
        self.unwritten = unwritten_registers(function) if unit.sanitize else {}
        seeds = [*self.unwritten, *function.parameters, *function.results]
        self.marked = marked_registers(function, seeds, self._may_bring_mark) if unit.sanitize else set()

    def once(self, expression: str) -> str:
        """The name of an expression that stores and barriers cannot change."""
        return self.constants.setdefault(expression, f"k{len(self.constants)}")

    def place(self, instruction: Instruction) -> str:
        """The number of the user's line. A library's function is told its caller's."""
        places = self.unit.places
        return str(places.setdefault(instruction.place, len(places))) if instruction.place else "at"

    def get(self, operand: Operand, kind: str) -> str:
        """An operand's value as `kind`."""
        wanted = c_type(kind)
        if isinstance(operand, list):
            bits = BITS[kind] // len(operand)
            parts = (f"{wanted}({self.get(each, f'b{bits}')}) << {at * bits}" for at, each in enumerate(operand))
            return f"({' | '.join(parts)})"
        if isinstance(operand, Address):
            return f"{wanted}({self.get(operand.base, kind)} + {operand.offset}ll)"
        if operand[0] == "!":
            return f"!{self.get(operand[1:], 'pred')}"
        if held := self.function.registers.get(operand):
            self.mentioned.add(operand)
            return _converted(c_name(operand), c_type(held), wanted)
        if operand[0] in "0123456789-.":
            return _literal(operand, kind)
        return f"{wanted}({self._symbol(operand)})"

    def put(self, operand: Operand, kind: str, value: str) -> str:
        """The statement that assigns a value of `kind`. A wider register is filled as the sign of `kind` says."""
        given = c_type(kind)
        if isinstance(operand, list):
            bits = BITS[kind] // len(operand)
            parts = (self.put(each, f"b{bits}", f"whole >> {at * bits}") for at, each in enumerate(operand))
            return f"{{ const {given} whole = {value}; {' '.join(parts)} }}"
        if operand == "_":
            return f"(void)({value});"
        if isinstance(operand, Address) or operand not in self.function.registers:
            raise Uncovered(f"an assignment to {operand}")
        self.mentioned.add(operand)
        return (
            f"{c_name(operand)} = {_converted(f'{given}({value})', given, c_type(self.function.registers[operand]))};"
        )

    def mark(self, operand: Operand) -> str:
        """The mark of an operand: see _marks.py. A list is undefined only if all of it is."""
        return combined("all", (mark_name(name) if name in self.marked else "0" for name in names(operand)))

    def put_mark(self, operand: Operand, mark: str) -> str:
        """The statement that marks the registers of an operand."""
        marks = [mark_name(name) for name in names(operand) if name in self.marked]
        return " = ".join([*marks, f"{mark};"]) if marks else ""

    def require_defined(self, i: Instruction, mark: str, use: str) -> str:
        """The statement that reports an undefined value. `use` is one of abi.h's."""
        return "" if mark == "0" else f"require_defined({mark}, Use::{use}, {self.place(i)});"

    def is_unmarked(self, i: Instruction, address: Operand) -> bool:
        """Whether an access is surely to memory that has no marks: any but shared and local."""
        if not self.unit.sanitize or i.flags & {"global", "const"}:
            return True
        origin = self.flow.origin(address)
        if self.function.is_entry and (origin in self.unit.pointers or next(names(address)) in self.unit.parameters):
            return True
        return origin in self.unit.variables

    def _may_bring_mark(self, i: Instruction) -> bool:
        return not self.is_unmarked(i, i.args[1]) if i.op in ("ld", "ldu", "atom") else i.op in MARKS_ITSELF

    def _symbol(self, name: str) -> str:
        unit, function = self.unit, self.function
        if name == "%tid.x" and function.is_entry:
            return "thread_x"
        if name in _SPECIAL:
            return self.once(_SPECIAL[name])
        if name in _CHANGING:
            return _CHANGING[name]
        if function.is_entry and name in unit.parameters:
            return f"u64(parameters + {unit.parameters[name]})"
        if name in function.memory:
            self.mentioned.add(name)
            return f"u64({c_name(name)})"
        if name in unit.shared:
            return str(unit.shared[name])
        if name in unit.variables:
            return self.once(f"variable_address({unit.variables.index(name)})")
        if name in unit.source.declared:
            return f"{function_address(name)}ull"
        raise Uncovered(f"the {'register' if name[0] == '%' else 'name'} {name}")


def _converted(value: str, given: str, wanted: str) -> str:
    """Floats keep their bits, and integers their value as far as it fits."""
    if given == wanted:
        return value
    if given in ("float", "double"):
        value = f"__builtin_bit_cast({'u32' if given == 'float' else 'u64'}, {value})"
    if wanted in ("float", "double"):
        return f"__builtin_bit_cast({wanted}, {'u32' if wanted == 'float' else 'u64'}({value}))"
    return f"{wanted}({value})"


def _literal(text: str, kind: str) -> str:
    try:
        if match := re.fullmatch(r"(-?)0([fd])([0-9a-f]+)", text.lower()):
            written, bits = ("f32", "f64")[match[2] == "d"], int(match[3], 16)
            value = _converted(f"{bits ^ len(match[1]) << BITS[written] - 1}ull", "u64", c_type(written))
            return (
                f"{c_type(kind)}({value})"
                if kind in ("f32", "f64")
                else _converted(value, c_type(written), c_type(kind))
            )
        if kind in ("f32", "f64"):
            return _converted(f"{struct.unpack('<Q', struct.pack('<d', float(text)))[0]}ull", "u64", "double").join(
                (f"{c_type(kind)}(", ")")
            )
        return f"{c_type(kind)}({integer(text) % (1 << 64)}ull)"
    except ValueError:
        raise Uncovered(f"the expression {text}") from None
