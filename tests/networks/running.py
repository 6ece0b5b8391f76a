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


def train(bridge, step, batch, count, **options):
    """The loss of each step."""
    outputs = [bridge.empty(*spec) for spec in step.outputs]
    work = recorded(bridge, "run", step, *map(bridge.array, batch), out=outputs, **options)
    return [work.submit() and outputs[0].numpy().item() for _ in range(count)]


def train_eagerly(loss, optimizer, batch, count, clip_norm=None):
    losses = []
    for _ in range(count):
        optimizer.zero_grad()
        losses.append(value := loss(*batch))
        value.backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_([x for group in optimizer.param_groups for x in group["params"]], clip_norm)
        optimizer.step()
    return [each.item() for each in losses]
