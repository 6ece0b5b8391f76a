"""`gpu.torch.compile_training` and `gpu.torch.export_training`."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ..._errors import ArgumentError, show
from ...interop._bridge import Bridge
from ...interop.networks._network import Network
from ...networks._attributes import attributes
from ...networks._targets import TARGETS
from ...networks._training import RATE
from .._compile import build_network, device_of
from .._model import Model
from .._shipping import write_network
from .._trace import Traced, is_dense, trace
from ._optimizers import rules_of
from ._state import Source
from ._step import Step


def compile_training(
    bridge: Bridge,
    loss: Callable[..., Any],
    optimizer: Any,
    /,
    *examples: object,
    clip_norm: float | None = None,
    label: str | None = None,
) -> Network:
    """Make a `gpu.Network` whose every run is one training step: forward, backward and the optimizer's update.

    The weights and the optimizer's state are copied, and `Network.read_back` returns them. It is checked against eager
    PyTorch, gradients included. The lowering is provisional.

    Args:
        loss: A function of tensors that returns the loss, or a tuple that starts with it. Those are the outputs.
        optimizer: A `torch.optim.SGD`, `Adam` or `AdamW`.
        examples: A buffer, tensor or array for each of the function's arguments.
        clip_norm: The gradients are scaled down to this total norm, as by `torch.nn.utils.clip_grad_norm_`.

    Raises:
        ArgumentError: The loss is not one float, or depends on none of the optimizer's parameters.
        CompileError: As for `compile`.
        UnsupportedError: The optimizer is another, or the step needs the stream and the bridge has `cuda=False`.
    """
    if not isinstance(bridge, Bridge):
        raise ArgumentError(f"compile_training takes a bridge and then the loss, not a {type(bridge).__name__}")
    return build_network(bridge, Training(loss, optimizer, examples, clip_norm, device_of(bridge)), label)


def export_training(
    path: str | os.PathLike[str],
    loss: Callable[..., Any],
    optimizer: Any,
    /,
    *examples: object,
    clip_norm: float | None = None,
    targets: Sequence[str] = TARGETS,
) -> None:
    """Write a training step for `Bridge.network`, with no GPU. See `compile_training` and `export`."""
    write_network(path, Training(loss, optimizer, examples, clip_norm, torch.device("cpu")), targets)


class Training:
    """A loss and its optimizer, on their way to a network. It is a `Subject`."""

    def __init__(self, loss: Any, optimizer: Any, examples: Sequence[object], clip_norm: Any, device: Any) -> None:
        if clip_norm is not None and not (isinstance(clip_norm, int | float) and 0 < clip_norm < math.inf):
            raise ArgumentError(f"clip_norm must be a positive number or None, not {show(clip_norm)}")
        if not callable(loss):
            raise ArgumentError(f"the loss is a function of tensors, not {show(loss)}")
        self._rules, self._optimizer, self._clip_norm = rules_of(optimizer), optimizer, clip_norm
        self._user = Model(loss, examples, device, may_train=True)
        self.name, self._device = self._user.name, device
        self.source: Source | None = None

    def traced(self) -> tuple[Model, Traced]:
        """The step as a model whose weights are its state, and its graph."""
        user, names = self._user, defaultdict[Any, list[str]](list)
        for name, tensor in user.held.tensors.items():
            names[tensor] += [name] * is_dense(tensor)
        tensors = {found[0]: tensor for tensor, found in names.items() if found}
        rules = {name: self._rules[tensor] for name, tensor in tensors.items() if tensor in self._rules}
        with torch.autocast(user.device.type, enabled=False):
            step = Step(user, tensors, rules, self._clip_norm)
            self.source = source = Source(step, self._optimizer)
            values = source.values() | source.counters()
            changed: list[str] = []

            def flat(state: dict[str, Any], inputs: Sequence[Any]) -> list[Any]:
                outputs, new = step.run(state, inputs)
                changed[:] = new
                return [*outputs, *new.values()]

            graph = step.graph(flat, values)
            self._refuse_unreached(graph)
            holder = _Holder(_trial_values(values, tensors), changed, _Ways(flat, graph))
            model = Model(holder, user.leaves, self._device, input_names=user.input_names, may_train=True)
        model.name = user.name
        traced = trace(model, plain_weights=True)

        weights, first_values, order = [], [], holder.order
        for weight, value in zip(traced.code.weights, traced.values, strict=True):
            name = order[int(weight.name)] if weight.name.isdecimal() else weight.name
            aliases = names[tensors[name]][1:] if name in tensors else ()
            weights.append(weight._replace(name=name, aliases=tuple(aliases), required=name in user.state))
            first_values.append(values.get(name, value))
        assert [each.name for each in weights[: len(changed)]] == changed
        code = replace(
            traced.code,
            outputs=traced.code.outputs[: -len(changed)],
            output_names=user.output_names,
            weights=tuple(weights),
            state=len(changed),
            unused=tuple(sorted(user.state.difference(*((each.name, *each.aliases) for each in weights)))),
            attributes=tuple(sorted(attributes(user.given, user.held).items())),
        )
        return model, replace(traced, code=code, first_values=first_values)

    def _refuse_unreached(self, graph: Any) -> None:
        if any(getattr(graph, node.target) in self._rules for node in graph.graph.find_nodes(op="get_attr")):
            raise ArgumentError(
                f"{self.name} reaches a parameter of the optimizer's in a way that cannot be followed: let it use the "
                "model through a variable or an attribute of its own"
            )


def _trial_values(values: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """For the check. A high rate lets gradients show, and moments of zero would make their signs decide all."""
    chance, trial = torch.Generator().manual_seed(0), dict(values)
    for name, value in values.items():
        if name not in own and value.is_floating_point() and not value.any():
            trial[name] = (torch.rand(value.shape, generator=chance, device="cpu") / 1024).to(value)
    return trial | {RATE: torch.full_like(values[RATE], 0.5)}


class _Ways(NamedTuple):
    eager: Callable[[dict[str, Any], Sequence[Any]], Any]
    graph: Any


class _Holder(torch.nn.Module):  # type: ignore[misc]
    """Has the state as its buffers, with what changes first. It is autograd when it is run, and else the graph."""

    def __init__(self, values: Mapping[str, Any], changed: Sequence[str], ways: _Ways) -> None:
        super().__init__()
        self.order, self._names = [*dict.fromkeys([*changed, *values])], [*values]
        for number, name in enumerate(self.order):
            self.register_buffer(str(number), values[name])
        self._run = _Opaque(ways)
        self.eval()

    def forward(self, *inputs: Any) -> Any:
        state = dict(zip(self.order, self._buffers.values(), strict=True))
        state = {name: state[name] for name in self._names}
        if isinstance(state[RATE], torch._subclasses.FakeTensor):
            return self._run.ways.graph.forward(*state.values(), *inputs)
        return self._run.ways.eager(state, inputs)


class _Opaque:
    """Keeps what it holds from being searched for weights."""

    __slots__ = ("ways",)

    def __init__(self, ways: _Ways) -> None:
        self.ways = ways
