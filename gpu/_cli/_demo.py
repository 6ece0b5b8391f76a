"""`vkcuda demo`: a CUDA kernel steps a wave and a Vulkan shader draws it, frame after frame on the same buffers."""

from __future__ import annotations

import itertools
import time
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import ArgumentError
from .._files import replacing
from .._picture_files import encode
from ..code._packed import param
from ..interop._bridge import Bridge
from ..vk.queues._timeline import Submission
from ..window._window import Window
from ._files import check_writable
from ._machine import describe_route, open_bridge
from ._outcome import Exit, Outcome, duration, table
from ._waves import FADE, HEIGHT, LAMP, MARGIN, OMEGA, SHAPE, STEPS, WIDTH, Field, Scene, drive, make_scene, simulate

KERNEL = Path(__file__).with_name("wave.cu")
SHADER = Path(__file__).with_name("wave.comp")

_TOLERANCE = 1e-4
_TIMEOUT = 600
_DRIVES = [f"drive{step}" for step in range(STEPS)]


class Film(NamedTuple):
    """The last frame, and the seconds that all frames took."""

    wave: Field
    exposure: Field
    picture: NDArray[Any]
    seconds: float


def execute(options: Namespace) -> Outcome:
    """Run, check and save the demo."""
    output, frames = options.output, options.frames
    if output.suffix.lower() != ".png":
        raise ArgumentError(f"the picture is a PNG file, so its name must end in .png, unlike {str(output)!r}")
    check_writable(output)
    scene = make_scene()
    with open_bridge(options, allow_cpu=True) as bridge, ExitStack() as stack:
        device, route = bridge.device.info.name, bridge.route
        window = (
            stack.enter_context(Window(bridge, title="vkcuda demo", size=(WIDTH, HEIGHT))) if options.window else None
        )
        film = _film(_Stage(bridge, scene), frames)
        _save(film.picture, output)
        if window:
            _play(_Stage(bridge, scene), window)

    # Each draw adds to the exposure, so that agrees only if the shader saw the kernel's work of its own frame.
    wave, exposure = simulate(scene, frames)
    errors = {"wave": _error(film.wave, wave), "exposure": _error(film.exposure, exposure)}
    agrees = max(errors.values()) <= _TOLERANCE
    detail = ", ".join(f"{name} off by {error:.1e}" for name, error in errors.items())
    rows = [
        ("device", device),
        ("route", describe_route(route)),
        ("frames", f"{frames} of {WIDTH} x {HEIGHT}, each {STEPS} CUDA launches and a Vulkan dispatch"),
        ("time", f"{duration(film.seconds / frames)} a frame"),
        ("check", f"{'agrees with' if agrees else 'DIFFERS from'} NumPy ({detail}; the limit is {_TOLERANCE:.0e})"),
        ("picture", str(output)),
    ]
    facts = {
        "device": device,
        "route": route,
        "frames": frames,
        "seconds_per_frame": film.seconds / frames,
        "errors": errors,
        "tolerance": _TOLERANCE,
        "picture": str(output),
    }
    return Outcome(Exit.OK if agrees else Exit.WRONG, facts, table(rows))


class _Stage:
    """The scene on a bridge, in the dark, and the recording of one frame."""

    def __init__(self, bridge: Bridge, scene: Scene) -> None:
        step, draw = bridge.module(KERNEL).function("step"), bridge.shader(SHADER)
        stiffness, keep, glass = map(bridge.array, scene)
        now, before, exposure = (bridge.zeros(SHAPE, "f4") for _ in range(3))
        picture = bridge.image(width=WIDTH, height=HEIGHT)
        size, lamp = SHAPE[::-1], LAMP[1] * SHAPE[1] + LAMP[0]

        with bridge.record() as frame:
            for name in _DRIVES:
                frame.launch(step, _cover(128, 2), (128, 2), before, now, stiffness, keep, size, lamp, param(name))
                now, before = before, now
            push = (size, LAMP, MARGIN, OMEGA, FADE)
            frame.dispatch(draw, _cover(16, 16), now, before, glass, exposure, picture, push=push)
        self._frame, self.wave, self.exposure, self.picture = frame, now, exposure, picture

    def advance(self, drives: list[float]) -> Submission:
        """Enqueue a frame."""
        return self._frame.submit(timeout=_TIMEOUT, **dict(zip(_DRIVES, drives, strict=True)))


def _film(stage: _Stage, frames: int) -> Film:
    # In the dark nothing moves, so this warms the drivers up and leaves the scene as it was.
    stage.advance([0.0] * STEPS).wait(_TIMEOUT)
    start = time.perf_counter()
    for number in range(frames):
        latest = stage.advance(drive(number))
    latest.wait(_TIMEOUT)
    seconds = time.perf_counter() - start
    return Film(stage.wave.numpy(), stage.exposure.numpy(), stage.picture.numpy(), seconds)


def _play(stage: _Stage, window: Window) -> None:
    for number in itertools.count():
        if not window.open or "Escape" in window.poll().pressed:
            break
        stage.advance(drive(number))
        window.show(stage.picture)


def _cover(width: int, height: int) -> tuple[int, int]:
    """How many tiles of that size cover the field."""
    return -(-SHAPE[1] // width), -(-SHAPE[0] // height)


def _error(actual: Field, expected: Field) -> float:
    """The worst cell's error as a share of the largest value, up to 1. A NaN counts as 1."""
    return float(np.fmin(np.abs(actual - expected).max() / np.abs(expected).max(), 1))


def _save(pixels: NDArray[Any], path: Path) -> None:
    with replacing(path) as file:
        file.write(encode(pixels[..., :3], "PNG"))
