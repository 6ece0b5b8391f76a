"""Changing a SPIR-V module before a driver sees it."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from ._module import Module
from ._words import (
    FIRST_EXTENSION_OP,
    HEADER_WORDS,
    Decoration,
    Op,
    StorageClass,
    Words,
    instructions,
    read_string,
    string_words,
)

RUNTIME_DESCRIPTOR_ARRAY = 5302

_PHYSICAL_ADDRESSES, _PHYSICAL_64 = 5347, 5348
_VULKAN_MEMORY_MODEL, _DEVICE, _QUEUE_FAMILY = 3, 1, 5
_DECLARATIONS = frozenset({Op.UNDEF, *range(Op.TYPE_VOID, Op.FUNCTION + 1), Op.VARIABLE})


class Editor:
    """A module as lists of `[opcode, *operands]`: what precedes the declarations, new declarations, and the rest."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._header = np.frombuffer(module.data, np.uint32, HEADER_WORDS).tolist()
        code = [[op, *operands] for op, operands in instructions(module.data)]
        annotation = Op.DECORATE_STRING, Op.MEMBER_DECORATE_STRING
        start = next(
            i
            for i, (op, *_) in enumerate(code)
            if op in _DECLARATIONS or (op >= FIRST_EXTENSION_OP and op not in annotation)
        )
        self.head: list[Words] = code[:start]
        self.body: list[Words] = code[start:]
        self._declared: dict[tuple[int, ...], int] = {}
        self._new: list[Words] = []

    def spirv(self) -> bytes:
        """The module as it now is."""
        code = ((len(each) << 16 | each[0], *each[1:]) for each in (*self.head, *self._new, *self.body))
        return np.fromiter(itertools.chain(self._header, *code), np.uint32).tobytes()

    def fresh(self) -> int:
        """An unused id."""
        self._header[3] += 1
        return int(self._header[3] - 1)

    def type(self, op: int, *operands: int) -> int:
        """A type's id. A scalar, vector or image may be declared only once, so the module's own moves to the front."""
        if (op, *operands) not in self._declared:
            own = next((each for each in self.body if each[0] == op and tuple(each[2:]) == operands), None)
            if own and op <= Op.TYPE_IMAGE:
                self.body.remove(own)
            else:
                own = [op, self.fresh(), *operands]
            self._new.append(own)
            self._declared[op, *operands] = own[1]
        return self._declared[op, *operands]

    def constant(self, type: int, *operands: int, op: int = Op.CONSTANT) -> int:
        """The id of a new constant."""
        if (op, type, *operands) not in self._declared:
            self._declared[op, type, *operands] = id = self.fresh()
            self._new.append([op, type, id, *operands])
        return self._declared[op, type, *operands]

    def uint(self, value: int) -> int:
        """The id of a 32-bit constant."""
        return self.constant(self.type(Op.TYPE_INT, 32, 0), value)

    def require(self, capability: int, extension: str | None = None) -> None:
        """Declare a capability, and its extension if it has one."""
        if [Op.CAPABILITY, capability] not in self.head:
            self.head.insert(0, [Op.CAPABILITY, capability])
        if extension and not any(op == Op.EXTENSION and read_string(rest)[0] == extension for op, *rest in self.head):
            at = next(i for i, each in enumerate(self.head) if each[0] != Op.CAPABILITY)
            self.head.insert(at, [Op.EXTENSION, *string_words(extension)])

    def use_addresses(self) -> int:
        """Allow pointers that are made of device addresses. Returns the id of the scope for atomics on them."""
        self.require(_PHYSICAL_ADDRESSES, "SPV_KHR_physical_storage_buffer")
        model = next(each for each in self.head if each[0] == Op.MEMORY_MODEL)
        model[1] = _PHYSICAL_64
        return self.uint(_QUEUE_FAMILY if model[2] == _VULKAN_MEMORY_MODEL else _DEVICE)

    def replace(self, op: int, change: Callable[[Words], list[Words]]) -> None:
        """Put other instructions in place of each with that opcode. `change` may declare types."""
        changed = {id(each): change(each) for each in [each for each in self.body if each[0] == op]}
        self.body = [new for old in self.body for new in changed.get(id(old), (old,))]

    def redecorate(self, variable: int, decoration: int, value: int) -> None:
        """Give a variable another binding or location."""
        for each in self.head:
            if each[:3] == [Op.DECORATE, variable, decoration]:
                each[3] = value

    def move_entry(self, old: int, new: int) -> None:
        """Make another function the entry point."""
        places = {Op.ENTRY_POINT.value: 2, Op.EXECUTION_MODE.value: 1, Op.EXECUTION_MODE_ID.value: 1}
        for each in self.head:
            if (at := places.get(each[0])) and each[at] == old:
                each[at] = new

    def shift(self, block: int, nbytes: int) -> None:
        """Move every member of a struct."""
        for each in self.head:
            if each[:2] == [Op.MEMBER_DECORATE, block] and each[3] == Decoration.OFFSET:
                each[4] += nbytes

    def set_length(self, id: int, length: int) -> None:
        """Give a length to an open array of descriptors, which then needs no feature of the device."""
        variable, count, array = self.module.variables[id], self.uint(length), self.fresh()
        at = next(
            i for i, each in enumerate(self.body) if each[0] in (Op.VARIABLE, Op.UNTYPED_VARIABLE) and each[2] == id
        )
        declaration, added = self.body[at], [[Op.TYPE_ARRAY, array, self.module.type(variable.type)[1][0], count]]
        if declaration[0] == Op.VARIABLE:
            declaration[1] = self.fresh()
            added.append([Op.TYPE_POINTER, declaration[1], variable.storage, array])
        else:
            declaration[4] = array
        self.body[at:at] = added
        self.head = [each for each in self.head if each != [Op.CAPABILITY, RUNTIME_DESCRIPTOR_ARRAY]]


class Emitter:
    """Collects new instructions for a function."""

    def __init__(self, editor: Editor, code: list[Words]) -> None:
        self._editor, self.code = editor, code

    def emit(self, op: int, type: int, *operands: int) -> int:
        """Add an instruction, and return the id of its result."""
        self.code.append([op, type, id := self._editor.fresh(), *operands])
        return id

    def pointer(self, address: int, type: int) -> int:
        """A pointer to a value of that type at a device address."""
        editor = self._editor
        pair = editor.type(Op.TYPE_VECTOR, editor.type(Op.TYPE_INT, 32, 0), 2)
        halves = editor.uint(address & 0xFFFFFFFF), editor.uint(address >> 32)
        number = editor.constant(pair, *halves, op=Op.CONSTANT_COMPOSITE)
        return self.emit(Op.BITCAST, editor.type(Op.TYPE_POINTER, StorageClass.PHYSICAL_STORAGE_BUFFER, type), number)
