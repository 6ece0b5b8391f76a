"""This library on a GPU. Unless they say otherwise, figures are microseconds a round, the final wait included."""

from __future__ import annotations

from itertools import count
from typing import Any

import numpy as np

import gpu

from . import (
    BLOCK,
    COPIES,
    COPY_BYTES,
    FRAMES,
    HANDOFFS,
    KERNELS,
    LAUNCHES,
    ROUNDS,
    WORDS,
    Figures,
    Stopwatch,
    expect,
    open_bridge,
)


def _record_rounds(bridge: gpu.Bridge, x: gpu.Buffer, rounds: int, amount: object = 1) -> Any:
    add, add_two = bridge.module(KERNELS / "kernels.cu").function("add"), bridge.shader(KERNELS / "add_two.comp")
    with bridge.record() as work:
        for _ in range(rounds):
            work.launch(add, 1, BLOCK, x, amount, WORDS)
            work.dispatch(add_two, 1, push=(x, WORDS))
    return work


def _record_clear(bridge: gpu.Bridge, x: gpu.Buffer) -> Any:
    """Work that zeroes `x` and leaves it on the queue that runs shaders, where the floor's starts too."""
    add_two = bridge.shader(KERNELS / "add_two.comp")
    with bridge.record() as work:
        work.fill(x, 0)
        work.dispatch(add_two, 1, push=(x, 0))
    return work


def recorded() -> Figures:
    with open_bridge() as bridge:
        x = bridge.empty(WORDS, "i4")
        clear = _record_clear(bridge, x)
        work = _record_rounds(bridge, x, ROUNDS)
        while True:
            clear.submit().wait()
            with Stopwatch() as watch:
                work.submit().wait()
            expect(x.numpy(), 3 * ROUNDS)
            yield watch.microseconds / ROUNDS


def submitted() -> Figures:
    with open_bridge() as bridge:
        x = bridge.empty(WORDS, "i4")
        clear = _record_clear(bridge, x)
        work = _record_rounds(bridge, x, 1)
        while True:
            clear.submit().wait()
            with Stopwatch() as watch:
                for _ in range(ROUNDS):
                    last = work.submit()
                last.wait()
            expect(x.numpy(), 3 * ROUNDS)
            yield watch.microseconds / ROUNDS


def with_parameter() -> Figures:
    with open_bridge() as bridge:
        x = bridge.empty(WORDS, "i4")
        clear = _record_clear(bridge, x)
        work = _record_rounds(bridge, x, 1, gpu.param("amount"))
        for first in count(0, ROUNDS):  # no value comes twice
            amounts = range(first, first + ROUNDS)
            clear.submit().wait()
            with Stopwatch() as watch:
                for amount in amounts:
                    last = work.submit(amount=amount)
                last.wait()
            expect(x.numpy(), sum(amounts) + 2 * ROUNDS)
            yield watch.microseconds / ROUNDS


def two_parameters(between: int) -> Figures:
    """Host time of a submit whose first and last steps hold a param."""
    with open_bridge() as bridge:
        x = bridge.empty(WORDS, "i4")
        clear, add = _record_clear(bridge, x), bridge.module(KERNELS / "kernels.cu").function("add")
        with bridge.record() as work:
            for amount in (gpu.param("first"), *[1] * between, gpu.param("last")):
                work.launch(add, 1, BLOCK, x, amount, WORDS)
        while True:
            clear.submit().wait()
            with Stopwatch() as watch:
                for amount in range(FRAMES):
                    work.submit(first=amount, last=2)
            expect(x.numpy(), sum(range(FRAMES)) + (between + 2) * FRAMES)
            yield watch.microseconds / FRAMES


def write_and_submit(nbytes: int) -> Figures:
    """A round whose first bytes the host writes beforehand, if there are any."""
    with open_bridge() as bridge:
        x = bridge.empty(max(WORDS, nbytes // 4), "i4")
        clear, work = _record_clear(bridge, x), _record_rounds(bridge, x, 1)
        head, data = x[: nbytes // 4], list(np.arange(ROUNDS * nbytes // 4, dtype="i4").reshape(ROUNDS, nbytes // 4))
        expected = np.full(x.size, 3 * ROUNDS)
        expected[: head.size] = data[-1] + 3 * (np.arange(head.size) < WORDS)
        while True:
            clear.submit().wait()
            with Stopwatch() as watch:
                for words in data:
                    if nbytes:
                        head.write(words)
                    last = work.submit()
                last.wait()
            expect(x.numpy(), expected)
            yield watch.microseconds / ROUNDS


def torch_round(command: str, graphics: str = "graphics") -> Figures:
    """A torch op, then a "shader" or a "copy", on a device with "graphics" or "without"."""
    import torch

    with (
        gpu.vk.Device(gpu.cuda.devices()[0].uuid, graphics=graphics == "graphics") as device,
        open_bridge(device=device) as bridge,
    ):
        x, target = bridge.zeros(WORDS, "i4"), bridge.zeros(WORDS, "i4")
        add_two = bridge.shader(KERNELS / "add_two.comp")
        with bridge.record() as work:
            if command == "shader":
                work.dispatch(add_two, 1, push=(x, WORDS))
            else:
                work.copy(src=x, dst=target)
        result, step = (x, 3) if command == "shader" else (target, 1)
        with bridge.on_cuda(x):
            tensor = torch.from_dlpack(x)
        for sample in count(1):
            with Stopwatch() as watch:
                for _ in range(HANDOFFS):
                    with bridge.on_cuda(x):
                        tensor.add_(1)
                    last = work.submit()
                last.wait()
            expect(result.numpy(), sample * step * HANDOFFS)
            yield watch.microseconds / HANDOFFS


def bandwidth(route: str | None = None, nbytes: int = COPY_BYTES) -> Figures:
    """GB/s read and written."""
    with open_bridge(route) as bridge:
        module, seed = bridge.module(KERNELS / "kernels.cu"), gpu.param("seed")
        source, target = bridge.empty(nbytes // 4, "u4"), bridge.empty(nbytes // 4, "u4")
        intact, blocks, quads = bridge.zeros(1, "i4"), source.size // BLOCK, nbytes // 16
        with bridge.record() as prepare:
            prepare.launch(module.function("write_noise"), blocks, BLOCK, source, seed)
            # Also brings the target to the side that will write it.
            prepare.launch(module.function("write_noise"), blocks, BLOCK, target, 0)
        with bridge.record() as copies:
            for _ in range(COPIES):
                copies.launch(module.function("copy"), quads // BLOCK, BLOCK, source, target, quads)
        with bridge.record() as check:
            check.launch(module.function("count_intact_blocks"), blocks, BLOCK, target, seed, intact)
        for sample in count(1):
            prepare.submit(seed=sample).wait()
            with Stopwatch() as watch:
                copies.submit().wait()
            check.submit(seed=sample)
            expect(intact.numpy(), sample * blocks)
            yield 2 * nbytes * COPIES / watch.seconds / 1e9


def empty_and_close() -> Figures:
    with open_bridge() as bridge:
        data = np.arange(1024, dtype="i4")
        while True:
            with Stopwatch() as watch:
                for _ in range(ROUNDS):
                    bridge.empty(1024, "i4").close()
            with bridge.empty(1024, "i4") as x:
                x.write(data)
                expect(x.numpy(), data)
            yield watch.microseconds / ROUNDS


def record_launch(part: str) -> Figures:
    """Host time of a launch: the "call" alone, or its share of the "whole" block, which ends by building the work."""
    with open_bridge() as bridge:
        x = bridge.empty(WORDS, "i4")
        clear = _record_clear(bridge, x)
        add = bridge.module(KERNELS / "kernels.cu").function("add")
        for first in count(0, LAUNCHES):
            amounts = range(first, first + LAUNCHES)
            clear.submit().wait()
            with Stopwatch() as whole, bridge.record() as work, Stopwatch() as calls:
                for amount in amounts:
                    work.launch(add, 1, BLOCK, x, amount, WORDS)
            work.submit().wait()
            work.close()
            expect(x.numpy(), sum(amounts))
            yield (whole if part == "whole" else calls).microseconds / LAUNCHES
