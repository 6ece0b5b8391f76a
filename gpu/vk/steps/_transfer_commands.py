"""The Vulkan commands of the steps that move data. Each function gives an `Encoder`."""

from __future__ import annotations

from ...work._access import Access
from ...work._actions import Blit, Clear, Copy, Fill, FullBarrier, Initialize, Update
from ..driver._api import QUEUE_FAMILY_IGNORED, Raw, new, vk
from ..driver._core import Core
from ..memory._image import ImageRange
from ..memory._storage import BufferRange
from ..queues._barriers import Barriers, Command, all_memory, barrier, move_image, spread
from ._compute import Encoder

MAX_UPDATE = 65536
"""The most bytes that vkCmdUpdateBuffer takes."""


def encode_copy(core: Core, action: Copy) -> Encoder:
    src, dst, fn = action.src, action.dst, core.fn
    if isinstance(src, BufferRange) and isinstance(dst, BufferRange):
        return _all(_copy_bytes(core, src, src._start, dst, dst._start, src.nbytes))
    if isinstance(src, BufferRange):
        return _all(spread(fn.vkCmdCopyBufferToImage, src._storage.raw, *_general(dst), 1, _texels(src, dst)))
    if isinstance(dst, BufferRange):
        return _all(spread(fn.vkCmdCopyImageToBuffer, *_general(src), dst._storage.raw, 1, _texels(dst, src)))
    region = new(
        "VkImageCopy", srcSubresource=src._subresource(), dstSubresource=dst._subresource(), extent=src._extent
    )
    return _all(spread(fn.vkCmdCopyImage, *_general(src), *_general(dst), 1, region))


def encode_blit(core: Core, action: Blit) -> Encoder:
    src, dst = action.src, action.dst
    region = new(
        "VkImageBlit",
        srcSubresource=src._subresource(),
        srcOffsets=[(0, 0, 0), src._extent],
        dstSubresource=dst._subresource(),
        dstOffsets=[(0, 0, 0), dst._extent],
    )
    return _all(spread(core.fn.vkCmdBlitImage, *_general(src), *_general(dst), 1, region, int(action.linear)))


def encode_fill(core: Core, action: Fill) -> Encoder:
    dst, tile = action.dst, action.tile
    if tile is None:
        fill, place = core.fn.vkCmdFillBuffer, (dst._storage.raw, dst._start, dst.nbytes)
        # An empty buffer's fill is kept only for the name of its parameter.
        return lambda cmd, word: place[2] and fill(cmd, *place, int.from_bytes(word, "little"))
    # vkCmdFillBuffer cannot do this one: copy the tile in, then what is filled onto what follows.
    between, done = Barriers(core).between(Access.TRANSFER, Access.TRANSFER), tile.nbytes
    commands = [_copy_bytes(core, tile, tile._start, dst, dst._start, done)]
    while count := min(done, dst.nbytes - done):
        commands += between, _copy_bytes(core, dst, dst._start, dst, dst._start + done, count)
        done += count
    return _all(*commands)


def encode_update(core: Core, action: Update) -> Encoder:
    update, raw, start = core.fn.vkCmdUpdateBuffer, action.dst._storage.raw, action.dst._start
    return lambda cmd, data: update(cmd, raw, start, len(data), data)


def encode_clear(core: Core, action: Clear) -> Encoder:
    dst, format = action.dst, action.dst._native.spec.format
    function = core.fn.vkCmdClearDepthStencilImage if format.is_depth else core.fn.vkCmdClearColorImage
    part = [(format.aspect, *dst._part(all_levels=True))]
    return _all(spread(function, *_general(dst), list(action.value.values()), 1, part))


def encode_initialize(core: Core, action: Initialize) -> Encoder:
    layouts = vk.IMAGE_LAYOUT_UNDEFINED, vk.IMAGE_LAYOUT_GENERAL
    return _all(barrier(core, None, [move_image(action.image._native, (QUEUE_FAMILY_IGNORED,) * 2, layouts)]))


def encode_full_barrier(core: Core, action: FullBarrier) -> Encoder:
    return _all(barrier(core, all_memory()))


def _all(*commands: Command) -> Encoder:
    def encode(cmd: Raw, _: bytes) -> None:
        for function, argument in commands:
            function(cmd, argument)

    return encode


def _copy_bytes(core: Core, src: BufferRange, start: int, dst: BufferRange, to: int, nbytes: int) -> Command:
    region = vk.ffi.new("VkBufferCopy *", (start, to, nbytes))
    return spread(core.fn.vkCmdCopyBuffer, src._storage.raw, dst._storage.raw, 1, region)


def _texels(buffer: BufferRange, image: ImageRange) -> Raw:
    return new(
        "VkBufferImageCopy",
        bufferOffset=buffer._start,
        imageSubresource=image._subresource(),
        imageExtent=image._extent,
    )


def _general(image: ImageRange) -> tuple[Raw, int]:
    return image._native.raw, vk.IMAGE_LAYOUT_GENERAL
