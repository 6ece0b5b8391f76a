"""Describing another library's CUDA tensor."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any

from ..._dlpack import Foreign, foreign
from ..._dtypes import DType, as_dtype
from ..._errors import ArgumentError
from ..._host import is_tensor
from ...cuda._stream import current_stream
from ..order._cuda_side import CudaSide


def describe_tensor(cuda: CudaSide, tensor: Any, stream: object, into_tensor: bool = False) -> tuple[Foreign, int]:
    """A tensor, checked to be on the bridge's GPU, and the stream to copy it on."""
    context = cuda.context
    handle = cuda.stream(stream)
    described = _from_torch(tensor, None if stream is None and context._is_primary else handle)
    if described is None:
        tensor = tensor.detach() if getattr(tensor, "requires_grad", False) else tensor
        if is_tensor(tensor) and (tensor.is_neg() or tensor.is_conj()):
            if into_tensor:
                raise ArgumentError(
                    "out= is a negated or conjugated view, whose memory has other values: use a plain tensor"
                )
            tensor = tensor.resolve_conj().resolve_neg()
        described = foreign(tensor, handle)
    assert described is not None
    if described.ordinal not in (None, context.device.ordinal):
        raise ArgumentError(f"that tensor is on CUDA device {described.ordinal}, and the bridge on {context.device}")
    return described, handle


def _from_torch(tensor: Any, stream: int | None) -> Foreign | None:
    """A plain PyTorch tensor on its current stream, whose `__dlpack__` would take longer than a whole frame's copy.

    None stands for that stream. It needs no owner: PyTorch reuses memory only in the order of that stream.
    """
    torch = sys.modules.get("torch")
    if torch is None or type(tensor) is not torch.Tensor or tensor.layout is not torch.strided:
        return None
    ordinal = tensor.get_device()
    if tensor.is_conj() or tensor.is_neg() or (stream is not None and current_stream(ordinal) != stream):
        return None
    shape, strides, dtype = _in_bytes(tensor.shape, tensor.stride(), tensor.dtype)
    return Foreign(tensor.data_ptr(), shape, strides, dtype, False, ordinal, None, None)


@lru_cache(256)
def _in_bytes(shape: Any, steps: tuple[int, ...], torch_dtype: Any) -> tuple[tuple[int, ...], tuple[int, ...], DType]:
    dtype = as_dtype(torch_dtype)
    return tuple(shape), tuple(step * dtype.itemsize for step in steps), dtype
