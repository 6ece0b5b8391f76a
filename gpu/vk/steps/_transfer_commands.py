"""The Vulkan commands of the steps that move data. Each function gives an `Encoder`."""

from __future__ import annotations

from functools import partial

from ...work._access import Access
from ...work._actions import Blit, Clear, Copy, Fill, FullBarrier, Initialize, Update
from ..driver._api import QUEUE_FAMILY_IGNORED, Raw, new, vk
from ..driver._core import Core
from ..memory._image import ImageRange, part_of
from ..memory._storage import BufferRange, storage_of
from ..queues._barriers import Barriers, Command, all_memory, barrier, move_image, spread
from ._compute import Encoder

MAX_UPDATE = 65536
"""The most bytes that vkCmdUpdateBuffer takes."""


def encode_copy(core: Core, action: Copy) -> Encoder:
    src, dst, fn = action.src, action.dst, core.fn
    if isinstance(src, BufferRange) and isinstance(dst, BufferRange):
        return _copy_bytes(core, src, src.offset, dst, dst.offset, src.nbytes)
    if isinstance(src, BufferRange):
        return _all(spread(fn.vkCmdCopyBufferToImage, storage_of(src).raw, *_general(dst), 1, _texels(src, dst)))
    if isinstance(dst, BufferRange):
        return _all(spread(fn.vkCmdCopyImageToBuffer, *_general(src), storage_of(dst).raw, 1, _texels(dst, src)))
    region = new(
        "VkImageCopy",
        srcSubresource=part_of(src).subresource(),
        dstSubresource=part_of(dst).subresource(),
        extent=part_of(src).extent,
    )
    return _all(spread(fn.vkCmdCopyImage, *_general(src), *_general(dst), 1, region))


def encode_blit(core: Core, action: Blit) -> Encoder:
    src, dst = action.src, action.dst
    region = new(
        "VkImageBlit",
        srcSubresource=part_of(src).subresource(),
        srcOffsets=[(0, 0, 0), part_of(src).extent],
        dstSubresource=part_of(dst).subresource(),
        dstOffsets=[(0, 0, 0), part_of(dst).extent],
    )
    return _all(spread(core.fn.vkCmdBlitImage, *_general(src), *_general(dst), 1, region, int(action.linear)))


def encode_fill(core: Core, action: Fill) -> Encoder:
    dst, tile = action.dst, action.tile
    if tile is None:
        fill, place = core.fn.vkCmdFillBuffer, (storage_of(dst).raw, dst.offset, dst.nbytes)
        # An empty buffer's fill is kept only for the name of its parameter.
        return lambda cmd, word: place[2] and fill(cmd, *place, int.from_bytes(word, "little"))
    # vkCmdFillBuffer cannot do this one: copy the tile in, then what is filled onto what follows.
    between, done = Barriers(core).between(Access.TRANSFER, Access.TRANSFER), tile.nbytes
    commands: list[Command] = [(_copy_bytes(core, tile, tile.offset, dst, dst.offset, done), b"")]
    while count := min(done, dst.nbytes - done):
        commands += between, (_copy_bytes(core, dst, dst.offset, dst, dst.offset + done, count), b"")
        done += count
    return _all(*commands)


def encode_update(core: Core, action: Update) -> Encoder:
    update, raw, start = core.fn.vkCmdUpdateBuffer, storage_of(action.dst).raw, action.dst.offset
    return lambda cmd, data: update(cmd, raw, start, len(data), data)


def encode_clear(core: Core, action: Clear) -> Encoder:
    dst, format = action.dst, part_of(action.dst).native.spec.format
    function = core.fn.vkCmdClearDepthStencilImage if format.is_depth else core.fn.vkCmdClearColorImage
    part = [(format.aspect, *part_of(dst).span(all_levels=True))]
    return _all(spread(function, *_general(dst), list(action.value.values()), 1, part))


def encode_initialize(core: Core, action: Initialize) -> Encoder:
    layouts = vk.IMAGE_LAYOUT_UNDEFINED, vk.IMAGE_LAYOUT_GENERAL
    return _all(barrier(core, None, [move_image(part_of(action.image).native, (QUEUE_FAMILY_IGNORED,) * 2, layouts)]))


def encode_full_barrier(core: Core, action: FullBarrier) -> Encoder:
    return _all(barrier(core, all_memory()))


def _all(*commands: Command) -> Encoder:
    def encode(cmd: Raw, _: bytes) -> None:
        for function, argument in commands:
            function(cmd, argument)

    return encode


def _copy_bytes(core: Core, src: BufferRange, start: int, dst: BufferRange, to: int, nbytes: int) -> Encoder:
    region = vk.ffi.new("VkBufferCopy *", (start, to, nbytes))
    return partial(_record_copy, core.fn.vkCmdCopyBuffer, storage_of(src).raw, storage_of(dst).raw, region)


def _record_copy(function: Raw, src: Raw, dst: Raw, region: Raw, cmd: Raw, _: bytes) -> None:
    function(cmd, src, dst, 1, region)


def _texels(buffer: BufferRange, image: ImageRange) -> Raw:
    return new(
        "VkBufferImageCopy",
        bufferOffset=buffer.offset,
        imageSubresource=part_of(image).subresource(),
        imageExtent=part_of(image).extent,
    )


def _general(image: ImageRange) -> tuple[Raw, int]:
    return part_of(image).native.raw, vk.IMAGE_LAYOUT_GENERAL
