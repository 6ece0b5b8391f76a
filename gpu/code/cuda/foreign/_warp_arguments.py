"""Warp's types as a kernel receives them, and what a launch may pass for each."""

from __future__ import annotations

import ctypes
import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import warp
from warp._src import codegen, types

from ...._array import DeviceArray
from ...._dtypes import DType, as_dtype, packed_strides
from ...._errors import ArgumentError, UnsupportedError, show
from ..._packed import Param
from ..._scalars import plain, refuse
from ..binaries._contents import Parameter
from ..binaries._types import CType, number, pointer
from ..kernels._arguments import Elements, Scalar, make_packer
from ..kernels._packer import Packer
from ._python import PythonKernel

IN_WARP = "launch it with wp.launch inside on_cuda()"

_SHAPE = struct.Struct("4i4iH2x")
"""What follows the pointers to the data and the gradient in an `array_t`: sizes, strides, their number, and flags."""


class Member(ABC):
    """An argument, or a member of one that is a struct."""

    size: int

    @abstractmethod
    def packers(self, offset: int) -> list[Packer]:
        """Its numbers and pointers, if it lies at this place among the parameters."""

    @abstractmethod
    def values(self, given: Any) -> list[object]:
        """A value for each packer. Raises `ArgumentError`."""

    @abstractmethod
    def zeros(self) -> list[object]:
        """The values that leave it zero."""


def member(kind: Any, name: str, kernel: str) -> Member:
    """For a type in the signature. Raises `UnsupportedError` if it leads to memory that only Warp knows."""
    what = f"argument {name} of {kernel}"
    if isinstance(kind, codegen.Struct):
        return _Struct(kind, name, kernel)
    if types.is_array(kind) and types.concrete_array_type(kind) is warp.array and _is_plain(kind.dtype):
        return _Array(kind, what)
    if _is_plain(kind):
        return _Numbers(kind, what)
    raise UnsupportedError(
        f"{what} is a {types.type_repr(kind)}, which holds pointers or handles that only Warp knows: {IN_WARP}"
    )


def infer_type(kernel: PythonKernel, name: str, declared: Any, value: Any) -> Any:
    """The type that a value gives a generic parameter. A buffer's dimensions past the array's make its elements."""
    if not types.type_is_generic(declared):
        return declared
    try:
        if isinstance(value, DeviceArray):
            ndim = declared.ndim if types.is_array(declared) and isinstance(declared.ndim, int) else len(value.shape)
            return warp.array(dtype=_type_of(value.dtype, value.shape[ndim:]), ndim=ndim)
        if isinstance(value, Param):
            return _type_of(kernel.dtype_of(value, name), ())
        if isinstance(value, np.generic | np.ndarray):
            return _type_of(value.dtype, value.shape)
        return types.infer_argument_types([value], [declared], [name])[0]
    except TypeError as error:
        raise ArgumentError(
            f"argument {name} of {kernel.name} is generic, and {show(value)} does not tell its type: pass a buffer of "
            f"numbers, a NumPy value or one of Warp's ({error})"
        ) from None


class _Numbers(Member):
    """A scalar, vector, quaternion, transform or matrix."""

    def __init__(self, kind: Any, what: str) -> None:
        self._dtype, self._shape = _layout(kind)
        self._what, self._count = what, math.prod(self._shape)
        self.size = self._dtype.itemsize * self._count

    def packers(self, offset: int) -> list[Packer]:
        parameter = Parameter(offset, self.size, number(self._dtype.name, self._dtype.name, self._count))
        if self._shape:
            return [_Elements(parameter, self._what, self._shape)]
        return [Scalar(parameter, self._what, self._dtype)]

    def values(self, given: Any) -> list[object]:
        return [_unwrapped(given)]

    def zeros(self) -> list[object]:
        return [np.zeros(self._shape, self._dtype)]


class _Elements(Elements):
    """Takes Warp's own vectors and matrices, and nested rows, besides a flat sequence."""

    def __init__(self, parameter: Parameter, what: str, shape: tuple[int, ...]) -> None:
        super().__init__(parameter, what)
        self._shape = shape

    def parts(self, value: Any) -> list[tuple[Packer, object]] | None:
        if hasattr(value, "_wp_scalar_type_"):
            dtype, shape = _layout(type(value))
            value = np.frombuffer(bytes(value), dtype).reshape(shape)
        items = np.array(value, object) if isinstance(value, list | tuple) else plain(value)
        if isinstance(items, np.ndarray) and items.shape == self._shape:
            value = [_unwrapped(item) for item in items.flat]
        return super().parts(value)


class _Array(Member):
    """A `wp.array`. Its pointer to a gradient stays null, since the backward kernel is given gradients as arguments."""

    size = ctypes.sizeof(types.array_t)

    def __init__(self, kind: Any, what: str) -> None:
        self._what, self._ndim, self._name = what, kind.ndim, types.type_repr(kind.dtype)
        self._inner: tuple[int, ...] = ()
        if isinstance(kind.dtype, codegen.Struct):
            self._dtype = np.dtype(kind.dtype.numpy_dtype())
            self._element = CType(self._name, "void", align=ctypes.alignment(kind.dtype.ctype))
        else:
            self._dtype, self._inner = _layout(kind.dtype)
            self._element = number(self._dtype.name, self._dtype.name)

    def packers(self, offset: int) -> list[Packer]:
        data = make_packer(Parameter(offset, 8, pointer(self._element)), self._what)
        return [data, Packer(Parameter(offset + 16, _SHAPE.size, CType("shape", "struct")), self._what)]

    def values(self, given: Any) -> list[object]:
        if given is None:
            return self.zeros()
        if not isinstance(given, DeviceArray):
            refuse(given, self._what, "a buffer or None")
        shape = given.shape[: self._ndim]
        if len(shape) != self._ndim or given.shape[self._ndim :] != self._inner:
            wanted = ", ".join(map(str, (*"nmkl"[: self._ndim], *self._inner)))
            raise ArgumentError(
                f"{self._what} is a {self._ndim}-dimensional array of {self._name}, so it takes a buffer of shape "
                f"({wanted}), not {given!r}: reshape it"
            )
        if self._dtype.names and _leaves(given.dtype) != _leaves(self._dtype):
            raise ArgumentError(
                f"{self._what} takes records laid out as {self._name}, not {given.dtype}: make the buffer with "
                f"dtype=np.dtype({self._name}.numpy_dtype())"
            )
        strides = packed_strides(shape, self._dtype.itemsize * math.prod(self._inner))
        if max(*shape, *strides) >= 1 << 31:
            raise ArgumentError(f"{self._what} cannot be {given!r}: Warp's sizes and strides must be below 2**31")
        padding = [0] * (4 - self._ndim)
        return [given, _SHAPE.pack(*shape, *padding, *strides, *padding, self._ndim)]

    def zeros(self) -> list[object]:
        return [None, bytes(_SHAPE.size)]


class _Struct(Member):
    """A `wp.struct`: a dict of its members, or an instance, whose arrays must then be unset."""

    def __init__(self, kind: Any, name: str, kernel: str) -> None:
        self._kind, self._what = kind, f"argument {name} of {kernel}"
        self._members = {label: member(each.type, f"{name}.{label}", kernel) for label, each in kind.vars.items()}
        self.size = ctypes.sizeof(kind.ctype)

    def packers(self, offset: int) -> list[Packer]:
        places = ((each, getattr(self._kind.ctype, label).offset) for label, each in self._members.items())
        return [packer for each, place in places for packer in each.packers(offset + place)]

    def values(self, given: Any) -> list[object]:
        if isinstance(given, codegen.StructInstance) and given.native_name == self._kind.native_name:
            given = {label: getattr(given, label) for label in self._members}
        if not isinstance(given, Mapping) or given.keys() != self._members.keys():
            shown = f"a dict of {', '.join(map(str, given))}" if isinstance(given, Mapping) else show(given)
            raise ArgumentError(
                f"{self._what} takes a {self._kind.cls.__name__}, or a dict of {', '.join(self._members)}, not {shown}"
            )
        return [value for label, each in self._members.items() for value in each.values(given[label])]

    def zeros(self) -> list[object]:
        return [value for each in self._members.values() for value in each.zeros()]


def _is_plain(kind: Any) -> bool:
    """Whether a type is made of numbers alone."""
    if isinstance(kind, codegen.Struct):
        return all(_is_plain(each.type) for each in kind.vars.values())
    return isinstance(kind, type) and (kind in types.scalar_and_bool_types or hasattr(kind, "_wp_scalar_type_"))


def _layout(kind: Any) -> tuple[DType, tuple[int, ...]]:
    """The dtype and the shape of a scalar, vector or matrix type."""
    scalar = types.type_to_warp(getattr(kind, "_wp_scalar_type_", kind))
    return as_dtype(scalar.__name__), tuple(getattr(kind, "_shape_", ()))


def _type_of(dtype: DType, shape: tuple[int, ...]) -> Any:
    scalar = getattr(warp, dtype.name, None)
    if scalar not in types.scalar_and_bool_types or len(shape) > 2:
        raise TypeError(f"Warp has no element of {dtype}{list(shape) or ''}")
    return types.matrix(shape, scalar) if len(shape) == 2 else types.vector(*shape, scalar) if shape else scalar


def _unwrapped(value: Any) -> Any:
    """One of Warp's scalars, such as `wp.float64(2)`, as a Python number. Anything else as it is."""
    return value.value if type(value) in types.scalar_and_bool_types else value


def _leaves(dtype: DType) -> tuple[int, list[tuple[int, DType]]]:
    """A record's size, and the place and type of each number in it, whatever its fields are called."""

    def walk(dtype: DType, at: int) -> list[tuple[int, DType]]:
        if dtype.subdtype:
            base, shape = dtype.subdtype
            return [leaf for index in range(math.prod(shape)) for leaf in walk(base, at + index * base.itemsize)]
        fields = (dtype.fields or {}).values()
        return [leaf for field in fields for leaf in walk(field[0], at + field[1])] or [(at, dtype)]

    return dtype.itemsize, walk(dtype, 0)
