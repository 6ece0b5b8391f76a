"""The three convolutions as an export to C."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import gpu

from ..engine import Export
from . import Figures, NamedFigures, Stopwatch, networks, open_bridge

RUNS = 200


def figures(way: str) -> Figures:
    """Microseconds for a run from "c" or "python", for "recording" one, or for the "floor" of that.

    A way such as "sm_80" is from C too, of an untuned `gpu.torch.export` for that target and any size.
    """
    with open_bridge(cuda=False) as bridge:
        sizes = _export(bridge, way)
        x, wanted = bridge.array(np.load("x.npy")), np.load("wanted.npy")
        y = bridge.array(wanted)
        with bridge.record() as work:
            work.run(bridge.network("net.vkn"), x, out=y)
        arguments = {"x": x, "output": y} | sizes
        with Export(Path("net").absolute(), bridge.device).create() as made:
            while True:
                y.write(np.zeros_like(wanted))
                bridge.synchronize()
                if way == "python":
                    with Stopwatch() as watch:
                        [work.submit() for _ in range(RUNS)][-1].wait()
                    seconds = watch.seconds
                elif way in ("recording", "floor"):
                    made.run(**arguments)
                    seconds = made.time_recording(RUNS, way == "floor", **arguments)
                else:
                    seconds = made.run(RUNS, **arguments)
                np.testing.assert_array_equal(y.numpy(), wanted)
                yield seconds * 1e6 / RUNS


def first_result(way: str) -> NamedFigures:
    """Milliseconds from "create" to the first result, and the MiB of GPU "memory" that it takes.

    Each sample is a new process, in which the driver has no cache of what it has compiled.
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
    model, example = networks.build("convolutions")
    if is_portable := way.startswith("sm_"):
        gpu.torch.export("net.vkn", model, example, dynamic_shapes=[{1: "height", 2: "width"}], targets=[way])
    else:
        gpu.torch.compile(bridge, model, example).save("net.vkn")
    gpu.export_c("net.vkn", "net")
    net, x = bridge.network("net.vkn"), bridge.array(example.cpu().numpy())
    y = bridge.empty(*net.outputs[0])
    with bridge.record() as work:
        work.run(net, x, out=y)
    work.submit()
    np.testing.assert_allclose(y.numpy(), model(example).cpu().numpy(), atol=0.002)
    np.save("x.npy", x.numpy())
    np.save("wanted.npy", y.numpy())
    return {"height": 360, "width": 640} if is_portable else {}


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
