"""What each kind of kernel parameter accepts. docs/kernels.md states these rules for users."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from ...._array import DeviceArray
from ...._dtypes import DType, packed_strides
from ...._errors import ArgumentError, show
from ...._host import is_tensor
from ..._packed import Param
from ..._scalars import encoder, is_floating, plain, refuse, refuse_by_value
from ..binaries._contents import Parameter
from ..binaries._flow import Flow
from ..binaries._types import VOID, CType, Member
from ._packer import WIDE, BufferRule, OpenBlock, Packer
from ._records import check_struct, holds

__all__ = ["OpenBlock", "Packer", "Scalar", "make_packer"]

_FIRST_ADDRESS = 4096
_ACCESSOR = {"data_", "sizes_", "strides_"}
_INTEGER_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}


class Scalar(Packer):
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


class Pointer(Packer):
    """A buffer, None or a raw address."""

    wanted = "a buffer"
    takes_late = False
    least_address = 1

    def __init__(self, parameter: Parameter, what: str, flow: Flow | None) -> None:
        super().__init__(parameter, what)
        self._pointee = pointee = self.type.pointee or VOID
        self._flow = None if self.type.spelling else flow
        self.rule = BufferRule(set(), set() if pointee.size and (pointee.count > 1 or pointee.members) else None)

    def encode(self, value: object) -> bytes:
        address = 0 if value is None else value if is_tensor(value) else plain(value)
        # A small number is a misplaced size far more often than it is an address.
        if type(address) is not int or not (address == 0 or _FIRST_ADDRESS <= address < 1 << 64):
            refuse(value, self.what, "a buffer, None or an address")
        if address % self._pointee.align:
            raise ArgumentError(f"{self.what} must be aligned to {self._pointee.align} bytes, and {address:#x} is not")
        return address.to_bytes(8, "little")

    def _check_targets(self, targets: Sequence[DeviceArray | None]) -> None:
        if (entry := self._pointee.innermost).pointee:
            inner = Pointer(Parameter(0, 8, entry), f"an entry of {self.what}", None)
            for target in filter(None, targets):
                inner._check_operand(target)
                if any(entry.pointee.pointers()) and not hasattr(target, "targets"):
                    raise ArgumentError(
                        f"{inner.what} leads to further addresses, which {target!r} does not make known: make it with "
                        "bridge.pointers([...]) too, or store all the addresses yourself and give uses= and route="
                    )

    def _check_elements(self, buffer: DeviceArray) -> None:
        pointee = self._pointee.innermost
        if pointee.kind in ("pointer", "integer"):
            _check_numbers(buffer, np.dtype(f"u{min(pointee.size, 8)}"), self.what)
        elif pointee.kind == "void":
            _check_accesses(buffer, self, self._flow)
        elif pointee.dtype is None:
            check_struct(buffer.dtype, pointee, self.what, ", or buffer.view('uint8').reshape(-1) for its bytes")
        elif pointee.spelling.split() not in (["char"], ["const", "char"]):
            _check_numbers(buffer, pointee.dtype, self.what)


class Untyped(Packer):
    """A parameter of which a binary declares little more than the size. Its code, or the value's type, tells more."""

    def __init__(self, parameter: Parameter, what: str, flow: Flow | None) -> None:
        super().__init__(parameter, what)
        kind, self._flow = self.type.kind, flow
        self.wanted = {"integer": "an integer", "named": "an enum's value or a NumPy record"}.get(kind, "a value")
        if self.size == 8 and kind != "named":
            self.rule = BufferRule(set())
            self.takes_images, self.least_address = True, WIDE

    @cached_property
    def _is_float(self) -> bool | None:
        """None if that is not known. One byte is a bool or a char."""
        if self.type.kind != "unknown" or self.size == 1:
            return False
        return self._flow.is_float(self.offset, self.size) if self._flow else None

    def code(self, kind: type) -> str | None:
        if kind not in (int, float) or self._is_float is None:
            return None
        codes = {4: "f", 8: "d"} if self._is_float else _INTEGER_CODES if kind is int else {}
        return codes.get(self.size)

    def encode(self, value: object) -> bytes:
        if value is None and self.rule:
            return bytes(8)
        if self.type.kind == "integer":
            value = plain(value)
        if not isinstance(value, int | float) or isinstance(value, np.generic):
            return super().encode(value)
        if self._is_float:
            return encoder(np.dtype(f"f{self.size}"), self.what)(value)
        # Zero has the same bits in every type, and a large integer is an address.
        if self._is_float is None and (isinstance(value, float) or not (value == 0 or (self.rule and value >= WIDE))):
            examples = f"np.int{8 * self.size}(2) or np.float{8 * self.size}(2)"
            raise ArgumentError(
                f"{self.what} has {self.size} bytes of a type that its binary does not tell: pass "
                f"{f'a NumPy scalar, such as {examples}' if self.size in (2, 4, 8) else 'a NumPy record'}"
            )
        if isinstance(value, float) or self.size not in (*_INTEGER_CODES, 16):
            refuse(value, self.what, self.wanted)
        if not -(1 << 8 * self.size - 1) <= value < 1 << 8 * self.size:
            raise ArgumentError(f"{self.what} has {8 * self.size} bits: value {show(value)} is outside its range")
        return value.to_bytes(self.size, "little", signed=value < 0)

    def _check_elements(self, buffer: DeviceArray) -> None:
        _check_accesses(buffer, self, self._flow)


class Composite(Packer, ABC):
    """A parameter that can be given part by part, each with a packer of its own."""

    @abstractmethod
    def parts(self, value: object) -> list[tuple[Packer, object]] | None:
        """The packer and the value of each part, or None if `value` stands for the whole."""

    def put(self, value: object, out: OpenBlock) -> None:
        if (parts := self.parts(value)) is None:
            super().put(value, out)
        for packer, part in parts or ():
            packer.put(part, out)

    def encode(self, value: object) -> bytes:
        if self.parts(value) is None:
            return super().encode(value)
        out = OpenBlock(bytearray(self.offset + self.size), [], [])
        self.put(value, out)
        if out.late or any(not isinstance(each.target, int) for each in out.relocations):
            raise ArgumentError(f"{self.what} can hold buffers and gpu.params only where a launch is recorded")
        return bytes(out.data[self.offset :])


class Elements(Composite):
    """An array in a struct, or float4 and its kin."""

    def __init__(self, parameter: Parameter, what: str) -> None:
        super().__init__(parameter, what)
        whole = self.type
        self._element = whole.element or CType(str(whole.dtype), "number", whole.dtype, size=self.size // whole.count)
        self._packers: list[Packer] = []
        self.wanted = f"a sequence of {whole.count} {f'numbers ({whole.dtype})' if whole.element is None else 'values'}"

    def parts(self, value: object) -> list[tuple[Packer, object]] | None:
        if self._packers and type(value) is tuple and len(value) == len(self._packers):
            return list(zip(self._packers, value, strict=True))
        items, scalar = plain(value), self.type.innermost.dtype
        if isinstance(items, Param) or (self.type.element and isinstance(items, bytes)):
            return None
        is_record = isinstance(items, np.generic | np.ndarray) and items.dtype.names and items.size == 1
        if is_record and scalar is not None and holds(items.dtype, scalar):
            return None
        if isinstance(items, complex):
            items = (items.real, items.imag)
        is_sequence = isinstance(items, tuple | list) or (isinstance(items, np.ndarray) and items.ndim > 0)
        if not is_sequence or len(items) != self.type.count:
            refuse_by_value(value, self.what, self.wanted)
        if not self._packers:
            size = self._element.size
            self._packers = [
                make_packer(Parameter(self.offset + at * size, size, self._element), f"element {at} of {self.what}")
                for at in range(self.type.count)
            ]
        return list(zip(self._packers, items, strict=True))


class Struct(Composite):
    """A struct, which may be given as a dict of its members."""

    @cached_property
    def _members(self) -> dict[str, tuple[Packer, range]]:
        """The packer of each member, and the bits of the struct that it takes."""
        found = {}
        for member in self.type.members:
            name = member.name if member.name not in found else f"{member.name}@{member.offset}"
            what = f"member {name} ({member.type.spelling}) of {self.what}"
            place, start = Parameter(self.offset + member.offset, member.type.size, member.type), 8 * member.offset
            bits = range(start + member.first_bit, start + member.first_bit + (member.bits or 8 * member.type.size))
            found[name] = BitField(place, what, member) if member.bits else make_packer(place, what), bits
        return found

    def parts(self, value: object) -> list[tuple[Packer, object]] | None:
        if isinstance(value, DeviceArray) and self._members.keys() == _ACCESSOR:
            value = self._as_accessor(value)
        if not isinstance(value, Mapping):
            return None
        if value.keys() != self._members.keys() or not self._members or self._has_union:
            self._check_names(value)
        return [(self._members[name][0], part) for name, part in value.items()]

    def _as_accessor(self, buffer: DeviceArray) -> dict[str, object]:
        """The members of PyTorch's `PackedTensorAccessor` for a buffer."""
        shape, rank = buffer.shape, self._members["sizes_"][0].type.count
        if len(shape) != rank:
            raise ArgumentError(f"{self.what} takes a buffer with {rank} dimensions, not {buffer!r}")
        return {"data_": buffer, "sizes_": shape, "strides_": packed_strides(shape, 1)}

    @cached_property
    def _has_union(self) -> bool:
        return any(member.shared for member in self.type.members)

    def _check_names(self, given: Mapping[object, object]) -> None:
        members = self._members
        if unknown := [name for name in given if name not in members]:
            has = f"it has {', '.join(members)}" if members else "it has none that are known: pass a NumPy record"
            raise ArgumentError(f"{self.what} has no member {show(unknown[0])}: {has}")
        taken = {name: bits for name, (_, bits) in members.items() if name in given}
        for first, second in combinations(taken, 2) if self._has_union else ():
            if _overlap(taken[first], taken[second]):
                raise ArgumentError(f"{first} and {second} of {self.what} are in one union: give one of them")
        missing = [name for name, (_, bits) in members.items() if not any(_overlap(bits, b) for b in taken.values())]
        if missing or not (members or self.size == 1):
            raise ArgumentError(f"{self.what} lacks a value for {', '.join(missing) or 'its members'}")


class BitField(Packer):
    """A member of so many bits."""

    def __init__(self, parameter: Parameter, what: str, member: Member) -> None:
        super().__init__(parameter, what)
        self._member = member

    def put(self, value: object, out: OpenBlock) -> None:
        bits, number = self._member.bits, plain(value)
        low = -(1 << bits - 1) if self.type.dtype is not None and self.type.dtype.kind == "i" else 0
        if not isinstance(number, int) or not low <= number < low + (1 << bits):
            refuse(value, self.what, f"an integer from {low} to {low + (1 << bits) - 1}")
        shifted = number % (1 << bits) << self._member.first_bit
        for at, byte in enumerate(shifted.to_bytes((shifted.bit_length() + 7) // 8, "little"), self.offset):
            out.data[at] |= byte


def make_packer(parameter: Parameter, what: str, flow: Flow | None = None) -> Packer:
    """The packer for a parameter's type. `what` names it in errors, and `flow` tells what the type does not."""
    declared = parameter.type
    if declared.kind == "pointer":
        return Pointer(parameter, what, flow)
    if declared.kind == "array" or declared.count > 1:
        return Elements(parameter, what)
    if declared.dtype is not None:
        return Scalar(parameter, what, declared.dtype)
    return Struct(parameter, what) if declared.kind == "struct" else Untyped(parameter, what, flow)


def _check_numbers(buffer: DeviceArray, element: DType, what: str) -> None:
    if not holds(buffer.dtype, element):
        raise ArgumentError(
            f"{what} takes a buffer of {element}, not {buffer!r}: make it with that dtype, or pass "
            f"buffer.view({str(element)!r}) to reinterpret its bytes"
        )


def _check_accesses(buffer: DeviceArray, packer: Packer, flow: Flow | None) -> None:
    """PTX declares no type for what a pointer points to, but may access nothing there except floats of one size."""
    is_number = buffer.dtype.itemsize > 1 and (buffer.dtype.kind in "iuc" or is_floating(buffer.dtype))
    if flow and is_number and (element := flow.element(packer.offset)):
        _check_numbers(buffer, np.dtype(f"float{element[1:]}"), packer.what)


def _overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop
