"""Random numbers as a hash of a counter, so that a graph draws them with plain arithmetic and no host."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# The constants of SplitMix64, as signed integers.
_GOLDEN, _FIRST, _SECOND = (each - (1 << 64) for each in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


class Hashing(TorchDispatchMode):  # type: ignore[misc]
    """While this is on, the usual random ops follow from `seed`, a tensor of one int64, and from their order."""

    def __init__(self, seed: Any) -> None:
        super().__init__()
        self._seed, self._calls = seed, itertools.count(1)

    def __torch_dispatch__(self, op: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.overloadpacket not in _DRAWS or kwargs.get("generator") is not None:
            return op(*args, **kwargs)
        return _DRAWS[op.overloadpacket](self, *args, **kwargs)

    def bits(self, shape: Sequence[int], count: int) -> Any:
        """Integers of `count` bits."""
        key = _mixed(_mixed(self._seed * _GOLDEN) + next(self._calls))
        places = torch.arange(math.prod(shape), device=key.device).view(shape)
        return _mixed((places + key) * _GOLDEN) & ((1 << count) - 1)

    def uniform(self, shape: Sequence[int], dtype: Any = None, **_: object) -> Any:
        """From 0 up to 1, in steps that the type holds exactly."""
        dtype = dtype or torch.get_default_dtype()
        count = 1 - round(math.log2(torch.finfo(dtype).eps))
        return (self.bits(shape, count).to(torch.promote_types(dtype, torch.float32)) * 2.0**-count).to(dtype)

    def normal(self, shape: Sequence[int], dtype: Any = None, **_: object) -> Any:
        """By the method of Box and Muller."""
        radius, angle = (self.uniform(shape, torch.float32) for _ in range(2))
        return ((-2 * (1 - radius).log()).sqrt() * (math.tau * angle).cos()).to(dtype or torch.get_default_dtype())

    def integers(self, *arguments: Any, dtype: Any = None, **_: object) -> Any:
        """Takes `high, shape` or `low, high, shape`."""
        (*least, high, shape) = arguments
        low = least[0] if least else 0
        return (self.bits(shape, 62) % (high - low) + low).to(dtype or torch.int64)

    def chosen(self, like: Any, chance: Any = None, **_: object) -> Any:
        """Ones with that chance, which is `like` itself if none is given."""
        return (self.uniform(like.shape, torch.float32) < (like if chance is None else chance)).to(like.dtype)

    def dropout(self, x: Any, chance: float, train: bool | None) -> Any:
        """The result, and which elements were kept."""
        if train is False:
            return x.clone(), torch.ones_like(x, dtype=torch.bool)
        kept = self.uniform(x.shape, torch.float32) < 1 - chance
        return x * kept * (1 / (1 - chance) if chance < 1 else 0), kept


def _mixed(x: Any) -> Any:
    for shift, factor in ((30, _FIRST), (27, _SECOND), (31, 1)):
        x = (x ^ ((x >> shift) & ((1 << 64 - shift) - 1))) * factor
    return x


_DRAWS: dict[Any, Any] = {
    aten.rand: Hashing.uniform,
    aten.randn: Hashing.normal,
    aten.randint: Hashing.integers,
    aten.bernoulli: Hashing.chosen,
    aten.native_dropout: Hashing.dropout,
    aten.rand_like: lambda draw, x, dtype=None, **_: draw.uniform(x.shape, dtype or x.dtype),
    aten.randn_like: lambda draw, x, dtype=None, **_: draw.normal(x.shape, dtype or x.dtype),
    aten.bernoulli_: lambda draw, x, p=0.5, **_: x.copy_(draw.chosen(x, p)),
    aten.uniform_: lambda draw, x, low=0, high=1, **_: x.copy_(draw.uniform(x.shape, x.dtype) * (high - low) + low),
    aten.normal_: lambda draw, x, mean=0, std=1, **_: x.copy_(draw.normal(x.shape, x.dtype) * std + mean),
}
