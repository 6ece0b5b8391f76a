"""A training step with Adam, in microseconds: bfloat16 products on float32 weights."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count, pairwise
from typing import Any

import numpy as np

import gpu

from . import KERNELS, WORDS, NamedFigures, Stopwatch, expect, networks, open_bridge

STEPS = 50


def build(name: str) -> tuple[Any, Callable[..., Any], Any, Any]:
    """A model, its loss, and a batch with its targets."""
    import torch
    from torch import nn

    def mlp(*widths: int) -> Any:
        return nn.Sequential(*[x for pair in pairwise(widths) for x in (nn.Linear(*pair, bias=False), nn.ReLU())][:-1])

    class HashGrid(nn.Module):
        """In two dimensions, with 16 levels of 2¹⁵ entries."""

        def __init__(self) -> None:
            super().__init__()
            self.table, self.head = nn.Parameter(torch.rand(16 << 15, 2) * 1e-4), mlp(32, 64, 64, 3)

        def forward(self, points: Any) -> Any:
            level = torch.arange(16, device=points.device)
            scaled, features = points[:, None] * (16 * 1.5**level)[:, None], 0
            cell, share = scaled.floor().long(), scaled - scaled.floor()
            for right, down in ((0, 0), (0, 1), (1, 0), (1, 1)):
                slot = ((cell[..., 0] + right) ^ ((cell[..., 1] + down) * 2654435761)) & 32767
                weight = (1 - right - share[..., 0]).abs() * (1 - down - share[..., 1]).abs()
                features = features + self.table[slot + level * 32768] * weight[..., None]
            return self.head(features.flatten(1))

    def convolutions() -> Any:
        return nn.Sequential(nn.Conv2d(8, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 8, 3, padding=1))

    torch.manual_seed(0)
    make, *shapes = {
        "mlp-14": (lambda: mlp(*[64] * 6, 16), (1 << 14, 64), (1 << 14, 16)),
        "mlp-18": (lambda: mlp(*[64] * 6, 16), (1 << 18, 64), (1 << 18, 16)),
        "grid": (HashGrid, (1 << 18, 2), (1 << 18, 3)),
        "convolutions": (convolutions, (4, 8, 128, 128), (4, 8, 128, 128)),
    }[name]
    model = make().cuda()

    def loss(x: Any, y: Any) -> Any:
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            return nn.functional.mse_loss(model(x).float(), y)

    return model, loss, *(torch.rand(shape, device="cuda") for shape in shapes)


def frames(name: str, way: str) -> NamedFigures:
    """As `networks.rounds` gives them. `way` is "ours", or "compiled" for `torch.compile` as a CUDA graph."""
    import torch

    def eager_step(x: Any, y: Any, function: Any = None) -> Any:
        optimizer.zero_grad()
        (value := (function or loss)(x, y)).backward()
        optimizer.step()
        return value.detach()

    model, loss, *batch = build(name)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    wanted = [eager_step(*batch) for _ in range(STEPS + 3)][-1].item()
    model, loss, *batch = build(name)
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=True)
    with open_bridge() as bridge:
        (x, y), memory = map(bridge.array, batch), bridge.zeros(WORDS + 4, "i4")
        counter, out = memory[:WORDS], memory[WORDS : WORDS + 1].view("f4").reshape(())
        step = gpu.torch.compile_training(bridge, loss, optimizer, x, y) if way == "ours" else None
        with bridge.record() as work:
            if step:
                work.run(step, x, y, out=out)
            work.dispatch(bridge.shader(KERNELS / "add_two.comp"), 1, push=(counter, WORDS))
        if not step:
            with bridge.on_cuda(x, y, out):
                *tensors, result = map(torch.from_dlpack, (x, y, out))
            compiled = torch.compile(loss, dynamic=False)
            with torch.cuda.stream(torch.cuda.Stream()):
                for _ in range(3):
                    eager_step(*batch, compiled)
            torch.cuda.synchronize()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                result.copy_(eager_step(*tensors, compiled))
        if step:
            alone, mebibytes = networks.by_itself(bridge, step, STEPS, x, y, out=out), networks.mebibytes_of(step)
        else:
            state = (each for own in optimizer.state.values() for each in own.values())
            alone = networks.replayed(graph, STEPS)
            mebibytes = networks.mebibytes_beside(graph, [*model.parameters(), *state])
        for _ in range(3):
            work.submit().wait()
        for sample in count(1):
            with Stopwatch() as watch:
                for _ in range(STEPS):
                    if not step:
                        with bridge.on_cuda(x, y, out):
                            graph.replay()
                    last = work.submit()
                last.wait()
            expect(counter.numpy(), 2 * (3 + sample * STEPS))
            # Later samples have trained for longer, so their loss can only be held to a bound.
            np.testing.assert_allclose(max(out.numpy(), wanted) if sample > 1 else out.numpy(), wanted, rtol=0.05)
            yield {"frame": watch.microseconds / STEPS, "alone": alone(), "memory": mebibytes}
