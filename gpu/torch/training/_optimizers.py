"""The update rules of SGD, Adam and AdamW as pure functions, and their state as `torch.optim` keeps it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ..._errors import ArgumentError, UnsupportedError

_SETTINGS = (
    "momentum", "dampening", "nesterov", "betas", "eps", "amsgrad", "weight_decay", "decoupled_weight_decay", "maximize"
)  # fmt: skip


class Rule(NamedTuple):
    """How one parameter is updated. `settings` are its group's, less the learning rate."""

    group: int
    settings: Mapping[str, Any]

    @property
    def moments(self) -> tuple[str, ...]:
        """The tensors that the optimizer keeps for the parameter, by `torch.optim`'s names."""
        if "betas" in self.settings:
            return ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * self.settings["amsgrad"])
        return ("momentum_buffer",) * bool(self.settings["momentum"])

    def apply(self, value: Any, gradient: Any, moments: list[Any], count: Any, rate: Any) -> list[Any]:
        """The new value and the new moments. `count` is the number of this step, from 1."""
        settings = self.settings
        gradient = -gradient if settings["maximize"] else gradient
        if (decay := settings["weight_decay"]) and settings.get("decoupled_weight_decay"):
            value = value * (1 - rate * decay)
        elif decay:
            gradient = gradient + decay * value
        change, moments = (_adam if "betas" in settings else _sgd)(settings, gradient, moments, count)
        return [value - rate * change, *moments]


def _sgd(settings: Mapping[str, Any], gradient: Any, moments: list[Any], count: Any) -> tuple[Any, list[Any]]:
    if not (momentum := settings["momentum"]):
        return gradient, []
    velocity = torch.where(count == 1, gradient, momentum * moments[0] + (1 - settings["dampening"]) * gradient)
    return gradient + momentum * velocity if settings["nesterov"] else velocity, [velocity]


def _adam(settings: Mapping[str, Any], gradient: Any, moments: list[Any], count: Any) -> tuple[Any, list[Any]]:
    first, second = settings["betas"]
    mean, square = moments[0].lerp(gradient, 1 - first), second * moments[1] + (1 - second) * gradient * gradient
    moments = [mean, square, *(torch.maximum(largest, square) for largest in moments[2:])]
    spread = (moments[-1] / _unbiased(second, count)).sqrt() + settings["eps"]
    return mean / _unbiased(first, count) / spread, moments


def _unbiased(beta: float, count: Any) -> Any:
    """1 - beta ** count, which in float32 would lose most of its digits for the first steps."""
    return -torch.expm1(count * torch.tensor(beta, dtype=torch.float64, device="cpu").log().item())


def rules_of(optimizer: Any) -> dict[Any, Rule]:
    """The rule for each parameter that is not frozen."""
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise ArgumentError(f"the loss function is followed by its optimizer, not by a {type(optimizer).__name__}")
    if type(optimizer) not in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW):
        raise UnsupportedError(
            f"the optimizer {type(optimizer).__name__} cannot run in a queue: use torch.optim's SGD, Adam or AdamW, or "
            "train with work.call"
        )
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise UnsupportedError("the optimizer has hooks, which a queue cannot call: remove them")
    rules: dict[Any, Rule] = {}
    for number, group in enumerate(optimizer.param_groups):
        settings = {name: group[name] for name in _SETTINGS if name in group}
        if "betas" in settings:
            settings["betas"] = tuple(map(float, settings["betas"]))
        rules |= {each: Rule(number, settings) for each in group["params"] if each.requires_grad}
    return rules


def steps_taken(state: Mapping[str, Any]) -> float:
    """From an optimizer's state for one parameter. Of SGD's, all that counts is whether it has begun."""
    return float(state.get("step", state.get("momentum_buffer") is not None))
