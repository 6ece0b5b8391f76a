"""The launches of a bridge's recording: their routes, and their arguments on each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._array import Operand
from ..._dtypes import one_of
from ..._errors import ArgumentError, UnsupportedError, show
from ..._lifetime import Watch
from ...code._packed import Locate, Param
from ...cuda._device import device_handle
from ...vk.memory._image import Texture
from ...work._actions import Launch
from ...work._counts import COUNTS, counts_at, has_param, stand_in
from ...work._steps import Step, new_step
from .._routes import QUEUE_ROUTES, ROUTES, Route
from ..kernels._module import Function
from ..kernels._occupancy import Occupancy, cut_occupancy, describe_gpu
from ..memory._buffer import Buffer
from ..memory._image import Image
from ..memory._pool import Pool
from ..order._cuda_side import CudaSide
from ._builder import Builder
from ._host_images import HostImages

if TYPE_CHECKING:
    from ...code.cuda.kernels._kernel import Geometry, Kernel


class Cut(NamedTuple):
    """A launch whose occupancy the queue cuts. It is `free` if nothing but speed keeps it from the stream."""

    function: Function
    occupancy: Occupancy
    free: bool


class _Choice(NamedTuple):
    """How a launch runs. `locate` finds its operands on that route, and a `special` one needs `_completed`."""

    action: Launch
    kernel: Kernel
    locate: Locate
    special: bool


class LaunchingBuilder(Builder):
    """Adds CUDA kernels."""

    def __init__(self, pool: Pool, label: str | None) -> None:
        self._choices: dict[object, _Choice] = {}
        self._cuts: dict[object, Cut] = {}
        self._for_stream: dict[int, bytes] = {}
        """By their index, the arguments that those launches would have on the stream, if they are free to move."""
        self._host_images: HostImages | None = None
        super().__init__(pool, label)

    def launch(
        self,
        function: Function,
        grid: int | Param | Sequence[int | Param],
        block: int | Sequence[int] | None,
        /,
        *arguments: object,
        shared_bytes: int | None = None,
        route: Route | None = None,
        uses: Iterable[Operand] = (),
        label: str | None = None,
    ) -> None:
        """Run a CUDA kernel. Its arguments are checked and packed from its own signature.

        Args:
            grid: The number of blocks, as one to three integers. A `gpu.param` may stand for it, or for any of them.
            block: The threads in a block, as one to three integers. None takes those that the kernel fixes for itself.
            *arguments: A buffer for each pointer, and a number, sequence, record or `gpu.param` for each value.
            shared_bytes: The dynamic shared memory for each block.
            route: Insists on one. A kernel that follows addresses stored in buffers must give it, since addresses
                differ between routes.
            uses: The buffers that it reaches only through such addresses.
            label: Its name in `explain`, `timings` and traces.

        Raises:
            ArgumentError: An argument does not fit its parameter, or the grid or block is beyond a limit.
            UnsupportedError: The route cannot run it.

        Examples:
            scale = bridge.module(source="__global__ void f(float *x, float k) { x[threadIdx.x] *= k; }").function()
            x = bridge.array([1, 2], "f4")
            with bridge.record() as work:
                work.launch(scale, 1, 2, x, 10.0)
            work.submit()
            assert x.numpy().tolist() == [10, 20]
        """
        if not (type(function) is Function and function._record.owned and self._recording and self._record.owned):
            self._check_recording()
            if not isinstance(function, Function):
                raise ArgumentError(f"launch takes a kernel from bridge.module(...).function(), not {show(function)}")
            function._check_open()
        if route is not None or type(uses) is not tuple or uses:
            uses = self._listed(uses)
            one_of(route, (None, *ROUTES), "route")
            if uses and route is None:
                raise ArgumentError("stored addresses hold on one route only: give route= along with uses=")
        textures = Texture in map(type, arguments)
        if type(grid) is int and type(block) is int and shared_bytes is None:  # exactly, since True == 1.0 == 1
            key = function, grid, block, route, textures
            choice = self._choices.get(key) or self._choose(function, grid, block, None, route, textures, key)
        else:
            choice = self._choose(function, grid, block, shared_bytes, route, textures)
        action, kernel, locate, special = choice
        data, reads, writes, late = kernel.pack(arguments, locate)
        step = new_step((action, (), data, reads, writes, late, label))
        if special or uses:
            step = self._completed(step, function, choice, grid, arguments, uses)
        if self._host_images is None:
            self._steps.append(step)
        else:
            self._steps += self._host_images.around(step)

    def _end(self, watch: Watch) -> None:
        super()._end(watch)
        self._choices.clear()  # it refers back to this object, which would delay the release of a dropped one
        self._host_images = None

    def _choose(
        self,
        function: Function,
        grid: Any,
        block: object,
        shared_bytes: object,
        route: Route | None,
        textures: bool,
        short_key: object = None,
    ) -> _Choice:
        """Check a launch's sizes, and pick its route or recall it."""
        late_grid = has_param(grid)
        known = stand_in(grid, _least(function._kernel)) if late_grid else grid
        key = function, function._kernel.geometry(known, block, shared_bytes), route, textures, late_grid
        choice = self._choices.get(key) or self._first_choice(*key)
        if not function._module._globals:  # whose route another recording may pin meanwhile
            self._choices[key] = self._choices[short_key or key] = choice
        return choice

    def _first_choice(
        self, function: Function, geometry: Geometry, route: Route | None, textures: bool, late_grid: bool
    ) -> _Choice:
        module = function._module
        if module._tracker is not self._tracker:
            raise ArgumentError(f"{function._name()} belongs to another bridge")
        self._hold_program(function, self._core)
        program, reason = module._choose(function._kernel.symbol, geometry, route, textures)
        action = Launch(program.function, program.kernel.name, geometry, program.route, reason, late_grid)
        self._check_route(f"kernel {action.name!r}", action.route, reason)
        in_queue, side = program.route in QUEUE_ROUTES, self._tracker.side
        if in_queue and isinstance(side, CudaSide) and (program.kernel.static_shared or geometry[6]):
            gpu, room = describe_gpu(device_handle(side.context.device.ordinal)), self._core.limits
            if occupancy := cut_occupancy(gpu, room.maxComputeSharedMemorySize, program.kernel, geometry, late_grid):
                free = route is None and "stream" in module._routes.tried and not module._globals
                self._cuts[action] = Cut(function, occupancy, free)
        if module._globals:
            self._hold_private(module._globals)
        special = late_grid or module._globals is not None or action in self._cuts
        return _Choice(action, program.kernel, self._in_queue if in_queue else self._outside_queue, special)

    def _completed(
        self,
        step: Step,
        function: Function,
        choice: _Choice,
        grid: object,
        arguments: tuple[object, ...],
        uses: Iterable[Operand],
    ) -> Step:
        """A launch with what few have: a late grid, stored addresses, variables, or a way to move to the stream."""
        action, kernel, locate, _ = choice
        tail, late, writes = b"", [*step.late], [*step.writes, *uses]
        for operand in uses:
            locate(operand)
        if action.late_grid:
            counts, late_counts = counts_at(len(step.data), grid, self._grid_check(action, kernel), _least(kernel))
            tail, late = COUNTS.pack(*counts), late + late_counts
        if variables := function._module._globals:
            writes.append(variables)
            function._module._pin(action.route)
        # A kernel may sample an image a little differently on each route, and results must not change.
        movable = all(isinstance(each, Buffer) and each._pointer for each in (*step.reads, *writes))
        if movable and (cut := self._cuts.get(action)) and cut.free:
            self._for_stream[len(self._steps)] = kernel.pack(arguments, self._outside_queue)[0] + tail
        return step._replace(data=step.data + tail, writes=writes, late=late)

    def _grid_check(self, action: Launch, kernel: Kernel) -> Callable[[object], Sequence[int]]:
        """What checks a late grid, against CUDA's limits and its route's."""
        most = tuple(self._core.limits.maxComputeWorkGroupCount) if action.route in QUEUE_ROUTES else None
        block, shared_bytes = action.geometry[3:6], action.geometry[6]

        def check(given: object) -> Sequence[int]:
            grid = kernel.geometry(given, block, shared_bytes)[:3]
            if most and any(size > limit for size, limit in zip(grid, most, strict=True)):
                raise ArgumentError(f"the grid {grid} of {kernel.name} is above a queue's {most}: give route='stream'")
            return grid

        return check

    def _in_queue(self, operand: Operand) -> int:
        """A kernel argument's value inside a command buffer."""
        record = operand._record
        if record not in self._held or not record.owned or operand._view_closed:
            self._hold(operand)
        if isinstance(operand, Buffer):
            address = operand._storage.address
            return address + operand._start if address else operand._device_address()
        image, sampling = _for_kernel(operand)
        return image._kernel_handle(sampling)

    def _outside_queue(self, operand: Operand) -> int:
        """A kernel argument's value on a stream or the host."""
        self._hold(operand)
        if isinstance(operand, Buffer):
            return operand._cuda_address()
        image, sampling = _for_kernel(operand)
        if not self._tracker.side.on_host:
            return image._cuda_object(sampling)
        self._host_images = self._host_images or HostImages(self._pool, self._hold_private)
        return self._host_images.handle(image, sampling)


def _least(kernel: Kernel) -> Sequence[int]:
    """The smallest grid that a kernel takes."""
    return [size or 1 for size in kernel._entry.cluster or (1, 1, 1)]


def _for_kernel(operand: Operand) -> tuple[Image, Any]:
    image = operand._image if isinstance(operand, Texture) else operand
    assert isinstance(image, Image)
    if image._native.spec.format.is_depth:
        raise UnsupportedError(f"kernels cannot read the depth of {image!r}: work.copy() it to a buffer first")
    if image._layers != image._native.spec.layers:
        raise ArgumentError("a kernel takes a whole layered image, not a layer(): pass the layer's index beside it")
    return image, operand._sampling if isinstance(operand, Texture) else None
