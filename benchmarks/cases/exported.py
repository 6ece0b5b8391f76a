"""The three convolutions as an export to C."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import gpu

from ..engine import Commands, Export
from . import Figures, NamedFigures, Stopwatch, networks, open_bridge, portable

RUNS = 200


def figures(way: str) -> Figures:
    """Microseconds for a run from "c" or "python", for "recording" one, or for the "floor" of that.

    The first two submit each run by itself. With "c inline" and "python inline", all the runs are recorded one by one
    into a command buffer of the engine's.
    """
    with open_bridge(cuda=False) as bridge:
        _export(bridge, "tuned")
        x, wanted = bridge.array(np.load("x.npy")), np.load("wanted.npy")
        y = bridge.array(wanted)
        with bridge.record() as work:
            work.run(net := bridge.network("net.vkn"), x, out=y)
        arguments = {"x": x, "output": y}
        with Export(Path("net").absolute(), bridge.device).create() as made:
            while True:
                y.write(np.zeros_like(wanted))
                bridge.synchronize()
                if way == "python":
                    with Stopwatch() as watch:
                        [work.submit() for _ in range(RUNS)][-1].wait()
                    seconds = watch.seconds
                elif way == "python inline":
                    seconds = _inline(bridge, Commands(made), net, x, y)
                elif way == "c inline":
                    commands = Commands(made)
                    for _ in range(RUNS):
                        made.record(commands, **arguments)
                    seconds = commands.submit()
                elif way in ("recording", "floor"):
                    made.run(**arguments)
                    seconds = made.time_recording(RUNS, way == "floor", **arguments)
                else:
                    seconds = made.run(RUNS, **arguments)
                np.testing.assert_array_equal(y.numpy(), wanted)
                yield seconds * 1e6 / RUNS


def _inline(bridge: gpu.Bridge, commands: Commands, net: gpu.Network, x: gpu.Buffer, y: gpu.Buffer) -> float:
    with bridge.on_vulkan(x, y) as handoff:
        handoff.acquire(commands.handle)
        for _ in range(RUNS):
            with handoff.record(commands.handle) as work:
                work.run(net, x, out=y)
        handoff.release(commands.handle)
        seconds = commands.submit(1, handoff.waits, handoff.signals)
        handoff.submitted()
    return seconds


def first_result(way: str) -> NamedFigures:
    """Milliseconds from "create" to the first result, and the MiB of GPU "memory" that it takes.

    `way` is as `portable.alone` takes it. Each sample is a new process, in which the driver has no cache of what it
    has compiled.
    """
    with open_bridge(cuda=False) as bridge:
        command = [sys.executable, "-m", __name__, json.dumps(_export(bridge, way))]
    without_caches = os.environ | {"CUDA_CACHE_DISABLE": "1", "__GL_SHADER_DISK_CACHE": "0"}
    while True:
        yield json.loads(subprocess.check_output(command, env=without_caches))


def _export(bridge: gpu.Bridge, way: str) -> dict[str, int]:
    """Write the network, its C, an input and Python's result to the current folder. Returns the sizes that C takes."""
    import torch

    torch.set_grad_enabled(False)
    model, example = networks.build("convolutions", "cpu")
    if way == "tuned":
        gpu.torch.compile(bridge, model.cuda(), example.cuda()).save("net.vkn")
    else:
        portable.export("convolutions", way)
    gpu.export_c("net.vkn", "net")
    net, x = bridge.network("net.vkn"), bridge.array(example)
    y = bridge.empty(*net.outputs[0])
    with bridge.record() as work:
        work.run(net, x, out=y)
    work.submit()
    np.testing.assert_allclose(y.numpy(), model.cuda()(example.cuda()).cpu().numpy(), atol=0.002)
    np.save("x.npy", x.numpy())
    np.save("wanted.npy", y.numpy())
    return {} if way == "tuned" else {"height": 360, "width": 640}


def _child(sizes: dict[str, int]) -> None:
    with open_bridge(cuda=False) as bridge:
        wanted = np.load("wanted.npy")
        x, y = bridge.array(np.load("x.npy")), bridge.array(np.zeros_like(wanted))
        made = Export(Path("net").absolute(), bridge.device)
        bridge.synchronize()
        before = networks.used_memory()
        with Stopwatch() as watch:
            made.create().run(x=x, output=y, **sizes)
        with made:
            print(json.dumps({"create": watch.milliseconds, "memory": networks.used_memory() - before}))
        np.testing.assert_array_equal(y.numpy(), wanted)


if __name__ == "__main__":
    _child(json.loads(sys.argv[1]))
