"""A soak test for a real GPU: `python -m benchmarks.soak`. Values are checked, and nothing may grow after warm-up."""

from __future__ import annotations

import argparse
import gc
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import gpu

THREADS = 4
PARTS = 5
"""Each job runs in this many parts, of which the first warms up."""
SLACK_MIB = 8
"""Growth that allocators and page counting can show with no leak."""

STEP = """
// `copy` is what Vulkan made of `x` last time, so a difference means that one side ran early.
__global__ void step(int *x, const int *copy, int *wrong) { *wrong += *x != *copy; ++*x; }
"""


class Usage(NamedTuple):
    host_mib: float
    gpu_mib: float
    descriptors: int


def usage(context: gpu.cuda.Context) -> Usage:
    from cuda.bindings import driver

    gc.collect()
    with context.bound():
        _, free, total = driver.cuMemGetInfo()
    with open("/proc/self/statm") as statm:
        resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return Usage(resident / 2**20, (total - free) / 2**20, len(os.listdir("/proc/self/fd")))


def handoffs(bridge: gpu.Bridge) -> Callable[[int], None]:
    context = bridge.context
    step = context.load_module(source=STEP).function("step")
    streams, pool = [context.stream() for _ in range(THREADS)], ThreadPoolExecutor(THREADS)

    def on_one_thread(stream: gpu.cuda.Stream, count: int) -> None:
        buffers = x, copy, wrong = [bridge.zeros(1, "i4") for _ in range(3)]
        addresses = [buffer.address("stream") for buffer in buffers]
        with bridge.record() as work:
            work.copy(src=x, dst=copy)
        for _ in range(count):
            with bridge.on_cuda(*buffers, stream=stream):
                step.launch(1, 1, *addresses, stream=stream)
            work.submit()
        check((int(copy.numpy()[0]), int(wrong.numpy()[0])), (count, 0))

    return lambda count: list(pool.map(on_one_thread, streams, [count // THREADS] * THREADS)).clear()


def buffers(bridge: gpu.Bridge) -> Callable[[int], None]:
    def make_and_drop(count: int) -> None:
        for index in range(count):
            x = bridge.empty(1 + index * 37 % 5000, "i4")
            if index % 50 == 0:
                x[-1:].write([index])
                check(int(x[-1:].numpy()[0]), index)

    return make_and_drop


def bridges(_: gpu.Bridge) -> Callable[[int], None]:
    def open_and_close(count: int) -> None:
        for index in range(count):
            with gpu.Bridge() as bridge:
                x, copy, wrong = bridge.array([index], "i4"), bridge.zeros(1, "i4"), bridge.zeros(1, "i4")
                with bridge.record() as work:
                    work.launch(bridge.module(source=STEP).function("step"), 1, 1, x, copy, wrong)
                work.submit()
                check(int(x.numpy()[0]), index + 1)

    return open_and_close


def check(actual: object, expected: object) -> None:
    if actual != expected:
        sys.exit(f"wrong result: {actual}, not {expected}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every count")
    scale, flat = parser.parse_args().scale, True
    with gpu.Bridge() as bridge:
        print(bridge)
        for job, count in ((handoffs, 100_000), (buffers, 100_000), (bridges, 100)):
            part, each, start, seen = job(bridge), int(count * scale) // PARTS, time.perf_counter(), []
            for _ in range(PARTS):
                part(each)
                seen.append(usage(bridge.context))
            growth = Usage(*(last - first for first, last in zip(seen[0], seen[-1], strict=True)))
            grew = max(growth.host_mib, growth.gpu_mib) > SLACK_MIB or growth.descriptors > 0
            flat &= not grew
            print(
                f"{each * PARTS:,} {job.__name__} in {time.perf_counter() - start:.1f} s, all right; after warm-up, "
                f"host {growth.host_mib:+.1f} MiB, GPU {growth.gpu_mib:+.1f} MiB, "
                f"descriptors {growth.descriptors:+d}: {'GREW' if grew else 'flat'}",
                flush=True,
            )
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main())
