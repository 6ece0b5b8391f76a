"""What a step keeps on the GPU, to and from the user's model and optimizer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from ..._errors import ArgumentError
from ...networks._training import RATE, RATES, SCALE, SEED, SKIPPED, STEPS, STREAK, moment_name
from .._eager import as_tensor
from ._optimizers import rules_of, steps_taken
from ._step import Step

_FIRST_SCALE = 2.0**16


class Source:
    """The model and the optimizer that a step was compiled from."""

    def __init__(self, step: Step, optimizer: Any) -> None:
        self._step, self._optimizer, self.tensors = step, optimizer, step.tensors
        self._rules = rules_of(optimizer)

    def counters(self) -> dict[str, Any]:
        """The state that PyTorch has no place for, as it is at the start. The seed follows PyTorch's own."""
        seed = (torch.initial_seed() * 0x2545F4914F6CDD1D) % (1 << 62)
        values = {RATE: torch.nan, SEED: seed, SKIPPED: 0} | (
            {SCALE: _FIRST_SCALE, STREAK: 0} if self._step.scales else {}
        )
        return {name: self._tensor(value) for name, value in values.items()}

    def values(self) -> dict[str, Any]:
        """The model's tensors, and the optimizer's moments, counts and rates, as they are now."""
        optimizer, now = self._optimizer, rules_of(self._optimizer)
        if [*map(id, now)] != [*map(id, self._rules)] or [*now.values()] != [*self._rules.values()]:
            raise ArgumentError(
                "the optimizer's parameters or settings have changed, and of those only the learning rates can: "
                "compile the step again"
            )
        values, counts = {name: tensor.detach() for name, tensor in self.tensors.items()}, []
        for name, rule in self._step.rules.items():
            kept = optimizer.state.get(self.tensors[name], {})
            counts.append(steps_taken(kept))
            for moment in rule.moments:
                value = kept.get(moment)
                values[moment_name(name, moment)] = torch.zeros_like(values[name]) if value is None else value
        rates = [float(group["lr"]) for group in optimizer.param_groups]
        return values | {STEPS: self._tensor(counts), RATES: self._tensor(rates)}

    def take(self, values: Mapping[str, Any]) -> None:
        """Put a step's present state, as arrays, into the model and the optimizer."""
        with torch.no_grad():
            for name in (*self._step.rules, *self._step.changing):
                self.tensors[name].copy_(as_tensor(values[name]))
        for (name, rule), count in zip(self._step.rules.items(), values[STEPS].tolist(), strict=True):
            parameter, group = self.tensors[name], self._optimizer.param_groups[rule.group]
            kept = {each: as_tensor(values[moment_name(name, each)]).to(parameter.device) for each in rule.moments}
            if "betas" in rule.settings:
                on_device = group.get("fused") or group.get("capturable")
                kept["step"] = torch.tensor(count, dtype=torch.float32, device=parameter.device if on_device else "cpu")
            if kept and count:
                self._optimizer.state[parameter] = kept
            else:
                self._optimizer.state.pop(parameter, None)

    def _tensor(self, value: object) -> Any:
        dtype = torch.int64 if isinstance(value, int) else torch.float32
        return torch.tensor(value, dtype=dtype, device=self._step.model.device)
