"""Tensors in and out: DLPack and the CUDA array interface. Calls no driver.

A capsule's destructor and a tensor's deleter must be native code: they run on any thread, with an exception pending,
or after the interpreter has gone. So NumPy makes the capsule, for an array that points at the memory and never reads
it, and the fields that NumPy cannot know are then corrected.
"""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._dtypes import DType, as_dtype, packed_strides
from ._errors import ArgumentError
from ._host import is_tensor
from ._lifetime import Record

CPU = 1
CUDA = 2
_CUDA_MANAGED = 13
_READ_ONLY = 1
_LEGACY_STREAM = 1  # both protocols forbid 0, which is ambiguous
_VERSIONED = b"dltensor_versioned"

_NUMPY_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_EXTRA_CODES = {
    "bfloat16": 4, "float8_e3m4": 7, "float8_e4m3": 8, "float8_e4m3b11fnuz": 9, "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11, "float8_e5m2": 12, "float8_e5m2fnuz": 13, "float8_e8m0fnu": 14,
}  # fmt: skip
_DTYPE_NAMES = {
    **{(_NUMPY_CODES[np.dtype(char).kind], np.dtype(char).itemsize * 8): char for char in "?bhiqBHIQefdFD"},
    **{(code, 16 if name == "bfloat16" else 8): name for name, code in _EXTRA_CODES.items()},
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own: the attributes of ctypes.pythonapi are shared with every other library in the process.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Keeper:
    """Owns a record for as long as something refers to it."""

    __array_interface__: dict[str, object]

    def __init__(self, record: Record) -> None:
        record.belongs_to(self)


def host_view(pointer: int, shape: tuple[int, ...], dtype: DType, record: Record) -> NDArray[Any]:
    """A writable array on `pointer`. It takes over `record`, which goes when the array and all its views have."""
    keeper = Keeper(record)
    # NumPy gives a null pointer another meaning, so an empty array gets an address that is never read.
    data = (pointer or 256, False)
    keeper.__array_interface__ = {"version": 3, "shape": shape, "typestr": f"|V{dtype.itemsize}", "data": data}
    return np.asarray(keeper).view(dtype)


def export(
    pointer: int,
    shape: tuple[int, ...],
    dtype: DType,
    *,
    device: tuple[int, int],
    record: Record,
    max_version: tuple[int, int] | None,
) -> object:
    """A DLPack capsule for contiguous memory. It takes over `record`, which goes with the consumer's tensor."""
    code = None if dtype.isbuiltin == 1 else _EXTRA_CODES.get(dtype.name)
    if code is None and (dtype.kind not in _NUMPY_CODES or dtype.char in "gG"):
        record.disown()
        raise BufferError(f"DLPack has no type for {dtype}: export a view, such as .view('uint8')")
    carrier = dtype if code is None else np.dtype(f"u{dtype.itemsize}")
    capsule = host_view(pointer, shape, carrier, record).__dlpack__(max_version=max_version)
    tensor, _ = _open(capsule)
    tensor.data = pointer
    tensor.device_type, tensor.device_id = device
    if code is not None:
        tensor.code = code
    return capsule


def check_request(device: tuple[int, int], dl_device: tuple[int, int] | None, copy: bool | None) -> None:
    """Refuse a `__dlpack__` call that asks for anything but the memory itself."""
    if dl_device is not None and tuple(dl_device) != device:
        raise BufferError(f"this memory is on DLPack device {device}, not {tuple(dl_device)}: use numpy() for a copy")
    if copy:
        raise BufferError("this memory is exported without copying: copy the tensor afterwards")


def array_interface(pointer: int, shape: tuple[int, ...], dtype: DType, stream: int | None) -> dict[str, object]:
    """The value of `__cuda_array_interface__`. Consumers order their work after `stream`, unless it is None."""
    interface: dict[str, object] = {
        "version": 3,
        "shape": shape,
        "typestr": dtype.str,
        "data": (pointer if math.prod(shape) else 0, False),
        "strides": None,
        "stream": _LEGACY_STREAM if stream == 0 else stream,
    }
    if dtype.names:
        interface["descr"] = dtype.descr
    return interface


class Foreign(NamedTuple):
    """Another library's CUDA tensor."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""
    dtype: DType
    readonly: bool
    ordinal: int | None
    stream: int | None
    """The producer's stream, if the consumer has still to wait for it."""
    owner: object
    """The memory lives as long as this does."""

    @property
    def contiguous(self) -> bool:
        """Whether the elements lie in C order without gaps."""
        packed = packed_strides(self.shape, self.dtype.itemsize)
        return 0 in self.shape or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, packed, strict=True)
        )


def is_on_gpu(obj: Any) -> bool:
    """Whether `obj` is a tensor in CUDA memory."""
    if type(obj).__module__ == "torch":
        return bool(getattr(obj, "is_cuda", False))
    if hasattr(type(obj), "__dlpack_device__"):
        return obj.__dlpack_device__()[0] in (CUDA, _CUDA_MANAGED)
    return hasattr(obj, "__cuda_array_interface__")


def foreign(obj: Any, stream: int) -> Foreign | None:
    """Describe a CUDA tensor that is about to be used on `stream`. Anything that is not on a GPU gives None."""
    if not is_on_gpu(obj):
        return None
    if is_tensor(obj) and obj.is_neg():  # its memory has the other sign, and DLPack has no flag to say so
        raise ArgumentError("this tensor is a negated view, as z.conj().imag is: use tensor.resolve_neg()")
    stream = stream or _LEGACY_STREAM
    has_records = getattr(getattr(obj, "dtype", None), "names", None)  # which only the array interface can describe
    try:
        if hasattr(obj, "__dlpack__") and not has_records:
            return _from_dlpack(obj, stream)
        return _from_interface(obj, obj.__cuda_array_interface__, stream)
    except BufferError as error:
        raise ArgumentError(f"this {type(obj).__name__} cannot be shared: {error}") from None


def _open(capsule: object) -> tuple[_Tensor, int]:
    """The tensor inside an unconsumed capsule, and its flags."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(address), 0
    if name != _VERSIONED:
        raise ArgumentError(f"a capsule named {name!r} is not an unused DLPack tensor")
    managed = _Versioned.from_address(address)
    if managed.major != 1:
        raise ArgumentError(f"DLPack {managed.major}.{managed.minor} is not understood; versions 0 and 1 are")
    return managed.tensor, managed.flags


def _from_dlpack(obj: Any, stream: int) -> Foreign:
    try:
        capsule = obj.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:
        capsule = obj.__dlpack__(stream=stream)
    # The capsule stays unconsumed, so its own destructor calls the producer's deleter.
    tensor, flags = _open(capsule)
    name = _DTYPE_NAMES.get((tensor.code, tensor.bits))
    if name is None or tensor.lanes != 1:
        raise ArgumentError(
            f"DLPack type {tensor.code} with {tensor.bits} bits and {tensor.lanes} lanes has no dtype: view it as bytes"
        )
    dtype = as_dtype(name)
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        # CuPy divides a negative stride as if it were unsigned. Wrapping to 64 bits gives it back.
        strides = tuple(ctypes.c_int64(stride * dtype.itemsize).value for stride in tensor.strides[: tensor.ndim])
    else:
        strides = packed_strides(shape, dtype.itemsize)
    ordinal = tensor.device_id if tensor.device_type == CUDA else None
    pointer = tensor.data + tensor.byte_offset
    return Foreign(pointer, shape, strides, dtype, bool(flags & _READ_ONLY), ordinal, None, capsule)


def _from_interface(obj: object, interface: Any, stream: int) -> Foreign:
    try:
        pointer, readonly = interface["data"]
        shape = tuple(map(int, interface["shape"]))
        dtype = np.dtype(interface["typestr"])
        if dtype.kind == "V" and any(field[0] for field in interface.get("descr", ())):
            dtype = np.lib.format.descr_to_dtype(interface["descr"])
        strides = tuple(map(int, interface.get("strides") or packed_strides(shape, dtype.itemsize)))
        pointer = int(pointer or 0)
    except (KeyError, TypeError, ValueError) as error:
        raise ArgumentError(f"the __cuda_array_interface__ of {type(obj).__name__} is malformed: {error!r}") from None
    if len(strides) != len(shape) or min(shape, default=0) < 0:
        raise ArgumentError(f"the __cuda_array_interface__ of {type(obj).__name__} has shape {shape} for {strides}")
    if interface.get("mask") is not None or not dtype.isnative:
        raise ArgumentError(f"this {type(obj).__name__} is masked or byte-swapped: pass plain data")
    producer = interface.get("stream")
    producer = _LEGACY_STREAM if producer == 0 else producer
    pending = None if producer == stream else producer
    return Foreign(pointer, shape, strides, as_dtype(dtype), bool(readonly), None, pending, obj)
