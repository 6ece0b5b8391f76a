"""The names of what a training step keeps among its weights, beside the model's own tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

RATES = "training:rates"
"""The learning rate of each of the optimizer's groups."""
RATE = "training:rate"
"""The first group's rate for the next step alone, or NaN. The other groups keep their ratios to it."""
STEPS = "training:steps"
"""For each trained parameter, how many updates it has had."""
SKIPPED, SEED = "training:skipped", "training:seed"
SCALE, STREAK = "training:scale", "training:streak"
"""With float16, the factor on the loss, and for how many steps it has given finite gradients."""


def moment_name(parameter: str, moment: str) -> str:
    """Such as "layer.weight:exp_avg"."""
    return f"{parameter}:{moment}"


class Source(Protocol):
    """The model and the optimizer that a step was compiled from."""

    tensors: Mapping[str, Any]
    """The model's own, by the names of their weights."""

    def values(self) -> dict[str, Any]:
        """Their present state, by the names of the weights."""

    def take(self, values: Mapping[str, Any]) -> None:
        """Give them this state."""
