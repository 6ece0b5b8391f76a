"""A step of the policy sample: 256 cameras, a network and a physics kernel, in microseconds."""

from __future__ import annotations

import gpu
from samples.policy import Rovers, new_policy

from . import Figures, Stopwatch, open_bridge
from .networks import captured

STEPS = 100


def step(way: str) -> Figures:
    """`way` is "ours", or PyTorch's as a CUDA graph in `on_cuda`: "eager", or a mode of `torch.compile`."""
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = way != "ours"
    with open_bridge() as bridge:
        rovers, model = Rovers(bridge, 256), new_policy(bridge)
        if way == "ours":
            net = gpu.torch.compile(bridge, model, rovers.pixels)
            with bridge.record() as work:
                rovers.look(work)
                work.run(net, rovers.pixels, out=rovers.actions)
                rovers.drive(work)

            def advance(steps: int) -> None:
                for _ in range(steps):
                    work.submit()

        else:
            graph = captured(bridge, model, rovers.pixels, rovers.actions, way)
            # Physics shares a submit with the next step's cameras, so that a step crosses over and back only once.
            with bridge.record() as first, bridge.record() as between, bridge.record() as last:
                rovers.look(first)
                rovers.drive(between)
                rovers.look(between)
                rovers.drive(last)

            def advance(steps: int) -> None:
                for work in (first, *[between] * (steps - 1)):
                    work.submit()
                    with bridge.on_cuda(rovers.pixels, rovers.actions):
                        graph.replay()
                last.submit()

        while True:
            with Stopwatch() as watch:
                advance(STEPS)
                bridge.synchronize()
            rovers.check(model, lambda: advance(1))
            yield watch.microseconds / STEPS
