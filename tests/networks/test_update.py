"""`Network.update` brings a model's new weights whole, or refuses them."""

import copy

import pytest

import gpu

pytest.importorskip("torch")

import torch
from torch import nn

from tests.networks import models
from tests.networks.running import check

pytestmark = pytest.mark.routes("cpu")
X = torch.linspace(-1, 1, 8).view(2, 4)


def refused(net, given, words):
    with pytest.raises(gpu.ArgumentError, match=words):
        net.update(given)


def test_an_extra_weight(bridge, torch):
    net = gpu.torch.compile(bridge, nn.Linear(4, 4, bias=False).eval(), X)
    for given in (nn.Linear(4, 4), nn.Linear(4, 4).state_dict()):
        refused(net, given, r"has weights that Linear lacks \(bias\)")


def test_state_that_the_network_does_not_read_is_taken(bridge, torch):
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5), nn.BatchNorm1d(4))
    net = gpu.torch.compile(bridge, model.eval(), X)
    model.train()(X)
    model.steps, model[1].p, model[2].momentum = 1, 0.1, 0.5
    for given in (model, model.state_dict()):
        net.update(given)
    check(bridge, net, model.eval(), X)


@pytest.mark.routes("cpu", "nvx")
def test_a_value_that_the_type_cannot_hold(bridge, torch, where):
    net = gpu.torch.compile(bridge, nn.Linear(4, 1, bias=False).half().to(where).eval(), X.half())
    for dtype in (torch.float32, torch.bfloat16):
        refused(net, {"weight": torch.full((1, 4), 1e6, dtype=dtype, device=where)}, "a new value is beyond 65504")
    net.update({"weight": torch.tensor([[-torch.inf, 65504, 0, 1e-30]], device=where)})


class Scaled(nn.Module):
    def __init__(self, scale=2.0, activation=torch.relu):
        super().__init__()
        self.layer, self.scale, self.activation = nn.Linear(4, 4), scale, activation

    def forward(self, x):
        return self.activation(self.layer(x)) * self.gain()

    def gain(self):
        return self.scale


def test_a_model_that_differs_in_more_than_its_tensors(bridge, torch):
    net = gpu.torch.compile(bridge, Scaled().eval(), X)
    refused(net, Scaled(3.0), "scale is 3.0, and was 2.0")
    refused(net, Scaled(activation=torch.tanh), "activation is 'tanh', and was 'relu'")
    net = gpu.torch.compile(bridge, models.mlp(4, 4, 4, activation=lambda: nn.LeakyReLU(0.1)), X)
    refused(net, models.mlp(4, 4, 4), "1.forward is ReLU.forward, and was LeakyReLU.forward")
    refused(net, models.mlp(4, 4, 4, activation=nn.LeakyReLU), "1.negative_slope is 0.01, and was 0.1")
    refused(net, models.mlp(4, 4, 4, activation=lambda: nn.LeakyReLU(0.1)).append(nn.Tanh()), "3.forward .* missing")


def test_a_number_that_a_function_reads(bridge, torch):
    def scaled(x):
        return model(x) * scale

    model, scale = nn.Linear(4, 4).eval(), 2
    net = gpu.torch.compile(bridge, scaled, X)
    scale = 3
    refused(net, scaled, "the function's scale is 3, and was 2")


def test_a_cache_of_the_weights_must_come_along(bridge, torch):
    class Caching(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.cache = nn.Linear(4, 4), None

        def forward(self, x):
            if self.cache is None:
                self.cache = self.layer.weight.detach().softmax(0)
            return x @ self.cache

    warm, other = Caching().eval(), Caching().eval()
    warm(X)
    net = gpu.torch.compile(bridge, warm, X)
    for given in (other, other.state_dict()):
        refused(net, given, r"lacks \(cache\)")
    other(X)
    net.update(other)
    check(bridge, net, other, X)


def test_the_names_of_a_compiled_model(bridge, torch):
    model, other = torch.compile(models.mlp(4, 4, 4)), models.mlp(4, 4, 4)
    net = gpu.torch.compile(bridge, model, X)
    net.update(torch.compile(other).state_dict())
    check(bridge, net, other, X)
    net.update(model)
    check(bridge, net, model._orig_mod, X)


def test_a_tied_weight(bridge, torch):
    model = models.mlp(4, 4, 4)
    apart = copy.deepcopy(model)
    model[2].weight = model[0].weight
    net = gpu.torch.compile(bridge, model, X)
    for left_out in ("0.weight", "2.weight", None):
        nn.init.normal_(model[0].weight)
        net.update({name: value.clone() for name, value in model.state_dict().items() if name != left_out})
        check(bridge, net, model, X)
    refused(net, apart, "0.weight and 2.weight are one tensor in Sequential, and their new values differ")
