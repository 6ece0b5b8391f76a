"""A SPIR-V module as tables, and the checks that its structure allows.

This is no validator: it reads declarations, and of the code only what reflection needs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...._errors import UnsupportedError
from ._code import Code, Uses
from ._words import FIRST_EXTENSION_OP, HEADER_WORDS, MAGIC, Damaged, Op, Words, instructions, read_string

_MAX_BOUND = 4_194_303
_VERSIONS = {0x10000 | minor << 8: (1, minor) for minor in range(256)}
_NEWEST = (1, 6)
_OTHER_MODULES = {5: "a library that is yet to be linked: run spirv-link on it", 6: "an OpenCL kernel, not a shader"}
"""By the capability that marks them."""
_GLSL = (1, 2)

_TYPES = frozenset(
    {*range(Op.TYPE_VOID, Op.TYPE_FORWARD_POINTER), Op.TYPE_UNTYPED_POINTER, Op.TYPE_ACCELERATION_STRUCTURE}
)
_CONSTANTS = frozenset(range(Op.CONSTANT_TRUE, Op.SPEC_CONSTANT_OP + 1))


class EntryPoint(NamedTuple):
    model: int
    function: int
    name: str
    interface: Words


class Constant(NamedTuple):
    op: int
    type: int
    operands: Words


class Variable(NamedTuple):
    id: int
    type: int
    """What the variable holds, not the pointer to it."""
    storage: int


def is_spirv(data: bytes) -> bool:
    """Whether `data` starts as SPIR-V of either byte order does."""
    return data[:4] in (MAGIC, MAGIC[::-1])


class Module:
    """The declarations of one module. Raises `Damaged`, and `UnsupportedError` for what is no shader."""

    def __init__(self, data: bytes) -> None:
        if not is_spirv(data):
            raise Damaged("it does not start with SPIR-V's magic number")
        if len(data) % 4 or len(data) <= 4 * HEADER_WORDS:
            raise Damaged(f"{len(data)} bytes are not a header and a whole number of words")
        words = np.frombuffer(data, "<u4" if data.startswith(MAGIC) else ">u4").astype(np.uint32, copy=False)
        _, version, _, self._bound, reserved = words[:HEADER_WORDS].tolist()
        if version not in _VERSIONS or not 0 < self._bound <= _MAX_BOUND or reserved:
            raise Damaged(f"its header (version {version:#x}, id bound {self._bound}) is not that of SPIR-V")
        self.data = words.tobytes()
        self.version = _VERSIONS[version]
        if self.version > _NEWEST:
            raise UnsupportedError(f"it is SPIR-V 1.{self.version[1]}, which is too new: build it for vulkan1.2")
        self.capabilities: set[int] = set()
        self.extensions: set[str] = set()
        self.entry_points: list[EntryPoint] = []
        self.modes: dict[tuple[int, int], Words] = {}
        self.names: dict[int | tuple[int, int], str] = {}
        self.decorations: defaultdict[int | tuple[int, int], dict[int, int]] = defaultdict(dict)
        """For an id, or a struct's id and a member's index: each decoration's first operand, or 0."""
        self.types: dict[int, tuple[int, Words]] = {}
        self.constants: dict[int, Constant] = {}
        self.variables: dict[int, Variable] = {}
        self.code = Code(self)
        self.is_glsl = False
        self.has_unknown_declarations = False
        self._memory_models = 0
        try:
            self._read(instructions(self.data))
        except (IndexError, ValueError):
            raise Damaged("an instruction has the wrong number of operands") from None
        self._check_complete()

    def type(self, id: int) -> tuple[int, Words]:
        """A type's opcode and operands. The opcode is 0 for a type that an extension declares."""
        return self.types.get(id, (0, []))

    def type_of(self, value: int) -> int:
        """The type of a constant, or of a value in a function. 0 if that is unknown."""
        return self.constants[value].type if value in self.constants else self.code.value_types.get(value, 0)

    def variables_of(self, entry: EntryPoint, uses: Uses) -> list[Variable]:
        """The globals that belong to an entry point: all of them, used or not, unless the module has others."""
        if len(self.entry_points) == 1:
            return list(self.variables.values())
        return [variable for id, variable in self.variables.items() if id in uses.variables or id in entry.interface]

    def _read(self, instructions: Iterator[tuple[int, Words]]) -> None:
        for op, operands in instructions:
            if op == Op.FUNCTION:
                _, id, _, signature = operands
                if self.type(signature)[0] != Op.TYPE_FUNCTION:
                    raise Damaged(f"function %{id} has no type")
                self.code.read(self._fresh(id), instructions)
            elif op in _TYPES:
                self.types[self._fresh(operands[0])] = (op, operands[1:])
            elif op in _CONSTANTS:
                self.constants[self._fresh(operands[1])] = Constant(op, operands[0], operands[2:])
            elif op == Op.VARIABLE:
                pointer, id, storage = operands[:3]
                kind, target = self.type(pointer)
                if kind != Op.TYPE_POINTER or target[0] != storage:
                    raise Damaged(f"variable %{id} is not a pointer into its storage class")
                self.variables[self._fresh(id)] = Variable(id, target[1], storage)
            elif op == Op.UNTYPED_VARIABLE:
                self.variables[self._fresh(operands[1])] = Variable(operands[1], sum(operands[3:4]), operands[2])
            else:
                self._read_annotation(op, operands)

    def _read_annotation(self, op: int, operands: Words) -> None:
        match op:
            case Op.CAPABILITY:
                if operands[0] in _OTHER_MODULES:
                    raise UnsupportedError(f"it is {_OTHER_MODULES[operands[0]]}")
                self.capabilities.add(operands[0])
            case Op.SOURCE:
                self.is_glsl = operands[0] in _GLSL
            case Op.EXTENSION:
                self.extensions.add(read_string(operands)[0])
            case Op.MEMORY_MODEL:
                self._memory_models += 1
            case Op.ENTRY_POINT:
                name, rest = read_string(operands[2:])
                self.entry_points.append(EntryPoint(operands[0], operands[1], name, rest))
            case Op.EXECUTION_MODE | Op.EXECUTION_MODE_ID:
                self.modes[operands[0], operands[1]] = operands[2:]
            case Op.NAME:
                self.names[operands[0]] = read_string(operands[1:])[0]
            case Op.MEMBER_NAME:
                self.names[operands[0], operands[1]] = read_string(operands[2:])[0]
            case Op.DECORATE:
                self.decorations[operands[0]][operands[1]] = sum(operands[2:3])
            case Op.MEMBER_DECORATE:
                self.decorations[operands[0], operands[1]][operands[2]] = sum(operands[3:4])
            case Op.GROUP_DECORATE:
                for target in operands[1:]:
                    self.decorations[target] |= self.decorations[operands[0]]
            case Op.GROUP_MEMBER_DECORATE:
                for member in zip(operands[1::2], operands[2::2], strict=True):
                    self.decorations[member] |= self.decorations[operands[0]]
            case Op.FUNCTION_END | Op.FUNCTION_CALL | Op.LOAD | Op.STORE:
                raise Damaged("there is code outside any function")
            case _ if op >= FIRST_EXTENSION_OP and op not in (Op.DECORATE_STRING, Op.MEMBER_DECORATE_STRING):
                self.has_unknown_declarations = True

    def _fresh(self, id: int) -> int:
        if not 0 < id < self._bound:
            raise Damaged(f"id %{id} is outside the header's bound of {self._bound}")
        if id in self.types or id in self.constants or id in self.variables or id in self.code.functions:
            raise Damaged(f"id %{id} is defined twice")
        return id

    def _check_complete(self) -> None:
        if self._memory_models != 1 or not self.capabilities or not self.entry_points:
            raise Damaged("it must declare capabilities, one memory model and an entry point")
        wanted = {entry.function for entry in self.entry_points}.union(*(f.calls for f in self.code.functions.values()))
        if missing := wanted - self.code.functions.keys():
            raise Damaged(f"function %{min(missing)} is missing, as if the file were cut short")
        if missing := {id for entry in self.entry_points for id in entry.interface} - self.variables.keys():
            raise Damaged(f"variable %{min(missing)} is missing")
