"""What an export is made from: programs of launches alone, on the engine's operands and on memory of their own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from .._dtypes import DType
from ..code._sizes import Size
from ..networks._shapes import Sizes
from ..work._hazards import Batch
from ..work._steps import WHOLE, Step, Use

OWN, SCRATCH, ALARM = "own", "scratch", "alarm"
"""The memories that are not operands. The first starts as the data file says, and the second is undefined."""


class Image(NamedTuple):
    """One form of a module."""

    data: bytes
    is_cubin: bool


class Code(NamedTuple):
    """A kernel, as the runtime loads it. Kernels with equal `images` share one module."""

    images: tuple[Image, ...]
    symbol: str
    offsets: tuple[int, ...]
    """Of its parameters."""
    size: int
    static_shared: int


class Port(NamedTuple):
    """An operand that the engine gives."""

    name: str
    description: str
    nbytes: Size = 0
    align: int = 16
    is_image: bool = False


class Sampled(NamedTuple):
    """The target of a relocation that takes a texture of the port with this number."""

    memory: int


class Build(NamedTuple):
    """Each step launches a `Code`. The memory of a relocation's range is a port's number, or one of the three above.

    In a grid, the name of a param stands for its value.
    """

    title: str
    steps: Sequence[Step]
    sizes: Sizes = Sizes()
    scratch: Size = 0

    def barriers(self) -> list[bool]:
        """Whether each step needs one before it. A range that moves with the sizes counts as all of its memory."""
        operands: dict[object, Any] = defaultdict(lambda: SimpleNamespace(_record=object()))
        batch = Batch({})

        def use(relocation: Any) -> Use:
            memory, start, size = [*relocation.target, "any", "any"][:3]
            is_fixed = isinstance(start, int) and isinstance(size, int)
            spans: Any = ((start, start + size),) if is_fixed else WHOLE
            return Use(operands[memory], 0, relocation.writes, spans)

        def uses(step: Step) -> list[Use]:
            return [*map(use, step.relocations), *(each._replace(operand=operands[each.operand]) for each in step.uses)]

        return [batch.add(step._replace(uses=uses(step))) for step in self.steps]


class Plan(NamedTuple):
    """A whole export."""

    title: str
    ports: Sequence[Port]
    own: bytes
    layout: object
    """What the bytes of `own` mean. Exports that agree in its `repr` can take one another's data as new weights."""
    builds: Sequence[Build]
    """For the newest GPUs first."""
    params: Mapping[str, Sequence[DType]]
    """The type in each place where one is used."""
    rate: str | None = None
    """A param that may be zero, which leaves out the steps that use it."""
