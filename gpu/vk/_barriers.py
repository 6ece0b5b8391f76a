"""Pipeline barriers, built once and recorded many times."""

from __future__ import annotations

from collections.abc import Sequence

from ._api import Raw, array, new, vk
from ._core import Core
from ._image import NativeImage
from ._storage import Storage


class Barrier:
    """One vkCmdPipelineBarrier between all commands.

    Kernel launches have no stage or access flag of their own, so nothing narrower is promised to order them, and on
    the cards measured nothing narrower is cheaper.
    """

    def __init__(self, core: Core, moves: Sequence[Raw] = (), *, memory: bool = True, to_host: bool = False) -> None:
        """`moves` come from `move_buffer` and `move_image`. `to_host` also makes writes visible to the host."""
        stage = vk.PIPELINE_STAGE_ALL_COMMANDS_BIT
        access = _access()
        access["dstAccessMask"] |= vk.ACCESS_HOST_READ_BIT * to_host
        self._arguments: tuple[Raw, ...]
        if memory and not (moves or to_host or core.borrowed) and "synchronization2" in core.features:
            # The same barrier with two arguments in place of ten, which halves the cost of the call.
            barrier = new("VkMemoryBarrier2", srcStageMask=stage, dstStageMask=stage, **access)
            self._record = core.fn.vkCmdPipelineBarrier2
            self._arguments = (new("VkDependencyInfo", memoryBarrierCount=1, pMemoryBarriers=barrier),)
            return
        images = [move for move in moves if move.sType == vk.STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER]
        buffers = [move for move in moves if move.sType != vk.STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER]
        self._record = core.fn.vkCmdPipelineBarrier
        self._arguments = (
            stage,
            stage | vk.PIPELINE_STAGE_HOST_BIT * to_host,
            0,
            int(memory or to_host),
            new("VkMemoryBarrier", **access),
            len(buffers),
            array("VkBufferMemoryBarrier", buffers),
            len(images),
            array("VkImageMemoryBarrier", images),
        )

    def run(self, cmd: Raw) -> None:
        """Record it."""
        self._record(cmd, *self._arguments)


def move_buffer(storage: Storage, offset: int, size: int, families: tuple[int, int]) -> Raw:
    """Transfer a range from one queue family to another."""
    return new("VkBufferMemoryBarrier", buffer=storage.raw, offset=offset, size=size, **_access(), **_between(families))


def move_image(image: NativeImage, families: tuple[int, int], layouts: tuple[int, int]) -> Raw:
    """Transfer a whole image between queue families, or change its layout."""
    spec = image.spec
    return new(
        "VkImageMemoryBarrier",
        image=image.raw,
        oldLayout=layouts[0],
        newLayout=layouts[1],
        subresourceRange=(spec.format.aspect, 0, image.levels, 0, spec.layers or 1),
        **_access(),
        **_between(families),
    )


def _access() -> dict[str, int]:
    return {
        "srcAccessMask": vk.ACCESS_MEMORY_WRITE_BIT,
        "dstAccessMask": vk.ACCESS_MEMORY_READ_BIT | vk.ACCESS_MEMORY_WRITE_BIT,
    }


def _between(families: tuple[int, int]) -> dict[str, int]:
    return {"srcQueueFamilyIndex": families[0], "dstQueueFamilyIndex": families[1]}
