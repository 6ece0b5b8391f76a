"""Binding a launch: choosing its route, and finding its operands there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ..._array import Operand
from ..._errors import UnsupportedError
from ...cuda._device import device_handle
from ...vk.memory._image import part_of
from ...vk.memory._storage import device_address
from ...work._actions import Launch, RoutedLaunch
from ...work._program import bound
from ...work._steps import Step, Use
from .._routes import QUEUE_ROUTES
from ..kernels._module import kernel_of
from ..kernels._occupancy import Occupancy, cut_occupancy, describe_gpu
from ..memory._buffer import Buffer
from ..memory._image import cuda_half
from ..memory._pool import Pool
from ..memory._shared import cuda_address
from ._host_images import HostImages, image_and_sampling

INLINE_REMEDY = "which cannot run inside a command buffer: submit it with bridge.record() before the hand-off"


class Cut(NamedTuple):
    """A launch whose occupancy the queue cuts. It is `free` if nothing but speed keeps it from the stream."""

    occupancy: Occupancy
    free: bool


class Holder(Protocol):
    """The builder for which launches are bound."""

    inline: bool

    def hold_private(self, operand: Operand) -> None: ...


class Router:
    """Binds the launches of one recording. Launches that are alike share one choice of route."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._routed: dict[Launch, RoutedLaunch] = {}
        self._host_images = HostImages(pool) if pool.tracker.side.on_host else None
        self.cuts: dict[object, Cut] = {}
        """For the action of each bound step that the queue may slow down."""

    def bind(self, step: Step, holder: Holder) -> list[Step]:
        """The launch on the first route that can run it. On the cpu route, copies of its images stand around it."""
        launch: Any = step.action
        module = launch.kernel._module
        action = self._routed.get(launch) or self._choose(launch)
        in_queue = action.route in QUEUE_ROUTES
        if holder.inline and not in_queue:
            what = f"kernel {action.name!r} is on the {action.route} route ({action.reason})"
            raise UnsupportedError(f"{what}, {INLINE_REMEDY}")
        if self._host_images is None:
            steps = [bound(step, action, _in_queue if in_queue else _on_stream)]
        else:
            steps = self._host_images.bind(step, action, holder.hold_private)
        if variables := module._globals:
            holder.hold_private(variables)
            module._pin(action.route)
            use = Use(variables, 0, variables.mutable)
            steps = [each._replace(uses=[*each.uses, use]) for each in steps]
        return steps

    def lasting_choice(self, launch: Launch) -> tuple[RoutedLaunch, Callable[[Buffer], int]] | None:
        """How a launch was bound and where it finds buffers, if launches that are alike will be bound the same way."""
        if (action := self._routed.get(launch)) is None:
            return None
        return action, device_address if action.route in QUEUE_ROUTES else cuda_address

    def on_stream(self, step: Step, reason: str) -> Step:
        """Bind a launch again, for the stream. All its operands are buffers, and are held already."""
        launch: Any = step.action
        return bound(step, self._choose(launch._replace(route="stream", reason=reason)), _on_stream)

    def _choose(self, launch: Launch) -> RoutedLaunch:
        function, geometry = launch.kernel, launch.geometry
        module, side = function._module, self._pool.tracker.side
        loaded, reason = module._choose(kernel_of(function).symbol, geometry, launch.route, launch.textures)
        sizes: Any = geometry
        action = RoutedLaunch(
            loaded.function, launch.name, sizes, loaded.route, launch.reason or reason, launch.late_grid
        )
        if loaded.route in QUEUE_ROUTES and side.ordinal is not None and not launch.reason:
            gpu = describe_gpu(device_handle(side.ordinal))
            room = self._pool.tracker.core.limits.maxComputeSharedMemorySize
            if occupancy := cut_occupancy(gpu, room, loaded.kernel, sizes, launch.late_grid):
                free = launch.route is None and "stream" in self._pool.routes.tried and not module._globals
                self.cuts[action] = Cut(occupancy, free)
        if not module._globals:  # another recording may tie a module with variables to a route meanwhile
            self._routed[launch] = action
        return action


def _in_queue(operand: Operand) -> int:
    """A kernel argument's value inside a command buffer."""
    if isinstance(operand, Buffer):
        return device_address(operand)
    image, sampling = image_and_sampling(operand)
    return part_of(image).kernel_handle(sampling)


def _on_stream(operand: Operand) -> int:
    """A kernel argument's value on a stream."""
    if isinstance(operand, Buffer):
        return cuda_address(operand)
    image, sampling = image_and_sampling(operand)
    return cuda_half(image).handle(part_of(image), sampling)
