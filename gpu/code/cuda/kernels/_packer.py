"""What all kinds of kernel parameters have in common: how a value of any kind finds its check."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._array import DeviceArray, Operand
from ...._dtypes import DType
from ...._errors import ArgumentError
from ..._packed import Late, Param, Relocation
from ..._scalars import CTYPES, as_numpy, is_floating, plain, refuse, refuse_by_value
from ..binaries._contents import Parameter
from ..binaries._types import VOID, CType
from ._records import check_struct, ctypes_dtype, wide_integers

WIDE = 1 << 32
"""From here up, an integer of 64 bits may be an address."""


class BufferRule(NamedTuple):
    """All that packing a buffer takes, once its dtype has been accepted."""

    dtypes: set[DType]
    """Those accepted so far."""
    rows: set[tuple[DType, tuple[int, ...]]] | None = None
    """For a pointer to vectors or structs: each dtype, and shape after the first dimension, accepted so far."""


class OpenBlock(NamedTuple):
    """An `ArgumentBlock` that packers are filling in."""

    data: bytearray
    relocations: list[Relocation]
    late: list[Late]


class Packer:
    """A parameter, or a member of one. This base takes records, arrays, ctypes values and bytes of its size."""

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
        self._binding = _binding(self.type, what)
        self._pointers = {} if self.type.pointee else dict(self.type.pointers())
        self._records: dict[object, list[int]] = {}
        """For each dtype or ctypes type that has been accepted, the offsets of its 64-bit integers."""

    def code(self, kind: type) -> str | None:
        """The `struct` code that packs values of exactly this type, or fails, with no need of `encode`'s checks."""
        return None

    def encode(self, value: object) -> bytes:
        """Check a value that is not in GPU memory, and give its bytes."""
        if isinstance(value, bytes):
            return self._sized(value, "these bytes have")
        if isinstance(value, CTYPES):
            data = self._sized(bytes(value), f"a {type(value).__name__} has")
            if type(value) not in self._records:
                self._accept(type(value), ctypes_dtype(type(value)).base)
            return data
        array = as_numpy(value)
        if not isinstance(array, np.generic | np.ndarray) or not (_is_one_value(array) or self._is_struct(array)):
            (refuse if self.rule else refuse_by_value)(value, self.what, f"{self.wanted} of {self.size} bytes")
        if array.dtype.names and array.dtype not in self._records:  # whose check has better advice about the size
            self._accept(array.dtype, array.dtype)
        if array.nbytes != self.size:
            self._sized(array.tobytes(), f"a {array.dtype}{list(array.shape) or ''} has")
        if array.dtype not in self._records:
            self._accept(array.dtype, array.dtype)
        return np.asarray(array).astype(array.dtype.newbyteorder("=")).tobytes()

    def _plain_type(self) -> DType:
        """The numbers that it holds, or else its raw bytes."""
        element = self.type.dtype
        if element is None or self.type.kind != "number":
            return np.dtype(f"V{self.size}")
        return element if element.itemsize == self.size else np.dtype((element, self.size // element.itemsize))

    def put(self, value: object, out: OpenBlock) -> None:
        """Check a value of any kind, and add it to a launch's arguments."""
        if isinstance(value, Operand):
            self._check_operand(value)
            out.relocations.append(self.relocation(value))
        elif not isinstance(value, Param):
            out.data[self.offset : self.offset + self.size] = data = self.encode(value)
            if self.least_address and value is not None and type(number := plain(value)) is int:
                if number >= self.least_address:
                    out.relocations.append(self.relocation(number))
            elif self._records or self._pointers:
                out.relocations.extend(self._addresses(value, data))
        elif self.takes_late:
            encode, dtype = (self._encode_late, None) if self._pointers else (self.encode, self._plain_type())
            out.late.append(Late(value.name, self.offset, encode, dtype))
        else:
            raise ArgumentError(f"{self.what} takes a buffer, and gpu.param stands only for scalars and structs")

    def relocation(self, target: Operand | int) -> Relocation:
        """What a binder needs to put the address of `target` here. Its `writes` follows the declaration alone."""
        return Relocation(self.offset, target, *self._binding)

    def _accept(self, key: object, dtype: DType) -> None:
        struct = self.type if self.type.size else CType("", "struct", size=self.size, align=self.type.align)
        check_struct(dtype, struct, self.what, ", or a dict of its members")
        self._records[key] = wide_integers(dtype) if dtype.names else []

    def _addresses(self, value: object, data: bytes) -> list[Relocation]:
        """For a struct that came as bytes: its pointers that are not null, and the integers that may be addresses."""
        key = type(value) if isinstance(value, CTYPES) else getattr(value, "dtype", None)
        found = []
        for at in sorted({*self._pointers, *self._records.get(key, ())}):
            number, declared = int.from_bytes(data[at : at + 8], "little"), self._pointers.get(at)
            if number >= (1 if declared else WIDE):
                binding = _binding(declared or VOID, f"byte {at} of {self.what}")
                found.append(Relocation(self.offset + at, number, *binding))
        return found

    def _encode_late(self, value: object) -> bytes:
        data = self.encode(value)
        if any(any(data[at : at + 8]) for at in self._pointers):
            raise ArgumentError(
                f"{self.what} has pointers, which cannot change at submit: record it as a dict of its members, with "
                "buffers for the pointers and a gpu.param for each value that changes"
            )
        return data

    def _check_operand(self, operand: Operand) -> None:
        if not isinstance(operand, DeviceArray):
            if not self.takes_images:
                refuse(operand, self.what, self.wanted)
            return
        if self.rule is None:
            refuse(operand, self.what, self.wanted)
        if operand.dtype not in self.rule.dtypes:
            self._check_elements(operand)
            self.rule.dtypes.add(operand.dtype)
        if self.rule.rows is not None:
            self._check_rows(operand, self.rule.rows)
        if targets := getattr(operand, "targets", ()):
            self._check_targets(targets)

    def _check_elements(self, buffer: DeviceArray) -> None:
        pass

    def _check_targets(self, targets: Sequence[DeviceArray | None]) -> None:
        """Check the buffers that a table points to."""

    def _check_rows(self, buffer: DeviceArray, accepted: set[tuple[DType, tuple[int, ...]]]) -> None:
        item, dtype = self.type.pointee or VOID, buffer.dtype
        # The bytes of a record, of a row, of a table of rows, and so on. The whole buffer is none of these.
        sizes = [size for size in buffer.shape if size != 1][:0:-1]
        parts = list(accumulate(sizes, mul, initial=dtype.itemsize))[not dtype.names :]
        if not (parts and parts[0] % item.size and item.size not in parts):
            if buffer.shape[:1] != (1,):
                accepted.add((dtype, buffer.shape[1:]))
        elif dtype.names or buffer.nbytes != item.size or not item.members:
            raise ArgumentError(
                f"{self.what} steps through a buffer {item.size} bytes at a time, and the "
                f"{'records' if dtype.names else 'rows'} of {buffer!r} have {parts[0]}: give them that size, or if "
                f"this is meant, pass buffer{f'.view({str(item.dtype)!r})' * bool(dtype.names)}.reshape(-1)"
            )

    def _sized(self, data: bytes, subject: str) -> bytes:
        if len(data) != self.size:
            raise ArgumentError(f"{self.what} has {self.size} bytes, but {subject} {len(data)}")
        return data

    def _is_struct(self, array: np.generic | NDArray[Any]) -> bool:
        """Whether an array of numbers may stand for this parameter. Where a buffer could, one was probably meant."""
        is_numeric = array.dtype.kind in "biufc" or is_floating(array.dtype)
        return is_numeric and self.rule is None and self.type.kind != "integer"


def _binding(declared: CType, what: str) -> tuple[bool, int, str, bool]:
    """The end of a `Relocation`. A `T**` counts as read, const or not, unless the kernel's code says otherwise."""
    pointee = declared.pointee or VOID
    return not (pointee.const or pointee.pointee), pointee.align, what, any(pointee.pointers())


def _is_one_value(value: np.generic | np.ndarray[Any, Any]) -> bool:
    if value.dtype.names:
        return value.size == 1 and not value.dtype.hasobject
    return value.ndim == 0 and value.dtype.kind in "biufcV"
