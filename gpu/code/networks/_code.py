"""A lowered network: cubins, and launches whose every pointer names a range of the network's memory."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from ..._dtypes import DType
from ..cuda._module import ModuleCode
from ..cuda.kernels._kernel import Geometry, Kernel

WEIGHTS, SCRATCH, FIRST_INPUT = 0, 1, 2
"""A network's memories are numbered: these two, then its inputs, then its outputs."""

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


class Relocation(NamedTuple):
    """A pointer at offset `at` of an argument block, to `size` bytes that begin at `start` in a memory."""

    at: int
    memory: int
    start: int
    size: int
    writes: bool


class Launch(NamedTuple):
    """One run of a kernel."""

    op: str
    """What it computes, in PyTorch's words."""
    kernel: int
    geometry: Geometry
    arguments: bytes
    """Zero where a relocation goes."""
    relocations: tuple[Relocation, ...]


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
    compiled: tuple[Compiled, ...] = ()
    launches: tuple[Launch, ...] = ()
    obstacles: tuple[Obstacle, ...] = ()

    @cached_property
    def weight_starts(self) -> tuple[int, ...]:
        """Where each weight begins in their memory, and where that ends."""
        return (0, *accumulate(padded(weight.spec.nbytes) for weight in self.weights))

    @cached_property
    def memory_sizes(self) -> tuple[int, ...]:
        """The bytes of each memory."""
        return (self.weight_starts[-1], self.scratch, *(spec.nbytes for spec in self.inputs + self.outputs))

    @cached_property
    def modules(self) -> tuple[ModuleCode, ...]:
        """The kernels, as a bridge loads them."""
        names = (f"kernel {number} of {self.name}" for number in range(len(self.compiled)))
        return tuple(
            ModuleCode(name, "cubin", data=cubin, as_ptx=ModuleCode(name, "ptx", ptx.decode()))
            for name, (cubin, ptx) in zip(names, self.compiled, strict=True)
        )

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        """What each cubin says of its kernel. Raises for one that is damaged or not for `target`."""
        return tuple(module.build(self.target).kernel() for module in self.modules)
