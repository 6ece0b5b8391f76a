"""The values of a module's constants, before and after specialization."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...._dtypes import DType, as_dtype
from ...._errors import UnsupportedError
from ._module import Constant, Module
from ._words import Damaged, Decoration, Op

Value: TypeAlias = "int | list[Value] | None"
"""A scalar's bits as an unsigned number, a composite's parts, or None for what cannot be worked out here."""

_ENCODINGS = {(16, 0): "bfloat16", (8, 4214): "float8_e4m3fn", (8, 4215): "float8_e5m2"}


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


# OpSpecConstantOp's integer and logical operations, by opcode. Those with signed operands have a table of their own.
_UNSIGNED: dict[int, Callable[..., Any]] = {
    113: int, 126: operator.neg, 128: operator.add, 130: operator.sub, 132: operator.mul, 134: operator.floordiv,
    137: operator.mod, 164: operator.eq, 165: operator.ne, 166: operator.or_, 167: operator.and_, 168: operator.not_,
    170: operator.eq, 171: operator.ne, 172: operator.gt, 174: operator.ge, 176: operator.lt, 178: operator.le,
    194: operator.rshift, 196: lambda a, b: a << min(b, 64), 197: operator.or_, 198: operator.xor, 199: operator.and_,
    200: operator.invert,
}  # fmt: skip
_SIGNED: dict[int, Callable[..., Any]] = {
    114: int, 135: _truncated, 138: lambda a, b: a - b * _truncated(a, b), 139: operator.mod, 173: operator.gt,
    175: operator.ge, 177: operator.lt, 179: operator.le, 195: operator.rshift,
}  # fmt: skip


class SpecConstant(NamedTuple):
    """A constant that the host may set. Several can share one `id`."""

    id: int
    name: str
    dtype: DType


def scalar_dtype(module: Module, type: int) -> DType:
    """The dtype of a SPIR-V scalar type."""
    match module.type(type):
        case Op.TYPE_BOOL, []:
            return np.dtype(bool)
        case Op.TYPE_INT, [8 | 16 | 32 | 64 as bits, 0 | 1 as signed]:
            return np.dtype(f"{'ui'[signed]}{bits // 8}")
        case Op.TYPE_FLOAT, [16 | 32 | 64 as bits]:
            return np.dtype(f"f{bits // 8}")
        case Op.TYPE_FLOAT, [bits, encoding] if (bits, encoding) in _ENCODINGS:
            return as_dtype(_ENCODINGS[bits, encoding])
        case Op.TYPE_FLOAT | Op.TYPE_INT, [4 | 6 | 8 as bits, _]:
            raise UnsupportedError(f"its interface has an unknown {bits}-bit number: declare that as an integer")
    raise Damaged(f"%{type} is not a scalar type")


def spec_constants(module: Module) -> dict[int, SpecConstant]:
    """The constants that have a `constant_id`, by their id in the module."""
    return {
        id: SpecConstant(number, module.names.get(id, ""), scalar_dtype(module, constant.type))
        for id, constant in module.constants.items()
        if (number := module.decorations[id].get(Decoration.SPEC_ID)) is not None
    }


class ConstantValues:
    """Every constant's value, given the bits of some specialization constants by `constant_id`."""

    def __init__(self, module: Module, given: Mapping[int, int] | None = None) -> None:
        self._module = module
        self._values: dict[int, Value] = {}
        for id, constant in module.constants.items():  # a constant follows all that it is made of
            number = module.decorations[id].get(Decoration.SPEC_ID, -1)
            self._values[id] = given[number] if given and number in given else self._evaluate(constant)

    def integer(self, id: int) -> int:
        """The value of an integer constant that gives a size."""
        if id not in self._values or self._module.type(self._module.constants[id].type)[0] != Op.TYPE_INT:
            raise Damaged(f"the size %{id} is not an integer constant")
        if not isinstance(self._values[id], int):
            raise UnsupportedError("a size comes from constants in a way that cannot be followed: simplify it")
        return self._number(id, signed=scalar_dtype(self._module, self._module.constants[id].type).kind == "i")

    def _evaluate(self, constant: Constant) -> Value:
        match constant.op:
            case Op.CONSTANT_TRUE | Op.SPEC_CONSTANT_TRUE:
                return 1
            case Op.CONSTANT_FALSE | Op.SPEC_CONSTANT_FALSE | Op.CONSTANT_NULL:
                return 0
            case Op.CONSTANT | Op.SPEC_CONSTANT:
                return sum(word << 32 * index for index, word in enumerate(constant.operands[:2]))
            case Op.CONSTANT_COMPOSITE | Op.SPEC_CONSTANT_COMPOSITE:
                return [self._values.get(part) for part in constant.operands]
        try:
            return self._operate(*constant.operands)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            # An operation on vectors or floats, or an undefined one. That matters only if a size depends on it.
            return None

    def _operate(self, op: int, *operands: int) -> Value:
        if op == Op.COMPOSITE_EXTRACT:
            value: Any = self._values[operands[0]]
            for index in operands[1:]:
                value = value[index]
            return value  # type: ignore[no-any-return]
        if op == Op.SELECT:
            return self._values[operands[1 if self._number(operands[0], signed=False) else 2]]
        function = _SIGNED.get(op) or _UNSIGNED[op]
        return int(function(*(self._number(id, signed=op in _SIGNED) for id in operands))) % (1 << 64)

    def _number(self, id: int, *, signed: bool) -> int:
        value = self._values[id]
        if not isinstance(value, int):
            raise TypeError
        bits = 8 * scalar_dtype(self._module, self._module.constants[id].type).itemsize
        value %= 1 << bits
        return value - (1 << bits) if signed and value >> bits - 1 else value
