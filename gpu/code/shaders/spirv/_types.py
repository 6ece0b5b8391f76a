"""How a shader lays out its blocks: sizes, offsets and strides, read from the module's decorations."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from ...._dtypes import DType
from ...._errors import UnsupportedError
from ._constants import ConstantValues, scalar_dtype
from ._module import Module
from ._words import Damaged, Decoration, Op, StorageClass

MAX_DEPTH = 32
"""How deeply structs and arrays may nest."""

_MAX_COMPONENTS = 1024
_GLSL = {
    "f2": ("float16_t", "f16"), "f4": ("float", ""), "f8": ("double", "d"),
    "i1": ("int8_t", "i8"), "i2": ("int16_t", "i16"), "i4": ("int", "i"), "i8": ("int64_t", "i64"),
    "u1": ("uint8_t", "u8"), "u2": ("uint16_t", "u16"), "u4": ("uint", "u"), "u8": ("uint64_t", "u64"),
}  # fmt: skip
"""Each scalar's name, and its prefix in the names of vectors and matrices."""
_AFFIXES = re.compile(r"^type\.(?:\w+\.)*|^SLANG_ParameterGroup_|_(?:std140|std430|natural|scalar|c)(?:_\d+)?$")
"""What DXC and Slang add to the name of a struct."""


@dataclass(frozen=True, eq=False)
class Type:
    """The base of all types. `name` is for messages, and is spelt as in GLSL."""

    name: str
    size: int
    """Bytes to the end of the last scalar. An array of open length adds nothing."""
    dtypes: frozenset[DType]
    """The scalar types anywhere inside."""


@dataclass(frozen=True, eq=False)
class Scalar(Type):
    dtype: DType


@dataclass(frozen=True, eq=False)
class Reference(Scalar):
    """A `buffer_reference`: an address, with a block that is looked up late because it may hold more of its kind."""

    id: int
    alignment: int
    look_up: Callable[[], Struct]
    stored_through: bool
    """Whether the code may store through it, as it can by a cast whatever the block declares."""

    @property
    def writes(self) -> bool:
        """Whether a buffer that is given for it counts as written."""
        return self.stored_through or not self.block.readonly

    @cached_property
    def block(self) -> Struct:
        return self.look_up()


@dataclass(frozen=True, eq=False)
class Array(Type):
    """An array, a vector, or a matrix as an array of columns. `count` is None where the length is open."""

    element: Type
    count: int | None
    stride: int
    length_id: int | None = None
    """The specialization constant that gives an open array its length, if one does."""
    wrapper: Struct | None = None
    """The struct that Slang put around it."""


class Member(NamedTuple):
    name: str
    offset: int
    type: Type
    readonly: bool


@dataclass(frozen=True, eq=False)
class Struct(Type):
    members: tuple[Member, ...]

    @classmethod
    def of(cls, name: str, members: tuple[Member, ...]) -> Struct:
        size = max((member.offset + member.type.size for member in members), default=0)
        return cls(name, size, frozenset().union(*(member.type.dtypes for member in members)), members)

    @property
    def readonly(self) -> bool:
        return bool(self.members) and all(member.readonly for member in self.members)


_Matrices: TypeAlias = tuple[int, bool]
"""The stride of a member's matrices, and whether they are row-major."""


def leaves(type: Type, offset: int = 0) -> Iterator[tuple[int, DType]]:
    """The offset and dtype of each scalar, as far as the end of any array of open length's first element."""
    if isinstance(type, Scalar):
        yield offset, type.dtype
    elif isinstance(type, Array) and type.element.dtypes:
        for index in range(type.count or 1):
            yield from leaves(type.element, offset + index * type.stride)
    elif isinstance(type, Struct):
        for member in type.members:
            yield from leaves(member.type, offset + member.offset)


class Layouts:
    """Builds the types of blocks, each once."""

    def __init__(self, module: Module, values: ConstantValues, *, open_ended: bool) -> None:
        """With `open_ended`, an array that ends a block and has a specializable length counts as of open length."""
        self.lengths: set[int] = set()
        """The constants whose default values the layouts rest on."""
        self._module = module
        self._values = values
        self._open_ended = open_ended
        self._built: dict[tuple[int, _Matrices, int], Type] = {}

    def block(self, id: int) -> Struct:
        """The layout of a buffer or push constant block."""
        type = self._type(id, (0, False), 0)
        match type:
            case Struct(members=[Member("__member0", 0, Struct() as inner, _)]):  # Slang's ConstantBuffer<T>
                return inner
        return type if isinstance(type, Struct) else Struct.of(type.name, (Member("", 0, type, False),))

    def length(self, id: int) -> int:
        """The length of an array, which specialization may not change from now on."""
        self.lengths.add(id)
        if (count := self._values.integer(id)) < 1:
            raise Damaged(f"an array has the length {count}")
        return count

    def _type(self, id: int, matrices: _Matrices, depth: int) -> Type:
        if depth > MAX_DEPTH:
            raise UnsupportedError(f"its types nest more than {MAX_DEPTH} deep")
        if (id, matrices, depth) not in self._built:
            self._built[id, matrices, depth] = self._build(id, matrices, depth)
        return self._built[id, matrices, depth]

    def _build(self, id: int, matrices: _Matrices, depth: int) -> Type:
        match self._module.type(id):
            case Op.TYPE_VECTOR, [component, count] if 1 < count <= _MAX_COMPONENTS:
                scalar = self._scalar(component)
                return _array(f"{_prefix(scalar)}vec{count}", scalar, count, scalar.size)
            case Op.TYPE_MATRIX, [column, 2 | 3 | 4 as count]:
                return self._matrix(self._type(column, matrices, depth + 1), count, *matrices)
            case Op.TYPE_ARRAY, [element, length]:
                return self._strided(id, self._type(element, matrices, depth + 1), self.length(length))
            case Op.TYPE_RUNTIME_ARRAY, [element]:
                return self._strided(id, self._type(element, matrices, depth + 1), None)
            case Op.TYPE_STRUCT, members:
                return _unwrapped(self._struct(id, tuple(self._member(id, i, depth) for i in range(len(members)))))
            case Op.TYPE_POINTER, [StorageClass.PHYSICAL_STORAGE_BUFFER, target]:
                return self._reference(id, target)
            case Op.TYPE_UNTYPED_POINTER, [StorageClass.PHYSICAL_STORAGE_BUFFER]:
                return self._reference(id, 0)
        return self._scalar(id)

    def _scalar(self, id: int) -> Scalar:
        dtype = scalar_dtype(self._module, id)
        if dtype.kind == "b":
            raise UnsupportedError("a block holds a bool, which has no size in Vulkan: declare it as a uint")
        return Scalar(_names(dtype)[0], dtype.itemsize, frozenset([dtype]), dtype)

    def _matrix(self, column: Type, count: int, stride: int, row_major: bool) -> Array:
        if not (isinstance(column, Array) and isinstance(column.element, Scalar) and column.count and stride):
            raise Damaged("a matrix has no columns or no stride")
        scalar, rows = column.element, column.count
        name = f"{_prefix(scalar)}mat{count}" + (f"x{rows}" if rows != count else "")
        if row_major:
            return _array(name, _array(column.name, scalar, rows, stride), count, scalar.size)
        return _array(name, column, count, stride)

    def _strided(self, id: int, element: Type, count: int | None) -> Array:
        stride = self._module.decorations[id].get(Decoration.ARRAY_STRIDE, 0)
        if not element.size and not stride:
            raise UnsupportedError(f"a block holds an array of {element.name}, which is empty")
        if element.size > stride:
            raise Damaged(f"an array of {element.name} has the stride {stride}")
        base, bracket, inner = element.name.partition("[")
        return _array(f"{base}[{count or ''}]{bracket}{inner}", element, count, stride)

    def _struct(self, id: int, members: tuple[Member, ...]) -> Struct:
        name = plain_name(self._module.names.get(id) or "struct")
        for first, second in pairwise(sorted(members, key=lambda member: member.offset)):
            if first.offset + first.type.size > second.offset:
                raise Damaged(f"two members of {name} overlap at byte {second.offset}")
        return Struct.of(name, members)

    def _member(self, struct: int, index: int, depth: int) -> Member:
        module = self._module
        decorations = module.decorations[struct, index]
        if Decoration.OFFSET not in decorations:
            raise Damaged(f"member {index} of %{struct} has no offset")
        matrices = decorations.get(Decoration.MATRIX_STRIDE, 0), Decoration.ROW_MAJOR in decorations
        members = module.type(struct)[1]
        ends_block = self._open_ended and depth == 0 and index == len(members) - 1
        match module.type(members[index]):
            case Op.TYPE_ARRAY, [element, length] if ends_block and self._specializable(length):
                array = self._strided(members[index], self._type(element, matrices, depth + 2), None)
                type: Type = dataclasses.replace(array, length_id=length)
            case _:
                type = self._type(members[index], matrices, depth + 1)
        name = module.names.get((struct, index), "")
        return Member(name, decorations[Decoration.OFFSET], type, Decoration.NON_WRITABLE in decorations)

    def _specializable(self, id: int) -> bool:
        return id in self._module.constants and self._module.constants[id].op >= Op.SPEC_CONSTANT_TRUE

    def _reference(self, id: int, target: int) -> Reference:
        module, address = self._module, np.dtype(np.uint64)
        layouts = Layouts(module, self._values, open_ended=True)
        name = plain_name(module.names.get(target) or "pointer")

        def look_up() -> Struct:
            try:
                if not module.decorations[id].get(Decoration.ARRAY_STRIDE):
                    return layouts.block(target)
                # Slang's `T*`, which is indexed as an array is. It points to one element at least.
                element = layouts._type(target, (0, False), 1)
                array = layouts._strided(id, element, None)
                return Struct(array.name, element.size, array.dtypes, (Member("", 0, array, False),))
            except (Damaged, UnsupportedError):  # `void*` and the like, which take any buffer
                return Struct.of(name, ())

        alignment, stored = module.code.alignments.get(id, 1), module.code.may_store_through(id)
        return Reference(name, 8, frozenset([address]), address, id, alignment, look_up, stored)


def plain_name(name: str) -> str:
    """A struct's name as its author wrote it."""
    return _AFFIXES.sub("", name) or name


def _unwrapped(struct: Struct) -> Type:
    """Slang puts each array in a struct of its own, and older versions store a matrix as an array in one."""
    match struct.members:
        case [Member("data", 0, Array() as array, _)] if struct.name.startswith(("_Array_", "_MatrixStorage_")):
            match array:
                case Array(element=Array(element=Scalar() as scalar, count=int(rows)), count=int(columns)):
                    if struct.name.startswith("_MatrixStorage_") and "ColMajor" in struct.name:
                        row = _array(f"{_prefix(scalar)}vec{columns}", scalar, columns, array.stride)
                        array = _array(f"{scalar.name}{rows}x{columns}", row, rows, scalar.size)
            return dataclasses.replace(array, wrapper=struct)
    return struct


def _names(dtype: DType) -> tuple[str, str]:
    return _GLSL.get(dtype.str[1:], (dtype.name, f"{dtype.name}_"))


def _prefix(scalar: Scalar) -> str:
    return _names(scalar.dtype)[1]


def _array(name: str, element: Type, count: int | None, stride: int) -> Array:
    size = (count - 1) * stride + element.size if count else 0
    return Array(name, size, element.dtypes, element, count, stride)
