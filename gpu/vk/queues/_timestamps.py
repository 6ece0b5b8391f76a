"""The GPU's clock, as a queue reads it."""

from __future__ import annotations

from ..._errors import UnavailableError, VulkanError
from ..._lifetime import Record
from ..driver._api import Raw, new, vk
from ..driver._core import Core

_origins: dict[object, int] = {}
"""The first reading of each GPU's clock."""


class Timestamps:
    """A query pool for one queue family, which `record` destroys. Each query must be reset before it is written."""

    def __init__(self, core: Core, record: Record, family: int, count: int) -> None:
        self._core = core
        self._half = (1 << core.physical.timestamp_bits[family]) // 2
        if not self._half:
            raise UnavailableError(f"the queues of {core.physical.info.name} have no timestamps")
        info = new("VkQueryPoolCreateInfo", queryType=vk.QUERY_TYPE_TIMESTAMP, queryCount=count)
        self._pool = core.create(record, "QueryPool", info)

    def reset(self, cmd: Raw, first: int, count: int) -> None:
        """Record the reset of some queries, which a transfer-only queue cannot run."""
        self._core.fn.vkCmdResetQueryPool(cmd, self._pool, first, count)

    def reset_on_host(self, first: int, count: int) -> None:
        """Reset some queries now."""
        self._core.require("hostQueryReset", "timing a transfer queue")
        self._core.fn.vkResetQueryPool(self._core.raw, self._pool, first, count)

    def write(self, cmd: Raw, index: int) -> None:
        """Record the taking of the time, once all earlier commands have ended."""
        self._core.fn.vkCmdWriteTimestamp(cmd, vk.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self._pool, index)

    def read(self, first: int) -> tuple[float, float]:
        """Two readings in a row, as seconds on the queue's clock. The work that writes them has ended."""
        ticks = vk.ffi.new("uint64_t[2]")
        if self._core.call("vkGetQueryPoolResults", self._pool, first, 2, 16, ticks, 8, vk.QUERY_RESULT_64_BIT):
            raise VulkanError("the work that was to be timed has not run", "vkGetQueryPoolResults", vk.NOT_READY)
        # The clock may count from 1970, which would leave a float no digits for nanoseconds.
        origin = _origins.setdefault(self._core.physical.info.uuid, ticks[0])
        start = (ticks[0] - origin + self._half) % (2 * self._half)
        length = (ticks[1] - ticks[0]) % (2 * self._half)
        period = self._core.limits.timestampPeriod * 1e-9
        return (start - self._half) * period, (start - self._half + length) * period
