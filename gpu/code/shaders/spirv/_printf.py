"""`debugPrintfEXT` and HLSL's `printf`, turned into stores to a log in host memory.

The validation layer can do this too, but older ones then wait for the queue to idle in every submit, which hangs work
that waits for a later signal, and they instrument every shader in the process.

The log is an array of words: the count of messages so far, the count of those lost, and slots of equal size. A slot
holds its state, its message's serial number, the number of the call, and the arguments. A message takes the slot
`serial % SLOTS` if that is free, and otherwise a spare one that nobody reads, so the added code has no branches.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._dtypes import DType
from ._constants import scalar_dtype
from ._edit import Editor, Emitter
from ._module import Module
from ._words import Decoration, Op, StorageClass, Words, instructions, read_string

SLOTS = 4096

_SERIAL, _LOST, _FIRST_SLOT = range(3)
_FREE, _TAKEN, _WRITTEN = range(3)
_SLOT_HEADER = 3
_ALIGNED, _RELEASE_BUFFERS = 2, 0x44
_CONVERSION = re.compile(r"%%|%([-+ #0]*\d*(?:\.\d+)?)(?:v[234])?(?:ul\b|l{0,2}([diouxXeEfFgGaA]))")


class _Printf(NamedTuple):
    format: str
    arguments: list[tuple[DType, int]]
    """Each argument's type in the log, which is at least 4 bytes wide, and its number of components."""


class Printer:
    """The printf calls of a module."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._calls: dict[int, _Printf] = {}
        strings: dict[int, str] = {}
        for op, operands in instructions(module.data) if b"NonSemantic.DebugPrintf" in module.data else ():
            if op in (Op.STRING, Op.EXT_INST_IMPORT):
                strings[operands[0]] = read_string(operands[1:])[0]
            elif op == Op.EXT_INST and strings.get(operands[2]) == "NonSemantic.DebugPrintf":
                arguments = [(_widened(dtype), count) for dtype, count in map(self._described, operands[5:])]
                self._calls[operands[1]] = _Printf(strings.get(operands[4], ""), arguments)
        sizes = [sum(dtype.itemsize * count for dtype, count in call.arguments) for call in self._calls.values()]
        self._slot = _SLOT_HEADER + max(sizes, default=0) // 4
        self.words = _FIRST_SLOT + (SLOTS + 1) * self._slot if sizes else 0
        """The size of the log, or 0 if nothing is printed."""

    def redirect(self, editor: Editor, address: int) -> None:
        """Make the calls write to a zeroed log at a device address."""
        writer = _Writer(editor, address)

        def stores(call: Words) -> list[Words]:
            return writer.message(call[2], [(id, *self._described(id)) for id in call[6:]], self._slot)

        editor.replace(Op.EXT_INST, lambda each: stores(each) if each[2] in self._calls else [each])

    def take(self, log: NDArray[np.uint32]) -> list[str]:
        """The finished messages in the log, oldest first. Their slots become free."""
        slots = log[_FIRST_SLOT:].reshape(-1, self._slot)[:SLOTS]
        ready = np.flatnonzero(slots[:, 0] == _WRITTEN)
        taken = slots[ready]
        slots[ready, 0] = _FREE
        return [_format(self._calls[slot[2]], slot[_SLOT_HEADER:].tobytes()) for slot in taken[taken[:, 1].argsort()]]

    @staticmethod
    def lost(log: NDArray[np.uint32]) -> int:
        """How many messages have found the log full."""
        return int(log[_LOST])

    def _described(self, id: int) -> tuple[DType, int]:
        module = self._module
        type = module.type_of(id)
        match module.type(type):
            case Op.TYPE_VECTOR, [component, 2 | 3 | 4 as count]:
                return scalar_dtype(module, component), count
            case Op.TYPE_BOOL | Op.TYPE_INT | Op.TYPE_FLOAT, _:
                return scalar_dtype(module, type), 1
        return np.dtype("u4"), 0


class _Writer(Emitter):
    """Makes the code that stands in for a call."""

    def __init__(self, editor: Editor, address: int) -> None:
        super().__init__(editor, [])
        self._editor, self._address, self._scope = editor, address, editor.use_addresses()
        self._uint = uint = editor.type(Op.TYPE_INT, 32, 0)
        self._pair = editor.type(Op.TYPE_VECTOR, uint, 2)
        array = editor.type(Op.TYPE_RUNTIME_ARRAY, uint)
        self._block = block = editor.type(Op.TYPE_STRUCT, array)
        editor.head += [
            [Op.DECORATE, array, Decoration.ARRAY_STRIDE, 4],
            [Op.DECORATE, block, Decoration.BLOCK],
            [Op.MEMBER_DECORATE, block, 0, Decoration.OFFSET, 0],
        ]
        self._to_word = editor.type(Op.TYPE_POINTER, StorageClass.PHYSICAL_STORAGE_BUFFER, uint)

    def message(self, call: int, arguments: list[tuple[int, DType, int]], slot_size: int) -> list[Words]:
        """The instructions for one call."""
        self.code, number, emit, uint = [], self._editor.uint, self.emit, self._uint
        log, relaxed = self.pointer(self._address, self._block), number(0)

        def word(index: int, plus: int = 0) -> int:
            return emit(Op.ACCESS_CHAIN, self._to_word, log, number(0), emit(Op.I_ADD, uint, index, number(plus)))

        serial = emit(Op.ATOMIC_I_ADD, uint, word(number(_SERIAL)), self._scope, relaxed, number(1))
        own = emit(Op.I_MUL, uint, emit(Op.U_MOD, uint, serial, number(SLOTS)), number(slot_size))
        exchange = self._scope, relaxed, relaxed, number(_TAKEN), number(_FREE)
        state = emit(Op.ATOMIC_COMPARE_EXCHANGE, uint, word(own, _FIRST_SLOT), *exchange)
        free = emit(Op.I_EQUAL, self._editor.type(Op.TYPE_BOOL), state, number(_FREE))
        lost = emit(Op.SELECT, uint, free, number(0), number(1))
        emit(Op.ATOMIC_I_ADD, uint, word(number(_LOST)), self._scope, relaxed, lost)
        slot = emit(Op.SELECT, uint, free, own, number(SLOTS * slot_size))
        content = [serial, number(call), *(each for argument in arguments for each in self._words(*argument))]
        for offset, value in enumerate(content, _FIRST_SLOT + 1):
            self.code.append([Op.STORE, word(slot, offset), value, _ALIGNED, 4])
        self.code.append([Op.MEMORY_BARRIER, self._scope, number(_RELEASE_BUFFERS)])
        self.code.append([Op.ATOMIC_STORE, word(slot, _FIRST_SLOT), self._scope, relaxed, number(_WRITTEN)])
        return self.code

    def _words(self, id: int, dtype: DType, count: int) -> Iterator[int]:
        editor, emit, uint = self._editor, self.emit, self._uint
        vector = editor.module.type_of(id)
        for index in range(count):
            value = emit(Op.COMPOSITE_EXTRACT, editor.module.type(vector)[1][0], id, index) if count > 1 else id
            if dtype.kind == "b":
                yield emit(Op.SELECT, uint, value, editor.uint(1), editor.uint(0))
            elif dtype.itemsize == 8:
                halves = emit(Op.BITCAST, self._pair, value)
                yield from (emit(Op.COMPOSITE_EXTRACT, uint, halves, half) for half in (0, 1))
            elif dtype.kind in "iu":
                widen = Op.S_CONVERT if dtype.kind == "i" else Op.U_CONVERT
                yield value if dtype == np.uint32 else emit(Op.BITCAST if dtype.itemsize == 4 else widen, uint, value)
            else:
                single = value if dtype.itemsize == 4 else emit(Op.F_CONVERT, editor.type(Op.TYPE_FLOAT, 32), value)
                yield emit(Op.BITCAST, uint, single)


def _widened(dtype: DType) -> DType:
    return np.dtype({"b": "u", "V": "f"}.get(dtype.kind, dtype.kind) + str(max(dtype.itemsize, 4)))


def _format(call: _Printf, data: bytes) -> str:
    arguments, offset = [], 0
    for dtype, count in call.arguments:
        arguments.append(np.frombuffer(data, dtype, count, offset))
        offset += dtype.itemsize * count

    def convert(found: re.Match[str]) -> str:
        if found[0] == "%%" or not arguments:
            return found[0].replace("%%", "%")
        values, letter = arguments.pop(0), found[2] or "x"
        if letter in "aA":
            return ", ".join(float(value).hex() for value in values)
        if letter in "diouxX" and values.dtype.kind == "f":  # C would print its bits, which helps nobody
            letter = "g"
        elif letter in "ouxX":
            values = values.view(f"u{values.itemsize}")
        return ", ".join(f"%{found[1]}{letter}" % value for value in values.tolist())

    return _CONVERSION.sub(convert, call.format)
