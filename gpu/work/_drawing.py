"""What a draw step runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._steps import Access, Engine


@dataclass(frozen=True)
class Geometry:
    """The buffers that are drawn."""

    vertices: Sequence[Any]
    instances: Sequence[Any]
    indices: Any | None


@dataclass(frozen=True)
class Targets:
    """The images that are drawn into. With `clear`, colours start as that and depth as 1."""

    colours: Sequence[Any]
    depth: Any | None
    clear: object

    @property
    def all(self) -> list[Any]:
        return [*self.colours, *([self.depth] if self.depth else [])]


@dataclass(frozen=True, slots=True, eq=False)
class Draw:
    """One render pass with one draw. The argument block holds its push constants, and then its two counts."""

    pipeline: Any
    variant: Any
    """The VkPipeline for this geometry and these targets."""
    sets: Any
    geometry: Geometry
    rendering: Any
    """The VkRenderingInfo of the targets."""
    engine = Engine.GRAPHICS
    access = Access.STORAGE

    def __str__(self) -> str:
        return f"draw {self.pipeline.label}"
