"""A lowered network: cubins, and launches whose every pointer names a range of the network's memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from .._dtypes import DType
from ..code.cuda._module import ModuleCode
from ..code.cuda.kernels._kernel import Kernel
from ..work._actions import Launch
from ..work._program import Program

WEIGHTS, SCRATCH, FIRST_INPUT = 0, 1, 2
"""A network's memories are numbered: these two, then its inputs, then its outputs."""

NO_KERNELS = Program()

POINTER_ALIGNMENT = 16
"""What kernels assume of the start of each memory."""


def padded(nbytes: int) -> int:
    """The room that a weight or an intermediate takes, so that the next one starts a cache line."""
    return -(-nbytes // 128) * 128


class Spec(NamedTuple):
    """The shape and element type of an input, an output or a weight."""

    shape: tuple[int, ...]
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.shape} {self.dtype}"


class Weight(NamedTuple):
    """A tensor that the model holds."""

    name: str
    spec: Spec
    order: tuple[int, ...]
    """Its axes as they lie in memory, outermost first."""
    required: bool
    """Whether an update must bring it. Constants and caches need not be brought."""


class Compiled(NamedTuple):
    """One kernel in both forms: the nv route takes the PTX, and the others the cubin."""

    cubin: bytes
    ptx: bytes


class Obstacle(NamedTuple):
    """Why a network takes the stream."""

    op: str
    reason: str


def in_words(obstacles: Iterable[Obstacle]) -> str:
    """As `explain` and errors give them."""
    return "; ".join(f"{op} {reason}" for op, reason in obstacles)


@dataclass(frozen=True)
class NetworkCode:
    """All of a network but the values of its weights.

    With obstacles and no launches it cannot run in a queue. With both it can, but is faster on the stream.
    """

    name: str
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    weights: tuple[Weight, ...]
    target: int = 0
    """The compute capability that the cubins are for, such as 90."""
    scratch: int = 0
    """Bytes for intermediates."""
    program: Program = NO_KERNELS
    """Its launches. Each has a `Compiled` for its kernel, and ranges of the numbered memories for its pointers."""
    obstacles: tuple[Obstacle, ...] = ()

    @property
    def launches(self) -> tuple[Launch, ...]:
        """What each step runs, named in PyTorch's words."""
        return self.program.launches

    @cached_property
    def weight_starts(self) -> tuple[int, ...]:
        """Where each weight begins in their memory, and where that ends."""
        return (0, *accumulate(padded(weight.spec.nbytes) for weight in self.weights))

    @cached_property
    def memory_sizes(self) -> tuple[int, ...]:
        """The bytes of each memory."""
        return (self.weight_starts[-1], self.scratch, *(spec.nbytes for spec in self.inputs + self.outputs))

    @cached_property
    def modules(self) -> Mapping[Compiled, ModuleCode]:
        """The kernels, as a bridge loads them."""
        names = {each: f"kernel {number} of {self.name}" for number, each in enumerate(self.program.code)}
        return {
            each: ModuleCode(name, "cubin", data=each.cubin, as_ptx=ModuleCode(name, "ptx", each.ptx.decode()))
            for each, name in names.items()
        }

    @cached_property
    def kernels(self) -> Mapping[Compiled, Kernel]:
        """What each cubin says of its kernel. Raises for one that is damaged or not for `target`."""
        return {each: module.build(self.target).kernel() for each, module in self.modules.items()}
