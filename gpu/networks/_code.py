"""A lowered network: cubins, and launches whose every pointer names a range of the network's memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from ..code._sizes import Size, evaluate
from ..code.cuda._module import ModuleCode
from ..code.cuda.kernels._kernel import Kernel
from ..work._actions import Launch
from ..work._program import Program
from ._shapes import Sizes, Spec

WEIGHTS, SCRATCH, FIRST_INPUT = 0, 1, 2
"""A network's memories are numbered: these two, then its inputs, then its outputs, then its alarm if it has one."""

ALARM_BYTES = 4
LINE = 128

NO_KERNELS, FIXED = Program(), Sizes()

DTYPES = {
    "bool": "BOOL", "uint8": "U8", "int8": "I8", "uint16": "U16", "int16": "I16", "uint32": "U32", "int32": "I32",
    "uint64": "U64", "int64": "I64", "float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64",
}  # fmt: skip
"""The types that a network's kernels take, with their names in safetensors."""

POINTER_ALIGNMENT = 16
"""What kernels assume of the start of each memory."""


def padded(nbytes: int) -> int:
    """The room that a weight or an intermediate takes, so that the next one starts a cache line."""
    return -(-nbytes // LINE) * LINE


class Weight(NamedTuple):
    """A tensor that the model holds."""

    name: str
    spec: Spec
    order: tuple[int, ...]
    """Its axes as they lie in memory, outermost first."""
    required: bool
    """Whether an update must bring it. Constants and caches need not be brought."""
    aliases: tuple[str, ...] = ()
    """Its other names, if it is tied."""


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
    scratch: Size = 0
    """Bytes for intermediates."""
    program: Program = NO_KERNELS
    """Its launches. Each has a `Compiled` for its kernel, and ranges of the numbered memories for its pointers."""
    obstacles: tuple[Obstacle, ...] = ()
    sizes: Sizes = FIXED
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    has_alarm: bool = False
    """Whether its last memory is a word that a run sets to 1 if an index is out of range."""
    unused: tuple[str, ...] | None = None
    """The names in the model's state dict that are no weights of the network, where those are known."""
    attributes: tuple[tuple[str, str], ...] = ()
    """What the model's code reads besides tensors, by name. A model that brings new weights must agree with it."""
    state: int = 0
    """In a training step, how many of the weights each run replaces. They are the first."""

    @property
    def results(self) -> tuple[Spec, ...]:
        """What its graph computes: the outputs, and then the new state."""
        return (*self.outputs, *(weight.spec for weight in self.weights[: self.state]))

    @property
    def launches(self) -> tuple[Launch, ...]:
        """What each step runs, named in PyTorch's words."""
        return self.program.launches

    @cached_property
    def weight_starts(self) -> tuple[int, ...]:
        """Where each weight begins in their memory, and where that ends."""
        return (0, *accumulate(padded(weight.spec.nbytes) for weight in self.weights))

    def weight_range(self, name: str) -> slice:
        """The bytes of the weight of that name. Raises `ValueError` if there is none."""
        number = [weight.name for weight in self.weights].index(name)
        return slice(start := self.weight_starts[number], start + self.weights[number].spec.nbytes)

    @property
    def first_output(self) -> int:
        """The number of the first output's memory."""
        return FIRST_INPUT + len(self.inputs)

    def memory_sizes(self, values: Mapping[str, int]) -> tuple[int, ...]:
        """The bytes of each memory, given what `Sizes.settle` returns."""
        operands = (spec.at(values).nbytes for spec in self.inputs + self.outputs)
        return (self.weight_starts[-1], evaluate(self.scratch, values), *operands, *[ALARM_BYTES] * self.has_alarm)

    def pinned(self, values: Mapping[str, int]) -> NetworkCode:
        """The same kernels, for only these values of some of the named sizes."""
        inputs, outputs = (tuple(each.pinned(values) for each in specs) for specs in (self.inputs, self.outputs))
        return replace(self, inputs=inputs, outputs=outputs, sizes=self.sizes.pinned(values))

    def runs_on(self, target: int) -> bool:
        """Whether a GPU can run the cubins or the PTX. From sm_90 on, Triton writes code for one architecture only."""
        return target == self.target or (target > self.target and self.target < 90)

    @cached_property
    def modules(self) -> Mapping[Compiled, ModuleCode]:
        """The kernels, as a bridge loads them. Each has its PTX for a GPU that cannot run the cubin."""
        names = {each: f"kernel {number} of {self.name}" for number, each in enumerate(self.program.code)}
        return {
            each: ModuleCode(name, "cubin", data=each.cubin, as_ptx=ModuleCode(name, "ptx", each.ptx.decode()))
            for each, name in names.items()
        }

    @cached_property
    def kernels(self) -> Mapping[Compiled, Kernel]:
        """What each cubin says of its kernel. Raises for one that is damaged or not for `target`."""
        return {each: module.build(self.target).kernel() for each, module in self.modules.items()}
