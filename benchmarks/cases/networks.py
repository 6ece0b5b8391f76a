"""A network and one shader, in microseconds a round; and a network's first result in a new process."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from itertools import count, pairwise
from typing import Any, TypeAlias

import numpy as np

import gpu
from gpu.interop.networks._network import lowered_code

from . import KERNELS, WORDS, Figures, NamedFigures, Stopwatch, expect, open_bridge

Timer: TypeAlias = Callable[[], float]
"""Gives the microseconds of one run."""

ROUNDS = {"policy": 500, "upscaler": 30, "resnet-64": 30}
"""In a sample, where not 100. Each sample starts with one switch between the APIs, which must not count for much."""
RUNS = 200
"""Of a network by itself, in one submit."""


def build(name: str, device: str = "cuda") -> tuple[Any, Any]:
    """A float16 model and an input. Pictures have their channels last, which is PyTorch's fastest layout too."""
    import torch
    from torch import nn

    def stack(layer: Callable[[int, int], Any], *widths: int) -> Any:
        return nn.Sequential(*(each for pair in pairwise(widths) for each in (layer(*pair), nn.ReLU())))

    def convolutions(*widths: int) -> Any:
        return stack(lambda *pair: nn.Conv2d(*pair, 3, padding=1), *widths)

    def resnet() -> Any:
        import torchvision

        return torchvision.models.resnet18()

    def upscaler() -> Any:
        pairs = pairwise((3, *[64] * 9, 12))
        layers = [each for pair in pairs for each in (nn.Conv2d(*pair, 3, padding=1), nn.PReLU(pair[1]))]
        return nn.Sequential(*layers[:-1], nn.PixelShuffle(2))

    class UNet(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.top, self.up = convolutions(8, 32), convolutions(96, 4)
            bigger = nn.Upsample(scale_factor=2, mode="bilinear")
            self.down = nn.Sequential(nn.MaxPool2d(2), convolutions(32, 64), nn.GroupNorm(8, 64), bigger)

        def forward(self, x: Any) -> Any:
            top = self.top(x)
            return self.up(torch.cat([top, self.down(top)], 1))

    class OnPictures(nn.Sequential):
        def forward(self, x: Any) -> Any:
            y = super().forward(x.permute(0, 3, 1, 2))
            return y.permute(0, 2, 3, 1) if y.dim() == 4 else y

    make, shape = {
        "policy": (lambda: stack(nn.Linear, 64, 256, 256, 16), (256, 64)),
        "shading": (lambda: stack(nn.Linear, 32, 64, 64, 16), (512 * 512, 32)),
        "convolutions": (lambda: convolutions(16, 32, 32, 16), (1, 360, 640, 16)),
        "unet": (UNet, (1, 360, 640, 8)),
        "upscaler": (upscaler, (1, 540, 960, 3)),
        "resnet-1": (resnet, (1, 224, 224, 3)),
        "resnet-64": (resnet, (64, 224, 224, 3)),
    }[name]
    torch.manual_seed(0)
    model = make().eval().to(device, torch.half, memory_format=torch.channels_last)

    return OnPictures(model).eval() if len(shape) == 4 else model, torch.rand(shape, device=device, dtype=torch.half)


def rounds(name: str, way: str) -> NamedFigures:
    """Microseconds for a "frame" with the shader and for the network "alone", and the network's MiB of "memory".

    `way` is "ours", or PyTorch's as a CUDA graph in `on_cuda`: "eager", or a mode of `torch.compile`.
    """
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = way != "ours"
    model, example = build(name)
    wanted, repeats = model(example), ROUNDS.get(name, 100)
    with open_bridge() as bridge:
        # The shader counts in the buffer that holds the result, so it must follow the network as a reader would.
        x, memory = bridge.array(example), bridge.zeros(4 * WORDS + wanted.nbytes, "u1")
        counter, y = memory[: 4 * WORDS].view("i4"), memory[4 * WORDS :].view("f2").reshape(tuple(wanted.shape))
        add_two = bridge.shader(KERNELS / "add_two.comp")
        net = gpu.torch.compile(bridge, model, x) if way == "ours" else None
        with bridge.record() as work:
            if net:
                work.run(net, x, out=y)
            work.dispatch(add_two, 1, push=(counter, WORDS))
        graph = None if net else captured(bridge, model, x, y, way)
        alone = by_itself(bridge, net, runs_of(name), x, out=y) if net else replayed(graph, runs_of(name))
        mebibytes = mebibytes_of(net) if net else mebibytes_beside(graph, model.parameters())
        for sample in count(1):
            y.write(torch.zeros_like(wanted))
            bridge.synchronize()
            with Stopwatch() as watch:
                for _ in range(repeats):
                    if graph:
                        with bridge.on_cuda(x, y):
                            graph.replay()
                    last = work.submit()
                last.wait()
            expect(counter.numpy(), 2 * sample * repeats)
            torch.testing.assert_close(gpu.torch.tensor(y), wanted, rtol=0, atol=0.01 * wanted.abs().max().item())
            yield {"frame": watch.microseconds / repeats, "alone": alone(), "memory": mebibytes}


def runs_of(name: str) -> int:
    return min(2 * ROUNDS.get(name, 100), RUNS)


def by_itself(bridge: gpu.Bridge, net: gpu.Network, runs: int, *inputs: gpu.Buffer, out: gpu.Buffer) -> Timer:
    with bridge.record() as work:
        for _ in range(runs):
            work.run(net, *inputs, out=out)
    return _timer(lambda: work.submit().wait(), runs)


def replayed(graph: Any, runs: int) -> Timer:
    import torch

    return _timer(lambda: ([graph.replay() for _ in range(runs)], torch.cuda.synchronize()), runs)


def _timer(run_all: Callable[[], object], runs: int) -> Timer:
    def microseconds() -> float:
        with Stopwatch() as watch:
            run_all()
        return watch.microseconds / runs

    return microseconds


def mebibytes_of(net: gpu.Network) -> float:
    """Its weights, its state and its intermediates."""
    return sum(lowered_code(net).memory_sizes({})[:2]) / 2**20


def mebibytes_beside(graph: Any, weights: Iterable[Any]) -> float:
    """The same for a CUDA graph, whose intermediates are in a pool of its own."""
    import torch

    pool = (each["total_size"] for each in torch.cuda.memory_snapshot() if each["segment_pool_id"] == graph.pool())
    return float(sum(pool) + sum(each.nbytes for each in weights)) / 2**20


def resized(name: str, way: str) -> Figures:
    """Microseconds a run at 640×360 for a network that is "fixed" to that size, or "free" and compiled at 960×540.

    "recording" gives the milliseconds from a size that the free one has never seen to its submit.
    """
    import torch

    torch.set_grad_enabled(False)
    model, example = build(name)
    larger = example.new_empty(1, 540, 960, example.shape[3])
    with open_bridge() as bridge:
        if way == "fixed":
            net = gpu.torch.compile(bridge, model, example)
        else:
            net = gpu.torch.compile(bridge, model, larger, dynamic_shapes=[{1: "height", 2: "width"}])
        expect(net.route, bridge.route)
        for sample in count(1):
            given = (
                torch.rand_like(larger[:, : 360 + 8 * sample, : 640 + 14 * sample]) if way == "recording" else example
            )
            x, repeats = bridge.array(given), 1 if way == "recording" else 100
            bridge.synchronize()
            with Stopwatch() as recording:
                y = bridge.empty(*net.outputs_for(x)[0])
                with bridge.record() as work:
                    work.run(net, x, out=y)
                last = work.submit()
            last.wait()
            with Stopwatch() as running:
                for _ in range(repeats):
                    last = work.submit()
                last.wait()
            wanted = model(given)
            torch.testing.assert_close(gpu.torch.tensor(y), wanted, rtol=0, atol=0.01 * wanted.abs().max().item())
            yield recording.milliseconds if way == "recording" else running.microseconds / repeats


def captured(bridge: gpu.Bridge, model: Callable[..., Any], x: gpu.Buffer, y: gpu.Buffer, way: str) -> Any:
    import torch

    def step(x: Any, y: Any) -> None:
        y.copy_(model(x))

    run = step if way == "eager" else torch.compile(step, fullgraph=True, dynamic=False, mode=way)
    with bridge.on_cuda(x, y):
        tensors = torch.from_dlpack(x), torch.from_dlpack(y)
        for _ in range(3):
            run(*tensors)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        run(*tensors)
    graph.kept = tensors, run
    return graph


def first_result(way: str) -> NamedFigures:
    """Seconds from the "start" of a process to the convolutions' result, and the MiB of GPU "memory" that it holds.

    `way` is "saved", "compiled" for `gpu.torch.compile` with a warm cache, or "eager" for the model as it is.
    """
    _start("prepare")
    while True:
        yield _start(way)


def _start(way: str) -> dict[str, float]:
    before, began = used_memory(), time.perf_counter()
    command = [sys.executable, "-m", __name__, way]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        child.stdout.readline()
        figures = {"start": time.perf_counter() - began, "memory": used_memory() - before}
    expect(child.returncode, 0)
    return figures


def used_memory() -> float:
    """Of the whole card, since a container cannot see what each process has."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(float, subprocess.check_output(query).split()))


def _child(way: str) -> None:
    with open_bridge(cuda=way != "saved") as bridge:
        x, y = (bridge.array(np.full((1, 360, 640, 16), 0.5, "f2")) for _ in range(2))
        with bridge.record() as work:
            if way == "saved":
                work.run(bridge.network("saved.vkn"), x, out=y)
            elif way == "eager":
                import torch

                model, _ = build("convolutions")
                work.call(lambda x, y: torch.from_dlpack(y).copy_(model(torch.from_dlpack(x)).detach()), x, y)
            else:
                model, _ = build("convolutions")
                work.run(net := gpu.torch.compile(bridge, model, x), x, out=y)
        work.submit()
        result = y.numpy()
        print(flush=True)
        sys.stdin.read()
        if way == "prepare":
            net.save("saved.vkn")
            np.save("wanted.npy", model(gpu.torch.tensor(x)).detach().cpu().numpy())
        np.testing.assert_allclose(result, np.load("wanted.npy"), atol=0.002)
        expect("torch" in sys.modules, way != "saved")


if __name__ == "__main__":
    _child(sys.argv[1])
