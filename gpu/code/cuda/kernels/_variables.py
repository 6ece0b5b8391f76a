"""What the host may write to a `__constant__` or `__device__` variable, and read it as."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...._dtypes import DType, as_dtype
from ...._errors import ArgumentError
from ...._host import as_host_array, check_fit, convert
from ..._scalars import CTYPES
from ..binaries._contents import Parameter
from ..binaries._types import CType
from ._arguments import make_packer
from ._records import check_struct, ctypes_dtype, holds


def check_variable(declared: CType, dtype: DType, what: str) -> None:
    """Raise `ArgumentError` unless a variable of this type is an array of `dtype`."""
    element = declared.innermost
    if declared.size % dtype.itemsize:
        raise ArgumentError(f"{what} has {declared.size} bytes, which is not a whole number of {dtype}")
    if element.members:
        check_struct(dtype, element, what, ", or uint8 for its bytes")
    elif dtype != np.uint8 and (number := _number(element)) is not None and not holds(dtype, number):
        raise ArgumentError(f"{what} is {declared.spelling}, not {dtype}: use {number}, or uint8 for its bytes")


def encode_variable(declared: CType, value: object, what: str) -> bytes:
    """The bytes of a variable. Arrays must have its type; Python numbers must fit it."""
    element = declared.innermost
    if isinstance(value, CTYPES):
        value = np.frombuffer(bytes(value), ctypes_dtype(type(value)).base)
    elif isinstance(value, Mapping | list | tuple | int | float | complex) and not isinstance(value, np.generic):
        if element.kind == "unknown":
            raise ArgumentError(f"{what} does not tell its type: pass NumPy data, such as np.float32(2)")
        if element.dtype is None or isinstance(value, Mapping):
            return make_packer(Parameter(0, declared.size, declared), what).encode(value)
        value = convert(value, element.dtype)
    data = as_host_array(value)
    data = np.asarray(data, as_dtype(data.dtype))
    if data.nbytes != declared.size:
        typed = f" ({declared.spelling})" * bool(declared.spelling)
        raise ArgumentError(f"{what}{typed} has {declared.size} bytes, and the data {data.nbytes}")
    check_variable(declared, data.dtype, what)
    if data.ndim == len(declared.shape) and data.size == np.prod(declared.shape):
        check_fit(data.shape, declared.shape, what)
    return data.tobytes()


def _number(element: CType) -> DType | None:
    """The scalar that an element is made of, if it is known and the element is not a `char`, which stands for bytes."""
    if element.kind in ("integer", "pointer"):
        return np.dtype(f"u{min(element.size, 8)}")
    return None if element.spelling.split()[-1:] == ["char"] and "signed" not in element.spelling else element.dtype
