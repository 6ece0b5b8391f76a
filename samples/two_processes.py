"""Monte Carlo points in CUDA-allocated memory: one process makes them, and another draws them with no copy."""

import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpu

from .common import CODE, open_bridge, parser, save

POINTS, BATCHES, SIDE = 1 << 17, 6, 512
PATIENCE = 60
"""Seconds to wait for the other process."""


class Turns:
    """Passes a buffer back and forth by counting up a shared timeline semaphore.

    The cpu route cannot share semaphores, so there the count goes through the pipe, after a host wait.
    """

    def __init__(
        self, bridge: gpu.Bridge, buffer: gpu.Buffer, pipe: Connection, semaphore: gpu.vk.TimelineSemaphore | None
    ) -> None:
        self.bridge, self.buffer, self.pipe, self.semaphore = bridge, buffer, pipe, semaphore
        self.count = 0

    def give(self) -> None:
        self.count += 1
        if self.semaphore:
            self.bridge.signal(self.semaphore, self.buffer, value=self.count)
        else:
            self.buffer.wait()
            self.pipe.send(self.count)

    def take(self) -> None:
        self.count += 1
        if self.semaphore:
            self.bridge.wait(self.semaphore, self.buffer, value=self.count, timeout=PATIENCE)
        else:
            self.pipe.recv()


def produce(pipe: Connection, route: str) -> None:
    with open_bridge(route) as bridge:
        points = bridge.empty((POINTS, 3), "f4", memory="cuda", exportable=True, label="points")
        semaphore = bridge.semaphore(exportable=True) if bridge.context else None
        scatter = bridge.module(CODE / "orbital.cu").function("scatter")
        with bridge.record() as work:
            work.launch(scatter, POINTS // 256, 256, points, POINTS, gpu.param("batch"))

        for shared in filter(None, (points, semaphore)):
            with bridge.export(shared) as exported:
                pipe.send(exported)
        turns = Turns(bridge, points, pipe, semaphore)
        for batch in range(BATCHES):
            work.submit(batch=batch)
            turns.give()
            turns.take()


def draw(pipe: Connection, route: str) -> NDArray[Any]:
    """How many points of each sign fell on each pixel."""
    with open_bridge(route) as bridge:
        counts = bridge.image(width=SIDE, height=SIDE, format="rg32f", label="counts")
        dots = bridge.pipeline(
            vertex=CODE / "orbital.vert", fragment=CODE / "orbital.frag", topology="points", blend="add"
        )
        with pipe.recv() as exported:
            points = bridge.import_buffer(exported, label="points")
        semaphore = None
        if bridge.context:
            with pipe.recv() as exported:
                semaphore = bridge.import_semaphore(exported)
        with bridge.record() as work:
            work.draw(dots, vertices=points, target=counts)

        turns = Turns(bridge, points, pipe, semaphore)
        for _ in range(BATCHES):
            turns.take()
            work.submit()
            turns.give()
        return counts.numpy()


def check(counts: NDArray[Any]) -> None:
    """The counts follow the orbital's density, and scatter about it as independent points would."""
    y, x = (np.mgrid[:SIDE, :SIDE] + 0.5) * 72 / SIDE - 36
    r = np.hypot(x, y)
    density = ((2 * x**2 - y**2) * (1 - r / 12) * np.exp(-r / 4)) ** 2
    found, expected = (
        each.reshape(32, SIDE // 32, 32, -1).sum(axis=(1, 3))
        for each in (counts.sum(axis=2), density * POINTS * BATCHES / density.sum())
    )
    np.testing.assert_allclose(found.sum(), POINTS * BATCHES, rtol=1e-4)
    # A batch that was drawn twice, in place of another, would raise this to 1.33.
    variance = ((found - expected) ** 2 / expected)[expected > 20].mean()
    assert 0.8 < variance < 1.2, variance


def main() -> None:
    options = parser(__doc__).parse_args()
    spawn = multiprocessing.get_context("spawn")  # neither driver survives a fork
    ours, theirs = spawn.Pipe()
    producer = spawn.Process(target=produce, args=(theirs, options.route), daemon=True)
    producer.start()
    theirs.close()  # so that recv() raises if the producer dies
    counts = draw(ours, options.route)
    producer.join(PATIENCE)
    assert producer.exitcode == 0

    light = np.sqrt(counts) @ np.array([[0.42, 0.15, 0.04], [0.04, 0.2, 0.5]])
    save((255 * (1 - np.exp(-light))).astype("u1"), options.out / "two_processes.png")
    check(counts)
    print(f"Checked: {POINTS * BATCHES:,} points arrived, with the orbital's density.")


if __name__ == "__main__":
    main()
