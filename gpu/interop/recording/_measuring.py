"""Running a lowered network by itself, to tune its kernels and to check its results."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from numpy.typing import NDArray

from ...networks._code import NetworkCode
from ..memory._buffer import Buffer
from ..memory._pool import Pool
from ..networks._network import Network, weights_of
from ._recording import Recording

_SAMPLES = 5
_RUNS = 4
"""In one submit, so that the host's share of the time is small."""


class Bench:
    """Runs networks on these weights and inputs, with memory of its own that no user's work touches."""

    def __init__(self, pool: Pool, values: Mapping[int, Any], inputs: Sequence[NDArray[Any]]) -> None:
        self._pool, self._values, self._inputs = pool, values, inputs

    def results(self, code: NetworkCode) -> list[NDArray[Any]]:
        """The outputs of one run, and the new state. Outputs start as NaN, so that what no kernel writes shows."""
        with self._recorded(code, 1, poisoned=True) as (work, outputs, network):
            work.submit()
            state = [*weights_of(network, None).values()][: code.state] if code.state else []
            return [*(each.numpy() for each in outputs), *state]

    def each_launch(self, code: NetworkCode) -> list[float]:
        """The seconds that each takes by itself."""
        with self._recorded(code, 1, timed=True) as (work, _, _):
            samples = []
            for _ in range(_SAMPLES):
                work.submit()
                samples.append(work.timings().values())
        return [min(times) for times in zip(*samples, strict=True)]

    def whole(self, code: NetworkCode) -> float:
        """The seconds that one run takes, or more if another program is using the GPU."""
        with self._recorded(code, _RUNS) as (work, _, _):
            samples = []
            for _ in range(_SAMPLES):
                began = time.perf_counter()
                work.submit().wait()
                samples.append(time.perf_counter() - began)
        return min(samples) / _RUNS

    @contextmanager
    def _recorded(
        self, code: NetworkCode, runs: int, timed: bool = False, poisoned: bool = False
    ) -> Iterator[tuple[Recording, list[Buffer], Network]]:
        pool = self._pool
        with ExitStack() as stack:
            network = stack.enter_context(Network(pool, code, self._values, None, None))
            inputs, outputs = (
                [stack.enter_context(pool.scratch(shape, dtype, "vulkan")) for shape, dtype in specs]
                for specs in ([(x.shape, x.dtype) for x in self._inputs], network.outputs_for(*self._inputs))
            )
            for buffer, data in zip(inputs, self._inputs, strict=True):
                buffer.write(data)
            with Recording(pool, f"trying {code.name}", timed) as work:
                stack.callback(work.close)
                for buffer in outputs * poisoned:
                    work.fill(buffer.reshape(-1).view("u1"), 255)
                for _ in range(runs):
                    work.run(network, *inputs, out=outputs)
            yield work, outputs, network
