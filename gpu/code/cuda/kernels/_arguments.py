"""What each kind of kernel parameter accepts. docs/kernels.md states these rules for users."""

from __future__ import annotations

from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._array import DeviceArray, Operand
from ...._callers import warn
from ...._dtypes import DType
from ...._errors import ArgumentError, show
from ...._host import is_tensor
from ..._packed import Late, Param, Relocation
from ..._scalars import CTYPES, as_numpy, encoder, is_floating, plain, refuse, refuse_by_value
from ..binaries._contents import Parameter
from ..binaries._types import VOID
from ._records import fields, remedy

WIDE = 1 << 32
"""From here up, an integer of 64 bits may be an address."""

_FIRST_ADDRESS = 4096
_INTEGER_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}


class BufferRule(NamedTuple):
    """All that packing a buffer takes, once its dtype has been accepted."""

    dtypes: set[DType]
    """Those accepted so far."""
    align: int
    const: bool
    rows: set[tuple[DType, tuple[int, ...]]] | None = None
    """For a pointer to vectors: each dtype, and shape after the first dimension, that gave no cause for a warning."""


_ANY_BUFFER = BufferRule(set(), 1, False)


class Draft(NamedTuple):
    """An `ArgumentBlock` that slots are filling in."""

    data: bytearray
    relocations: list[Relocation]
    late: list[Late]


class Slot:
    """One parameter. This base takes records, arrays, ctypes values and bytes of the parameter's size."""

    wanted = "a NumPy record, array or ctypes structure"
    rule: BufferRule | None = None
    """Set if the parameter takes buffers."""
    takes_images = False
    takes_late = True
    least_address = 0
    """The smallest integer that may be an address here, or zero if none may be."""

    def __init__(self, parameter: Parameter, what: str) -> None:
        self.offset, self.size, self.type = parameter
        self.what = what

    def code(self, kind: type) -> str | None:
        """The `struct` code that packs values of exactly this type, or fails, with no need of `encode`'s checks."""
        return None

    def encode(self, value: object) -> bytes:
        """Check a value that is not in GPU memory, and give its bytes."""
        if isinstance(value, bytes):
            return self._sized(value, "these bytes have")
        if isinstance(value, CTYPES):
            return self._sized(bytes(value), f"a {type(value).__name__} has")
        array = as_numpy(value)
        if not isinstance(array, np.generic | np.ndarray) or not (_is_one_value(array) or self._is_struct(array)):
            (refuse if self.rule else refuse_by_value)(value, self.what, f"{self.wanted} of {self.size} bytes")
        if array.dtype.names:
            self._check_record(array.dtype, self.size, self.type.align)
        data = np.asarray(array).astype(array.dtype.newbyteorder("=")).tobytes()
        return self._sized(data, f"a {array.dtype}{list(array.shape) or ''} has")

    def put(self, value: object, draft: Draft) -> None:
        """Check a value of any kind, and add it to a launch's arguments."""
        if isinstance(value, Operand):
            self._check_operand(value)
            draft.relocations.append(self.relocation(value))
        elif not isinstance(value, Param):
            draft.data[self.offset : self.offset + self.size] = self.encode(value)
            number = plain(value) if self.least_address else None
            if type(number) is int and number >= self.least_address:
                draft.relocations.append(self.relocation(number))
        elif self.takes_late:
            draft.late.append(Late(value.name, self.offset, self.encode))
        else:
            raise ArgumentError(f"{self.what} takes a buffer, and gpu.param stands only for scalars and structs")

    def relocation(self, target: Operand | int) -> Relocation:
        """What a binder needs to put the address of `target` here."""
        rule = self.rule or _ANY_BUFFER
        table = self.type.pointee is not None and self.type.pointee.kind == "pointer"
        return Relocation(self.offset, target, not rule.const, rule.align, self.what, table)

    def _check_operand(self, operand: Operand) -> None:
        if not isinstance(operand, DeviceArray):
            if not self.takes_images:
                refuse(operand, self.what, self.wanted)
            return
        if self.rule is None:
            refuse(operand, self.what, self.wanted)
        if operand._dtype not in self.rule.dtypes:
            self._check_elements(operand)
            self.rule.dtypes.add(operand._dtype)
        if self.rule.rows is not None:
            self._check_rows(operand, self.rule.rows)

    def _check_elements(self, buffer: DeviceArray) -> None:
        pass

    def _check_rows(self, buffer: DeviceArray, accepted: set[tuple[DType, tuple[int, ...]]]) -> None:
        vector, dtype = self.type.pointee or VOID, buffer._dtype
        # The bytes of a record, of a row, of a table of rows, and so on. The whole buffer is none of these.
        sizes = [size for size in buffer._shape if size != 1][:0:-1]
        parts = list(accumulate(sizes, mul, initial=dtype.itemsize))[not dtype.names :]
        if parts and parts[0] % vector.size and vector.size not in parts:
            warn(
                f"{self.what} was given {buffer!r}, whose {'records' if dtype.names else 'rows'} have {parts[0]} "
                f"bytes, and steps through it {vector.size} bytes at a time. Give them that size, or if this is "
                f"meant, pass buffer{f'.view({str(vector.dtype)!r})' * bool(dtype.names)}.reshape(-1)"
            )
        elif buffer._shape[:1] != (1,):
            accepted.add((dtype, buffer._shape[1:]))

    def _sized(self, data: bytes, subject: str) -> bytes:
        if len(data) != self.size:
            raise ArgumentError(f"{self.what} has {self.size} bytes, but {subject} {len(data)}")
        return data

    def _is_struct(self, array: np.generic | NDArray[Any]) -> bool:
        """Whether an array of numbers may stand for this parameter. Where a buffer could, one was probably meant."""
        is_numeric = array.dtype.kind in "biufc" or is_floating(array.dtype)
        return is_numeric and self.rule is None and self.type.kind != "integer"

    def _check_record(self, dtype: DType, size: int, align: int) -> None:
        """A struct's members cannot be seen, but its size can, and that C aligns them as far as the struct is."""
        if size and dtype.itemsize != size:
            aligned = f" aligned to {align}" * (align > 1)
            raise ArgumentError(
                f"{self.what} takes records of {size} bytes{aligned}, not of {dtype.itemsize}: "
                f"{remedy(dtype, size, align)}"
            )
        for offset, field in fields(dtype):
            if offset % min(field.alignment, align):
                raise ArgumentError(
                    f"{self.what} cannot have a {field} at byte {offset}, as {dtype} does: {remedy(dtype, size, align)}"
                )


class Scalar(Slot):
    """A number of a known type, perhaps one that the compiler assumed to be a multiple of something."""

    def __init__(self, parameter: Parameter, what: str, dtype: DType, multiple: int = 1) -> None:
        super().__init__(parameter, what)
        self._dtype = dtype
        self._encode = encoder(dtype, what)
        self._multiple = multiple
        if multiple == 1:  # a gpu.param is encoded at every submit
            self.encode = self._encode  # type: ignore[assignment,method-assign]
        self.wanted = f"a scalar ({dtype})"
        if dtype.kind in "iu" and self.size == 8:
            self.takes_images, self.least_address = True, WIDE

    def code(self, kind: type) -> str | None:
        if self._dtype.kind in "iu" and self._multiple == 1 and kind in (int, np.int32, np.uint32, np.int64):
            return _INTEGER_CODES[self.size] if self._dtype.kind == "i" else _INTEGER_CODES[self.size].upper()
        if self._dtype.char in "efd" and kind in (float, int, np.float32, np.float64):
            return self._dtype.char
        return "?" if self._dtype.kind == "b" and kind is bool else None

    def encode(self, value: object) -> bytes:
        data = self._encode(value)
        if self._multiple > 1 and plain(value) % self._multiple:
            raise ArgumentError(
                f"{self.what} was compiled for multiples of {self._multiple}, which {value} is not: compile the kernel "
                "with such a value, or list the argument in do_not_specialize"
            )
        return data


class Vector(Slot):
    """float4 and its kin."""

    def __init__(self, parameter: Parameter, what: str, dtype: DType) -> None:
        super().__init__(parameter, what)
        self._encode = encoder(dtype, f"each element of {what}")
        self._dtype = dtype
        self.wanted = f"a sequence of {self.type.count} numbers ({dtype})"

    def encode(self, value: object) -> bytes:
        items = plain(value)
        if isinstance(items, np.generic | np.ndarray) and items.dtype.names and _holds(items.dtype, self._dtype):
            return super().encode(items)
        if isinstance(items, complex):
            items = (items.real, items.imag)
        is_sequence = isinstance(items, tuple | list) or (isinstance(items, np.ndarray) and items.ndim == 1)
        if not is_sequence or len(items) != self.type.count:
            refuse_by_value(value, self.what, self.wanted)
        return b"".join(map(self._encode, items))


class Pointer(Slot):
    """A buffer, None or a raw address."""

    wanted = "a buffer"
    takes_late = False
    least_address = 1

    def __init__(self, parameter: Parameter, what: str) -> None:
        super().__init__(parameter, what)
        self._pointee = self.type.pointee or VOID
        self.rule = BufferRule(
            set(), self._pointee.align, self._pointee.const, set() if self._pointee.count > 1 else None
        )

    def encode(self, value: object) -> bytes:
        address = 0 if value is None else value if is_tensor(value) else plain(value)
        # A small number is a misplaced size far more often than it is an address.
        if type(address) is not int or not (address == 0 or _FIRST_ADDRESS <= address < 1 << 64):
            refuse(value, self.what, "a buffer, None or an address")
        if address % self._pointee.align:
            raise ArgumentError(f"{self.what} must be aligned to {self._pointee.align} bytes, and {address:#x} is not")
        return address.to_bytes(8, "little")

    def _check_elements(self, buffer: DeviceArray) -> None:
        pointee = self._pointee
        element = np.dtype("u8") if pointee.kind == "pointer" else pointee.dtype
        if element is None:
            if buffer._dtype.names and pointee.kind != "void":
                self._check_record(buffer._dtype, pointee.size, pointee.align)
        elif pointee.spelling.split() not in (["char"], ["const", "char"]) and not _holds(buffer._dtype, element):
            raise ArgumentError(
                f"{self.what} takes a buffer of {element}, not {buffer!r}: make it with that dtype, or pass "
                f"buffer.view({str(element)!r}) to reinterpret its bytes"
            )


class Untyped(Slot):
    """A parameter of which a binary tells little more than the size: the value's own type fills in the rest."""

    def __init__(self, parameter: Parameter, what: str) -> None:
        super().__init__(parameter, what)
        kind = self.type.kind
        self._takes_floats = kind == "unknown"
        self.wanted = {"integer": "an integer", "named": "an enum's value or a NumPy record"}.get(kind, "a value")
        if self.size == 8 and kind != "named":
            self.rule = BufferRule(set(), 1, False)
            self.takes_images, self.least_address = True, WIDE

    def code(self, kind: type) -> str | None:
        if kind is float and self._takes_floats:
            return {4: "f", 8: "d"}.get(self.size)
        return _INTEGER_CODES.get(self.size) if kind is int else None

    def encode(self, value: object) -> bytes:
        if value is None and self.rule:
            return bytes(8)
        if self.type.kind == "integer":
            value = plain(value)
        if isinstance(value, int) and self.size in (*_INTEGER_CODES, 16):
            bits = 8 * self.size
            if not -(1 << bits - 1) <= value < 1 << bits:
                raise ArgumentError(f"{self.what} has {bits} bits: value {show(value)} is outside its range")
            return value.to_bytes(self.size, "little", signed=value < 0)
        if type(value) is float and self._takes_floats and self.size in (4, 8):
            return encoder(np.dtype(f"f{self.size}"), self.what)(value)
        if isinstance(value, float) and not isinstance(value, np.generic):
            refuse(value, self.what, f"a NumPy scalar of {self.size} bytes" if self._takes_floats else self.wanted)
        return super().encode(value)


def make_slot(parameter: Parameter, what: str) -> Slot:
    """The slot for a parameter's type. `what` names it in errors."""
    declared = parameter.type
    if declared.kind == "pointer":
        return Pointer(parameter, what)
    if declared.dtype is not None:
        return (Scalar if declared.count == 1 else Vector)(parameter, what, declared.dtype)
    return Slot(parameter, what) if declared.kind == "struct" else Untyped(parameter, what)


def _is_one_value(value: np.generic | np.ndarray[Any, Any]) -> bool:
    if value.dtype.names:
        return value.size == 1 and not value.dtype.hasobject
    return value.ndim == 0 and value.dtype.kind in "biufcV"


def _holds(dtype: DType, element: DType) -> bool:
    """Whether `dtype` is made of `element`s. Signs are not told apart, and a complex number is two real ones."""

    def family(scalar: DType) -> str:
        if scalar.kind == "c":
            return f"float{scalar.itemsize * 4}"
        return scalar.name if is_floating(scalar) else f"int{scalar.itemsize * 8}"

    return all(family(field) == family(element) for _, field in fields(dtype))
