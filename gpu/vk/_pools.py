"""A lane's command buffers, and recording them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from .._lifetime import Record
from ._api import Raw, new, vk
from ._barriers import Command
from ._core import Core
from ._timeline import Timeline

_PILE = 8


class _Pool(NamedTuple):
    raw: Raw
    spare: deque[tuple[int, Raw]]
    """Command buffers, each free again once the timeline reaches its value. Anyone may append."""


class Recorded(NamedTuple):
    """A command buffer that can be submitted again and again."""

    raw: Raw
    home: deque[tuple[int, Raw]]

    def give_back(self, after: int = 0) -> None:
        """Let it be reused, once its lane's timeline has reached `after`."""
        self.home.append((after, self.raw))


class CommandPools:
    """A thread takes a whole VkCommandPool while it records, so recording needs no lock. `record` destroys them."""

    def __init__(self, core: Core, record: Record, family: int, timeline: Timeline) -> None:
        self._core, self._record, self._family, self._timeline = core, record, family, timeline
        self._once = new("VkCommandBufferBeginInfo", flags=vk.COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        self._again = new("VkCommandBufferBeginInfo", flags=vk.COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        self._begin, self._end = core.fn.vkBeginCommandBuffer, core.fn.vkEndCommandBuffer
        self._idle = [self._new_pool()]

    def for_next_submit(self, commands: Iterable[Command]) -> Raw:
        """Record a command buffer for the lane's very next submission. The caller holds the device's lock."""
        cmd, spare = self._fill(commands, self._once)
        spare.append((self._timeline.submitted + 1, cmd))
        return cmd

    def to_keep(self, commands: Iterable[Command]) -> Recorded:
        """Record a command buffer that is the caller's until it is given back."""
        return Recorded(*self._fill(commands, self._again))

    def trim(self) -> None:
        """Free the command buffers that are idle."""
        pool = self._take()
        try:
            while pool.spare and self._timeline.has_reached(pool.spare[0][0]):
                self._free(pool, pool.spare.popleft()[1])
        finally:
            self._idle.append(pool)

    def _fill(self, commands: Iterable[Command], how: Raw) -> tuple[Raw, deque[tuple[int, Raw]]]:
        core, timeline, cmd = self._core, self._timeline, None
        pool = self._take()
        try:
            spare = pool.spare
            if len(spare) >= _PILE:  # asking the driver only once several have piled up lets one answer free them all
                timeline.has_reached(spare[0][0])
            cmd = spare.popleft()[1] if spare and spare[0][0] <= timeline.reached else self._allocate(pool)
            if result := self._begin(cmd, how):
                core.check(result, "vkBeginCommandBuffer")
            for function, argument in commands:
                function(cmd, argument)
            if result := self._end(cmd):
                core.check(result, "vkEndCommandBuffer")
            if core.messages:
                core.raise_messages()
            return cmd, spare
        except BaseException:
            if cmd is not None:
                self._free(pool, cmd)
            raise
        finally:
            self._idle.append(pool)

    def _take(self) -> _Pool:
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_pool()

    def _new_pool(self) -> _Pool:
        flags = vk.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
        info = new("VkCommandPoolCreateInfo", flags=flags, queueFamilyIndex=self._family)
        return _Pool(self._core.create(self._record, "CommandPool", info), deque())

    def _allocate(self, pool: _Pool) -> Raw:
        out = vk.ffi.new("VkCommandBuffer *")
        info = new("VkCommandBufferAllocateInfo", commandPool=pool.raw, commandBufferCount=1)
        self._core.call("vkAllocateCommandBuffers", info, out)
        return out[0]

    def _free(self, pool: _Pool, cmd: Raw) -> None:
        self._core.fn.vkFreeCommandBuffers(self._core.raw, pool.raw, 1, [cmd])
