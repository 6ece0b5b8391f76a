"""Python and NumPy scalars as the bytes of a C type, with their kind and range checked."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeAlias

import numpy as np

from .._array import Operand
from .._dlpack import is_on_gpu
from .._dtypes import DType
from .._errors import ArgumentError, show
from .._host import as_host_array, is_tensor

Encoder: TypeAlias = Callable[[object], bytes]

CTYPES = (ctypes.Structure, ctypes.Union, ctypes.Array, ctypes._SimpleCData)
_ORDINARY = (tuple, np.ndarray, np.generic, int, float, list)


def encoder(dtype: DType, what: str) -> Encoder:
    """A function from a value to the bytes of one `dtype`. It raises `ArgumentError`, naming `what`.

    An integer type takes integers in its range, and booleans. A floating type takes integers and floats, rounded to
    nearest, unless a finite one would overflow. A boolean takes booleans, 0 and 1.
    """
    if dtype.kind in "biu":
        return _integer(dtype, what)
    if dtype.kind == "c":
        return _complex(dtype, what)
    return _floating(dtype, what)


def is_floating(dtype: DType) -> bool:
    """Whether `dtype` is a real floating type. NumPy files bfloat16 and most 8-bit floats under kind V."""
    return dtype.kind == "f" or "float" in dtype.name


def refuse_foreign(value: object, what: str) -> None:
    """Raise, with the remedy, if `value` is another library's tensor or an array in host memory."""
    if isinstance(value, Operand | np.generic):
        return
    kind = type(value)
    if any(hasattr(kind, name) for name in ("__dlpack__", "__cuda_array_interface__", "__array_interface__")):
        name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
        raise ArgumentError(
            f"{what} got a {name}, whose memory is not shared with Vulkan: copy it in with bridge.array(x) or "
            "buffer.write(x), or make a buffer first and compute into it through from_dlpack(buffer)"
            + ". For a tensor made in gpu.torch.pool, pass gpu.torch.buffer(x)"
            * name.startswith("torch.")
        )


def refuse(value: object, what: str, wanted: str) -> NoReturn:
    """Raise because `what` takes `wanted`, which `value` is not."""
    refuse_foreign(value, what)
    shown = repr(value) if isinstance(value, Operand) else f"{type(value).__name__} {show(value)}"
    raise ArgumentError(f"{what} takes {wanted}, not {shown}")


def refuse_by_value(value: object, what: str, wanted: str) -> NoReturn:
    """As `refuse`, where a buffer would be no remedy."""
    if isinstance(array := as_numpy(value), np.ndarray):
        raise ArgumentError(f"{what} takes {wanted}, not an array of {array.dtype}{list(array.shape)}")
    if not isinstance(value, Operand | type) and is_on_gpu(value):
        raise ArgumentError(
            f"{what} takes {wanted} by value, and this {type(value).__name__} is on the GPU: pass its item(), or a "
            "copy on the host"
        )
    refuse(value, what, wanted)


def as_numpy(value: Any) -> Any:
    """A CPU tensor, or a ctypes value that NumPy can describe, as an array. Anything else as it is."""
    if isinstance(value, _ORDINARY):
        return value
    if is_tensor(value) and value.is_cpu:
        return as_host_array(value)
    if isinstance(value, CTYPES):
        with suppress(TypeError, ValueError, NotImplementedError):
            return np.frombuffer(bytes(value), np.dtype(type(value)))[0, ...]
    return value


def plain(value: object) -> Any:
    """A NumPy or ctypes number, or an array or CPU tensor of no dimensions, as a Python number. Else `as_numpy`."""
    value = as_numpy(value)
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        if is_floating(value.dtype):
            return float(value)
        if value.dtype.kind in "biuc":
            return value.item()
    return value


def _integer(dtype: DType, what: str) -> Encoder:
    size, signed = dtype.itemsize, dtype.kind == "i"
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    wanted = "a boolean" if dtype.kind == "b" else f"an integer ({dtype})"

    def encode(value: object) -> bytes:
        number = value if type(value) is int else plain(value)
        if not isinstance(number, int):
            refuse_by_value(value, what, wanted)
        if not low <= number <= high:
            raise ArgumentError(
                f"{what} is {dtype}, with the range {low} to {high}: value {show(number)} is outside it"
            )
        return number.to_bytes(size, "little", signed=signed)

    return encode


def _floating(dtype: DType, what: str) -> Encoder:
    def through_numpy(number: float) -> bytes:
        with np.errstate(all="ignore"):
            rounded = np.array(number).astype(dtype)
            if math.isfinite(number) and not np.isfinite(rounded):
                raise OverflowError
        return rounded.tobytes()

    pack = struct.Struct("<" + dtype.char).pack if dtype.char in "efd" else through_numpy

    def encode(value: object) -> bytes:
        number = value if type(value) is float else plain(value)
        if not isinstance(number, float | int) or isinstance(number, bool):
            refuse_by_value(value, what, f"a number ({dtype})")
        try:
            return pack(float(number))
        except OverflowError:
            raise ArgumentError(f"{what} is {dtype}: value {show(number)} is outside its range") from None

    return encode


def _complex(dtype: DType, what: str) -> Encoder:
    part = _floating(np.dtype(f"f{dtype.itemsize // 2}"), what)

    def encode(value: object) -> bytes:
        number = plain(value)
        return part(number.real) + part(number.imag) if isinstance(number, complex) else part(value) + part(0.0)

    return encode
