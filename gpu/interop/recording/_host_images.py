"""Images for kernels on the cpu route. The host cannot read a tiled image, so a launch gets a copy in a buffer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

from ..._array import Operand
from ..._lifetime import creation, holding
from ...vk.memory._image import ImageRange, Texture
from ...vk.memory._sampler import Sampling
from ...vk.steps._transfers import copy
from ...work._actions import Launch
from ...work._steps import Step
from ..memory._buffer import Buffer
from ..memory._image import Image
from ..memory._pool import Pool

if TYPE_CHECKING:
    from ...cpu import HostImage

_SHAPES = {"2D": "plane", "3D": "volume", "2D_ARRAY": "planes", "CUBE": "cube", "CUBE_ARRAY": "cubes"}


class _Copy(NamedTuple):
    """Some levels of an image, one after another in a buffer. Only a surface's go `back`."""

    buffer: Buffer
    address: int
    there: tuple[Step, ...]
    back: tuple[Step, ...]


class HostImages:
    """The copies for one recording. `hold` makes that keep a buffer."""

    def __init__(self, pool: Pool, hold: Callable[[Operand], None]) -> None:
        self._pool, self._hold = pool, hold
        self._copies: dict[object, _Copy] = {}
        self._handles: dict[object, tuple[_Copy, HostImage]] = {}

    def handle(self, image: Image, sampling: Sampling | None) -> int:
        """The value of a kernel's argument: a surface object, or with `sampling` a texture object."""
        return self._find(image, sampling)[1].handle

    def around(self, step: Step) -> list[Step]:
        """A launch on the copies of its images, with the steps that fill them and that bring surfaces back."""
        given = [self._find(each._image, each._sampling) for each in step.writes if isinstance(each, Texture)]
        given += [self._find(each, None) for each in step.writes if isinstance(each, Image)]
        action = step.action
        assert isinstance(action, Launch)
        if not given:
            return [step]
        copies = {each.address: each for each, _ in given}.values()
        launch = step._replace(
            action=replace(action, function=replace(action.function, images=tuple(image for _, image in given))),
            writes=[each for each in step.writes if not isinstance(each, Image | Texture)]
            + [each.buffer for each in copies],
        )
        before, after = (
            (made for each in copies for made in each.there),
            (made for each in copies for made in each.back),
        )
        return [*before, launch, *after]

    def _find(self, image: ImageRange, sampling: Sampling | None) -> tuple[_Copy, HostImage]:
        levels = 1 if sampling is None else image.levels
        part = image._native, image._level, levels, sampling is None
        if (part, sampling) not in self._handles:
            image._require("STORAGE" if sampling is None else "SAMPLED")
            if part not in self._copies:
                self._copies[part] = self._new_copy(image, levels, is_surface=sampling is None)
            made = self._copies[part]
            self._handles[part, sampling] = (
                made,
                _describe(len(self._handles) + 1, made.address, image, levels, sampling),
            )
        return self._handles[part, sampling]

    @creation
    def _new_copy(self, image: ImageRange, levels: int, *, is_surface: bool) -> _Copy:
        parts = [image.level(index) for index in range(levels)]
        ends = [0, *accumulate(math.prod(part.shape) for part in parts)]
        with self._pool.scratch(ends[-1], image.dtype, "vulkan") as buffer, holding(buffer):
            self._hold(buffer)
            there = [copy(part, buffer[start:end]) for part, (start, end) in zip(parts, pairwise(ends), strict=True)]
            back = [copy(buffer, parts[0])] if is_surface else []
            return _Copy(buffer, buffer._cuda_address(), (*filter(None, there),), (*filter(None, back),))


def _describe(handle: int, address: int, image: ImageRange, levels: int, sampling: Sampling | None) -> HostImage:
    from ...cpu import HostImage

    format = image._native.spec.format
    return HostImage(
        handle,
        address,
        _SHAPES[image._view_type],
        image._extent,
        image._layers or 1,
        levels,
        format.channels,
        format.dtype,
        normalized=format.sampled_kind == "f",
        srgb=format.is_srgb,
        sampling=(sampling.linear, sampling.address) if sampling else None,
    )
