"""One training step as a pure function of its state and its inputs, and as the graph that is traced from that."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..._errors import ArgumentError
from ...networks._training import RATE, RATES, SCALE, SEED, SKIPPED, STEPS, STREAK, moment_name
from .._exporting import tracing
from .._model import Model, torch_dtype
from .._settings import without_backends
from .._trace import changes
from ..lowering._sampling import SampledByGathers
from ._optimizers import Rule
from ._random import Hashing

_LONGEST_STREAK = 2000
"""The finite steps after which the loss scale doubles, as in `torch.amp.GradScaler`."""


class Step:
    """Works on dicts of tensors by name. It has slots, so that nothing takes the user's model for a part of it."""

    __slots__ = ("changing", "clip_norm", "model", "rules", "scales", "tensors")

    def __init__(self, model: Model, tensors: Mapping[str, Any], rules: Mapping[str, Rule], clip_norm: float | None):
        """`tensors` are the model's own. Traces the loss once, to learn what a step changes."""
        self.model, self.tensors, self.rules, self.clip_norm = model, tensors, rules, clip_norm
        self.changing = [name for name, tensor in tensors.items() if name not in rules and not tensor.requires_grad]
        """The buffers that the model writes to, such as running statistics."""
        self.scales = False
        """Whether the loss is scaled, so that small gradients survive float16."""
        reached: list[str] = []

        def trial(state: dict[str, Any], inputs: Sequence[Any]) -> list[Any]:
            _, gradients, buffers = self._differentiate(state, inputs)
            reached.extend(gradients)
            return [*buffers.values(), *gradients.values()]

        graph = self.graph(trial, {**tensors, SEED: torch.zeros((), dtype=torch.int64, device=model.device)})
        copies = zip(self.changing, graph.graph.output_node().args[0], strict=False)
        self.changing = [name for name, copy in copies if changes(graph.graph, [_origin(copy)])]
        self.rules = {name: rules[name] for name in reached}
        self.scales = any(getattr(node.meta.get("val"), "dtype", None) == torch.float16 for node in graph.graph.nodes)

    def graph(self, function: Callable[[dict[str, Any], Sequence[Any]], Any], state: Mapping[str, Any]) -> Any:
        """What `function` does, as plain ops on the values of `state` and then on the inputs."""
        model, names = self.model, [*state]
        examples = [torch.empty(spec.shape, dtype=torch_dtype(spec), device=model.device) for spec in model.inputs]

        def flat(*operands: Any) -> Any:
            with SampledByGathers(), enable_python_dispatcher():
                return function(dict(zip(names, operands, strict=False)), operands[len(names) :])

        with tracing(model), without_backends():
            trace = make_fx(flat, tracing_mode="fake", _allow_non_fake_inputs=True)
            return trace(*(each.detach() for each in state.values()), *examples)

    def run(self, state: dict[str, Any], inputs: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """The outputs, and the new value of all that a step changes."""
        outputs, gradients, new = self._differentiate(state, inputs)
        # Kernels that wrote into one stacked tensor would each have to wait for the one before.
        is_finite = reduce(operator.and_, (each.isfinite().all() for each in gradients.values()))
        if self.clip_norm is not None:
            norm = reduce(operator.add, (each.float().square().sum() for each in gradients.values())).sqrt()
            factor = (self.clip_norm / (norm + 1e-6)).clamp(max=1)
            gradients = {name: each * factor for name, each in gradients.items()}
        first, given = state[RATES][0], state[RATE]
        rates = torch.where(given.isnan(), state[RATES], given * torch.where(first == 0, 1, state[RATES] / first))
        new[STEPS] = state[STEPS] + 1
        for number, (name, rule) in enumerate(self.rules.items()):
            moments = [moment_name(name, each) for each in rule.moments]
            now = [state[each] for each in moments], new[STEPS][number], rates[rule.group]
            new |= zip([name, *moments], rule.apply(state[name], gradients[name], *now), strict=True)
        new = {name: torch.where(is_finite, value.to(state[name].dtype), state[name]) for name, value in new.items()}
        new |= {RATE: given * torch.nan, SEED: state[SEED] + 1, SKIPPED: state[SKIPPED] + ~is_finite}
        if self.scales:
            streak = (state[STREAK] + 1) * is_finite % _LONGEST_STREAK
            factor = torch.where(is_finite, torch.where(streak == 0, 2.0, 1.0), 0.5)
            new |= {STREAK: streak, SCALE: (state[SCALE] * factor).clamp(2.0**-14, 2.0**40)}
        return outputs, new

    def _differentiate(self, state: Mapping[str, Any], inputs: Sequence[Any]) -> tuple[Any, Any, dict[str, Any]]:
        """The outputs, the gradient of each parameter that the loss depends on, and the buffers after the pass."""
        buffers = {name: state[name].clone() for name in self.changing}
        leaves = {name: state[name].detach().requires_grad_() for name in self.rules}
        used = {**state, **buffers, **leaves}
        function = self.model.function({id(tensor): used[name] for name, tensor in self.tensors.items()})
        with ExitStack() as stack:
            for mode in (torch.enable_grad, partial(sdpa_kernel, SDPBackend.MATH), partial(Hashing, state[SEED])):
                stack.enter_context(mode())
            outputs = function(*map(torch.clone, inputs))
            loss = self._checked(outputs[0])
            loss = loss * state[SCALE] if self.scales else loss
            found = torch.autograd.grad(loss, [*leaves.values()], allow_unused=True)
        gradients = {name: each.to_dense() for name, each in zip(leaves, found, strict=True) if each is not None}
        if self.scales:
            gradients = {name: each / state[SCALE] for name, each in gradients.items()}
        return [each.detach() for each in outputs], gradients, buffers

    def _checked(self, loss: Any) -> Any:
        name = self.model.name
        if loss.numel() != 1 or not loss.is_floating_point():
            raise ArgumentError(
                f"{name} must return its loss first, as one float, and that tensor is {tuple(loss.shape)} "
                f"{loss.dtype}: take its mean()"
            )
        if not loss.requires_grad:
            raise ArgumentError(
                f"the loss of {name} depends on none of the optimizer's parameters: give the optimizer those of the "
                "model that the function calls, and leave out no_grad and detach"
            )
        return loss


def _origin(node: Any) -> Any:
    """The tensor that an in-place op has returned."""
    while getattr(node.target, "_schema", None) and node.target._schema.is_mutable:
        node = node.args[0]
    return node
