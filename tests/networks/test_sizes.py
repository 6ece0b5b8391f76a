"""`dynamic_shapes=`: one network for every batch and resolution in a range."""

import math

import pytest

import gpu
from gpu.code._sizes import spell

pytest.importorskip("torch")

import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

from tests.networks import idioms, models
from tests.networks.running import check

IN_KERNELS = pytest.mark.routes("cpu", "nvx")
IN_PYTORCH = pytest.mark.routes("cpu", "stream")
BATCH, HEIGHT, WIDTH = Dim("batch"), Dim("height", max=2048), Dim("width")


@IN_KERNELS
def test_any_batch_and_resolution(bridge, lower, where, tmp_path, monkeypatch):
    model, (x,) = models.build("unet", torch.half, where)
    net = lower(model, x[:1], dynamic_shapes=[{0: BATCH, 2: HEIGHT, 3: WIDTH}])
    assert net.outputs == (((1, 3, 16, 24), "f2"),)
    net.save(tmp_path / "unet.vkn")
    monkeypatch.delattr("triton.compile")
    for each in (net, bridge.network(tmp_path / "unet.vkn")):
        for shape in ((3, 4, 6, 10), (1, 4, 4, 4), (1, 4, 38, 22)):
            check(bridge, each, model, torch.randn(shape, device=where).half(), dtype="float16")
        for height, words in ((2050, "height must be from 1 to 2048, not 2050"), (7, "not hold for .*height = 7")):
            with pytest.raises(gpu.ArgumentError, match=words):
                each.outputs_for(torch.empty(1, 4, height, 8, dtype=torch.half))


@IN_KERNELS
def test_any_sequence_length(bridge, lower, where):
    model = nn.TransformerEncoderLayer(32, 2, 48, batch_first=True).to(where).eval()
    net = lower(model, torch.randn(2, 9, 32, device=where), dynamic_shapes={"src": {0: BATCH, 1: Dim("length")}})
    for shape in ((1, 1, 32), (3, 70, 32)):
        check(bridge, net, model, torch.randn(shape, device=where))


@IN_KERNELS
def test_sizes_inside_the_arithmetic(bridge, lower, where):
    def model(x, rows):
        resized = F.interpolate(x, scale_factor=1.5), F.interpolate(x, (5, x.shape[3] + 3), mode="bilinear")
        picked = x[0, 0][rows] / x.shape[2]
        return resized, picked, x.flatten().topk(2).values, F.adaptive_avg_pool2d(x, 1), x[:, 1]

    def inputs(height, width):
        return torch.randn(1, 2, height, width, device=where), torch.randperm(height, device=where)

    net = lower(model, *inputs(6, 8), dynamic_shapes=[{2: HEIGHT, 3: Dim("width", max=100)}, {0: HEIGHT}])
    for size in ((3, 5), (21, 14)):
        check(bridge, net, model, *inputs(*size))


@IN_KERNELS
@pytest.mark.parametrize("name", idioms.IDIOMS)
def test_what_holds_for_the_example_alone_is_not_asked_of_other_sizes(bridge, lower, where, name):
    model = idioms.Between(idioms.IDIOMS[name]).to(where)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # a warp magnifies that rounding
        net = lower(model, torch.randn(1, 3, *idioms.EXAMPLE, device=where), dynamic_shapes=[{2: HEIGHT, 3: WIDTH}])
        for size in idioms.SIZES:
            check(bridge, net, model, torch.randn(1, 3, *size, device=where))


@pytest.mark.routes("cpu")
def test_same_padding_does_not_double_a_formula_with_each_layer(bridge, torch):
    layer = idioms.IDIOMS["same padding"]
    net = gpu.torch.compile(bridge, lambda x: layer(layer(x)), torch.ones(1, 1, 32, 8), dynamic_shapes=[{2: HEIGHT}])
    assert spell(net._code.outputs[0].shape[2]).count("height") == 1


@IN_KERNELS
def test_an_axis_that_comes_to_one_broadcasts(bridge, lower, where):
    def model(x):
        return x + torch.maximum(x[::7], x[1::7])

    net = lower(model, torch.randn(6, 5, device=where), dynamic_shapes=[{0: HEIGHT}])
    check(bridge, net, model, torch.randn(7, 5, device=where))


@IN_KERNELS
def test_remainders_of_sizes_in_an_index(bridge, lower, where):
    def model(x):
        y = x[:, :, :-4, x.shape[3] % 8 :]
        return (y * y[..., :1])[..., : x.shape[3]]

    net = lower(model, torch.randn(1, 4, 32, 24, device=where), dynamic_shapes=[{2: HEIGHT, 3: WIDTH}])
    check(bridge, net, model, torch.randn(1, 4, 9, 16, device=where))


@IN_KERNELS
def test_sizes_that_leave_nothing_are_refused(bridge, lower, where):
    def model(x):
        return F.pad(x, (1, 1, -1, 0))

    net = lower(model, torch.randn(5, 9, device=where), dynamic_shapes=[{0: HEIGHT}])
    check(bridge, net, model, torch.randn(7, 9, device=where))
    with pytest.raises(gpu.ArgumentError, match="no tensor to be empty"):
        net.outputs_for(torch.empty(1, 9))


@IN_PYTORCH
def test_pytorch_runs_every_size_too(bridge, torch, where):
    model = models.upscaler().to(where)
    net = gpu.torch.compile(bridge, model, torch.randn(1, 3, 8, 6), dynamic_shapes=[(BATCH, None, "h", 2 * WIDTH)])
    assert net.outputs_for(torch.empty(5, 3, 7, 10)) == (((5, 3, 14, 20), "f4"),)
    for shape in ((2, 3, 5, 4), (1, 3, 9, 12)):
        check(bridge, net, model, torch.randn(shape, device=where))
    with pytest.raises(gpu.ArgumentError, match=r"is \(batch, 3, h, width \* 2\) float32"):
        net.outputs_for(torch.empty(1, 3, 8, 7))


@pytest.mark.routes("cpu")
def test_what_the_model_assumes_of_a_size_is_kept(bridge, torch):
    def compiled(model, length=6, dim=BATCH):
        return gpu.torch.compile(bridge, model, torch.randn(length, 2), dynamic_shapes=[{0: dim}])

    for model, length, words in [
        (lambda x: x * 2 if x.shape[0] < 10 else x, 10, "batch < 10|batch <= 9"),
        (lambda x: x * 2 if x.shape[0] == 1 else x + 1, 1, "batch must be at least 2, not 1"),
        (lambda x: x.squeeze() + 1, 1, "batch must be at least 2, not 1"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=words):
            compiled(model).outputs_for(torch.empty(length, 2))
    with pytest.raises(gpu.CompileError, match="works only where batch is 6"):
        compiled(lambda x: x.view(12))
    with pytest.raises(gpu.CompileError, match=r"gives other values than the graph .* at batch = 1"):
        compiled(lambda x: x * 2 if x.shape[0] == 1 else x + 1, 1)
    with pytest.raises(gpu.CompileError, match=r"scaled by 1\.1"):  # which makes 56 of 50
        compiled(lambda x: x.new_ones(math.ceil(x.shape[0] * 1.1)))
    for length in (1, 6):
        net = compiled(lambda x, count=2 * length: x.view(count) + 1, length, Dim.AUTO)
        with pytest.raises(gpu.ArgumentError):
            net.outputs_for(torch.empty(length + 1, 2))


@pytest.mark.routes("cpu")
@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({0: BATCH}, r"an entry for each of \['x', 'y'\]"),
        ([{0: BATCH}], "an entry for each of"),
        ([BATCH, None], "must give x None, a dict from axes"),
        ([{2: BATCH}, None], r"the axis 2 of x, which is \(4, 3\)"),
        ([{0: 2.5}, None], r"gives x.shape\[0\], which is 4, 2.5"),
        ([{0: Dim("n", min=5)}, None], "is 4 in the example, which n cannot be with n from 5"),
        ([{0: BATCH}, {1: BATCH}], r"batch is 4 in one example and 3 in y.shape\[1\]"),
    ],
)
def test_wrong_dynamic_shapes(bridge, torch, shapes, words):
    with pytest.raises(gpu.ArgumentError, match=words):
        gpu.torch.compile(bridge, lambda x, y: x + y, torch.ones(4, 3), torch.ones(4, 3), dynamic_shapes=shapes)
