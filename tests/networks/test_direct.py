"""Products whose factors go straight into registers, against eager PyTorch."""

import pytest

import gpu
from gpu.networks import _file
from gpu.testing import CheckedBridge

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
from torch import nn
from torch.nn import functional as F

from tests.networks import models
from tests.networks.running import check, infer

pytestmark = pytest.mark.routes("cpu", "nvx")


@pytest.fixture
def exported(tmp_path, monkeypatch):
    """Lowers for a GPU so small that little pictures fill it. Gives the file, and its products' kernels by name."""
    monkeypatch.setattr("gpu.torch._shipping._MULTIPROCESSORS", 1)

    def export(model, *inputs, target="sm_80", **options):
        gpu.torch.export(path := tmp_path / "net.vkn", model, *inputs, targets=[target], **options)
        (code,), _ = _file.load(path)
        return path, [code.kernels[each.kernel].name for each in code.launches if b"mma" in each.kernel.ptx]

    return export


def convolutions(dtype):
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(8, 40, 3, padding=1),
        nn.Conv2d(8, 3, (5, 2), padding=(3, 0), dilation=(1, 3), bias=False),
        nn.Conv2d(8, 16, (3, 1), stride=(2, 1), dilation=2),
        nn.Sequential(nn.Conv2d(8, 24, 3, stride=(1, 2)), nn.PReLU(24), nn.Conv2d(24, 5, 1), nn.Sigmoid()),
    ]
    layers, residual = nn.ModuleList(layers).to(dtype).eval(), nn.Conv2d(8, 8, 3, padding=1).to(dtype).eval()
    return lambda x: (*(layer(x) for layer in layers), (residual(x) + x).relu())


@pytest.mark.parametrize(("target", "dtype"), [("sm_80", "bfloat16"), ("sm_75", "float16")])
def test_convolutions_in_bands(bridge, exported, target, dtype):
    model, x = convolutions(getattr(torch, dtype)), torch.randn(2, 8, 19, 29, dtype=getattr(torch, dtype))
    path, names = exported(model, x, target=target)
    assert names == ["bands"] * 5
    check(bridge, bridge.network(path), model, x, dtype=dtype)


def test_turing_with_a_layer_whose_padding_shares_registers_with_its_sums(bridge, exported):
    """Both start as zeros, so the compiler gives them the same registers."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(8, 2, 3), nn.ReLU6(), nn.Conv2d(2, 27, 1)).half().eval()
    path, names = exported(model, x := torch.randn(3, 8, 20, 42).half(), target="sm_75")
    assert names == ["bands"]
    check(bridge, bridge.network(path), model, x, dtype="float16")


def test_bands_of_a_size_that_changes(bridge, exported):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 16, 3, padding=1)).half().eval()
    path, names = exported(model, torch.randn(1, 16, 32, 32).half(), dynamic_shapes=[{2: "height", 3: "width"}])
    assert names == ["bands"] * 2
    for size in ((2, 3), (8, 64), (21, 13)):
        check(bridge, bridge.network(path), model, torch.randn(1, 16, *size).half(), dtype="float16")


@pytest.mark.parametrize("widths", [(32, 64, 64, 16), (3, 20, 100, 1)])
def test_weights_that_stay_in_registers(bridge, exported, widths):
    torch.manual_seed(0)
    layers = models.mlp(*widths).half()

    def model(x, gain):
        return layers(x) * gain

    path, names = exported(model, torch.randn(600, widths[0]).half(), torch.randn(600, 1).half())
    assert names == ["resident"]
    x = torch.randn(600, widths[0]).half()
    check(bridge, bridge.network(path), model, x, torch.randn(600, 1).half(), dtype="float16")


def test_an_infinity_stays_in_its_own_pixels(bridge, exported):
    """The filter's columns of 24 are padded to 32, and what fills them must not reach the sums."""
    weight, x = torch.ones(16, 8, 3, 3).half(), torch.ones(1, 8, 16, 16).half()
    x[0, :, 7, 7] = torch.inf
    path, names = exported(lambda x: F.conv2d(x, weight, padding=1), x)
    assert names == ["bands"]
    (result,), _ = infer(bridge, bridge.network(path), [x])
    assert torch.equal(result.cpu(), F.conv2d(x.float(), weight.float(), padding=1).half())


@pytest.mark.routes("cpu")
def test_under_the_sanitizer(device, exported):
    pictures, layers = convolutions(torch.half), models.mlp(5, 24, 3).half()

    def model(x, rows):
        return *pictures(x), layers(rows)

    inputs = torch.randn(1, 8, 21, 37).half(), torch.randn(513, 5).half()
    path, names = exported(model, *inputs)
    assert set(names) == {"bands", "resident"}
    with CheckedBridge(device, sanitize=True) as bridge:
        check(bridge, bridge.network(path), model, *inputs, dtype="float16")
