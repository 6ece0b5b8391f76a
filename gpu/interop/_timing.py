"""Timers around labelled steps: timestamps in a Vulkan queue, events on a stream, the clock on the host."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from .._errors import UnavailableError
from .._lifetime import Record
from .._steps import Engine, Step
from ..vk._api import Raw, new, vk
from ..vk._barriers import Barrier
from ._hub import Hub
from ._segments import Run


class Timers:
    """The timers of one recording, destroyed by its record. Each holds the time of the latest run."""

    def __init__(self, hub: Hub, record: Record, steps: Sequence[Step]) -> None:
        self._hub, self._record = hub, record
        self._readers: list[tuple[str, Callable[[], float]]] = []
        self._queries = 0
        in_queue = [step for step in steps if step.label is not None and step.engine <= Engine.GRAPHICS]
        for step in in_queue:
            step.engine = max(step.engine, Engine.COMPUTE)  # a transfer-only queue cannot reset queries
        if in_queue:
            core = hub.core
            self._bits = min(core.physical.timestamp_bits[hub.lane(step.engine).queue.family] for step in in_queue)
            if not self._bits:
                raise UnavailableError(f"the queues of {core.physical.info.name} have no timestamps")
            info = new("VkQueryPoolCreateInfo", queryType=vk.QUERY_TYPE_TIMESTAMP, queryCount=2 * len(in_queue))
            self._pool = core.create(record, "QueryPool", info)

    def around(self, step: Step, run: Run) -> Run:
        """`run`, timed."""
        make = {Engine.STREAM: self._on_stream, Engine.HOST: self._on_host}.get(step.engine, self._in_queue)
        timed, read = make(run)
        self._readers.append((str(step.label), read))
        return timed

    def read(self) -> dict[str, float]:
        """Seconds by label, added up where steps share one. The work has ended."""
        seconds: dict[str, float] = {}
        for label, read in self._readers:
            seconds[label] = seconds.get(label, 0.0) + read()
        return seconds

    def _in_queue(self, run: Run) -> tuple[Run, Callable[[], float]]:
        core, pool, first = self._hub.core, self._pool, self._queries
        self._queries += 2
        barrier, stage = Barrier(core), vk.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT

        def timed(cmd: Raw) -> None:
            core.fn.vkCmdResetQueryPool(cmd, pool, first, 2)
            barrier.run(cmd)  # so that neighbouring steps neither overlap this one nor count towards it
            core.fn.vkCmdWriteTimestamp(cmd, stage, pool, first)
            run(cmd)
            barrier.run(cmd)
            core.fn.vkCmdWriteTimestamp(cmd, stage, pool, first + 1)

        def read() -> float:
            ticks = vk.ffi.new("uint64_t[2]")
            flags = vk.QUERY_RESULT_64_BIT | vk.QUERY_RESULT_WAIT_BIT
            core.call("vkGetQueryPoolResults", pool, first, 2, 16, ticks, 8, flags)
            return float((ticks[1] - ticks[0]) % (1 << self._bits) * core.limits.timestampPeriod * 1e-9)

        return timed, read

    def _on_stream(self, run: Run) -> tuple[Run, Callable[[], float]]:
        assert self._hub.cuda is not None
        events = []
        for _ in range(2):
            events.append(self._hub.cuda.context.event(timing=True))
            self._record.own(events[-1])
        start, end = events

        def timed(stream: int) -> None:
            start.record(stream)
            run(stream)
            end.record(stream)

        return timed, lambda: end.seconds_since(start)

    def _on_host(self, run: Run) -> tuple[Run, Callable[[], float]]:
        seconds = 0.0

        def timed(target: None) -> None:
            nonlocal seconds
            start = time.perf_counter()
            run(target)
            seconds = time.perf_counter() - start

        return timed, lambda: seconds
