"""The choice between a queue and a stream, for a kernel that a shader follows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import gpu

from . import KERNELS, WORDS, Figures, Stopwatch, expect, open_bridge

WARM_UP = 10
"""Enough submits for `auto` to have timed both routes."""


def product(
    bridge: gpu.Bridge, size: int, shared_bytes: int, route: str | None = None
) -> tuple[Any, gpu.Buffer, Callable[[Any], None]]:
    """A recording of a matrix product and a shader on the same buffer, the result, and what checks a copy of that."""
    chance = np.random.default_rng(0)
    a, b = chance.integers(-3, 4, (2, size, size), "i1").astype("f4")  # small integers, so that sums are exact
    both = bridge.zeros(size * size + WORDS, "f4")
    name = f"product<{shared_bytes // 512}>"
    kernel = bridge.module(KERNELS / "product.cu", templates=[name]).function(name)
    arguments = bridge.array(a), bridge.array(b), both, size
    with bridge.record() as work:
        work.launch(kernel, (size // 64, size // 64), (16, 16), *arguments, shared_bytes=shared_bytes, route=route)
        work.dispatch(bridge.shader(KERNELS / "add_two.comp"), 1, push=(both[-WORDS:].view("i4"), WORDS))
    probe = chance.integers(1, 100, size).astype("f8")
    times = partial(np.einsum, "ij,j")  # not `@`, whose BLAS threads would still spin during the next sample
    expected = times(a, times(b, probe))
    return work, both[:-WORDS].reshape((size, size)), lambda c: expect(times(c, probe), expected)


def product_round(size: int, shared_bytes: int, where: str) -> Figures:
    """Microseconds a round: in the "queue", on the "stream", or wherever "auto" puts it."""
    rounds = max(3, min(100, 2**35 // size**3))
    with open_bridge() as bridge:
        route = {"auto": None, "queue": bridge.route, "stream": "stream"}[where]
        work, result, check = product(bridge, size, shared_bytes, route)
        for _ in range(WARM_UP):
            work.submit().wait()
        with bridge.record() as clear:
            clear.fill(result, 0)
        while True:
            work.submit().wait()
            with Stopwatch() as watch:
                for _ in range(rounds):
                    last = work.submit()
                last.wait()
            check(result.numpy())
            clear.submit()
            yield watch.microseconds / rounds
