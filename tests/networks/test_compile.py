"""`gpu.torch.compile`, against eager PyTorch. The same bodies run on the cpu route and on a GPU."""

import io
import os
import sys
import time

import pytest

import gpu
from tests.interop.helpers import recorded, run

pytest.importorskip("torch")

from torch import nn

from tests.networks import models
from tests.networks.running import TOLERANCES, assert_like_eager, infer

ONCE = pytest.mark.routes("cpu", "nvx")
IN_QUEUE = pytest.mark.routes("nvx")


@pytest.fixture
def small(torch, where):
    torch.manual_seed(0)
    return models.mlp(8, 160, 4).to(where), torch.randn(6, 8, device=where)


@ONCE
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param("resnet18", "float16", marks=pytest.mark.needs("cuda", "torchvision")),
        *(("mlp", dtype) for dtype in TOLERANCES),
        ("siren", "float32"),
        ("upscaler", "bfloat16"),
        ("unet", "float16"),
        ("transformer", "float16"),
        ("convolutions", "float32"),
        ("activations", "float32"),
        ("products", "float32"),
        ("attention", "float32"),
        ("views", "float32"),
    ],
)
def test_models_run_wholly_in_the_queue(torch, where, device, route, name, dtype):
    model, inputs = models.build(name, getattr(torch, dtype), where)
    with gpu.testing.CheckedBridge(device, route=route) as bridge:
        results, plan = infer(bridge, gpu.torch.compile(bridge, model, *inputs), inputs)
    assert plan.count("segment") == 1 and f"route {route}" in plan
    assert_like_eager(results, model, inputs, dtype)


def test_each_route_and_an_update_between_two_runs(bridge, torch, route, small):
    model, x = small
    source, before, after = bridge.array(x), bridge.empty((6, 4), "f4"), bridge.empty((6, 4), "f4")
    net = gpu.torch.compile(bridge, model, source, label="policy")
    assert (net.route, net.label, net.outputs) == (route, "policy", (((6, 4), "f4"),))
    first, second = (recorded(bridge, "run", net, source, out=each) for each in (before, after))
    (old,) = models.eager(model, [x])
    model.train()(x).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    first.submit()
    net.update(model)
    second.submit()
    torch.testing.assert_close(gpu.torch.tensor(before), old)
    assert_like_eager([gpu.torch.tensor(after)], model, [x])
    assert not torch.allclose(gpu.torch.tensor(after), old, atol=0.1)


@ONCE
def test_a_function_and_a_model_that_lives_elsewhere(bridge, torch, where):
    model, x = models.mlp(8, 160, 4), torch.randn(6, 8)
    net = gpu.torch.compile(bridge, lambda x: model(x), x.numpy())
    for source in (model := models.mlp(8, 160, 4), models.mlp(8, 160, 4).double().state_dict()):
        net.update(source)
        model.load_state_dict(source if isinstance(source, dict) else source.state_dict())
        assert_like_eager([infer(bridge, net, [x])[0][0].cpu()], model, [x])
    with pytest.raises(gpu.ArgumentError, match="a model of another size must be compiled again"):
        net.update(models.mlp(8, 16, 4))


@ONCE
def test_an_output_on_its_input_in_a_slice(bridge, torch, where):
    model, x = models.mlp(8, 160, 8).to(where), torch.randn(6, 8, device=where)
    part = bridge.zeros(49, "f4")[1:].reshape((6, 8))
    part.write(x)
    run(bridge, "run", gpu.torch.compile(bridge, model, part), part, out=part)
    assert_like_eager([gpu.torch.tensor(part)], model, [x])


@ONCE
def test_an_op_that_cannot_be_in_the_queue(auto_bridge, torch, where, route, tmp_path):
    model, inputs = models.build("determinant", device=where)
    net = gpu.torch.compile(auto_bridge, model, *inputs)
    results, plan = infer(auto_bridge, net, inputs)
    torch.testing.assert_close(results[0], model(*inputs))
    words = "the bridge's route" if route == "cpu" else "aten._linalg_det has no generated kernel"
    assert f"run determinant: route {net.route} ({words}" in plan and net.route in ("cpu", "stream")
    with pytest.raises(
        gpu.UnsupportedError, match="no kernels to save, since " + ("it was" if route == "cpu" else words)
    ):
        net.save(tmp_path / "net.vkn")
    if route != "cpu":
        with pytest.raises(gpu.UnsupportedError, match=f"cannot run on the nvx route, since {words}"):
            infer(auto_bridge, net, inputs, route="nvx")
        with gpu.Bridge(auto_bridge.device, cuda=False) as bare, pytest.raises(gpu.UnsupportedError, match=words):
            gpu.torch.compile(bare, model, *inputs)


@ONCE
def test_an_op_that_needs_the_host(auto_bridge, torch, where, route):
    def positive_sum(x):
        return x[x > 0].sum()[None]

    x = torch.randn(50, device=where)
    results, plan = infer(auto_bridge, gpu.torch.compile(auto_bridge, positive_sum, x), [x])
    torch.testing.assert_close(results[0], positive_sum(x))
    assert route == "cpu" or "needs a tensor's values on the host" in plan


@IN_QUEUE
def test_a_network_that_is_slower_in_the_queue(auto_bridge, torch):
    x = torch.randn(8192, 8192, device="cuda", dtype=torch.half)
    model = nn.Linear(8192, 8192, device="cuda", dtype=torch.half).eval()
    net = gpu.torch.compile(auto_bridge, model, x)
    source, y = auto_bridge.array(x), auto_bridge.empty(*net.outputs[0])
    for asked, taken in ((None, "stream"), ("nvx", "nvx")):
        y.write(torch.zeros_like(x))
        work = recorded(auto_bridge, "run", net, source, out=y, route=asked)
        work.submit()
        assert_like_eager([gpu.torch.tensor(y)], model, [x], "float16")
        assert f"route {taken} (" in work.explain() and "linear takes" in work.explain()


@IN_QUEUE
@pytest.mark.parametrize("length", [20_000, 1 << 22])
def test_a_long_scan(auto_bridge, torch, length):
    def running_total(x):
        return x.cumsum(0)

    x = torch.randint(-3, 4, (length,), device="cuda").float()
    net = gpu.torch.compile(auto_bridge, running_total, x)
    for asked in (None, "nvx"):
        results, plan = infer(auto_bridge, net, [x], route=asked)
        assert torch.equal(results[0], x.cumsum(0)) and "cumsum" in plan


@IN_QUEUE
def test_a_broken_lowering_warns_and_takes_the_stream(auto_bridge, torch, small, monkeypatch, empty_cache):
    model, x = small
    with monkeypatch.context() as patch:
        patch.delattr("triton.compiler.ASTSource")
        with pytest.warns(RuntimeWarning, match="takes the stream, since the lowering failed with PyTorch.*ASTSource"):
            net = gpu.torch.compile(auto_bridge, model, x)
    assert net.route == "stream"
    assert_like_eager(infer(auto_bridge, net, [x])[0], model, [x])
    assert gpu.torch.compile(auto_bridge, model, x).route == "nvx"  # a failure is not cached


@IN_QUEUE
def test_the_cache_keeps_kernels_and_no_weights(bridge, torch, small, monkeypatch, empty_cache):
    model, x = small
    gpu.torch.compile(bridge, model, x)
    monkeypatch.delattr("triton.compile")
    other = models.mlp(8, 160, 4).cuda()
    assert_like_eager(infer(bridge, gpu.torch.compile(bridge, other, x), [x])[0], other, [x])
    with pytest.warns(RuntimeWarning, match="the lowering failed"):
        gpu.torch.compile(bridge, models.mlp(8, 160, 4, activation=nn.Tanh).cuda(), x)


@IN_QUEUE
def test_a_submit_calls_neither_pytorch_nor_cuda(bridge, torch, small):
    model, x = small
    y = bridge.empty((6, 4), "f4")
    work = recorded(bridge, "run", gpu.torch.compile(bridge, model, x), bridge.array(x), out=y)
    y.wait()
    called = set()
    sys.setprofile(lambda frame, event, function: called.add(frame.f_globals["__name__"]))
    try:
        work.submit()
    finally:
        sys.setprofile(None)
    assert "gpu.vk.queues._lane" in called and not [name for name in called if name.startswith(("torch", "gpu.torch"))]
    assert "gpu.interop.order._cuda_side" not in called
    assert_like_eager([gpu.torch.tensor(y)], model, [x])


@IN_QUEUE
def test_compiled_and_saved_without_a_cuda_side(device, torch, small, tmp_path):
    model, x = small
    with gpu.Bridge(device, cuda=False) as bridge:
        gpu.torch.compile(bridge, model, x).save(tmp_path / "net.vkn")
        net, y = bridge.network(tmp_path / "net.vkn"), bridge.empty((6, 4), "f4")
        net.update(model := models.mlp(8, 160, 4).cuda())
        run(bridge, "run", net, bridge.array(x.cpu()), out=y)
        assert_like_eager([torch.from_numpy(y.numpy()).cuda()], model, [x])


@ONCE
def test_compiling_is_quiet_and_changes_no_setting(auto_bridge, torch, where, capfd, empty_cache):
    import torch._dynamo
    import torch._inductor.config

    def settings():
        configs = [each.get_config_copy() for each in (torch._inductor.config, torch._dynamo.config)]
        random = torch.get_rng_state().tolist(), where == "cuda" and torch.cuda.get_rng_state().tolist()
        variables = {name: value for name, value in os.environ.items() if name.startswith(("TRITON", "CU"))}
        return configs, random, variables, torch.backends.cudnn.benchmark, torch.is_grad_enabled()

    model, inputs = models.build("determinant", device=where)
    before = settings()
    gpu.torch.compile(auto_bridge, model, *inputs)
    assert settings() == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.routes("cpu")
def test_progress_on_a_terminal(bridge, torch, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def patient(x):
        while "tracing" not in terminal.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        return x + 1

    terminal, deadline = Terminal(), time.monotonic() + 60
    monkeypatch.setattr(sys, "stderr", terminal)
    gpu.torch.compile(bridge, patient, torch.zeros(1))
    *_, line, erased, end = terminal.getvalue().split("\r")
    assert line.startswith("Compiling patient, ") and erased == " " * len(line) and not end


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", models.torch.zeros(1))

    def forward(self, x):
        return x + self.calls.add_(1)


@ONCE
@pytest.mark.parametrize(
    ("model", "kind", "words"),
    [
        (nn.Linear(3, 2), gpu.ArgumentError, r"in training mode.*call eval\(\)"),
        (nn.Linear(4, 2).eval(), gpu.CompileError, r"cannot be traced on \(2, 3\) float32.*give examples"),
        (lambda x: x if x.sum() > 0 else -x, gpu.CompileError, "control flow that depends on a tensor's values"),
        (lambda x: x[x > 0], gpu.CompileError, "shape of an output .* depends on a tensor's values"),
        (lambda x: "done", gpu.ArgumentError, "must return tensors"),
        (Counting().eval(), gpu.ArgumentError, "changes calls as it runs"),
        ("model.pt", gpu.ArgumentError, "cannot read 'model.pt'"),
        (3, gpu.ArgumentError, "a module, a function, an exported program"),
    ],
    ids=["training", "shape", "branch", "mask", "result", "state", "path", "number"],
)
def test_what_is_no_network(bridge, torch, model, kind, words, capfd):
    with pytest.raises(kind, match=words):
        gpu.torch.compile(bridge, model, bridge.empty((2, 3), "f4"))
    assert capfd.readouterr() == ("", "")


@ONCE
def test_wrong_arguments(bridge, torch):
    with pytest.raises(gpu.ArgumentError, match="a bridge and then the model"):
        gpu.torch.compile(torch.relu, torch.zeros(1))
    with pytest.raises(gpu.ArgumentError, match="example 2 must be a buffer, a tensor or an array"):
        gpu.torch.compile(bridge, torch.add, torch.zeros(1), 2)
