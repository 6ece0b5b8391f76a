"""Steps that move data: copies, fills and blits, with their checks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._array import Operand
from .._errors import ArgumentError
from .._host import check_fit, convert
from .._steps import Engine, Step
from ..code._packed import Late, Param
from ..code._scalars import encoder, is_floating
from ._api import Raw, new, vk
from ._barriers import Barrier
from ._image import ImageRange
from ._storage import BufferRange

_TILE = 4096
"""Elements that an awkward fill copies from the host before it starts doubling."""


class Call(Step):
    """One command whose arguments are all known."""

    __slots__ = ("arguments", "function", "verb")

    def __init__(
        self, verb: str, engine: Engine, src: Operand | None, dst: Operand, function: Raw, *arguments: object
    ) -> None:
        super().__init__(engine, [src] if src else [], [dst])
        self.verb, self.function, self.arguments = verb, function, arguments

    def run(self, target: Raw) -> None:
        self.function(target, *self.arguments)

    def __str__(self) -> str:
        return f"{self.verb} {' to '.join(operand._name() for operand in (*self.reads, *self.writes))}"


class FillWords(Call):
    """A fill with one 32-bit word, which may be a `gpu.param`."""

    __slots__ = ()

    def run(self, target: Raw) -> None:
        if self.arguments[-1]:  # an empty buffer's fill is kept only for the name of its parameter
            self.function(target, *self.arguments, int.from_bytes(self.data, "little"))


class FillByDoubling(Step):
    """A fill that vkCmdFillBuffer cannot do: copy a tile in, then copy what is filled onto what follows."""

    __slots__ = ("barrier", "copies")

    def __init__(self, tile: BufferRange, dst: BufferRange) -> None:
        super().__init__(Engine.TRANSFER, [tile], [dst])
        self.barrier = Barrier(dst._storage.core)
        whole, done = dst.reshape(dst.size).view("u1"), tile.nbytes
        self.copies = [_copy_buffer(tile, whole[:done])]
        while done < whole.nbytes:
            count = min(done, whole.nbytes - done)
            self.copies.append(_copy_buffer(whole[:count], whole[done : done + count]))
            done += count

    def run(self, target: Raw) -> None:
        for index, copy in enumerate(self.copies):
            if index:
                self.barrier.run(target)
            copy.run(target)

    def __str__(self) -> str:
        return f"fill {self.writes[0]._name()}"


def copy(src: BufferRange | ImageRange, dst: BufferRange | ImageRange) -> Step | None:
    """A bit-exact copy. None if there is nothing to copy."""
    src._require("TRANSFER_SRC")
    dst._require("TRANSFER_DST")
    if src.dtype != dst.dtype:
        raise ArgumentError(f"a copy converts nothing, and {src!r} is not of {dst!r}'s type: use view() or a blit")
    check_fit(src.shape, dst.shape, repr(dst))
    if isinstance(src, ImageRange):
        return _copy_image(src, dst) if isinstance(dst, ImageRange) else _copy_mixed(dst, src, to_image=False)
    if isinstance(dst, ImageRange):
        return _copy_mixed(src, dst, to_image=True)
    if src._storage.raw == dst._storage.raw and abs(src._start - dst._start) < src.nbytes:
        raise ArgumentError(f"the source and destination of a copy overlap in {src._name()}: go through another buffer")
    return _copy_buffer(src, dst) if src.nbytes else None


def fill_buffer(dst: BufferRange, value: object, stage: Callable[[Any], BufferRange]) -> Step | None:
    """Set every element. `stage` puts a host array where the GPU can read it for as long as the recording lives."""
    dst._require("TRANSFER_DST")
    dtype, what = dst.dtype, f"the fill value of {dst._name()}"
    if dtype.kind == "V" and not dtype.names and not is_floating(dtype):
        raise ArgumentError(f"{dst!r} holds raw bytes, which have no value: fill its view('u1')")
    encode = (lambda given: _encode_record(given, dtype, what)) if dtype.names else encoder(dtype, what)
    element = bytes(dtype.itemsize) if isinstance(value, Param) else encode(value)
    word = (element * 4)[:4]
    aligned = dst._start % 4 == 0 and dst.nbytes % 4 == 0
    if isinstance(value, Param) and not (aligned and 4 % dtype.itemsize == 0):
        raise ArgumentError(f"{what} can be a gpu.param only for whole, aligned words of a 1, 2 or 4-byte type")
    if not dst.nbytes and not isinstance(value, Param):
        return None
    if not aligned or word * dtype.itemsize != element * 4:
        dst._require("TRANSFER_SRC")
        return FillByDoubling(stage(np.frombuffer(element * min(dst.size, _TILE), "u1")), dst)
    storage = dst._storage
    step = FillWords(
        "fill", Engine.TRANSFER, None, dst, storage.core.fn.vkCmdFillBuffer, storage.raw, dst._start, dst.nbytes
    )
    step.data = word
    if isinstance(value, Param):
        step.late = [Late(value.name, 0, lambda given: (encode(given) * 4)[:4])]
    return step


def fill_image(dst: ImageRange, value: object) -> Step:
    """Set every texel of every level to a colour, or a depth."""
    dst._require("TRANSFER_DST")
    image, format = dst._native, dst._native.spec.format
    clear, fn = clear_value(dst, value), image.core.fn
    engine, function, member = (
        (Engine.GRAPHICS, fn.vkCmdClearDepthStencilImage, "depthStencil")
        if format.is_depth
        else (Engine.COMPUTE, fn.vkCmdClearColorImage, "color")
    )
    part = [(format.aspect, *dst._part(all_levels=True))]
    return Call("fill", engine, None, dst, function, image.raw, vk.IMAGE_LAYOUT_GENERAL, [clear[member]], 1, part)


def clear_value(image: ImageRange, value: Any) -> dict[str, Any]:
    """A VkClearValue, from one number for every channel or one for each: 0 to 1 for normalized formats."""
    format, what = image._native.spec.format, f"the clear value of {image._name()}"
    several = isinstance(value, Sequence) or (isinstance(value, np.ndarray) and value.ndim > 0)
    given = list(value) if several else [value] * format.channels
    if len(given) not in (format.channels, 4):
        raise ArgumentError(f"{what} has {len(given)} channels, and {format.name} has {format.channels}")
    kind = format.sampled_kind
    check = encoder(np.dtype("f4") if kind == "f" else format.dtype, what)
    for number in given:
        check(number)
    if format.is_depth:
        if not 0 <= given[0] <= 1:
            raise ArgumentError(f"{what} must be from 0 to 1, not {given[0]}")
        return {"depthStencil": {"depth": float(given[0])}}
    member, as_number = {"f": ("float32", float), "i": ("int32", int), "u": ("uint32", int)}[kind]
    return {"color": {member: [as_number(number) for number in given]}}


def blit(src: ImageRange, dst: ImageRange, filter: str | None) -> Step:
    """A copy that scales and converts."""
    for image, end in ((src, "SRC"), (dst, "DST")):
        image._require(f"TRANSFER_{end}")
        if image._native.spec.format.is_depth or not image._has_feature(f"BLIT_{end}"):
            raise ArgumentError(f"{image!r} cannot be blitted: use copy")
    if src._native.spec.format.sampled_kind != dst._native.spec.format.sampled_kind:
        raise ArgumentError(f"a blit cannot turn {src.format} into {dst.format}: integers keep their signedness")
    _check_pair(src, dst)
    region = new(
        "VkImageBlit",
        srcSubresource=src._subresource(),
        srcOffsets=[(0, 0, 0), src._extent],
        dstSubresource=dst._subresource(),
        dstOffsets=[(0, 0, 0), dst._extent],
    )
    function, linear = src._native.core.fn.vkCmdBlitImage, int(src._is_linear(filter))
    return Call("blit", Engine.GRAPHICS, src, dst, function, *_general(src), *_general(dst), 1, region, linear)


def _copy_buffer(src: BufferRange, dst: BufferRange) -> Call:
    region = vk.ffi.new("VkBufferCopy *", (src._start, dst._start, src.nbytes))
    function = src._storage.core.fn.vkCmdCopyBuffer
    return Call("copy", Engine.TRANSFER, src, dst, function, src._storage.raw, dst._storage.raw, 1, region)


def _copy_mixed(buffer: BufferRange, image: ImageRange, *, to_image: bool) -> Call:
    format, fn = image._native.spec.format, image._native.core.fn
    alignment = 4 if format.is_depth else format.channels * format.dtype.itemsize
    if buffer._start % alignment:
        raise ArgumentError(f"{buffer!r} must start at a multiple of {alignment} bytes to be copied as {format.name}")
    # Transfer-only queues take no depth images, and no offsets that are not whole words.
    engine = Engine.GRAPHICS if format.is_depth else Engine.COMPUTE if buffer._start % 4 else Engine.TRANSFER
    region = new(
        "VkBufferImageCopy",
        bufferOffset=buffer._start,
        imageSubresource=image._subresource(),
        imageExtent=image._extent,
    )
    raw = buffer._storage.raw
    if to_image:
        return Call("copy", engine, buffer, image, fn.vkCmdCopyBufferToImage, raw, *_general(image), 1, region)
    return Call("copy", engine, image, buffer, fn.vkCmdCopyImageToBuffer, *_general(image), raw, 1, region)


def _copy_image(src: ImageRange, dst: ImageRange) -> Call:
    depth = src._native.spec.format.is_depth
    if src.shape != dst.shape or depth != dst._native.spec.format.is_depth:
        raise ArgumentError(f"{src!r} and {dst!r} differ in size or kind: use a blit, or go through a buffer")
    _check_pair(src, dst)
    region = new(
        "VkImageCopy", srcSubresource=src._subresource(), dstSubresource=dst._subresource(), extent=src._extent
    )
    engine, function = Engine.GRAPHICS if depth else Engine.TRANSFER, src._native.core.fn.vkCmdCopyImage
    return Call("copy", engine, src, dst, function, *_general(src), *_general(dst), 1, region)


def _check_pair(src: ImageRange, dst: ImageRange) -> None:
    if (src._layers or 1) != (dst._layers or 1):
        raise ArgumentError(f"{src!r} and {dst!r} have different numbers of layers")
    if src._overlaps(dst):
        raise ArgumentError(f"the source and destination overlap in {src._name()}")


def _general(image: ImageRange) -> tuple[Raw, int]:
    return image._native.raw, vk.IMAGE_LAYOUT_GENERAL


def _encode_record(value: object, dtype: np.dtype[Any], what: str) -> bytes:
    record = convert(value, dtype)
    if math.prod(record.shape) != 1:
        raise ArgumentError(f"{what} must be one record")
    return record.tobytes()
