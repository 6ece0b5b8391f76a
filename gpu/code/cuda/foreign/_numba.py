"""Numba-CUDA's kernels: the types of a launch's arguments, and how Numba passes each. This follows version 0.30."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.np.numpy_support import as_dtype, from_dtype

from ...._array import DeviceArray
from ...._dtypes import packed_strides
from ...._errors import ArgumentError, UnsupportedError, show
from ..._packed import Param
from ..._scalars import plain, refuse
from .._module import ModuleCode
from ..binaries._contents import Entry
from ..binaries._types import CType, number, pointer
from ..kernels._arguments import make_packer
from ._numba_compiling import IN_NUMBA, compile_kernel
from ._python import FlatKernel, Generated, PythonKernel, Specialised, check_sizes

_INDEX = number("int64", "i8")
_WANTED = "a buffer, a number or a tuple of those"


class NumbaKernel(PythonKernel):
    """Is compiled for the types of its arguments, unless `cuda.jit` was given signatures."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        options = dispatcher.targetoptions
        if options.get("device"):
            raise ArgumentError(f"{self.name} is a device function: pass a kernel that calls it")
        if options.get("debug") or options.get("extensions"):
            option = "debug" if options.get("debug") else "extensions"
            raise UnsupportedError(
                f"{self.name} has {option}=, which needs Numba's launcher: remove that, or {IN_NUMBA}"
            )
        self._dispatcher = dispatcher
        self._names = list(inspect.signature(dispatcher.py_func).parameters)

    def specialise(self, name: str, grid: Any, block: Any, args: tuple[Any, ...]) -> Specialised:
        self.check_count(self._names, args)
        signature = self._signature(tuple(map(self._type_of, self._names, args)))
        given = zip(self._names, signature, args, strict=True)
        leaves = [leaf for each in given for leaf in self._flatten(*each)]
        code = self.once(signature, lambda: self._code(signature, [leaf[:2] for leaf in leaves]))
        return Specialised(code, grid, block, tuple(value for _, _, value in leaves))

    def _type_of(self, name: str, value: Any) -> Any:
        what = f"argument {name} of {self.name}"
        if isinstance(value, tuple):
            members = [self._type_of(f"{name}[{index}]", each) for index, each in enumerate(value)]
            return types.BaseTuple.from_types(members, type(value))
        if not isinstance(value, DeviceArray | Param | int | float | complex | np.number | np.bool_ | enum.Enum):
            refuse(value, what, _WANTED)
        if isinstance(value, Param) and value.dtype is None and not self._dispatcher._can_compile:
            return types.float64  # the declared signature decides
        try:
            if isinstance(value, DeviceArray):
                return types.Array(from_dtype(value.dtype), len(value.shape), "C")
            if isinstance(value, Param):
                return from_dtype(self.dtype_of(value, name))
            return self._dispatcher.typeof_pyval(value)
        except ArgumentError:
            raise
        except Exception as error:  # Numba has several classes for a type that it lacks
            raise ArgumentError(f"Numba has no type for {show(value)}, {what}: {error}") from None

    def _signature(self, found: tuple[Any, ...]) -> tuple[Any, ...]:
        dispatcher = self._dispatcher
        if dispatcher._can_compile:
            return found
        declared = [kernel.signature for kernel in dispatcher.overloads.values()]
        best = (
            declared[0] if len(declared) == 1 else dispatcher.typingctx.resolve_overload(self.name, declared, found, {})
        )
        if best is None:
            raise ArgumentError(f"{self.name} has the signatures {list(dispatcher.overloads)}, and none takes {found}")
        return tuple(best.args)

    def _flatten(self, name: str, kind: Any, value: Any) -> Iterator[tuple[str, CType, object]]:
        """The name, type and value of each parameter that an argument becomes."""
        what = f"argument {name} of {self.name}"
        if isinstance(kind, types.Array):
            if (
                not isinstance(value, DeviceArray)
                or len(value.shape) != kind.ndim
                or from_dtype(value.dtype) != kind.dtype
            ):
                refuse(value, what, f"a buffer for {kind}")
            if kind.layout == "F" and kind.ndim > 1:
                raise ArgumentError(f"{what} is declared in Fortran's order, and buffers are in C's")
            itemsize, shape = value.dtype.itemsize, value.shape
            strides = packed_strides(shape, itemsize)
            yield from ((what, _INDEX, each) for each in (0, 0, value.size, itemsize))  # it has no owner and no parent
            yield what, pointer(CType(str(kind.dtype), "void", align=value.dtype.alignment)), value
            yield from ((what, _INDEX, each) for each in (*shape, *strides))
        elif isinstance(kind, types.BaseTuple):
            if not isinstance(value, tuple) or len(value) != len(kind):
                refuse(value, what, f"a tuple of {len(kind)}")
            for index, each in enumerate(zip(kind, value, strict=True)):
                yield from self._flatten(f"{name}[{index}]", *each)
        elif isinstance(kind, types.EnumMember):
            yield from self._flatten(name, kind.dtype, getattr(value, "value", value))
        elif isinstance(kind, types.Complex):
            if not isinstance(given := plain(value), complex | float | int):
                refuse(value, what, "a complex number that is known now")
            for part in (given.real, given.imag):
                yield from self._flatten(name, kind.underlying_float, part)
        elif isinstance(kind, types.CPointer):
            yield what, pointer(number(str(kind.dtype), as_dtype(kind.dtype).name)), value
        elif isinstance(kind, types.Number | types.Boolean):
            yield what, number(str(kind), as_dtype(kind).name), value
        else:
            raise UnsupportedError(f"{what} is a {kind}, and only {_WANTED} can be passed")

    def _code(self, signature: tuple[Any, ...], leaves: list[tuple[str, CType]]) -> ModuleCode:
        def make_kernel(entry: Entry) -> FlatKernel:
            check_sizes(entry, [kind.size for _, kind in leaves], "Numba-CUDA", "0.30")
            typed = tuple(each._replace(type=kind) for each, (_, kind) in zip(entry.parameters, leaves, strict=True))
            packers = [make_packer(each, what) for each, (what, _) in zip(typed, leaves, strict=True)]
            return FlatKernel(replace(entry, parameters=typed), self.name, packers)

        @functools.cache
        def generate(target: int, driver_version: int | None) -> ModuleCode:
            with self.compiling("Numba"):
                code = compile_kernel(self._dispatcher, signature, target, driver_version)
            return replace(code, hints=replace(code.hints, make_kernel=make_kernel))

        return Generated(self.name, "ptx", generate=generate)
