"""Host data on its way to and from the GPU."""

from __future__ import annotations

import math
import sys
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dtypes import DType, as_dtype
from ._errors import ArgumentError


def is_tensor(data: object) -> bool:
    """Whether this is a PyTorch tensor. It does not import PyTorch."""
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_host_array(data: Any) -> NDArray[Any]:
    """View an array, a CPU tensor or a nested sequence as a NumPy array, without converting its elements."""
    if is_tensor(data) and data.is_cpu and not data.is_sparse:
        # Through integers, because NumPy does not know torch's narrow floats.
        torch, data = sys.modules["torch"], data.detach().resolve_conj().resolve_neg()
        same_size = {1: torch.uint8, 2: torch.int16}.get(data.element_size(), data.dtype)
        return np.asarray(data.view(same_size)).view(as_dtype(data.dtype))
    if isinstance(data, bytes):
        return np.frombuffer(data, np.uint8)
    try:
        return np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"a {type(data).__name__} cannot be read as a host array: {error}") from None


def fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Whether two shapes hold the same elements in the same order: equal but for ones, or one of them flat."""
    ours, theirs = ([size for size in each if size != 1] for each in (wanted, shape))
    return ours == theirs or (math.prod(ours) == math.prod(theirs) and min(len(ours), len(theirs)) <= 1)


def check_fit(shape: tuple[int, ...], wanted: tuple[int, ...], name: str) -> None:
    """Raise unless one shape `fits` the other."""
    if shape != wanted and not fits(shape, wanted):
        remedy = ": transpose it, or reshape it if its order is right" * (math.prod(shape) == math.prod(wanted))
        raise ArgumentError(f"{name} has shape {wanted}, which data of shape {shape} does not fit{remedy}")


def check_dtype(dtype: DType, wanted: DType, name: str) -> None:
    """Raise unless two dtypes are the same but for byte order."""
    if dtype != wanted and as_dtype(dtype) != wanted:
        raise ArgumentError(f"{name} holds {wanted}, not {dtype}: convert the data first, or use view()")


def host_data(data: object, shape: tuple[int, ...], dtype: DType, name: str) -> NDArray[Any]:
    """Check host data against its destination. Arrays must have its dtype; Python numbers must fit it."""
    array = convert(data, dtype) if isinstance(data, list | tuple | int | float | complex) else as_host_array(data)
    check_dtype(array.dtype, dtype, name)
    check_fit(array.shape, shape, name)
    return array.reshape(shape)


def convert(data: object, dtype: DType) -> NDArray[Any]:
    """Convert to `dtype`. Floats may round; anything else that would change a value is refused."""
    try:
        return _convert_records(data, dtype) if dtype.names else _convert_numbers(data, dtype)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise ArgumentError(f"the data cannot be converted to {dtype}: {error}") from None


def _convert_numbers(data: object, dtype: DType) -> NDArray[Any]:
    source = as_host_array(data)
    exact = dtype.kind in "iub"
    if source.dtype.kind in "SU" or source.dtype.names or (source.dtype.kind == "c" and dtype.kind != "c"):
        raise TypeError(f"it holds {source.dtype}")
    if exact and source.dtype.kind == "f" and isinstance(data, list | tuple):
        source = np.array(data, object)  # NumPy reads a list with large and small integers as floats, rounding them
    if source.dtype.kind == "O" and not all(isinstance(each, Number | np.generic) for each in source.flat):
        raise TypeError("it holds things that are not numbers")
    with np.errstate(all="ignore"):
        result = source.astype(dtype, copy=False)
        if result is source:
            return result
        if exact:
            changed = not np.array_equal(result, source)
        else:
            lost = ~np.isfinite(result)
            changed = bool(np.isfinite(source[lost].astype(complex)).any())
    if changed:
        raise ValueError(f"it has values that {dtype} cannot hold. Round or clip them, or choose another type")
    return result


def _convert_records(data: object, dtype: DType) -> NDArray[Any]:
    """Convert each field. NumPy would match fields by position, wrap integers, and spread a number over a record."""
    names = dtype.names or ()
    if isinstance(data, list):
        return np.array([_convert_records(row, dtype) for row in data], dtype)
    if isinstance(data, tuple):
        fields, shape = dict(zip(names, data, strict=True)), ()
    elif isinstance(data, np.ndarray | np.void) and set(data.dtype.names or ()) == set(names):
        fields, shape = {name: data[name] for name in names}, data.shape
    else:
        raise TypeError(f"a record is a tuple, or a NumPy record with the fields {', '.join(names)}")
    result = np.zeros(shape, dtype)
    for name, value in fields.items():
        result[name] = convert(value, dtype[name].base)
    return result
