"""A SPIR-V module as tables, and the checks that its structure allows.

This is no validator: it reads declarations, and of the code only what reflection needs. Numbers are those of the
SPIR-V specification.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np

Words: TypeAlias = list[int]

_MAGIC = b"\x03\x02\x23\x07"
_HEADER_WORDS = 5
_MAX_BOUND = 4_194_303
_VERSIONS = {0x10000 | minor << 8: (1, minor) for minor in range(7)}


class Op(IntEnum):
    NAME = 5
    MEMBER_NAME = 6
    EXTENSION = 10
    MEMORY_MODEL = 14
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17
    TYPE_VOID = 19
    TYPE_BOOL = 20
    TYPE_INT = 21
    TYPE_FLOAT = 22
    TYPE_VECTOR = 23
    TYPE_MATRIX = 24
    TYPE_IMAGE = 25
    TYPE_SAMPLER = 26
    TYPE_SAMPLED_IMAGE = 27
    TYPE_ARRAY = 28
    TYPE_RUNTIME_ARRAY = 29
    TYPE_STRUCT = 30
    TYPE_POINTER = 32
    TYPE_FUNCTION = 33
    TYPE_FORWARD_POINTER = 39
    CONSTANT_TRUE = 41
    CONSTANT_FALSE = 42
    CONSTANT = 43
    CONSTANT_COMPOSITE = 44
    CONSTANT_NULL = 46
    SPEC_CONSTANT_TRUE = 48
    SPEC_CONSTANT_FALSE = 49
    SPEC_CONSTANT = 50
    SPEC_CONSTANT_COMPOSITE = 51
    SPEC_CONSTANT_OP = 52
    FUNCTION = 54
    FUNCTION_END = 56
    FUNCTION_CALL = 57
    VARIABLE = 59
    LOAD = 61
    STORE = 62
    DECORATE = 71
    MEMBER_DECORATE = 72
    GROUP_DECORATE = 74
    GROUP_MEMBER_DECORATE = 75
    EXECUTION_MODE_ID = 331


class Decoration(IntEnum):
    SPEC_ID = 1
    BUFFER_BLOCK = 3
    ROW_MAJOR = 4
    ARRAY_STRIDE = 6
    MATRIX_STRIDE = 7
    BUILT_IN = 11
    NON_WRITABLE = 24
    LOCATION = 30
    BINDING = 33
    DESCRIPTOR_SET = 34
    OFFSET = 35


class Storage(IntEnum):
    UNIFORM_CONSTANT = 0
    INPUT = 1
    UNIFORM = 2
    OUTPUT = 3
    WORKGROUP = 4
    PUSH_CONSTANT = 9
    STORAGE_BUFFER = 12
    PHYSICAL_STORAGE_BUFFER = 5349


_TYPES = frozenset(range(Op.TYPE_VOID, Op.TYPE_FORWARD_POINTER))
_CONSTANTS = frozenset(range(Op.CONSTANT_TRUE, Op.SPEC_CONSTANT_OP + 1))
_ACCESS_CHAINS = frozenset({65, 66, 67, 70})
# A parameter, call, load, extract, copy, conversion, cast, select or phi: all that can yield a fresh pointer.
_POINTER_SOURCES = frozenset({55, 57, 61, 81, 83, 120, 124, 169, 245})
# Branches, returns, kills, and the ends of ray and task stages.
_TERMINATORS = frozenset({*range(249, 256), 4416, 4448, 4449, 5294})
_ALIGNED = 2


class Damaged(Exception):
    """The module contradicts itself or the specification. The message completes "it is damaged: "."""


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


@dataclass
class _Function:
    calls: set[int] = field(default_factory=set)
    mentions: set[int] = field(default_factory=set)


def is_spirv(data: bytes) -> bool:
    """Whether `data` starts as SPIR-V of either byte order does."""
    return data[:4] in (_MAGIC, _MAGIC[::-1])


class Module:
    """The declarations of one module. Raises `Damaged`."""

    def __init__(self, data: bytes) -> None:
        if not is_spirv(data):
            raise Damaged("it does not start with SPIR-V's magic number")
        if len(data) % 4 or len(data) <= 4 * _HEADER_WORDS:
            raise Damaged(f"{len(data)} bytes are not a header and a whole number of words")
        words = np.frombuffer(data, "<u4" if data.startswith(_MAGIC) else ">u4").astype(np.uint32, copy=False)
        _, version, _, self._bound, reserved = words[:_HEADER_WORDS].tolist()
        if version not in _VERSIONS or not 0 < self._bound <= _MAX_BOUND or reserved:
            raise Damaged(f"its header (version {version:#x}, id bound {self._bound}) is not that of SPIR-V 1.0 to 1.6")
        self.data = words.tobytes()
        self.version = _VERSIONS[version]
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
        self.alignments: dict[int, int] = {}
        """For a buffer reference's type, the largest alignment that a load or store through it promises."""
        self._references: set[int] = set()
        self._functions: dict[int, _Function] = {}
        self._memory_models = 0
        try:
            self._read(self._instructions())
        except (IndexError, ValueError):
            raise Damaged("an instruction has the wrong number of operands") from None
        self._check_complete()

    def type(self, id: int) -> tuple[int, Words]:
        """A type's opcode and operands. The opcode is 0 for a type that an extension declares."""
        return self.types.get(id, (0, []))

    def variables_of(self, entry: EntryPoint) -> list[Variable]:
        """The globals that belong to an entry point: all of them, used or not, unless the module has others."""
        if len(self.entry_points) == 1:
            return list(self.variables.values())
        used, reached, stack = set(entry.interface), {entry.function}, [entry.function]
        while stack and self.version < (1, 4):  # from 1.4 the interface lists every global
            function = self._functions[stack.pop()]
            used |= function.mentions
            stack += function.calls - reached
            reached |= function.calls
        return [variable for id, variable in self.variables.items() if id in used]

    def _instructions(self) -> Iterator[tuple[int, Words]]:
        words = memoryview(self.data).cast("I")
        at = _HEADER_WORDS
        while at < len(words):
            count, op = divmod(words[at], 1 << 16)
            if count == 0 or at + count > len(words):
                raise Damaged(f"the instruction at byte {4 * at} " + ("is cut short" if count else "has no length"))
            yield op, words[at + 1 : at + count].tolist()
            at += count

    def _read(self, instructions: Iterator[tuple[int, Words]]) -> None:
        for op, operands in instructions:
            if op == Op.FUNCTION:
                _, id, _, signature = operands
                if self.type(signature)[0] != Op.TYPE_FUNCTION:
                    raise Damaged(f"function %{id} has no type")
                self._functions[self._fresh(id)] = self._read_function(instructions)
            elif op in _TYPES:
                self.types[self._fresh(operands[0])] = (op, operands[1:])
                if op == Op.TYPE_POINTER and operands[1] == Storage.PHYSICAL_STORAGE_BUFFER:
                    self._references.add(operands[0])
            elif op in _CONSTANTS:
                self.constants[self._fresh(operands[1])] = Constant(op, operands[0], operands[2:])
            elif op == Op.VARIABLE:
                pointer, id, storage = operands[:3]
                kind, target = self.type(pointer)
                if kind != Op.TYPE_POINTER or target[0] != storage:
                    raise Damaged(f"variable %{id} is not a pointer into its storage class")
                self.variables[self._fresh(id)] = Variable(id, target[1], storage)
            else:
                self._read_annotation(op, operands)

    def _read_annotation(self, op: int, operands: Words) -> None:
        match op:
            case Op.CAPABILITY:
                self.capabilities.add(operands[0])
            case Op.EXTENSION:
                self.extensions.add(_string(operands)[0])
            case Op.MEMORY_MODEL:
                self._memory_models += 1
            case Op.ENTRY_POINT:
                name, rest = _string(operands[2:])
                self.entry_points.append(EntryPoint(operands[0], operands[1], name, rest))
            case Op.EXECUTION_MODE | Op.EXECUTION_MODE_ID:
                self.modes[operands[0], operands[1]] = operands[2:]
            case Op.NAME:
                self.names[operands[0]] = _string(operands[1:])[0]
            case Op.MEMBER_NAME:
                self.names[operands[0], operands[1]] = _string(operands[2:])[0]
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

    def _read_function(self, instructions: Iterator[tuple[int, Words]]) -> _Function:
        function = _Function()
        origins: dict[int, int] = {}  # a pointer, and the type of the buffer reference that it came from
        ended = False
        for op, operands in instructions:
            if op == Op.FUNCTION_END and ended:
                return function
            if op in (Op.FUNCTION, Op.FUNCTION_END):
                break
            ended = op in _TERMINATORS or (ended and op in (8, 12, 317))  # debug lines may follow a terminator
            # A literal that equals a variable's id is taken for it, which only adds an unused binding.
            function.mentions |= self.variables.keys() & operands
            if op == Op.FUNCTION_CALL:
                function.calls.add(operands[2])
            elif op in (Op.LOAD, Op.STORE):
                pointer, access = (operands[2], operands[3:]) if op == Op.LOAD else (operands[0], operands[2:])
                if pointer in origins and access and access[0] & _ALIGNED:
                    self.alignments[origins[pointer]] = max(self.alignments.get(origins[pointer], 1), access[1])
            elif op in _ACCESS_CHAINS and operands[2] in origins:
                origins[operands[1]] = origins[operands[2]]
            if op in _POINTER_SOURCES and operands[0] in self._references:
                origins[operands[1]] = operands[0]
        raise Damaged("a function is cut short")

    def _fresh(self, id: int) -> int:
        if not 0 < id < self._bound:
            raise Damaged(f"id %{id} is outside the header's bound of {self._bound}")
        if id in self.types or id in self.constants or id in self.variables or id in self._functions:
            raise Damaged(f"id %{id} is defined twice")
        return id

    def _check_complete(self) -> None:
        if self._memory_models != 1 or not self.capabilities or not self.entry_points:
            raise Damaged("it must declare capabilities, one memory model and an entry point")
        wanted = {entry.function for entry in self.entry_points}.union(*(f.calls for f in self._functions.values()))
        if missing := wanted - self._functions.keys():
            raise Damaged(f"function %{min(missing)} is missing, as if the file were cut short")
        if missing := {id for entry in self.entry_points for id in entry.interface} - self.variables.keys():
            raise Damaged(f"variable %{min(missing)} is missing")


def _string(words: Words) -> tuple[str, Words]:
    """The string at the start of `words`, and the words after it."""
    text, end, _ = np.array(words, "<u4").tobytes().partition(b"\0")
    if not end:
        raise Damaged("a string has no end")
    return text.decode(errors="replace"), words[len(text) // 4 + 1 :]
