"""A lane's command buffers, and recording them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from ..._lifetime import Record
from ..driver._api import Raw, new, vk
from ..driver._core import Core
from ._barriers import Command
from ._timeline import Timeline

_PILE = 16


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
        self._for_once = self._new_pool()
        """The pool of `for_next_submit`, which the device's lock guards."""
        self._idle: list[_Pool] = []

    def for_next_submit(self, commands: Iterable[Command]) -> Raw:
        """Record a command buffer for the lane's very next submission. The caller holds the device's lock."""
        cmd = self._fill(self._for_once, commands, self._once)
        self._for_once.spare.append((self._timeline.submitted + 1, cmd))
        return cmd

    def to_keep(self, commands: Iterable[Command]) -> Recorded:
        """Record a command buffer that is the caller's until it is given back."""
        pool = self._take()
        try:
            return Recorded(self._fill(pool, commands, self._again), pool.spare)
        finally:
            self._idle.append(pool)

    def trim(self) -> None:
        """Free the command buffers that are idle."""
        pool = self._take()
        try:
            with self._core.lock:
                for each in (pool, self._for_once):
                    while each.spare and self._timeline.has_reached(each.spare[0][0]):
                        self._free(each, each.spare.popleft()[1])
        finally:
            self._idle.append(pool)

    def _fill(self, pool: _Pool, commands: Iterable[Command], how: Raw) -> Raw:
        cmd = pool.spare.popleft()[1] if pool.spare and pool.spare[0][0] <= self._timeline.reached else self._find(pool)
        try:
            if result := self._begin(cmd, how):
                self._core.check(result, "vkBeginCommandBuffer")
            for function, argument in commands:
                function(cmd, argument)
            if result := self._end(cmd):
                self._core.check(result, "vkEndCommandBuffer")
            if self._core.messages:
                self._core.raise_messages()
        except BaseException:
            self._free(pool, cmd)
            raise
        return cmd

    def _find(self, pool: _Pool) -> Raw:
        """A spare command buffer or a new one. It polls only once several are spare, so that one poll frees many."""
        if len(pool.spare) >= _PILE and self._timeline.has_reached(pool.spare[0][0]):
            return pool.spare.popleft()[1]
        return self._allocate(pool)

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
