"""Images for kernels on the cpu route. The host cannot read a tiled image, so a launch gets a copy in a buffer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

from ..._array import Operand
from ..._errors import ArgumentError, UnsupportedError
from ..._lifetime import creation, holding
from ...vk.memory._image import ImageRange, Texture, image_of, part_of, sampling_of
from ...vk.memory._sampler import Sampling
from ...vk.steps._transfers import copy
from ...work._actions import RoutedLaunch
from ...work._program import bound
from ...work._steps import Step, Use
from ..memory._buffer import Buffer
from ..memory._image import Image
from ..memory._pool import Pool
from ..memory._shared import cuda_address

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
    """The copies for one recording."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._copies: dict[object, _Copy] = {}
        self._handles: dict[object, tuple[_Copy, HostImage]] = {}

    def bind(self, step: Step, action: RoutedLaunch, hold: Callable[[Operand], None]) -> list[Step]:
        """A launch on the copies of its images, between the steps that fill them and that bring surfaces back.

        `hold` makes the recording keep a buffer.
        """
        given: list[tuple[_Copy, HostImage]] = []

        def locate(operand: Operand) -> int:
            if isinstance(operand, Buffer):
                return cuda_address(operand)
            given.append(self._find(*image_and_sampling(operand), hold))
            return given[-1][1].handle

        launch = bound(step, action, locate)
        if not given:
            return [launch]
        copies = {each.address: each for each, _ in given}.values()
        launch = launch._replace(
            action=replace(action, function=replace(action.function, images=tuple(image for _, image in given))),
            uses=[use for use in launch.uses if not isinstance(use.operand, Image | Texture)]
            + [Use(each.buffer, 0, True) for each in copies],
        )
        before = [made for each in copies for made in each.there]
        return [*before, launch, *(made for each in copies for made in each.back)]

    def _find(
        self, image: ImageRange, sampling: Sampling | None, hold: Callable[[Operand], None]
    ) -> tuple[_Copy, HostImage]:
        levels = 1 if sampling is None else image.levels
        part = part_of(image).native, part_of(image).level, levels, sampling is None
        if (part, sampling) not in self._handles:
            part_of(image).require("STORAGE" if sampling is None else "SAMPLED")
            if part not in self._copies:
                self._copies[part] = self._new_copy(image, levels, hold, is_surface=sampling is None)
            made = self._copies[part]
            self._handles[part, sampling] = (
                made,
                _describe(len(self._handles) + 1, made.address, image, levels, sampling),
            )
        return self._handles[part, sampling]

    @creation
    def _new_copy(self, image: ImageRange, levels: int, hold: Callable[[Operand], None], *, is_surface: bool) -> _Copy:
        parts = [image.level(index) for index in range(levels)]
        ends = [0, *accumulate(math.prod(part.shape) for part in parts)]
        with self._pool.scratch(ends[-1], image.dtype, "vulkan") as buffer, holding(buffer):
            hold(buffer)
            there = [copy(part, buffer[start:end]) for part, (start, end) in zip(parts, pairwise(ends), strict=True)]
            back = [copy(buffer, parts[0])] if is_surface else []
            return _Copy(buffer, cuda_address(buffer), (*filter(None, there),), (*filter(None, back),))


def image_and_sampling(operand: Operand) -> tuple[Image, Sampling | None]:
    """Check an image or a texture that a kernel is given, on any route."""
    assert isinstance(operand, Image | Texture)
    image = image_of(operand)
    assert isinstance(image, Image)
    if part_of(image).native.spec.format.is_depth:
        raise UnsupportedError(f"kernels cannot read the depth of {image!r}: work.copy() it to a buffer first")
    if not part_of(image).has_all_layers:
        raise ArgumentError("a kernel takes a whole layered image, not a layer(): pass the layer's index beside it")
    return image, sampling_of(operand) if isinstance(operand, Texture) else None


def _describe(handle: int, address: int, image: ImageRange, levels: int, sampling: Sampling | None) -> HostImage:
    from ...cpu import HostImage

    format = part_of(image).native.spec.format
    return HostImage(
        handle,
        address,
        _SHAPES[part_of(image).view_type],
        part_of(image).extent,
        part_of(image).layers or 1,
        levels,
        format.channels,
        format.dtype,
        normalized=format.sampled_kind == "f",
        srgb=format.is_srgb,
        sampling=(sampling.linear, sampling.address) if sampling else None,
    )
