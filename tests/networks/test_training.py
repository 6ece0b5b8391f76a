"""Training steps against eager PyTorch and `torch.optim`."""

import copy

import numpy as np
import pytest

import gpu
from gpu.testing import CheckedBridge
from tests.interop.helpers import recorded

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F

from tests.networks import models, training_cases
from tests.networks.running import check, train, train_eagerly

IN_KERNELS = pytest.mark.routes("cpu", "nvx")
IN_PYTORCH = pytest.mark.routes("cpu", "stream")


@pytest.fixture(autouse=True)
def _exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@IN_KERNELS
@pytest.mark.parametrize("name", training_cases.NAMES)
def test_a_hundred_steps_follow_eager(bridge, lowered, where, name):
    model, loss, batch = training_cases.build(name, where)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    losses = train(bridge, step := lowered(loss, optimizer, *batch), batch, 100)
    wanted = train_eagerly(loss, optimizer, batch, 100)
    np.testing.assert_allclose(losses[:10], wanted[:10], rtol=1e-4)
    np.testing.assert_allclose(losses, wanted, rtol=2e-2)
    assert losses[-1] < 0.8 * losses[0] and step.skipped == 0


OPTIMIZERS = {
    "plain": lambda groups: torch.optim.SGD(groups, 0.1),
    "dampened": lambda groups: torch.optim.SGD(groups, 0.1, momentum=0.9, dampening=0.3, weight_decay=0.01),
    "nesterov": lambda groups: torch.optim.SGD(groups, 0.01, momentum=0.8, nesterov=True, maximize=True),
    "adam": lambda groups: torch.optim.Adam(groups, 0.01, betas=(0.8, 0.9), weight_decay=0.1, amsgrad=True),
    "adamw": lambda groups: torch.optim.AdamW(groups, 0.01, weight_decay=0.5),
}


def twins(where, make):
    """Two equal models with a frozen bias and a parameter that no loss uses, each with its loss and its optimizer."""
    torch.manual_seed(0)
    first = nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2)).to(where)
    first[1].bias.requires_grad_(False)
    first[3].spare = nn.Parameter(torch.ones(3, device=where))
    for model in (first, copy.deepcopy(first)):
        optimizer = make([{"params": model[:2].parameters()}, {"params": model[3].parameters(), "lr": 0.03}])
        yield model, lambda x, y, model=model: F.mse_loss(model(x), y), optimizer


def batch_on(where):
    return torch.randn(16, 4, device=where), torch.randn(16, 2, device=where)


@IN_PYTORCH
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_passes_between_pytorch_and_a_step(bridge, torch, where, name):
    (model, loss, optimizer), (twin, twin_loss, twin_optimizer) = twins(where, OPTIMIZERS[name])
    step = gpu.torch.compile_training(bridge, loss, optimizer, *(batch := batch_on(where)), clip_norm=0.5)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    losses = train(bridge, step, batch, 3)
    step.read_back()
    losses += train_eagerly(loss, optimizer, batch, 2, 0.5)
    step.update()
    losses += train(bridge, step, batch, 3)
    step.read_back()
    np.testing.assert_allclose(losses, train_eagerly(twin_loss, twin_optimizer, batch, 8, 0.5), rtol=1e-4)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(
        optimizer.state_dict()["state"], twin_optimizer.state_dict()["state"], rtol=1e-3, atol=1e-5
    )


@IN_KERNELS
def test_rates_skipping_and_resuming(bridge, lowered, where, tmp_path):
    (_, loss, optimizer), (_, twin_loss, twin_optimizer) = twins(where, OPTIMIZERS["adamw"])
    step = lowered(loss, optimizer, *(batch := batch_on(where)))
    x, y, out = *map(bridge.array, batch), bridge.empty((), "f4")
    work, losses, wanted = recorded(bridge, "run", step, x, y, out=out, lr=gpu.param("lr")), [], []
    for rate in (0.05, 0.0, 0.02, None, 0.01):
        losses += [work.submit(lr=rate) and out.numpy().item()] if rate is not None else train(bridge, step, batch, 1)
        for group, share in zip(twin_optimizer.param_groups, (1, 3), strict=True):
            group["lr"] = share * (0.01 if rate is None else rate)
        wanted += train_eagerly(twin_loss, twin_optimizer, batch, 1)
    assert np.isnan(train(bridge, step, (batch[0] * torch.inf, batch[1]), 2, lr=0.3)).all() and step.skipped == 2
    step.save(tmp_path / "halfway.vkn")
    losses += train(bridge, resumed := bridge.network(tmp_path / "halfway.vkn"), batch, 3)
    np.testing.assert_allclose(losses, wanted + train_eagerly(twin_loss, twin_optimizer, batch, 3), rtol=1e-4)
    assert resumed.skipped == 2
    with pytest.raises(gpu.ArgumentError, match="lr must be a number from 0 up"):
        work.submit(lr=float("nan"))
    with pytest.raises(gpu.ArgumentError, match="was loaded from a file"):
        resumed.read_back()


@pytest.mark.routes("cpu", "nvx", "stream")
def test_inference_reads_the_trained_weights_in_the_same_submit(bridge, torch, where):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(16, 3)).to(where), torch.randn(5, 2, 4, 4)
    optimizer, x = torch.optim.SGD(model.parameters(), 0.2), x.to(where)
    step = gpu.torch.compile_training(bridge, lambda x: model(x).square().mean(), optimizer, x)
    head = model[:2].eval()  # whose weights are only some of the step's
    whole, part = (gpu.torch.compile(bridge, each.eval(), x, weights=step) for each in (model, head))
    given, y = bridge.array(x), bridge.empty((5, 3), "f4")
    with bridge.record() as work:
        work.run(step, given, out=bridge.empty((), "f4"))
        work.run(whole, given, out=y)
    work.submit()
    before = model(x).detach()
    step.read_back()
    step.close()
    torch.testing.assert_close(gpu.torch.tensor(y), model(x).detach(), rtol=1e-4, atol=1e-5)
    assert (model(x) - before).abs().max() > 0.01
    check(bridge, part, head, x)
    with pytest.raises(gpu.ArgumentError, match="reads the weights of a training step"):
        whole.update(model)


@IN_KERNELS
def test_random_numbers_advance_with_each_step(bridge, lowered, where):
    weight = nn.Parameter(torch.ones(4096, device=where))

    def loss():
        kept = F.dropout(weight, 0.25)
        return kept.mean(), kept, torch.rand_like(weight), torch.randn(4096, device=where), torch.rand_like(weight)

    step = lowered(loss, torch.optim.SGD([weight], 0.0))
    outputs = [bridge.empty(*spec) for spec in step.outputs]
    work = recorded(bridge, "run", step, out=outputs)
    first, second = (
        [work.submit() and each.numpy() for each in outputs[1:2]] + [x.numpy() for x in outputs[2:]] for _ in "12"
    )
    kept, uniform, normal, _ = first
    assert set(kept) == {0, np.float32(4 / 3)} and abs((kept == 0).mean() - 0.25) < 0.03
    assert 0 <= uniform.min() < 0.01 and 0.99 < uniform.max() < 1 and abs(uniform.std() - 12**-0.5) < 0.02
    assert abs(normal.mean()) < 0.07 and abs(normal.std() - 1) < 0.05
    assert np.abs(np.corrcoef([*first, *second]) - np.eye(8)).max() < 0.08


@IN_KERNELS
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_keeps_float32_weights(bridge, lowered, where, dtype):
    model, loss, batch = training_cases.build("mlp", where)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    with torch.autocast(where, dtype):  # gradients this small vanish in float16 unless the loss is scaled
        step = lowered(lambda x, y: loss(x, y) * 1e-4, optimizer, *batch)
    losses = train(bridge, step, batch, 30)
    np.testing.assert_allclose(losses, train_eagerly(lambda *b: loss(*b) * 1e-4, optimizer, batch, 30), rtol=3e-2)
    assert any(
        (dtype == torch.bfloat16 and b"bf16" in each.ptx) or b".f16" in each.ptx for each in step._code.program.code
    )


@IN_KERNELS
def test_the_gradients_of_every_kind_of_convolution_and_pooling(bridge, lowered, where):
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), groups=2),
        nn.MaxPool2d(2, 1),
        nn.Upsample(None, 2, "bilinear"),
        nn.ConvTranspose2d(6, 8, (2, 3), padding=(0, 1), groups=2),
        nn.Conv2d(8, 6, (3, 2), 1, (3, 0), (1, 2), 2),
    ]
    layers += [nn.ConvTranspose2d(6, 4, 3, 2, 1, 1), nn.Conv2d(4, 4, 3, 3, groups=4), nn.Flatten(2), nn.Conv1d(4, 2, 2)]
    model, batch = nn.Sequential(*layers).to(where), [torch.randn(2, 4, 8, 7, device=where)]
    optimizer, loss = torch.optim.SGD(model.parameters(), 0.3), lambda x: model(x).square().mean()
    losses = train(bridge, lowered(loss, optimizer, *batch), batch, 4)
    np.testing.assert_allclose(losses, train_eagerly(loss, optimizer, batch, 4), rtol=1e-4)


@pytest.mark.routes("cpu")
def test_a_sum_over_many_parameters_has_no_race(device, tmp_path):
    pytest.importorskip("triton")
    weights = [nn.Parameter(torch.ones(48 + number)) for number in range(12)]
    optimizer, loss = torch.optim.SGD(weights, 0.5), lambda: sum(each.square().sum() for each in weights)
    gpu.torch.export_training(tmp_path / "step.vkn", loss, optimizer, clip_norm=1, targets=["sm_80"])
    with CheckedBridge(device, sanitize=True) as bridge:
        losses = train(bridge, bridge.network(tmp_path / "step.vkn"), [], 2)
    np.testing.assert_allclose(losses, train_eagerly(loss, optimizer, [], 2, 1), rtol=1e-5)


def test_what_has_no_kernel_takes_the_stream(auto_bridge, torch, where, route):
    weight = nn.Parameter(torch.randn(8, device=where))
    optimizer, loss = torch.optim.SGD([weight], 0.01), lambda: torch.fft.rfft(weight).abs().sum()
    step = gpu.torch.compile_training(auto_bridge, loss, optimizer)
    np.testing.assert_allclose(train(auto_bridge, step, [], 3), train_eagerly(loss, optimizer, [], 3), rtol=1e-4)
    assert route == "cpu" or "_fft_r2c" in recorded(auto_bridge, "run", step, out=auto_bridge.empty((), "f4")).explain()


@pytest.mark.routes("cpu")
def test_mistakes_are_named(bridge, torch):
    model, other, x = models.mlp(4, 2), models.mlp(4, 2), torch.ones(3, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def loss(x):
        return model(x).sum()

    for error, words, *arguments in [
        (gpu.UnsupportedError, "optimizer RMSprop cannot", loss, torch.optim.RMSprop(model.parameters()), x),
        (gpu.ArgumentError, "followed by its optimizer", loss, x),
        (gpu.ArgumentError, r"as one float, and that tensor is \(3, 2\)", model, optimizer, x),
        (gpu.ArgumentError, "depends on none of the optimizer's", lambda x: other(x).sum(), optimizer, x),
        (gpu.CompileError, "cannot be traced on", loss, optimizer, x.T),
    ]:
        with pytest.raises(error, match=words):
            gpu.torch.compile_training(bridge, *arguments)
    step, net = gpu.torch.compile_training(bridge, loss, optimizer, x), gpu.torch.compile(bridge, other, x)
    for words, mistake in [
        ("only infers", net.read_back),
        ("only infers", lambda: gpu.torch.compile(bridge, model, x, weights=net)),
        ("only infers", lambda: recorded(bridge, "run", net, bridge.array(x), out=bridge.empty((3, 2), "f4"), lr=1)),
        ("does not train the weights", lambda: gpu.torch.compile(bridge, models.mlp(4, 3), x, weights=step)),
        ("only the learning rates can", lambda: optimizer.param_groups[0].update(momentum=0.5) or step.update()),
    ]:
        with pytest.raises(gpu.ArgumentError, match=words):
            mistake()
