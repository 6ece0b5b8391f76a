"""Runs networks, and compares their results with eager PyTorch's."""

import torch

import gpu
from tests.interop.helpers import recorded, run
from tests.networks import models

TOLERANCES = {"float32": 2e-3, "float16": 1e-2, "bfloat16": 4e-2}
"""Of an output's largest value. PyTorch lets float32 convolutions round to TensorFloat-32."""


def infer(bridge, net, inputs, **options):
    outputs = [bridge.empty(*spec) for spec in net.outputs_for(*inputs)]
    work = recorded(bridge, "run", net, *map(bridge.array, inputs), out=outputs, **options)
    work.submit()  # on the stream this captures a graph, which the next submit replays
    for output in outputs:
        run(bridge, "fill", output, 0)
    work.submit()
    return [gpu.torch.tensor(each) for each in outputs], work.explain(None)


def assert_like_eager(results, model, inputs, dtype="float32"):
    for result, wanted in zip(results, models.eager(model, inputs), strict=True):
        tolerance = TOLERANCES[dtype] * wanted.nan_to_num(0, 0, 0).abs().max().item() * wanted.is_floating_point()
        torch.testing.assert_close(result.to(wanted.device), wanted, rtol=0, atol=tolerance, equal_nan=True)


def check(bridge, net, model, *inputs, dtype="float32"):
    assert_like_eager(infer(bridge, net, inputs)[0], model, inputs, dtype)
