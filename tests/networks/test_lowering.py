"""Generated kernels against eager PyTorch. Without a GPU their PTX runs on the cpu route."""

import re
from dataclasses import replace

import pytest

import gpu
from gpu.networks import _file
from gpu.testing import CheckedBridge

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F

from tests.networks import models
from tests.networks.running import check, infer

pytestmark = pytest.mark.routes("cpu", "nvx")


def exactly(bridge, net, model, *inputs):
    for result, wanted in zip(infer(bridge, net, inputs)[0], models.eager(model, inputs), strict=True):
        torch.testing.assert_close(result, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.routes("cpu")
@pytest.mark.parametrize("name", ["unet", "convolutions", "activations", "products", "attention", "views"])
def test_the_kernels_of_models_with_no_gpu(bridge, lower, name):
    model, inputs = models.build(name)
    check(bridge, lower(model, *inputs), model, *inputs)


@pytest.mark.routes("cpu")
@pytest.mark.parametrize("name", ["unet", "products", "attention"])
def test_generated_kernels_under_the_sanitizer(device, tmp_path, name):
    model, inputs = models.build(name)
    gpu.torch.export(tmp_path / "net.vkn", model, *inputs, targets=["sm_80"])
    with CheckedBridge(device, sanitize=True) as bridge:
        check(bridge, bridge.network(tmp_path / "net.vkn"), model, *inputs)


def test_resizing_by_fractions_takes_the_pixels_that_eager_does(bridge, lower, where):
    def resize(x):
        sizes = [F.interpolate(x, (33, 23), mode=mode) for mode in ("nearest", "nearest-exact", "bilinear")]
        factors = [F.interpolate(x, scale_factor=(1.05, 1.3), mode=mode) for mode in ("nearest", "bilinear")]
        return *sizes, *factors, F.interpolate(x, scale_factor=(1.05, 2.0), mode="bilinear")

    x = torch.randn(1, 2, 14, 26, device=where)
    check(bridge, lower(resize, x), resize, x)


def test_no_approximation_that_was_not_asked_for(bridge, lower, where):
    layer, eye = nn.Linear(8, 16).to(where).eval(), torch.eye(16, device=where).bfloat16()

    def sinc(x):
        return torch.sin(h := layer(x) * 1e-6) / h

    def compare(x, whole):
        return torch.where((h := x @ eye) > 0.1, h, 0.0), x > 0.1, (whole / 7).half().float(), whole * 7 / whole

    x = torch.randn(4, 8, device=where)
    check(bridge, lower(sinc, x), sinc, x)
    inputs = torch.full((4, 16), 0.1, device=where).bfloat16(), torch.arange(1.0, 200, device=where)
    exactly(bridge, lower(compare, *inputs), compare, *inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_sort_and_topk(bridge, lower, where, dtype):
    def order(x):
        rising, falling = x.sort(stable=True), x.sort(dim=0, descending=True, stable=True)
        return rising, falling, x.topk(7).values, x.topk(2, 0, largest=False).values, x.kthvalue(5).values

    x = (torch.randn(3, 1100, device=where) * 50).to(dtype)
    if dtype.is_floating_point:
        x[0, :5] = torch.tensor([torch.inf, torch.nan, -0.0, 0.0, -torch.inf])
        x[0, 1].abs_()  # the conversion may set the NaN's sign, and PyTorch's own sort on a GPU then puts it first
    exactly(bridge, lower(order, x), order, x)


def test_pooling_and_sampling(bridge, lower, where):
    def pool(x):
        flat = x[:, :, 0]
        wide = F.avg_pool2d(flat, 7, 3, 2, ceil_mode=True, count_include_pad=False), F.max_pool2d(flat, 9, 2, 4)
        adaptive = F.adaptive_avg_pool2d(flat, (2, 3)), F.adaptive_max_pool2d(flat, (3, 2), return_indices=True)
        return wide, adaptive, F.adaptive_avg_pool3d(x, (2, 3, 4)), F.avg_pool3d(x, 3), F.max_pool3d(x, 2)

    def sample(x, grid):
        modes = ("bilinear", "reflection", False), ("nearest", "zeros", True), ("bilinear", "border", True)
        flat = F.grid_sample(x[:, :, 0], grid[:, 0, ..., :2], "bicubic", "reflection", False)
        return flat, [F.grid_sample(x, grid, *each) for each in modes]

    x, grid = torch.randn(1, 2, 5, 17, 19, device=where), torch.randn(1, 2, 3, 4, 3, device=where)
    check(bridge, lower(pool, x), pool, x)
    check(bridge, net := lower(sample, x, grid), sample, x, grid)
    assert not net._code.has_alarm


def test_a_nan_in_a_grid_samples_the_first_pixel(bridge, lower, where):
    def sample(x, grid):
        return F.grid_sample(x, grid, padding_mode="border", align_corners=True)

    x, grid = torch.randn(1, 2, 5, 7, device=where), torch.randn(1, 3, 4, 2, device=where)
    grid[0, 1, 2] = torch.nan
    (sampled,), _ = infer(bridge, lower(sample, x, grid), (x, grid))
    torch.testing.assert_close(sampled[0, :, 1, 2].cpu(), x[0, :, 0, 0].cpu())


def test_what_once_broke_the_lowering(bridge, lower, where):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.circular = nn.Conv2d(4, 8, (2, 4), padding="same", padding_mode="circular", groups=4)
            self.memory = nn.LSTM(6, 5, batch_first=True)

        def forward(self, x, index):
            ramp = torch.linspace(x[0, 0, 0, 0], x[0, 0, 0, 1], 5, device=x.device)
            return self.circular(x), self.memory(x[0, :, :3]), x.take(index), ramp

    model, inputs = Model().to(where).eval(), (torch.randn(1, 4, 7, 6, device=where), torch.arange(5, device=where))
    check(bridge, lower(model, *inputs), model, *inputs)


@pytest.mark.needs("cuda", "torchvision")
@pytest.mark.routes("nvx")
def test_swin(bridge, lower):
    from torchvision.models.swin_transformer import SwinTransformer

    model = SwinTransformer([4, 4], 32, [2], [2], [4, 4], num_classes=10).cuda().eval()
    x = torch.randn(1, 3, 40, 40, device="cuda")
    check(bridge, lower(model, x), model, x)


@pytest.mark.routes("cpu")
def test_every_target_is_lowered_and_turing_has_no_tf32(torch, tmp_path):
    pytest.importorskip("triton")
    model, x = nn.Sequential(nn.Conv2d(16, 128, 3), nn.GroupNorm(2, 128)).eval(), torch.randn(1, 16, 6, 6)
    gpu.torch.export(tmp_path / "all.vkn", model, x, targets=["sm_120", "sm_100", "sm_90", "sm_75"])
    builds, _ = _file.load(tmp_path / "all.vkn")
    uses_tf32 = {code.target: any(b"tf32" in each.ptx for each in code.program.code) for code in builds}
    assert uses_tf32 == {75: False, 90: True, 100: True, 120: True}


def test_turing_has_tensor_cores_for_float16(bridge, torch, tmp_path):
    """Later GPUs run its PTX too. A 16-bit maximum that keeps NaNs is Ampere's, so the last product does without."""
    pytest.importorskip("triton")
    torch.manual_seed(0)
    convolution, layers = nn.Conv2d(8, 24, 3).half().eval(), models.mlp(24, 40, 32).half()

    def model(x):
        rows = layers(convolution(x).relu().flatten(2).mT.contiguous())
        attended = F.scaled_dot_product_attention(*[rows[None]] * 3)[0, 0]
        return attended, torch.maximum(attended.T @ attended, attended[:32])

    gpu.torch.export(tmp_path / "net.vkn", model, x := torch.randn(1, 8, 9, 11).half(), targets=["sm_75"])
    (code,), _ = _file.load(tmp_path / "net.vkn")
    products = [each for each in code.launches if each.name.startswith(("convolution", "linear", "scaled", "mm"))]
    assert [b"m16n8k8" in each.kernel.ptx for each in products] == [True, True, True, False]
    check(bridge, bridge.network(tmp_path / "net.vkn"), model, x, dtype="float16")


@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
def test_untuned_a_long_product_has_stages_and_short_sums_share_a_block(bridge, torch, tmp_path, target):
    pytest.importorskip("triton")
    torch.manual_seed(0)
    layer = nn.Linear(2048, 512).half().eval()

    def model(rows, pictures):
        return layer(rows), pictures.mean((1, 2))

    inputs = torch.randn(32, 2048).half(), torch.randn(24, 7, 7, 512).half()
    gpu.torch.export(tmp_path / "net.vkn", model, *inputs, targets=[target])
    (code,), _ = _file.load(tmp_path / "net.vkn")
    launches = {each.name: each for each in code.launches}
    assert (b"cp.async" in launches["linear"].kernel.ptx) == (target == "sm_80")
    assert launches["mean"].geometry[0] <= 24 * 512 // 8
    check(bridge, bridge.network(tmp_path / "net.vkn"), model, *inputs, dtype="float16")


@pytest.mark.routes("cpu")
def test_what_export_refuses(torch, tmp_path):
    pytest.importorskip("triton")
    path, x = tmp_path / "net.vkn", torch.zeros(3, 3)
    with pytest.raises(gpu.UnsupportedError, match=r"on sm_75, since aten\._linalg_det has no generated kernel"):
        gpu.torch.export(path, models.determinant, x)
    for targets in ("sm_80", [], ["sm_70"], [80]):
        with pytest.raises(gpu.ArgumentError, match="targets must list architectures"):
            gpu.torch.export(path, torch.relu, x, targets=targets)
    assert not path.exists()


def test_a_wrong_kernel_is_found_and_named(auto_bridge, torch, where, route, monkeypatch, empty_cache, tmp_path):
    pytest.importorskip("triton")
    from gpu.torch.lowering import _elementwise

    monkeypatch.setitem(_elementwise._OPS, torch.ops.aten.tanh, "libdevice.tanh({}) * 1.01".format)
    model, x = models.mlp(8, 160, 4, activation=nn.Tanh).to(where), torch.randn(6, 8, device=where)
    nn.init.zeros_(model[2].weight)  # which would hide the fault until the first update
    words = "aten.tanh gives other values in its generated kernel than in eager PyTorch"
    if route == "cpu":
        with pytest.raises(gpu.UnsupportedError, match=words):
            gpu.torch.export(tmp_path / "net.vkn", model, x, targets=["sm_80"])
        return
    for _ in range(2):
        net = gpu.torch.compile(auto_bridge, model, x)
        assert net.route == "stream" and words in infer(auto_bridge, net, [x])[1]
        check(auto_bridge, net, model, x)
        monkeypatch.setattr("triton.compiler.ASTSource", None)  # the verdict comes from the cache


@pytest.mark.routes("cpu")
@pytest.mark.parametrize(
    ("channels", "step", "widths"),
    [(3, 1, range(9, 20)), (256, 1, range(3, 20)), (3, 256, range(257, 540))],
    ids=["thin", "deep", "shrunk"],
)
def test_an_export_is_checked_at_modest_sizes(torch, monkeypatch, tmp_path, channels, step, widths):
    pytest.importorskip("triton")
    from gpu.torch.lowering import _product

    convolution, seen = nn.Conv2d(channels, 4, 3, padding=1).eval(), set()

    def model(x):
        if not torch.compiler.is_exporting():
            seen.add(x.shape[2:])
        return convolution(x[..., ::step, ::step])

    def export():
        example, free = torch.empty(1, channels, 540, 960), [{2: "height", 3: "width"}]
        gpu.torch.export(tmp_path / "net.vkn", model, example, dynamic_shapes=free, targets=["sm_80"])

    export()
    assert ((1, 1) in seen or step > 1) and max(map(max, seen)) in widths
    # A picture of one pixel would not show that the taps beside the middle one are misplaced.
    variant = _product._Writer.variant

    def mirrored(*arguments):
        found = variant(*arguments)
        return replace(found, function=re.sub(r"(at1 = .* \* 1) \+ \(", r"\1 - (", found.function))

    monkeypatch.setattr(_product._Writer, "variant", mirrored)
    with pytest.raises(gpu.UnsupportedError, match="gives other values in its generated kernel"):
        export()


@pytest.mark.routes("cpu")
def test_an_export_is_checked_on_its_examples_if_it_takes_nothing_else(torch, monkeypatch, tmp_path):
    pytest.importorskip("triton")
    from gpu.torch.lowering import _elementwise

    layer, x = nn.Linear(8, 4).eval(), torch.randn(40, 8)

    def model(given):
        if not torch.compiler.is_exporting() and not torch.equal(given, x):
            raise ValueError("these are not my points")
        return layer(given).tanh()

    monkeypatch.setitem(_elementwise._OPS, torch.ops.aten.tanh, "libdevice.tanh({}) * 1.01".format)
    with pytest.raises(gpu.UnsupportedError, match="gives other values in its generated kernel"):
        gpu.torch.export(tmp_path / "net.vkn", model, x, dynamic_shapes=[{0: "points"}], targets=["sm_80"])


def test_a_normalisation_does_not_write_statistics_that_are_inputs(bridge, lower, where):
    def model(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True), F.instance_norm(x, mean, variance), mean + 0

    inputs = torch.randn(4, 3, 5, device=where), torch.randn(3, device=where), torch.rand(3, device=where)
    results, _ = infer(bridge, lower(model, *inputs), inputs)  # which runs it twice
    torch.testing.assert_close(results, model(*map(torch.clone, inputs)), check_device=False)


def test_a_model_with_no_inputs(bridge, lower, where):
    def model():
        return torch.eye(3, device=where) + torch.arange(3, device=where)

    check(bridge, lower(model), model)


def test_a_view_of_a_piece_of_a_concatenation(bridge, lower, where):
    layer = nn.Linear(32, 32).to(where).eval()

    def model(x):
        first = layer(x).sin()
        second = layer(first).sin() * first
        return layer(torch.cat([first, second])), second[None], x[:0] + 1

    x = torch.randn(2, 32, device=where)
    results, _ = infer(bridge, lower(model, x), [x])
    torch.testing.assert_close(results, model(x), check_device=False)
