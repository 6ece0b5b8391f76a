"""What steps run.

A program's actions hold no handle. Binding turns a `Launch` into a `RoutedLaunch`, and wraps a dispatch or a draw in a
`Prepared`. The other actions need no binding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._array import Operand
from .._lifetime import name_of
from ..code._sizes import Size
from ._access import Access
from ._counts import COUNTS
from ._steps import Action, Engine

_ENGINES = {"nv": Engine.COMPUTE, "nvx": Engine.COMPUTE, "stream": Engine.STREAM, "cpu": Engine.HOST}


class Launch(NamedTuple):
    """A CUDA kernel, before it has a route. With `late_grid`, the argument block ends with the grid."""

    kernel: Any
    """A module's function, or in a network the kernel's code."""
    name: str
    geometry: tuple[Size, ...]
    """The grid, the block, and the bytes of dynamic shared memory."""
    route: str | None = None
    """The route that it must take, if there is no choice."""
    reason: str = ""
    """Why it must take that route, unless the user asked for it."""
    late_grid: bool = False
    textures: bool = False
    """Whether it is given a texture, which not every build of a kernel can sample."""

    @property
    def engine(self) -> Engine:
        return Engine.COMPUTE

    @property
    def access(self) -> int:
        return Access.KERNEL


@dataclass(frozen=True, slots=True, eq=False)
class RoutedLaunch:
    """A `Launch` on one route. `function` is that route's own object for the kernel."""

    function: Any
    name: str
    geometry: tuple[int, ...]
    route: str
    reason: str = ""
    late_grid: bool = False
    engine: Engine = field(init=False)
    access: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "engine", _ENGINES[self.route])
        # Narrow barriers are proven by running them, and no driver that offers the nv route has.
        object.__setattr__(self, "access", Access.UNKNOWN if self.route == "nv" else Access.KERNEL)

    def split(self, block: bytes) -> tuple[tuple[int, ...], bytes]:
        """The geometry, and the kernel's own arguments, of a filled argument block."""
        if not self.late_grid:
            return self.geometry, block
        return COUNTS.unpack(block[-COUNTS.size :]) + self.geometry[3:], block[: -COUNTS.size]

    def __str__(self) -> str:
        return f"launch {self.name}"


@dataclass(frozen=True, slots=True, eq=False)
class Dispatch:
    """A compute shader. The argument block holds its push constants and then, with no `command`, its groups."""

    shader: Any
    resources: Any
    """Each binding, with what it is given."""
    command: Any = None
    """A buffer that holds the numbers of groups."""
    engine = Engine.COMPUTE
    access = Access.STORAGE

    def __str__(self) -> str:
        return f"dispatch {self.shader.label}" + " (groups from the GPU)" * (self.command is not None)


@dataclass(frozen=True, slots=True, eq=False)
class Prepared:
    """A dispatch or a draw whose pipeline and descriptor sets have been made. `encode` records it."""

    action: Action
    encode: Callable[[Any, bytes], object]
    engine: Engine
    access: int

    def __str__(self) -> str:
        return str(self.action)


@dataclass(frozen=True, slots=True, eq=False)
class Copy:
    """A bit-exact copy between buffers and images."""

    src: Any
    dst: Any
    engine: Engine
    access = Access.TRANSFER

    def __str__(self) -> str:
        return f"copy {name_of(self.src)} to {name_of(self.dst)}"


@dataclass(frozen=True, slots=True, eq=False)
class Blit:
    """A copy between images that scales and converts."""

    src: Any
    dst: Any
    linear: bool
    engine = Engine.GRAPHICS
    access = Access.TRANSFER

    def __str__(self) -> str:
        return f"blit {name_of(self.src)} to {name_of(self.dst)}"


@dataclass(frozen=True, slots=True, eq=False)
class Fill:
    """Repeats the argument block, which is one word, through a buffer; or else the bytes of `tile`."""

    dst: Any
    tile: Any = None
    engine = Engine.TRANSFER
    access = Access.TRANSFER

    def __str__(self) -> str:
        return f"fill {name_of(self.dst)}"


@dataclass(frozen=True, slots=True, eq=False)
class Update:
    """Sets a small buffer to the argument block, which travels in the command buffer."""

    dst: Any
    engine = Engine.TRANSFER
    access = Access.TRANSFER

    def __str__(self) -> str:
        return f"update {name_of(self.dst)}"


@dataclass(frozen=True, slots=True, eq=False)
class Clear:
    """Sets every texel of an image to a VkClearValue."""

    dst: Any
    value: dict[str, Any]
    engine: Engine
    access = Access.TRANSFER

    def __str__(self) -> str:
        return f"fill {name_of(self.dst)}"


@dataclass(frozen=True, slots=True, eq=False)
class Initialize:
    """Puts a new image into layout GENERAL."""

    image: Any
    engine = Engine.TRANSFER
    access = Access.UNKNOWN

    def __str__(self) -> str:
        return f"initialize {name_of(self.image)}"


@dataclass(frozen=True, slots=True, eq=False)
class FullBarrier:
    """A barrier on all memory that the user asked for."""

    engine = Engine.TRANSFER
    access = Access.UNKNOWN


@dataclass(frozen=True, slots=True, eq=False)
class Inference:
    """A whole network that `function` has PyTorch run, on the stream or the host."""

    function: Callable[[], object]
    name: str
    route: str
    reason: str
    engine = Engine.PYTHON
    access = Access.UNKNOWN

    def __str__(self) -> str:
        return f"run {self.name}"


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """A Python function, which is lent `resources` and given them as its arguments."""

    function: Callable[..., object]
    resources: Sequence[Operand]
    engine = Engine.PYTHON
    access = Access.UNKNOWN

    def __str__(self) -> str:
        return f"call {getattr(self.function, '__name__', type(self.function).__name__)}"
