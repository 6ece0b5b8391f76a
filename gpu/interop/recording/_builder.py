"""Building the steps of a bridge's recording, beside those that `gpu.vk` has too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ..._array import Operand
from ..._dtypes import ShapeLike, one_of
from ..._errors import ArgumentError, UnsupportedError, show
from ..._lifetime import Record, Watch, creation, holding
from ...code._packed import Late, Locate, Param
from ...cuda._device import device_handle
from ...vk._compute import dispatch
from ...vk._counts import COMMAND_WORDS, Gathered
from ...vk._image import Texture
from ...vk._recorder import Recorder
from ...vk._transfer_commands import MAX_UPDATE
from ...vk._transfers import copy
from ...work._actions import Call, Launch, Update
from ...work._counts import COUNTS, counts_at, has_param, stand_in
from ...work._steps import Access, Step, Use
from .._routes import QUEUE_ROUTES, ROUTES, Route
from ..kernels._module import Function
from ..kernels._occupancy import Occupancy, cut_occupancy, describe_gpu
from ..memory._buffer import Buffer
from ..memory._image import Image
from ..memory._pool import Pool
from ..order._cuda_side import CudaSide
from ..order._lending import check_shared
from ..order._track import Track
from ._host_images import HostImages
from ._shipped import shipped_shader

if TYPE_CHECKING:
    from ...code.cuda._kernel import Kernel
    from ..networks._network import Network


class Cut(NamedTuple):
    """A launch whose occupancy the queue cuts."""

    function: Function
    occupancy: Occupancy


_Choice: TypeAlias = tuple[Launch, "Kernel", Locate, bool]
"""A launch's action, its kernel, what finds its operands on that route, and whether it may move to the stream."""


class Builder(Recorder):
    """Checks each step, picks each launch's route, and holds whatever the steps use."""

    _may_cross = True
    """Whether its steps can leave the queue."""

    @creation
    def __init__(self, pool: Pool, label: str | None) -> None:
        self._pool = pool
        self._tracker = tracker = pool.tracker
        self._choices: dict[object, _Choice] = {}
        self._cuts: dict[object, Cut] = {}
        self._for_stream: dict[int, bytes] = {}
        """By their index, the arguments that those launches would have on the stream, if they are free to move."""
        self._host_images: HostImages | None = None
        self._private: set[Record] = set()
        """The tracks that steps use and the user never named: staging, scratch images and modules' variables."""
        super().__init__(tracker.core, Record("Recording", label, needs=[tracker.queues._record], group=tracker.record))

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

        `route` insists on one. A kernel that follows addresses stored in buffers must name its route, since addresses
        differ between routes, and list what they point to in `uses`.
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
        late_grid = type(grid) is not int and has_param(grid)
        known = stand_in(grid, _least(function._kernel)) if late_grid else grid
        geometry = function._kernel.geometry(known, block, shared_bytes)
        key = (function, geometry, route, Texture in map(type, arguments), late_grid)
        action, kernel, locate, free = self._choices.get(key) or self._choose(*key)
        data, reads, writes, late = kernel.pack(arguments, locate)
        # A kernel may sample an image a little differently on each route, and results must not change.
        for_stream = kernel.pack(arguments, self._outside_queue)[0] if free and _all_shared(reads, writes) else None
        if late_grid:
            counts, late_counts = counts_at(len(data), grid, self._grid_check(action, kernel), _least(kernel))
            data, late = data + COUNTS.pack(*counts), [*late, *late_counts]
        variables = function._module._globals
        if uses or variables is not None:
            for operand in uses:
                locate(operand)
            writes = [*writes, *uses, *([variables] if variables else [])]
            if variables:
                function._module._pin(action.route)
        if for_stream is not None:
            self._for_stream[len(self._steps)] = for_stream + data[len(for_stream) :]
        if self._host_images is None:
            self._steps.append(Step(action, (), data, reads, writes, late, label))
        else:
            self._steps += self._host_images.around(Step(action, (), data, reads, writes, late, label))

    @creation
    def run(
        self,
        network: Network,
        /,
        *inputs: Buffer,
        out: Buffer | Sequence[Buffer],
        route: Route | None = None,
        label: str | None = None,
    ) -> None:
        """Run a network on buffers of its shapes and dtypes. `out` takes one buffer for each of its outputs.

        An output may overwrite an input. `route` insists on one.

        Raises:
            UnsupportedError: It cannot run on that route, or would have to leave a renderer's command buffer.
        """
        from ..networks._network import Network
        from ..networks._operands import checked, needing_copies

        self._check_recording()
        if not isinstance(network, Network):
            raise ArgumentError(
                f"run takes a network from gpu.torch.compile or bridge.network, not a {type(network).__name__}"
            )
        name = network._name()
        if network._pool is not self._pool:
            raise ArgumentError(f"{name} belongs to another bridge")
        one_of(route, (None, *ROUTES), "route")
        reads = checked(name, "input", inputs, network._code.inputs)
        writes = checked(name, "output", out if isinstance(out, list | tuple) else [out], network._code.outputs)
        for buffer in (*reads, *writes):
            self._hold(buffer)
        self._hold_program(network, self._core)
        way = network._way(route, may_cross=self._may_cross)
        self._check_route(name, way.route, way.reason)
        copied = zip([*reads, *writes], needing_copies(name, way, reads, writes), strict=True)
        used = [self._stand_in(buffer) if needs_copy else buffer for buffer, needs_copy in copied]
        for memory in network._memories:
            self._hold_private(memory)
        before = [copy(src, dst) for src, dst in zip(reads, used, strict=False) if src is not dst]
        after = [copy(src, dst) for src, dst in zip(used[len(reads) :], writes, strict=True) if src is not dst]
        for step in [*before, *way.steps([*network._memories, *used]), *after]:
            self._add(step, label)

    def call(self, function: Callable[..., object], /, *resources: Operand, label: str | None = None) -> None:
        """Run `function(*resources)` at each submit, at this place in the work, as if inside `on_cuda(*resources)`.

        It runs on the submitting thread, with that thread's current stream. If it raises, so does the submit: the
        steps before it have run, and those after it do not.
        """
        self._check_recording()
        if not callable(function):
            raise ArgumentError(f"call takes a function and then its buffers and images, not {show(function)}")
        operands = [self._memory(each, "call") for each in resources]
        self._tracker.side.stream(None)  # raises where there is no far side
        check_shared(self._tracker, [self._track_of(each) for each in operands])
        self._add(Step(Call(function, operands), [Use(each, Access.UNKNOWN, True) for each in operands]), label)

    def _begin(self, watch: Watch) -> None:
        self._tracker.open_recordings.add(watch, self._record, self._held, self._steps)

    def _end(self, watch: Watch) -> None:
        self._tracker.open_recordings.pop(watch, None)
        self._choices.clear()  # it refers back to this object, which would delay the release of a dropped one
        self._host_images = None

    def _choose(self, function: Function, geometry: Any, route: str | None, textures: bool, late_grid: bool) -> _Choice:
        module = function._module
        if module._tracker is not self._tracker:
            raise ArgumentError(f"{function._name()} belongs to another bridge")
        self._hold_program(function, self._core)
        program, reason = module._choose(function._kernel.symbol, geometry, route, textures)
        action = Launch(program.function, program.kernel.name, geometry, program.route, reason, late_grid)
        self._check_route(f"kernel {action.name!r}", action.route, reason)
        in_queue, side, free = program.route in QUEUE_ROUTES, self._tracker.side, False
        if in_queue and isinstance(side, CudaSide) and (program.kernel.static_shared or geometry[6]):
            gpu, room = describe_gpu(device_handle(side.context.device.ordinal)), self._core.limits
            if occupancy := cut_occupancy(gpu, room.maxComputeSharedMemorySize, program.kernel, geometry, late_grid):
                free = route is None and "stream" in module._routes.tried and not module._globals
                self._cuts[action] = Cut(function, occupancy)
        choice = action, program.kernel, self._in_queue if in_queue else self._outside_queue, free
        if module._globals:  # whose route another recording may pin meanwhile
            self._hold_private(module._globals)
        else:
            self._choices[function, geometry, route, textures, late_grid] = choice
        return choice

    def _check_route(self, what: str, route: str, reason: str) -> None:
        """Raise if this kind of recording cannot take a kernel or a network on that route."""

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

    def _admit(self, operand: Operand) -> None:
        operand._check_open()
        self._track_of(operand)

    def _track_of(self, operand: Operand) -> Track:
        record = operand._record
        if not isinstance(record, Track) or record.group not in (None, self._tracker.record):
            raise ArgumentError(f"{operand._name()} was not made by this bridge: copy it in with bridge.array()")
        return record

    def _hold_private(self, operand: Operand) -> None:
        self._hold(operand)
        self._private.add(operand._record)

    def _stand_in(self, like: Buffer) -> Buffer:
        """A buffer that every route reaches, and that goes when this recording does."""
        buffer = self._pool.scratch(like.shape, like.dtype, "vulkan")
        self._record.own(buffer)
        self._hold_private(buffer)
        return buffer

    @creation
    def _stage(self, data: Any) -> Buffer:
        with self._pool.scratch(data.shape, data.dtype) as buffer, holding(buffer):
            buffer._host_array()[...] = data
            self._hold_private(buffer)
            return buffer

    def _updated(self, block: bytes, params: Sequence[Late], before: list[Step]) -> Buffer:
        if len(block) > MAX_UPDATE:
            raise UnsupportedError(f"a uniform block with a gpu.param has at most {MAX_UPDATE:,} bytes: pass a buffer")
        buffer = self._scratch(len(block), "u1")
        before.append(Step(Update(buffer), [Use(buffer, Access.TRANSFER, True)], block, late=params))
        return buffer

    def _gather(self, counts: Gathered, before: list[Step]) -> Buffer:
        shader, command = shipped_shader(self._tracker, "vk/counts.spv"), self._scratch(COMMAND_WORDS, "u4")
        self._hold_program(shader, self._core)
        push = counts.push(command)
        before.append(dispatch(shader, 1, self._arguments(shader, "a count", (), {}, push, (), before)))
        return command

    @creation
    def _scratch(self, shape: ShapeLike, dtype: object) -> Buffer:
        """A buffer on the GPU that stays open for as long as this recording lives."""
        buffer = self._pool.scratch(shape, dtype, "vulkan")
        self._record.own(buffer)
        self._hold_private(buffer)
        return buffer


def _all_shared(reads: Sequence[Operand], writes: Sequence[Operand]) -> bool:
    """Whether they are buffers that CUDA sees."""
    return all(isinstance(each, Buffer) and each._pointer for each in (*reads, *writes))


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
