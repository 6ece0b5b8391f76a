"""The three convolutions as an export to C."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np

import gpu

from ..engine import Export
from . import Figures, Stopwatch, networks, open_bridge

RUNS = 200


def figures(way: str) -> Figures:
    """Microseconds for a run from "c" or "python", for "recording" one, or for the "floor" of that.

    "create" gives the milliseconds from that call to the first result. A way that starts with a target, as in "sm_80"
    or "sm_80 create", is an untuned `gpu.torch.export` for that target and any size.
    """
    import torch

    torch.set_grad_enabled(False)
    model, example = networks.build("convolutions")
    with open_bridge(cuda=False) as bridge, tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "net.vkn")
        if way.startswith("sm_"):
            gpu.torch.export(saved, model, example, dynamic_shapes=[{1: "height", 2: "width"}], targets=[way[:5]])
        else:
            gpu.torch.compile(bridge, model, example).save(saved)
        net, x = bridge.network(saved), bridge.array(example.cpu().numpy())
        y = bridge.empty(*net.outputs[0])
        with bridge.record() as work:
            work.run(net, x, out=y)
        work.submit()
        wanted = y.numpy()
        np.testing.assert_allclose(wanted, model(example).cpu().numpy(), atol=0.002)
        gpu.export_c(saved, saved.with_suffix(""))
        made = Export(saved.with_suffix(""), bridge.device)
        arguments = {"x": x, "output": y} | ({"height": 360, "width": 640} if way.startswith("sm_") else {})
        while True:
            y.write(np.zeros_like(wanted))
            bridge.synchronize()
            with Stopwatch() as starting:
                made.create().run(**arguments)
            with made:
                if way == "python":
                    with Stopwatch() as watch:
                        [work.submit() for _ in range(RUNS)][-1].wait()
                    seconds = watch.seconds
                elif way in ("recording", "floor"):
                    seconds = made.time_recording(RUNS, way == "floor", **arguments)
                else:
                    seconds = made.run(RUNS, **arguments)
            np.testing.assert_array_equal(y.numpy(), wanted)
            yield starting.milliseconds if way.endswith("create") else seconds * 1e6 / RUNS
