"""A model that is too large to check on the cpu route gets kernels for any size, which are checked on small inputs."""

import numpy as np
import pytest

import gpu

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
from torch import nn

from gpu.networks import _file
from gpu.torch import _shipping
from tests.networks.running import check

pytestmark = pytest.mark.routes("cpu", "nvx")


@pytest.fixture
def upscaler():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 12, 3, padding=1), nn.PixelShuffle(2)
    ).eval()


@pytest.fixture
def checked(monkeypatch):
    """The shapes of the inputs that kernels are tried on."""
    from gpu.torch._job import Job

    shapes, results = [], Job._results
    monkeypatch.setattr(Job, "_results", lambda *given: shapes.append(given[-1][0].shape) or results(*given))
    return shapes


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(_shipping, "_MANY", 0)


@pytest.mark.routes("cpu")
@pytest.mark.parametrize("form", ["module", "program", "onnx"])
def test_a_fixed_1080p_upscaler_is_checked_on_small_pictures(upscaler, checked, tmp_path, form):
    x, path = torch.empty(1, 3, 1080, 1920), tmp_path / "net.vkn"
    if form == "onnx":
        onnx = pytest.importorskip("onnx")
        model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
            up (float[1, 3, 1080, 1920] x) => (float[1, 3, 2160, 3840] y) {
                wide = Conv<pads = [1, 1, 1, 1]>(x, w)
                y = DepthToSpace<blocksize = 2>(wide) }""")
        model.graph.initializer.append(onnx.numpy_helper.from_array(torch.randn(12, 3, 3, 3).numpy(), "w"))
        gpu.onnx.export(path, model, targets=["sm_80"])
    else:
        gpu.torch.export(
            path, upscaler if form == "module" else torch.export.export(upscaler, (x,)), x, targets=["sm_80"]
        )
    (code,), _ = _file.load(path)
    assert [each.shape for each in code.inputs + code.outputs] == [(1, 3, 1080, 1920), (1, 3, 2160, 3840)]
    assert not code.sizes.named and 8 < max(map(max, checked)) < 20


@pytest.mark.parametrize("free", [None, [{0: "batch"}]], ids=["fixed", "batch"])
def test_it_takes_only_the_sizes_that_were_asked_for(bridge, upscaler, all_are_large, checked, tmp_path, free):
    x = torch.randn(2, 3, 33, 40)
    gpu.torch.export(tmp_path / "net.vkn", upscaler, x, dynamic_shapes=free, targets=["sm_80"])
    assert max(map(max, checked)) < 20
    net = bridge.network(tmp_path / "net.vkn")
    check(bridge, net, upscaler, x[:1] if free else x)
    with pytest.raises(gpu.ArgumentError, match="33, 40"):
        net.outputs_for(np.empty((2, 3, 34, 40), "f4"))


def test_a_model_that_needs_its_sizes_is_checked_at_those(bridge, all_are_large, checked, tmp_path):
    torch.manual_seed(0)
    place, x = torch.randn(33, 40), torch.randn(33, 40)

    def model(given):
        return (given + place).tanh()

    gpu.torch.export(tmp_path / "net.vkn", model, x, targets=["sm_80"])
    assert set(checked) == {(33, 40)}
    check(bridge, bridge.network(tmp_path / "net.vkn"), model, x)


@pytest.mark.routes("cpu")
def test_a_wrong_kernel_is_still_refused(all_are_large, monkeypatch, tmp_path):
    from gpu.torch.lowering import _elementwise

    monkeypatch.setitem(_elementwise._OPS, torch.ops.aten.tanh, "libdevice.tanh({}) * 1.01".format)
    model = nn.Sequential(nn.Linear(8, 4), nn.Tanh()).eval()
    with pytest.raises(gpu.UnsupportedError, match=r"aten\.tanh gives other values"):
        gpu.torch.export(tmp_path / "net.vkn", model, torch.randn(40, 8), targets=["sm_80"])
    assert not (tmp_path / "net.vkn").exists()


@pytest.mark.routes("cpu")
def test_a_shape_that_depends_on_values_is_refused_by_name(all_are_large, tmp_path):
    with pytest.raises(gpu.UnsupportedError, match=r"aten\.nonzero needs a tensor's values on the host"):
        gpu.torch.export(tmp_path / "net.vkn", lambda x: x.nonzero().sum(0), torch.randn(40, 8), targets=["sm_80"])
