"""Tensors that are safe to train on.

A tensor that views shared memory and is saved for backward gives wrong gradients, silently, once Vulkan overwrites that
memory: autograd cannot see the write. `tensor` copies by default, and otherwise makes autograd see it.
"""

from __future__ import annotations

from typing import Any

import torch

from .._errors import ArgumentError, show
from ..interop.memory._buffer import Buffer
from ..interop.memory._image import Image
from ..interop.memory._shared import pool_of, track_of


def tensor(x: Buffer | Image, *, copy: bool = True) -> Any:
    """A `torch.Tensor` of a buffer or image, on the bridge's GPU or, on the cpu route, the CPU.

    A copy is ordered after earlier work, on the current stream. With `copy=False` the tensor views a buffer, to be used
    inside `on_cuda`, and each later write by this library raises its version, so that a stale backward pass fails.
    """
    if not isinstance(x, Buffer | Image):
        raise ArgumentError(f"gpu.torch.tensor takes a buffer or an image, not {show(x)}")
    if not copy:
        return _versioned_view(x)
    if isinstance(x, Buffer) and track_of(x).loan is not None:
        return torch.from_dlpack(x).clone()
    dtype, side = getattr(torch, x.dtype.name, None), pool_of(x).tracker.side
    if dtype is None:
        raise ArgumentError(f"PyTorch has no type for {x.dtype}: pass a view()")
    return x.read(out=torch.empty(x.shape, dtype=dtype, device="cpu" if side.on_host else side.dlpack_device()[1]))


class Version:
    """A version counter with no memory, so that watching a buffer does not keep it alive. It may be a tensor's own."""

    def __init__(self, of: Any = None) -> None:
        with torch.inference_mode(False):  # inference tensors have no counter
            self.token = torch.empty(0) if of is None else of.detach()
            self.token.data = self.token.new_empty(0)

    def __call__(self) -> None:
        torch.autograd.graph.increment_version(self.token)


def _versioned_view(x: Buffer | Image) -> Any:
    track = track_of(x)
    with torch.inference_mode(False):
        data = torch.from_dlpack(x)
        with pool_of(x).tracker.lock:
            if not isinstance(track.on_write, Version):
                track.on_write = Version()
            view = track.on_write.token.detach()  # detaching shares the counter, and setting .data keeps it
        view.data = data
    return view
