"""Pipeline barriers, built once and recorded many times.

Every barrier is between all commands: kernel launches have no stage of their own, and on the cards measured a narrower
stage saves nothing. The access masks set the price.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, TypeAlias

from ..._targets import query_target
from ...work._access import Access, needs_wide_barrier
from ..driver._api import Raw, array, new, vk
from ..driver._core import Core
from ..memory._native_image import NativeImage
from ..memory._storage import Storage

Command: TypeAlias = tuple[Callable[[Any, Any], object], Any]
"""A function, and what it takes after the command buffer."""

_PROVEN_TARGETS = (90,)
"""The compute capabilities on which tests have shown that narrow barriers order launches: Hopper's."""

_MASKS = {
    # Even a read has a write flag before a barrier, since nothing promises that an empty mask waits for a launch.
    Access.KERNEL: ("SHADER_WRITE", ("SHADER_READ", "SHADER_WRITE")),
    Access.STORAGE: ("SHADER_WRITE", ("SHADER_READ", "SHADER_WRITE")),
    Access.UNIFORM: ("SHADER_WRITE", ("UNIFORM_READ",)),
    Access.SAMPLED: ("SHADER_WRITE", ("SHADER_READ",)),
    Access.INDIRECT: ("SHADER_WRITE", ("INDIRECT_COMMAND_READ",)),
    Access.TRANSFER: ("TRANSFER_WRITE", ("TRANSFER_READ", "TRANSFER_WRITE")),
    Access.VERTEX: ("SHADER_WRITE", ("VERTEX_ATTRIBUTE_READ", "INDEX_READ")),
    Access.COLOUR: ("COLOR_ATTACHMENT_WRITE", ("COLOR_ATTACHMENT_READ", "COLOR_ATTACHMENT_WRITE")),
    Access.DEPTH: (
        "DEPTH_STENCIL_ATTACHMENT_WRITE",
        ("DEPTH_STENCIL_ATTACHMENT_READ", "DEPTH_STENCIL_ATTACHMENT_WRITE"),
    ),
}
"""For each access: its flag before a barrier, and its flags after one."""


class Barriers:
    """The memory barriers of one device's queues.

    With `wide`, each covers all memory. With None, so do those beside a launch, unless the GPU is one on which narrow
    ones are proven.
    """

    def __init__(self, core: Core, wide: bool | None = None) -> None:
        self.core, self.wide = core, bool(wide)
        self._chosen = wide is not None
        self.between = cache(self._between)
        """A barrier between steps with two sets of `Access` bits."""

    def is_wide(self, before: int, after: int) -> bool:
        """Whether the barrier between steps with these `Access` bits covers all memory."""
        if self.wide or needs_wide_barrier(before, after):
            return True
        return bool((before | after) & Access.KERNEL) and not (self._chosen or self._proven)

    @cached_property
    def _proven(self) -> bool:
        return query_target(self.core.physical.info.uuid)[0] in _PROVEN_TARGETS

    def masks(self, before: int, after: int) -> tuple[int, int]:
        """The source and destination VkAccessFlags."""
        if self.is_wide(before, after):
            return all_memory()
        source = destination = 0
        for access, (writes, uses) in _MASKS.items():
            source |= _flags([writes]) if before & access else 0
            destination |= _flags(uses) if after & access else 0
        return source, destination

    def _between(self, before: int, after: int) -> Command:
        return barrier(self.core, self.masks(before, after))


def all_memory() -> tuple[int, int]:
    """The masks of a wide barrier."""
    return vk.ACCESS_MEMORY_WRITE_BIT, vk.ACCESS_MEMORY_READ_BIT | vk.ACCESS_MEMORY_WRITE_BIT


def barrier(core: Core, masks: tuple[int, int] | None, moves: Sequence[Raw] = (), *, to_host: bool = False) -> Command:
    """One vkCmdPipelineBarrier. `masks` order all memory, and `moves` come from `move_buffer` and `move_image`.

    `to_host` also makes the writes that `masks` name visible to the host.
    """
    stage = vk.PIPELINE_STAGE_ALL_COMMANDS_BIT
    source, destination = masks or (0, 0)
    access = {"srcAccessMask": source, "dstAccessMask": destination | vk.ACCESS_HOST_READ_BIT * to_host}
    if masks and not (moves or to_host or core.borrowed) and "synchronization2" in core.features:
        # The same barrier with two arguments in place of ten, which halves the cost of the call.
        memory = new("VkMemoryBarrier2", srcStageMask=stage, dstStageMask=stage, **access)
        return core.fn.vkCmdPipelineBarrier2, new("VkDependencyInfo", memoryBarrierCount=1, pMemoryBarriers=memory)
    images = [move for move in moves if move.sType == vk.STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER]
    buffers = [move for move in moves if move.sType != vk.STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER]
    return spread(
        core.fn.vkCmdPipelineBarrier,
        stage,
        stage | vk.PIPELINE_STAGE_HOST_BIT * to_host,
        0,
        int(masks is not None),
        new("VkMemoryBarrier", **access),
        len(buffers),
        array("VkBufferMemoryBarrier", buffers),
        len(images),
        array("VkImageMemoryBarrier", images),
    )


def spread(function: Raw, *arguments: object) -> Command:
    """The command that calls `function` with all these arguments."""
    return lambda cmd, _: function(cmd, *arguments), None


def move_buffer(storage: Storage, offset: int, size: int, families: tuple[int, int]) -> Raw:
    """Transfer a range from one queue family to another."""
    return new("VkBufferMemoryBarrier", buffer=storage.raw, offset=offset, size=size, **_between(families))


def move_image(image: NativeImage, families: tuple[int, int], layouts: tuple[int, int]) -> Raw:
    """Transfer a whole image between queue families, or change its layout."""
    spec = image.spec
    return new(
        "VkImageMemoryBarrier",
        image=image.raw,
        oldLayout=layouts[0],
        newLayout=layouts[1],
        subresourceRange=(spec.format.aspect, 0, image.levels, 0, spec.layers or 1),
        **_between(families),
    )


def _flags(names: Sequence[str]) -> int:
    return sum(getattr(vk, f"ACCESS_{name}_BIT") for name in names)


def _between(families: tuple[int, int]) -> dict[str, int]:
    names = "srcQueueFamilyIndex", "dstQueueFamilyIndex", "srcAccessMask", "dstAccessMask"
    return dict(zip(names, (*families, *all_memory()), strict=True))
