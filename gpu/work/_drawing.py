"""What a draw step runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._access import Access
from ._steps import Engine


@dataclass(frozen=True)
class Geometry:
    """The buffers that are drawn."""

    vertices: Sequence[Any]
    instances: Sequence[Any]
    indices: Any | None


class Commands(NamedTuple):
    """Draw commands in a buffer: `most` of them, or as many of those as `counter` says."""

    buffer: Any
    most: int
    stride: int
    counter: Any | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Draw:
    """One render pass with one draw.

    The argument block holds its push constants and then, unless it has `commands`, its two counts.
    """

    pipeline: Any
    resources: Any
    """Each binding, with what it is given."""
    geometry: Geometry
    commands: Commands | None
    targets: Any
    engine = Engine.GRAPHICS
    access = Access.STORAGE

    def __str__(self) -> str:
        return f"draw {self.pipeline.label}" + " (counts from the GPU)" * bool(self.commands)
