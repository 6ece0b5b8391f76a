"""Host data on its way to and from the GPU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dtypes import DType, as_dtype
from ._errors import ArgumentError


def as_host_array(data: Any) -> NDArray[Any]:
    """View an array, a CPU tensor or a nested sequence as a NumPy array, without converting its elements."""
    if type(data).__module__.partition(".")[0] == "torch" and not data.is_cuda:
        import torch

        # Through integers, because NumPy does not know torch's narrow floats.
        data = data.detach().resolve_conj().resolve_neg()
        same_size = {1: torch.uint8, 2: torch.int16}.get(data.element_size(), data.dtype)
        return np.asarray(data.view(same_size)).view(as_dtype(data.dtype))
    if isinstance(data, bytes):
        return np.frombuffer(data, np.uint8)
    try:
        return np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"a {type(data).__name__} cannot be read as a host array: {error}") from None


def check_fit(shape: tuple[int, ...], wanted: tuple[int, ...], name: str) -> None:
    """Raise unless two shapes hold the same elements in the same order: equal but for ones, or one of them flat."""
    if shape == wanted:
        return
    ours, theirs = ([size for size in each if size != 1] for each in (wanted, shape))
    if ours != theirs and not (math.prod(ours) == math.prod(theirs) and min(len(ours), len(theirs)) <= 1):
        raise ArgumentError(f"{name} has shape {wanted}, which data of shape {shape} does not fit")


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
        if dtype.names:
            return np.asarray(data, dtype)
        source = as_host_array(data)
        if source.dtype.kind in "SUO" or (source.dtype.kind == "c" and dtype.kind != "c"):
            raise TypeError(f"it holds {source.dtype}")
        with np.errstate(over="raise", invalid="raise"):
            result = source.astype(dtype, copy=False)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise ArgumentError(f"the data cannot be converted to {dtype}: {error}") from None
    if dtype.kind in "iub" and result is not source and not np.array_equal(result, source):
        raise ArgumentError(f"the data has values that {dtype} cannot hold")
    return result
