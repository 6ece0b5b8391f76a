"""Two ways to learn that a kernel has run."""

from __future__ import annotations

import statistics
from itertools import count, islice

import gpu.cuda

from . import HANDOFFS, KERNELS, Figures, Stopwatch, expect


def launch_and_wait(how: str) -> Figures:
    """Microseconds from the same launch until the host has its word, by a "spin" or by the driver's "synchronize"."""
    from cuda.bindings import driver

    with gpu.cuda.Context(0) as context, context.bound(), context.stream() as stream, context.pinned(1, "i4") as flag:
        publish = context.load_module(KERNELS / "kernels.cu").function("publish")
        word, handle, values = flag.host, driver.CUstream(stream.handle), count(1)
        while True:
            times = []
            for value in islice(values, HANDOFFS):
                with Stopwatch() as watch:
                    publish.launch(1, 1, flag, value, stream=stream)
                    if how == "spin":
                        flag.wait_until(value, timeout=5)
                    else:
                        driver.cuStreamSynchronize(handle)
                times.append(watch.microseconds)
                expect(word, value)
                stream.synchronize()
            yield statistics.median(times)
