"""The networks as they are shipped: lowered with no GPU, untuned, and for any batch or resolution."""

from __future__ import annotations

import numpy as np

import gpu

from . import Figures, expect, networks, open_bridge

_BATCH, _RESOLUTION = {0: "batch"}, {1: "height", 2: "width"}
FREE_AXES = {
    "policy": _BATCH,
    "shading": _BATCH,
    "convolutions": _RESOLUTION,
    "unet": _RESOLUTION,
    "upscaler": _RESOLUTION,
    "resnet-1": _RESOLUTION,
    "resnet-64": _BATCH,
}


def export(name: str, target: str) -> None:
    """Write net.vkn to the current folder."""
    model, example = networks.build(name, "cpu")
    gpu.torch.export("net.vkn", model, example, dynamic_shapes=[FREE_AXES[name]], targets=[target])


def alone(name: str, way: str) -> Figures:
    """Microseconds a run. `way` is a target such as "sm_80", or "tuned" for this card and this one size."""
    import torch

    torch.set_grad_enabled(False)
    model, example = networks.build(name, "cpu")
    with open_bridge(cuda=False) as bridge:
        x, wanted = bridge.array(example), model.cuda()(example.cuda()).cpu().numpy()
        if way == "tuned":
            net = gpu.torch.compile(bridge, model, x)
        else:
            export(name, way)
            net = bridge.network("net.vkn")
        expect(net.route, bridge.route)
        y = bridge.empty(*net.outputs_for(x)[0])
        timer = networks.by_itself(bridge, net, networks.runs_of(name), x, out=y)
        while True:
            y.write(np.zeros_like(wanted))
            bridge.synchronize()
            microseconds = timer()
            np.testing.assert_allclose(y.numpy(), wanted, rtol=0, atol=0.01 * np.abs(wanted).max())
            yield microseconds
