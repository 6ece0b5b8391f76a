"""How costs grow. These run on a GPU where there is one, and otherwise on the cpu route."""

from __future__ import annotations

import gc
import os
import statistics
import subprocess
import sys
import tracemalloc
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

import numpy as np

from . import BLOCK, HANDOFFS, KERNELS, WORDS, Figures, Stopwatch, expect, open_bridge

T = TypeVar("T")


def _cost(what: str, make: Callable[[], T]) -> tuple[float, T]:
    """The "time" in milliseconds or the peak Python "memory" in MiB of a call, and its result."""
    gc.collect()
    if what == "time":
        with Stopwatch() as watch:
            result = make()
        return watch.milliseconds, result
    tracemalloc.start()
    try:
        result = make()
        return tracemalloc.get_traced_memory()[1] / 2**20, result
    finally:
        tracemalloc.stop()


def import_time(module: str, name: str = "__name__") -> Figures:
    """Milliseconds in a new interpreter, until a name of the module has loaded."""
    program = f"from time import perf_counter as now; t = now(); from {module} import {name}; print(now() - t)"
    # A checkout may have no bytecode, as an installed package does, so the warm-up runs write some.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    while True:
        yield 1e3 * float(subprocess.check_output([sys.executable, "-c", program], env=environment))


def buffers(number: int, what: str) -> Figures:
    """Making that many buffers, all alive at once, and closing them."""
    with open_bridge(allow_cpu=True) as bridge:
        while True:
            making, made = _cost(what, lambda: [bridge.empty(64, "i4") for _ in range(number)])
            checked = made[:: number // 4]
            for index, buffer in enumerate(checked):
                buffer.write(np.full(64, index, "i4"))
            expect([buffer.numpy()[-1] for buffer in checked], range(len(checked)))
            with Stopwatch() as closing:
                while made:
                    made.pop().close()
            yield making + closing.milliseconds if what == "time" else making


def steps(number: int, what: str) -> Figures:
    """Recording that many launches and dispatches, on a buffer for every ten of them."""
    with open_bridge(allow_cpu=True) as bridge:
        add, add_two = bridge.module(KERNELS / "kernels.cu").function("add"), bridge.shader(KERNELS / "add_two.comp")
        arrays = [bridge.zeros(WORDS, "i4") for _ in range(number // 10)]

        def record() -> Any:
            with bridge.record() as work:
                for _ in range(5):
                    for x in arrays:
                        work.launch(add, 1, BLOCK, x, 1, WORDS)
                    for x in arrays:
                        work.dispatch(add_two, 1, push=(x, WORDS))
            return work

        for sample in count(1):
            figure, work = _cost(what, record)
            work.submit().wait()
            work.close()
            expect([arrays[0].numpy(), arrays[-1].numpy()], 15 * sample)
            yield figure


def scattered_copies(number: int) -> Figures:
    """Milliseconds to record copies to that many rows of one buffer, with a gap after each."""
    with open_bridge(allow_cpu=True) as bridge:
        data = np.arange(4 * number, dtype="i4").reshape(number, 4)
        source, target = bridge.array(data), bridge.empty((number, 2, 4), "i4")

        def record() -> Any:
            with bridge.record() as work:
                for row in range(number):
                    work.copy(src=source[row], dst=target[row][0])
            return work

        while True:
            target.write(np.zeros(target.shape, "i4"))
            figure, work = _cost("time", record)
            work.submit().wait()
            work.close()
            expect(target.numpy(), np.stack([data, 0 * data], axis=1))
            del work
            yield figure


def submit_beside(bystanders: int) -> Figures:
    """Microseconds of host time for a submit, while that many other buffers are alive."""
    with open_bridge(allow_cpu=True) as bridge:
        x, *others = (bridge.empty(WORDS if index == 0 else 16, "i4") for index in range(1 + bystanders))
        x.write(np.zeros(WORDS, "i4"))
        with bridge.record() as work:
            work.dispatch(bridge.shader(KERNELS / "add_two.comp"), 1, push=(x, WORDS))
        for sample in count(1):
            times = []
            for _ in range(HANDOFFS):
                with Stopwatch() as watch:
                    submission = work.submit()
                submission.wait()
                times.append(watch.microseconds)
            expect(x.numpy(), 2 * HANDOFFS * sample)
            expect(len(others), bystanders)
            yield statistics.median(times)
