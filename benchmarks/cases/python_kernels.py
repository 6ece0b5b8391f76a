"""A Numba kernel, then a shader. Figures are microseconds a round, the final wait included."""

from __future__ import annotations

from itertools import count
from typing import Any

from . import BLOCK, HANDOFFS, KERNELS, ROUNDS, WORDS, Figures, Stopwatch, expect, open_bridge


def _add_one() -> Any:
    from numba import cuda

    @cuda.jit
    def add_one(x):
        i = cuda.grid(1)
        if i < len(x):
            x[i] += 1

    return add_one


def numba_recorded() -> Figures:
    with open_bridge() as bridge:
        x = bridge.zeros(WORDS, "i4")
        add_one, add_two = bridge.module(_add_one()).function(), bridge.shader(KERNELS / "add_two.comp")
        with bridge.record() as work:
            for _ in range(ROUNDS):
                work.launch(add_one, 1, BLOCK, x)
                work.dispatch(add_two, 1, push=(x, WORDS))
        for sample in count(1):
            with Stopwatch() as watch:
                work.submit().wait()
            expect(x.numpy(), 3 * ROUNDS * sample)
            yield watch.microseconds / ROUNDS


def numba_on_cuda() -> Figures:
    """Numba's own launcher at its fastest: one specialised kernel, and one view of the buffer that never waits."""
    from numba import cuda

    with open_bridge() as bridge:
        x = bridge.zeros(WORDS, "i4")
        with bridge.record() as work:
            work.dispatch(bridge.shader(KERNELS / "add_two.comp"), 1, push=(x, WORDS))
        with bridge.on_cuda(x):
            array = cuda.as_cuda_array(x, sync=False)
        add_one = _add_one().specialize(array)[1, BLOCK]
        for sample in count(1):
            with Stopwatch() as watch:
                for _ in range(HANDOFFS):
                    with bridge.on_cuda(x):
                        add_one(array)
                    last = work.submit()
                last.wait()
            expect(x.numpy(), 3 * HANDOFFS * sample)
            yield watch.microseconds / HANDOFFS
