"""A network computes what its model does, on every route, and compiling leaves the model alone."""

import threading
from functools import partial

import pytest

import gpu
from tests.interop.helpers import recorded

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F

from tests.networks import models
from tests.networks.running import check, infer

EVERYWHERE = pytest.mark.routes("cpu", "nvx", "stream")
ONCE = pytest.mark.routes("cpu", "nvx")


@EVERYWHERE
def test_the_graph_sees_the_strides_that_it_was_traced_with(bridge, torch, where):
    conv, turned = nn.Conv2d(3, 6, 3).to(where).eval(), torch.rand(8, 4, device=where).T

    def views(x):
        changed = conv(x)
        changed.flatten(1).mul_(2)
        filters = conv.weight.view(6, -1).norm(dim=1)
        return conv(x).view(2, -1), changed, conv(x).as_strided((2, 6, 4), (216, 36, 1)), filters, turned.T.view(-1)

    x = torch.randn(2, 3, 8, 8, device=where)
    check(bridge, gpu.torch.compile(bridge, views, x), views, x)


INDEXING = {
    "embedding": lambda x, i: F.embedding(i, x[:, None]),
    "index": lambda x, i: x[i],
    "scatter": lambda x, i: x.scatter(0, i, 2.0),
    "put": lambda x, i: x.put(i, x[:4], accumulate=True),
    "sorter": lambda x, i: torch.searchsorted(x[:4] * 0, x, sorter=i),
    "masked_scatter": lambda x, i: x[:4].masked_scatter(i > 1, x[:2]),
    "one_hot": lambda x, i: F.one_hot(i, 5),
}


@ONCE
@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_is_an_error(bridge, torch, where, name):
    x, right = torch.randn(5, device=where), torch.tensor([1, 0, 3, 2], device=where)
    net = gpu.torch.compile(bridge, INDEXING[name], x, right)
    y = bridge.empty(*net.outputs[0])
    work = recorded(bridge, "run", net, bridge.array(x), bridge.array([1 << 40, 2, 3, 0], "i8"), out=y)
    with pytest.raises(gpu.KernelError, match="index that is out of range"):
        work.submit().wait()
    check(bridge, net, INDEXING[name], x, right)


@pytest.mark.routes("cpu", "stream")
def test_a_wrong_index_spares_the_cuda_context(bridge, torch, route, request):
    x, right = torch.randn(5), torch.tensor([1, 0, 3, -2])
    make = request.getfixturevalue("lower") if route == "cpu" else lambda *given: gpu.torch.compile(bridge, *given)
    net, index = make(INDEXING["index"], x, right), bridge.array(right)
    work = recorded(bridge, "run", net, bridge.array(x), index, out=bridge.empty(4, "f4"))
    for wrong in (5, -6):  # the second replays a CUDA graph
        index.write(torch.tensor([0, 1, wrong, 2]))
        with pytest.raises(IndexError, match="out of range"):
            work.submit().wait()
    check(bridge, net, INDEXING["index"], x, right)


@ONCE
def test_a_model_that_its_trace_does_not_match_is_refused(bridge, torch, empty_cache):
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    for model in (Counting().eval(), lambda x: x + (1 if torch.compiler.is_exporting() else 1.01)):
        with pytest.raises(gpu.CompileError, match="gives other values than the graph"):
            gpu.torch.compile(bridge, model, torch.ones(3))


@ONCE
def test_a_model_that_takes_no_trial_input_runs_in_pytorch(auto_bridge, torch, where, route):
    def picky(x):
        return x[torch.where(x.sum() == 42, 0, 9)[None]]

    x = torch.tensor([2.0, 40.0], device=where)
    net = gpu.torch.compile(auto_bridge, picky, torch.zeros(2))
    results, plan = infer(auto_bridge, net, [x])
    assert results[0].tolist() == [2] and (route == "cpu" or "give examples that it takes" in plan)
    assert gpu.torch.compile(auto_bridge, picky, x).route == route


@pytest.mark.routes("stream")
def test_what_torch_compile_gets_wrong_runs_op_by_op(bridge, torch, monkeypatch):
    def faulty(graph):
        return lambda *operands: [each * 1.01 for each in graph(*operands)]

    monkeypatch.setattr("gpu.torch._fallback._compiled", faulty)
    x = torch.randn(9, device="cuda")
    results, plan = infer(bridge, gpu.torch.compile(bridge, torch.sin, x), [x])
    assert torch.equal(results[0], x.sin()) and "torch.compile gives other values for aten.sin" in plan


@ONCE
def test_a_buffer_that_is_filled_lazily(bridge, torch):
    class Waves(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.ready = nn.Parameter(torch.rand(4)), False
            self.register_buffer("phase", None)

        def forward(self, x):
            if not self.ready:
                self.phase, self.ready = torch.arange(4.0), True
            return x * self.gain + self.phase

    model, x = Waves().eval(), torch.rand(4)
    net = gpu.torch.compile(bridge, model, x)
    assert model.phase is None and not model.ready
    check(bridge, net, model, x)
    net.update(model)


@pytest.mark.routes("cpu")
def test_another_thread_may_be_using_the_model(bridge, torch):
    model, x, seen, done = models.mlp(8, 16, 3), torch.rand(5, 8), set(), threading.Event()
    wanted = model(x).detach()

    def use():
        while not done.wait(0.001):
            try:
                seen.add(type(y := model(x)) is torch.Tensor and torch.equal(y, wanted))
            except Exception as error:
                seen.add(repr(error))

    (thread := threading.Thread(target=use)).start()
    try:
        nets = [gpu.torch.compile(bridge, model, x) for _ in range(4)]
    finally:
        done.set()
        thread.join()
    assert seen == {True}
    check(bridge, nets[-1], model, x)


@ONCE
def test_autocast_is_honoured(bridge, torch, where):
    model, x = models.upscaler().to(where), torch.randn(1, 3, 8, 8, device=where)
    with torch.autocast(where, torch.bfloat16):
        net = gpu.torch.compile(bridge, model, x)
    assert net.outputs[0][1].name == "bfloat16"
    check(bridge, net, torch.autocast(where, torch.bfloat16)(model), x, dtype="bfloat16")


@ONCE
def test_float32_precision_is_honoured(bridge, lower, where, request):
    model, x = nn.Conv2d(16, 16, 3).to(where).eval(), torch.randn(1, 16, 6, 6, device=where)
    conv = torch.backends.cudnn.conv
    request.addfinalizer(partial(setattr, conv, "fp32_precision", conv.fp32_precision))
    conv.fp32_precision = "ieee"
    (result,), _ = infer(bridge, lower(model, x), [x])
    torch.testing.assert_close(result.double(), model.double()(x.double()), rtol=0, atol=1e-5)
    assert conv.fp32_precision == "ieee"


@pytest.mark.routes("nvx")
def test_settings_that_change_kernels_are_in_the_key_of_the_cache(bridge, torch, empty_cache, tmp_path):
    import torch._inductor.config

    def entries():
        gpu.torch.compile(bridge, model, torch.ones(6, 8))
        return len(list((tmp_path / "cache").rglob("network-*")))

    model = models.mlp(8, 4).cuda()
    assert entries() == entries() == 1
    with torch._inductor.config.patch(use_fast_math=True):
        assert entries() == 2
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        assert entries() == 3
    finally:
        torch.use_deterministic_algorithms(False)
