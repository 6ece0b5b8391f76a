"""The demo's scene, and the same simulation in NumPy.

The wave equation is linear and the scheme is stable, so rounding errors stay small instead of compounding. That lets a
whole run be compared with NumPy's, whether or not the device fuses its multiplications and additions.
"""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Field: TypeAlias = NDArray[np.float32]

WIDTH, HEIGHT = 960, 480
MARGIN = 24
"""Cells on each side of the picture in which waves die away."""
SHAPE = (HEIGHT + 2 * MARGIN, WIDTH + 2 * MARGIN)
LAMP = (MARGIN + 450, MARGIN + 250)
STEPS = 16
"""In a frame. It is even, so each frame ends with the two fields in their first roles."""
OMEGA = 0.46
"""The lamp's radians a step."""
FADE = 0.6
"""The share of the exposure that outlasts a frame."""

_STIFFNESS = 0.49  # the square of the cells crossed in a step; above 0.5 the scheme is unstable
_REFRACTIVE_INDEX = 1.3
_BEADS = 21


class Scene(NamedTuple):
    """A value for each cell. See the kernel and the shader for their meanings."""

    stiffness: Field
    keep: Field
    glass: Field


def make_scene() -> Scene:
    """Beads that grow as they spiral out from the lamp, as a sunflower's seeds do."""
    y, x = np.ogrid[: SHAPE[0], : SHAPE[1]]
    glass = np.full(SHAPE, -np.inf, np.float32)
    for bead in range(_BEADS):
        angle, away = bead * math.pi * (3 - math.sqrt(5)), 85 + 13 * bead
        across, down = x - LAMP[0] - away * math.cos(angle), y - LAMP[1] - 0.7 * away * math.sin(angle)
        np.maximum(glass, 24 + 0.9 * bead - np.sqrt(across**2 + down**2), out=glass)
    index = 1 + (_REFRACTIVE_INDEX - 1) * np.clip(glass / 7 + 0.4, 0, 1)
    inset = np.minimum(np.minimum(x, SHAPE[1] - 1 - x), np.minimum(y, SHAPE[0] - 1 - y))
    keep = 1 - 0.4 * np.clip(1 - inset / MARGIN, 0, 1) ** 2
    return Scene((_STIFFNESS / index**2).astype("f4"), keep.astype("f4"), glass)


def drive(frame: int) -> list[float]:
    """What the lamp adds in each step of a frame. It brightens gently, since a jolt would ring for ever."""
    steps = range(frame * STEPS + 1, (frame + 1) * STEPS + 1)
    return [2 * math.sin(OMEGA * step) * math.tanh(step / 30) ** 2 for step in steps]


def simulate(scene: Scene, frames: int) -> tuple[Field, Field]:
    """The wave and the exposure after so many frames."""
    now, speed, exposure = np.zeros((3, *SHAPE), np.float32)
    keep = np.pad(scene.keep[1:-1, 1:-1], 1)
    # Flat and in place, which is several times faster. The zeros in `keep` hold the border still.
    row, cells, force = SHAPE[1], now.ravel(), np.zeros(SHAPE, np.float32)
    inner = force.ravel()[row:-row]
    for frame in range(frames):
        for push in drive(frame):
            np.multiply(cells[row:-row], -4, out=inner)
            for start in (0, row - 1, row + 1, 2 * row):
                inner += cells[start : start + inner.size]
            force *= scene.stiffness
            speed += force
            speed *= keep
            speed[LAMP[::-1]] += push
            now += speed
        exposure = exposure * FADE + ((now - speed / 2) ** 2 + (speed / OMEGA) ** 2) * (1 - FADE)
    return now, exposure
