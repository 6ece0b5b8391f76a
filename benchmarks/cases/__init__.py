"""The Python cases, and what they share. floor/floor.cpp has the same sizes."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

import gpu

Figures: TypeAlias = Iterator[float]
NamedFigures: TypeAlias = Iterator[dict[str, float]]
"""Those of a case that gives several in each sample."""

KERNELS = Path(__file__).parent.parent / "kernels"
ROUTE_VARIABLE = "VKCUDA_BENCHMARK_ROUTE"

BLOCK = 256
WORDS = 256
ROUNDS = 1000
HANDOFFS = 200
FRAMES = 50
"""Few enough that a queue takes them all without making the host wait."""
COPIES = 20
COPY_BYTES = 1 << 30
LAUNCHES = 500
"""Few enough that a stream takes them all without making the host wait."""


def open_bridge(route: str | None = None, **options: Any) -> gpu.Bridge:
    """A bridge on `route`, or else on the one that the command line chose."""
    return gpu.Bridge(route=route or os.environ.get(ROUTE_VARIABLE, "auto"), **options)


def expect(actual: ArrayLike, expected: ArrayLike) -> None:
    np.testing.assert_array_equal(actual, expected, "wrong result")


class Stopwatch:
    """Times a `with` block."""

    def __enter__(self) -> Self:
        self._start = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start

    @property
    def milliseconds(self) -> float:
        return self.seconds * 1e3

    @property
    def microseconds(self) -> float:
        return self.seconds * 1e6
