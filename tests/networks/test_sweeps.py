"""Training steps whose narrow layers share kernels, against eager PyTorch."""

import copy

import pytest

import gpu
from gpu.testing import CheckedBridge
from tests.interop.helpers import recorded

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F

from tests.networks import models
from tests.networks.running import train, train_eagerly

pytestmark = pytest.mark.routes("cpu", "nvx")


def branches(model, x, y):
    """A residual sum, a layer that is used twice, a gate of one column, and a hidden value in the loss."""
    hidden = model[0](x).sin()
    hidden = hidden + model[2](model[2](hidden).sigmoid())
    return F.mse_loss(model[4](hidden * model[4](hidden)[:, :1]), y) + hidden.abs().mean()


def across_rows(model, x, y):
    """The mean must be complete before the layer after it can start."""
    hidden = model[:3](x)
    return F.mse_loss(model[3:](hidden - hidden.mean(0)), y)


def squares(model, x, y):
    return F.mse_loss(model(x).float(), y)


CASES = {
    "odd widths": (lambda: models.mlp(5, 23, 1, 17, 3, activation=nn.ELU), (77,), squares, torch.float32),
    "pictures": (lambda: models.mlp(2, 32, 8, 4, activation=nn.SiLU), (3, 5, 7), squares, torch.float32),
    "classes": (
        lambda: models.mlp(9, 20, 20, 20, 6, activation=nn.GELU),
        (50,),
        lambda model, x, y: F.cross_entropy(model(x), y.softmax(1)),
        torch.float32,
    ),
    "branches": (lambda: models.mlp(3, 12, 12, 2), (40,), branches, torch.float32),
    "across rows": (lambda: models.mlp(4, 16, 16, 16, 2, activation=nn.Tanh), (33,), across_rows, torch.float32),
    "deeper than one": (lambda: models.mlp(*[8] * 9, activation=nn.Tanh), (20,), squares, torch.float32),
    "bfloat16": (lambda: models.mlp(39, 64, 64, 3), (1100,), squares, torch.bfloat16),
    "float16": (lambda: models.mlp(32, 64, 48, 16, activation=nn.LeakyReLU), (300,), squares, torch.float16),
}


def prepared(name, where):
    """A loss with its optimizer, the same for a copy of the model, and a batch."""
    make, rows, measure, dtype = CASES[name]
    torch.manual_seed(0)
    model = make().to(where).train()
    layers = [each for each in model if isinstance(each, nn.Linear)]
    batch = [torch.randn(*rows, width, device=where) for width in (layers[0].in_features, layers[-1].out_features)]

    def subject(model):
        def loss(x, y):
            with torch.autocast(where, torch.float16 if dtype == torch.float32 else dtype, dtype != torch.float32):
                return measure(model, x, y)

        return loss, torch.optim.SGD(model.parameters(), 0.5)

    return subject(model), subject(copy.deepcopy(model)), batch, 1e-4 if dtype == torch.float32 else 5e-3


def recording(bridge, step, batch):
    return recorded(bridge, "run", step, *map(bridge.array, batch), out=bridge.empty((), "f4"))


@pytest.mark.parametrize("name", CASES)
def test_steps_follow_eager(bridge, lowered, where, name):
    ours, theirs, batch, tolerance = prepared(name, where)
    losses = train(bridge, step := lowered(*ours, *batch), batch, 5)
    assert losses == pytest.approx(train_eagerly(*theirs, batch, 5), rel=tolerance)
    assert losses[0] - losses[-1] > 2 * tolerance * losses[0]  # or the gradients would not show
    assert "narrow products" in recording(bridge, step, batch).explain(None)


def test_a_deeper_network_takes_no_more_barriers(bridge, lowered, where):
    def barriers(depth):
        model, batch = models.mlp(*[16] * depth).to(where), [torch.randn(32, 16, device=where)] * 2
        step = lowered(lambda x, y: squares(model, x, y), torch.optim.Adam(model.parameters()), *batch)
        work = recording(bridge, step, batch)
        assert f"launch {2 * depth - 3} narrow products" in work.explain(None)
        return sum(sum(segment.barriers) for segment in work._runner.segments)

    assert barriers(7) <= barriers(3) + 1 <= 8


@pytest.mark.routes("cpu")
@pytest.mark.parametrize("name", ["odd widths", "bfloat16"])
def test_under_the_sanitizer(device, tmp_path, name):
    pytest.importorskip("triton")
    ours, theirs, batch, tolerance = prepared(name, "cpu")
    gpu.torch.export_training(tmp_path / "step.vkn", *ours, *batch, targets=["sm_80"])
    with CheckedBridge(device, sanitize=True) as bridge:
        losses = train(bridge, bridge.network(tmp_path / "step.vkn"), batch, 2)
    assert losses == pytest.approx(train_eagerly(*theirs, batch, 2), rel=tolerance)
