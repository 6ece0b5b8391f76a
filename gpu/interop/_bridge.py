"""The bridge: one GPU, opened through both APIs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack
from uuid import UUID

from .._array import Operand
from .._dlpack import is_on_gpu
from .._dtypes import ShapeLike, as_dtype
from .._errors import Error, WaitTimeoutError
from .._host import as_host_array, convert
from .._lifetime import CLOSE_TIMEOUT, Record, Resource, close_group, collect, holding, records, trim, trim_closed
from .._waiting import Deadline
from ..code.cuda._module import load
from ..code.shaders._shader import load_shader
from ..vk import BinarySemaphore, ComputePipeline, Device, TimelineSemaphore
from ..vk._formats import find_format
from ..vk._graphics import Pipeline
from ..vk._image import ImageSpec
from ..vk._memory import Placement
from ..vk._timeline import Submission, wait_for
from . import _sharing, _wrapping
from ._buffer import Buffer
from ._exported import Exported
from ._handoff import Handoff
from ._hub import Hub, written
from ._image import Image, new_image
from ._lending import Loan, tracks_of
from ._module import Module
from ._opening import open_both
from ._recording import Recording
from ._shared import Shared, host_copy_if_foreign
from ._slabs import STAGING, Pool, check_memory_kind
from ._tensor_copies import describe_tensor
from ._track import Track
from ._wrapping import BorrowedMemory

if TYPE_CHECKING:
    from ..code.cuda._module import CompileOptions
    from ..cuda import Context

Path: TypeAlias = str | os.PathLike[str]


class Bridge(Resource):
    """One GPU, opened through Vulkan and CUDA. Any thread may use it, and closing it closes all that it made.

    `device` is a CUDA ordinal, a UUID or a `gpu.vk.Device`, and `context` a `gpu.cuda.Context` in place of the primary
    one; those given stay the caller's to close. `route` says where kernels run: "auto" picks, for each launch, the
    first of "nv", "nvx" and "stream" that can run it, and a named route is that route or an error. Without a usable
    GPU, `allow_cpu` warns and takes "cpu". With `validate`, the validation layer's messages are raised.
    """

    def __init__(
        self,
        device: int | str | UUID | Device | None = None,
        *,
        route: str = "auto",
        allow_cpu: bool = False,
        validate: bool = False,
        context: Context | None = None,
        label: str | None = None,
    ) -> None:
        with ExitStack() as owned:
            opened = open_both(device, context, route, allow_cpu, validate, owned)
            self._device, self._context, self._available, self._routes = opened
            self._owns = device is not self._device, context is not self._context
            owned.callback(trim, self._context._record if self._context else self._device._record)
            self._hub = owned.enter_context(Hub(self._device, self._context))
            record = Record("Bridge", label, needs=[self._hub])
            owned.pop_all()
        self._pool = Pool(self._hub, record)
        self._open_blocks: dict[object, str] = {}
        self._record = record
        trim_closed()  # or a program that only drops its bridges would pile up devices

    @property
    def route(self) -> str:
        """Where kernels run unless they cannot: "nv", "nvx", "stream" or "cpu"."""
        return self._routes[0]

    @property
    def routes(self) -> tuple[str, ...]:
        """Every route that a launch on this bridge may name."""
        return self._available

    @property
    def device(self) -> Device:
        """The Vulkan side."""
        return self._device

    @property
    def context(self) -> Context | None:
        """The CUDA side, or None on the cpu route."""
        return self._context

    def empty(
        self,
        shape: ShapeLike,
        dtype: object,
        *,
        memory: str = "vulkan",
        exportable: bool = False,
        label: str | None = None,
    ) -> Buffer:
        """A buffer with undefined contents.

        `memory` says who allocates: "vulkan", "cuda" (cuMemCreate), or "host" (pinned, and seen by the CPU too). An
        `exportable` buffer has an allocation to itself, for `export`.
        """
        if memory != "vulkan":
            check_memory_kind(memory, exportable)
        return self._allocate(shape, dtype, memory, exportable, label)

    def zeros(
        self,
        shape: ShapeLike,
        dtype: object,
        *,
        memory: str = "vulkan",
        exportable: bool = False,
        label: str | None = None,
    ) -> Buffer:
        """As `empty`, cleared to zero. Does not wait for the GPU."""
        buffer = self.empty(shape, dtype, memory=memory, exportable=exportable, label=label)
        with buffer._record:
            with self.record() as work:
                work.fill(buffer.reshape(buffer.size).view("u1"), 0)
            with ExitStack() as cleanup:
                cleanup.callback(work.close)
                work.submit()
        return buffer

    def array(
        self,
        data: object,
        dtype: object = None,
        *,
        memory: str = "vulkan",
        exportable: bool = False,
        label: str | None = None,
    ) -> Buffer:
        """As `empty`, with a copy of a host array, CUDA tensor, buffer or image. Host data is converted to `dtype`."""
        like: Any = host_copy_if_foreign(self, data)
        data = like
        if not isinstance(data, Shared):
            if is_on_gpu(data):
                like = describe_tensor(self, data, None)[0]
            else:
                data = like = as_host_array(data) if dtype is None else convert(data, as_dtype(dtype))
        element = like.dtype if dtype is None else dtype
        buffer = self.empty(like.shape, element, memory=memory, exportable=exportable, label=label)
        with buffer._record:
            buffer.write(data)
        return buffer

    def image(
        self,
        *,
        width: int,
        height: int,
        format: str = "rgba8",
        depth: int | None = None,
        layers: int | None = None,
        cube: bool = False,
        levels: int = 1,
        exportable: bool = False,
        label: str | None = None,
    ) -> Image:
        """An image, cleared to zero. `depth` makes it 3D, `layers` layered and `cube` a cube; `levels` are mip levels.

        Formats have their GLSL names, or are "bgra8", "rgba8_srgb", "bgra8_srgb", "depth16" or "depth32f".
        """
        self._check_usable()
        spec = ImageSpec(find_format(format), width, height, depth, layers, levels, bool(cube))
        return new_image(self, spec, exportable, label)

    def module(
        self,
        path: object = None,
        *,
        source: str | bytes | None = None,
        symbols: Mapping[str, object] | Iterable[str] | None = None,
        label: str | None = None,
        **options: Unpack[CompileOptions],
    ) -> Module:
        """Load CUDA C++, PTX, a cubin or a fatbin, or a kernel compiled by Triton, CuPy or `cuda.core`.

        `symbols` names the `__constant__` and `__device__` variables that the host reads or writes, with their first
        values if it is a mapping. Such a module runs on the stream.
        """
        self._check_usable()
        return Module(self, load(path, source=source, **options), symbols, label)

    def shader(
        self,
        path: Path | None = None,
        *,
        source: str | bytes | None = None,
        constants: Mapping[Any, object] | None = None,
        entry: str = "main",
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[Path] = (),
        label: str | None = None,
    ) -> ComputePipeline:
        """Load a compute shader from GLSL or SPIR-V. `constants` sets specialization constants, by name or id."""
        self._check_usable()
        code = load_shader(path, source=source, entry=entry, defines=defines, include_dirs=include_dirs)
        return ComputePipeline(self._device, code, constants, label, self._record)

    def pipeline(
        self,
        *,
        vertex: Path | None = None,
        fragment: Path | None = None,
        vertex_source: str | bytes | None = None,
        fragment_source: str | bytes | None = None,
        topology: str = "triangles",
        blend: str | None = None,
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[Path] = (),
        label: str | None = None,
    ) -> Pipeline:
        """Load a vertex and a fragment shader for `work.draw`.

        `topology` is "points", "lines", "line_strip", "triangles" or "triangle_strip"; `blend` None, "alpha" or "add".
        """
        self._check_usable()
        first, second = (
            load_shader(path, source=source, stage=stage, defines=defines, include_dirs=include_dirs)
            for stage, path, source in (("vertex", vertex, vertex_source), ("fragment", fragment, fragment_source))
        )
        return Pipeline(self._device, first, second, topology=topology, blend=blend, label=label, group=self._record)

    def record(self, *, timed: bool = False, label: str | None = None) -> Recording:
        """Start a recording; use it in a `with` block. With `timed`, its labelled steps are timed."""
        return Recording(self, label, timed)

    def on_cuda(self, *resources: Operand, stream: object = None, timeout: float | None = None) -> Loan:
        """Lend buffers and images to a CUDA stream for a `with` block, with no host wait.

        The stream waits for earlier work on entry, and later work waits for the stream on exit, exceptions included.
        It defaults to PyTorch's or CuPy's current stream, else the legacy default. On the cpu route, entry waits for
        at most `timeout` and tensors are CPU tensors.
        """
        return Loan(self, resources, stream, timeout)

    def on_vulkan(self, *resources: Operand, timeout: float | None = None) -> Handoff:
        """Lend buffers and images to the caller's own command buffer for a `with` block, with no host wait."""
        return Handoff(self, resources, timeout)

    def wrap_buffer(
        self,
        handle: object,
        shape: ShapeLike,
        dtype: object,
        *,
        usage: int,
        offset: int = 0,
        memory: BorrowedMemory | None = None,
        label: str | None = None,
    ) -> Buffer:
        """Borrow a range of a renderer's VkBuffer, created with `usage`. CUDA sees it too, given its `memory`.

        The renderer must keep it until the wrapper and its recordings are closed and their work has ended.
        """
        self._check_usable()
        return _wrapping.wrap_buffer(self, handle, shape, dtype, usage, offset, memory, label)

    def wrap_image(
        self,
        handle: object,
        *,
        width: int,
        height: int,
        format: str | int,
        usage: int,
        layout: int,
        flags: int = 0,
        depth: int | None = None,
        layers: int | None = None,
        levels: int = 1,
        memory: BorrowedMemory | None = None,
        label: str | None = None,
    ) -> Image:
        """Borrow a renderer's VkImage, described as it was created, which is in `layout` whenever our work meets it.

        With its exportable `memory`, and layout GENERAL, CUDA sees it too.
        """
        self._check_usable()
        spec = ImageSpec(find_format(format), width, height, depth, layers, levels, _wrapping.is_cube(flags))
        return _wrapping.wrap_image(self, handle, spec, usage, flags, layout, memory, label)

    def semaphore(self, initial: int = 0, *, exportable: bool = False, label: str | None = None) -> TimelineSemaphore:
        """A timeline semaphore for `signal` and `wait`."""
        self._check_usable()
        return TimelineSemaphore(self._device, initial, exportable=exportable, label=label, group=self._record)

    def signal(
        self, semaphore: TimelineSemaphore | BinarySemaphore, *resources: Operand, value: int | None = None
    ) -> Submission:
        """Signal a semaphore once the work so far on `resources` has ended. Does not wait for the GPU."""
        tracks = tracks_of(self._record, resources, "signal")
        with holding(self, *resources):
            return Submission(
                [self._hub.when_free(tracks, lambda: self._hub.join(tracks, signals=[(semaphore, value)]))]
            )

    def wait(
        self,
        semaphore: TimelineSemaphore | BinarySemaphore,
        *resources: Operand,
        value: int | None = None,
        timeout: float | None = None,
        trusted: bool = False,
    ) -> None:
        """Hold later work on `resources` back until a semaphore is signalled.

        A wait on the GPU cannot time out, so a value that someone else signals is first awaited on the host, for at
        most `timeout`. `trusted` skips that, for a signal that is certain to come.
        """
        tracks, hub = tracks_of(self._record, resources, "wait"), self._hub
        with holding(self, *resources):
            theirs = isinstance(semaphore, TimelineSemaphore) and semaphore._outside
            if theirs and not trusted and value is not None:
                semaphore.wait(value, timeout)  # type: ignore[union-attr]
            hub.when_free(tracks, lambda: hub.join(tracks, waits=[(semaphore, value)]), timeout)
            written(tracks)

    def export(self, resource: Buffer | Image | TimelineSemaphore | BinarySemaphore) -> Exported:
        """A description and a descriptor for another process. The resource was made with `exportable=True`."""
        self._check_usable()
        return _sharing.export(self, resource)

    def import_buffer(self, exported: Exported, *, label: str | None = None) -> Buffer:
        """Open another process's buffer. `exported` stays the caller's to close."""
        self._check_usable()
        return _sharing.import_buffer(self, exported, label)

    def import_image(self, exported: Exported, *, label: str | None = None) -> Image:
        """Open another process's image. `exported` stays the caller's to close."""
        self._check_usable()
        return _sharing.import_image(self, exported, label)

    def import_semaphore(self, exported: Exported, *, label: str | None = None) -> TimelineSemaphore | BinarySemaphore:
        """Open another process's semaphore. `exported` stays the caller's to close."""
        self._check_usable()
        return _sharing.import_semaphore(self, exported, label)

    def synchronize(self, timeout: float | None = None) -> None:
        """Block until all work submitted through this bridge, `on_cuda` blocks and hand-offs included, has ended."""
        with self._hub.lock:
            self._check_usable()
            points = self._hub.everything()
        wait_for(points, timeout)

    def trim(self) -> None:
        """Give back cached and waiting memory. This can stall: it may synchronize the CUDA context."""
        with holding(self):
            self._pool.trim()
            with self._hub.lock:
                for lane in self._hub.lanes.values():
                    lane.trim()

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """Wait for the GPU, and close everything made through this bridge. Memory under a tensor stays.

        After a `WaitTimeoutError` it is closed all the same. On an adopted device, it either leaves nothing behind or
        raises before changing anything.
        """
        if self.closed:
            return
        deadline, hub = Deadline(timeout), self._hub
        if hub.core.borrowed:
            self._check_can_leave(deadline)
        with hub.lock:
            if self.closed:
                return
            self._record.disown()
            close_group(self._record)
        stuck = False
        try:
            hub.drain(deadline.left)
        except (WaitTimeoutError, KeyboardInterrupt):
            stuck = True
            raise
        finally:
            self._pool.close()
            hub.retire()
            self._close_sides(stuck, deadline)

    def __repr__(self) -> str:
        return f"<{self._name()} on {self._device.info.name}, route {self.route}{' (closed)' if self.closed else ''}>"

    def _check_usable(self) -> None:
        self._check_open()
        self._hub.check()

    def _allocate(self, shape: ShapeLike, dtype: object, memory: str, exportable: bool, label: str | None) -> Buffer:
        self._check_usable()
        buffer = Buffer()
        buffer._set_layout(shape, dtype)
        if exportable:
            placement = Placement(exportable=True, mapped=self._context is None)
            slab, track = self._pool.alone(buffer._nbytes, memory, label, placement)
            buffer._exportable = slab
        else:
            slab, track = self._pool.take(buffer._nbytes, memory, label)
        buffer._place(self, track, slab.storage, slab.pointer)
        return buffer

    def _scratch(self, shape: ShapeLike, dtype: object, memory: str = STAGING) -> Buffer:
        """A buffer for the library's own use, which a subclass does not guard or poison."""
        return Bridge._allocate(self, shape, dtype, memory, False, "staging")

    def _check_can_leave(self, deadline: Deadline) -> None:
        self._hub.drain(deadline.left)
        collect()
        hub = self._hub._record
        users = [str(r) for r in records() if r.kind == "exported tensor" and hub in r.ancestry()]
        users += {"an open hand-off" for r in records() if isinstance(r, Track) and r.group is self._record and r.loan}
        users += set(self._open_blocks.values()) - set(users)
        if users:
            raise Error(f"{self._name()} cannot leave the adopted device while these use it: {', '.join(users)}")

    def _close_sides(self, stuck: bool, deadline: Deadline) -> None:
        """With work that is stuck, only let go: a later trim frees what is left once that work ends."""
        owns_device, owns_context = self._owns
        try:
            if self._context and owns_context:
                if stuck:
                    self._context._record.disown()
                else:
                    self._context.close(deadline.left)
            if not stuck:
                self._hub.trim()
        finally:
            if owns_device:
                self._device.close(deadline.left)
        self._hub.core.raise_messages()
