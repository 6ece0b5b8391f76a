"""Models as people ship them: exported programs, TorchScript, derivatives, and tensors in containers."""

import warnings
from dataclasses import dataclass

import pytest

import gpu
from tests.interop.helpers import run

pytest.importorskip("torch")

from torch import nn

from tests.networks import models
from tests.networks.running import check

pytestmark = pytest.mark.routes("cpu", "nvx")


def test_an_exported_program_in_each_form(bridge, torch, tmp_path):
    model, x = models.mlp(8, 16, 3), torch.randn(4, 8)
    program = torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("batch", max=64)}])
    torch.export.save(program, path := tmp_path / "policy.pt2")
    module = program.module()
    for given in (program, module, lambda x: module(x)):
        check(bridge, gpu.torch.compile(bridge, given, x), model, x)
    net = gpu.torch.compile(bridge, path)
    assert len(net._code.weights) == 4
    net.update(model := models.mlp(8, 16, 3))
    for batch in (1, 64):
        check(bridge, net, model, torch.randn(batch, 8))
    with pytest.raises(gpu.ArgumentError, match="must be from 1 to 64, not 65"):
        net.outputs_for(torch.empty(65, 8))
    with pytest.raises(gpu.ArgumentError, match=r"pass it to gpu\.torch\.compile"):
        bridge.network(path)


@pytest.mark.routes("cpu")
def test_a_program_with_keywords_and_numbers(bridge, torch):
    class Model(nn.Module):
        def forward(self, x, times, *, shift):
            return x * times + shift

    x, shift = torch.randn(3), torch.randn(3)
    program = torch.export.export(Model(), (x, 2), {"shift": shift})
    for examples in ((), (x, shift)):
        net = gpu.torch.compile(bridge, program, *examples)
        assert net.input_names == ("x", "shift")
        check(bridge, net, lambda x, shift: 2 * x + shift, x, shift)


@pytest.mark.routes("cpu")
def test_files_that_hold_no_program(bridge, torch, tmp_path):
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Dropout()), torch.ones(2)
    torch.export.save(torch.export.export(model, (x,)), training := tmp_path / "training.pt2")
    (cut := tmp_path / "cut.pt2").write_bytes(training.read_bytes()[:-200])
    torch.save(model.state_dict(), checkpoint := tmp_path / "checkpoint.pt")
    for path, words in ((training, "in training mode"), (cut, "cut short"), (checkpoint, "load it into its model")):
        with pytest.raises(gpu.ArgumentError, match=words):
            gpu.torch.compile(bridge, path, x)


def test_torchscript(bridge, torch, tmp_path):
    model, x = models.mlp(8, 16, 3), torch.randn(4, 8)
    with warnings.catch_warnings(action="ignore"):
        scripted = torch.jit.script(model)
        torch.jit.save(torch.jit.trace(model, x), tmp_path / "traced.pt")
    for given in (scripted, lambda x: scripted(x), tmp_path / "traced.pt"):
        check(bridge, net := gpu.torch.compile(bridge, given, x), model, x)
    assert len(net._code.weights) == 4
    net.update(model := models.mlp(8, 16, 3))
    check(bridge, net, model, x)


def test_the_gradient_of_a_field(bridge, torch, where):
    field = models.mlp(3, 16, 1, activation=nn.Softplus).to(where)
    normals = torch.func.grad(lambda points: field(points).sum())
    net = gpu.torch.compile(bridge, normals, torch.empty(5, 3), dynamic_shapes=[{0: torch.export.Dim("points")}])
    nn.init.normal_(field[0].weight)
    net.update(field)
    check(bridge, net, normals, torch.randn(9, 3, device=where))


@dataclass(frozen=True)
class Frame:
    colour: object
    depth: object


def test_tuples_dicts_and_dataclasses(bridge, torch):
    def model(frame, state, extra):
        return {"shaded": Frame(frame.colour * state[0], frame.depth + state[1]), "rest": extra["a"] - extra["b"]}

    a, b, c, d, e, f = (bridge.array([value], "f4") for value in (2, 3, 5, 7, 11, 13))
    net = gpu.torch.compile(bridge, model, Frame(a, b), (c, d), {"a": e, "b": f})
    assert net.input_names == ("frame.colour", "frame.depth", "state.0", "state.1", "extra.a", "extra.b")
    assert net.output_names == ("shaded.colour", "shaded.depth", "rest")
    for inputs in ((a, b, c, d, e, f), (Frame(a, b), [c, d], {"b": f, "a": e})):
        x, y, z = (bridge.zeros(1, "f4") for _ in range(3))
        run(bridge, "run", net, *inputs, out={"rest": z, "shaded": Frame(x, y)})
        assert [each.numpy().item() for each in (x, y, z)] == [10, 10, -2]


@pytest.mark.routes("cpu")
def test_names_of_the_users_own(bridge, torch):
    x = torch.ones(2)
    net = gpu.torch.compile(bridge, torch.sub, x, x, input_names=["in/0", "in:1"], output_names=["out"])
    y = bridge.empty(2, "f4")
    run(bridge, "run", net, {"in:1": bridge.array(x), "in/0": bridge.array(3 * x)}, out={"out": y})
    assert y.numpy().tolist() == [2, 2]
    for names in (["a"], ["a", "a"], "ab"):
        with pytest.raises(gpu.ArgumentError, match="input_names must list 2 different names"):
            gpu.torch.compile(bridge, torch.sub, x, x, input_names=names)
