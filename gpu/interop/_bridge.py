"""The bridge: one GPU, opened through both APIs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, cast
from uuid import UUID

from .._array import Operand
from .._dlpack import is_on_gpu
from .._dtypes import ShapeLike, as_dtype, one_of, whole_number
from .._errors import ArgumentError
from .._host import as_host_array, convert
from .._lifetime import CLOSE_TIMEOUT, Resource, creation, holding, trim, trim_closed
from .._pictures import Layout
from .._waiting import Deadline
from ..code.cuda._module import load
from ..code.cuda.foreign._recognising import python_kernel
from ..code.shaders._shader import load_shader
from ..vk import BinarySemaphore, ComputePipeline, Device, TimelineSemaphore
from ..vk.memory._formats import find_format
from ..vk.memory._native_image import ImageSpec
from ..vk.memory._sampler import Sampler
from ..vk.pipelines._graphics import Pipeline, State
from ..vk.queues._semaphore import is_outside_timeline
from ..vk.queues._timeline import Submission, wait_for
from ..work._steps import Use
from ._closing import check_can_leave, close_everything
from ._opening import open_both
from ._pictures import image_of, write_rearranged
from ._routes import Route
from .kernels._module import Module
from .kernels._python import PythonModule
from .memory import _sharing, _wrapping
from .memory._buffer import Buffer
from .memory._exported import Exported
from .memory._image import Image, new_image
from .memory._pointers import Pointers, new_table
from .memory._pool import MemoryKind, Pool
from .memory._shared import Shared, host_copy_if_foreign
from .memory._tensors import describe_tensor
from .memory._wrapping import BorrowedMemory
from .order._cuda_side import CudaSide
from .order._far_side import FarSide, HostSide, NoSide
from .order._lending import Loan
from .order._queues import Queues
from .order._track import tracks_of, written
from .order._tracker import Tracker
from .recording._handoff import Handoff
from .recording._recording import Recording

if TYPE_CHECKING:
    from ..code.cuda._module import CompileOptions
    from ..cuda import Context
    from .networks._network import Network

Path: TypeAlias = str | os.PathLike[str]


class Bridge(Resource):
    """One GPU, opened through Vulkan and CUDA. Any thread may use it, and closing it closes all that it made.

    Args:
        device: A CUDA ordinal, a UUID, or a `gpu.vk.Device`, which stays the caller's to close. The default is the
            first GPU.
        route: Where kernels run. "auto" picks, for each launch, the first of "nv", "nvx" and "stream" that can run it.
            A named route is that route or an error.
        allow_cpu: Without a usable GPU, warn and take the cpu route.
        validate: Turn the Vulkan validation layer on, and raise its messages as `ValidationError`.
        context: A CUDA context to use in place of the primary one. It stays the caller's to close.
        cuda: With False, no CUDA context is made, and kernels run in the queue only.
        barriers: A "narrow" barrier names only the accesses before and after it, and a "wide" one covers all memory.
            "auto" is narrow, except beside a kernel on a GPU other than Hopper, where narrow ones are unproven.

    Raises:
        UnavailableError: No GPU is seen by both APIs, it lacks the named route, or the validation layer is missing.

    Examples:
        with gpu.Bridge(allow_cpu=True) as other:
            print(other.device.info.name, other.route)
    """

    @creation
    def __init__(
        self,
        device: int | str | UUID | Device | None = None,
        *,
        route: Route | Literal["auto"] = "auto",
        allow_cpu: bool = False,
        validate: bool = False,
        context: Context | None = None,
        cuda: bool = True,
        barriers: Literal["auto", "narrow", "wide"] = "auto",
        label: str | None = None,
    ) -> None:
        one_of(barriers, ("auto", "narrow", "wide"), "barriers")
        wide = None if barriers == "auto" else barriers == "wide"
        with ExitStack() as owned:
            opened = open_both(device, context, route, owned, allow_cpu=allow_cpu, validate=validate, with_cuda=cuda)
            self._device, self._context, routes = opened
            self._routes = routes.tried
            self._own_device = None if device is self._device else self._device
            self._own_context = None if context is self._context else self._context
            owned.callback(trim, (self._context or self._device)._record)
            queues = Queues(self._device, shared=self._context is not None, wide_barriers=wide)
            owned.enter_context(queues)
            without: FarSide = HostSide() if self.route == "cpu" else NoSide()
            self._tracker = Tracker(queues, CudaSide(queues, self._context) if self._context else without, label)
            owned.pop_all()
        self._pool = Pool(self._tracker, routes)
        self._pool.write_rearranged = write_rearranged
        self._record = self._tracker.record
        trim_closed()  # or a program that only drops its bridges would pile up devices

    @property
    def route(self) -> Route:
        """Where kernels run unless they cannot: "nv", "nvx", "stream" or "cpu"."""
        return cast(Route, self._routes[0])

    @property
    def routes(self) -> tuple[Route, ...]:
        """Every route that a launch on this bridge may name."""
        return cast(tuple[Route, ...], self._pool.routes.available)

    @property
    def device(self) -> Device:
        """The Vulkan side."""
        return self._device

    @property
    def context(self) -> Context | None:
        """The CUDA side, or None on the cpu route and with `cuda=False`."""
        return self._context

    @property
    def max_staging_bytes(self) -> int:
        """A write waits for the GPU while this many bytes of earlier ones are in flight. Settable; 256 MiB at first."""
        return self._pool.max_staging_bytes

    @max_staging_bytes.setter
    def max_staging_bytes(self, nbytes: int) -> None:
        self._pool.max_staging_bytes = whole_number(nbytes, "max_staging_bytes", 1)

    @property
    def max_submissions(self) -> int:
        """A submit or copy waits for the GPU while this many are in flight on its queue. Settable; 4,096 at first."""
        return self._tracker.max_submissions

    @max_submissions.setter
    def max_submissions(self, count: int) -> None:
        self._tracker.max_submissions = whole_number(count, "max_submissions", 1)

    def empty(
        self,
        shape: ShapeLike,
        dtype: object,
        *,
        memory: MemoryKind = "vulkan",
        exportable: bool = False,
        label: str | None = None,
    ) -> Buffer:
        """A buffer with undefined contents.

        Args:
            dtype: A NumPy dtype or its name, a record dtype, a PyTorch dtype, or "bfloat16".
            memory: Who allocates it.
            exportable: Gives it an allocation to itself, so that `export` can share it with another process.
            label: The name that errors, debuggers and `gpu.live_objects` show.

        Raises:
            OutOfMemoryError: There is no room, even after cached memory has been freed.

        Examples:
            points = bridge.empty((1000, 3), "f4", label="points")
            assert points.nbytes == 12_000
        """
        return self._pool.buffer(shape, dtype, memory, exportable, label)

    @creation
    def zeros(
        self,
        shape: ShapeLike,
        dtype: object,
        *,
        memory: MemoryKind = "vulkan",
        exportable: bool = False,
        label: str | None = None,
    ) -> Buffer:
        """As `empty`, cleared to zero. Does not wait for the GPU."""
        buffer = self.empty(shape, dtype, memory=memory, exportable=exportable, label=label)
        with self.record() as work:
            work.fill(buffer.reshape(buffer.size).view("u1"), 0)
        work.submit()
        work.close()
        return buffer

    @creation
    def array(
        self,
        data: object,
        dtype: object = None,
        *,
        memory: MemoryKind = "vulkan",
        exportable: bool = False,
        label: str | None = None,
    ) -> Buffer:
        """A buffer with a copy of a host array, CUDA tensor, buffer or image. The keywords are as for `empty`.

        Args:
            dtype: What host data is converted to. Floats may round. Data on the GPU must have this dtype already.

        Raises:
            ArgumentError: A value does not fit `dtype`.

        Examples:
            assert bridge.array([[1, 2], [3, 4]], "f2").numpy().sum() == 10
        """
        like: Any = host_copy_if_foreign(self._pool, data)
        data = like
        if not isinstance(data, Shared):
            if is_on_gpu(data):
                like = describe_tensor(self._tracker.side.cuda(), data, None)[0]
            else:
                data = like = as_host_array(data) if dtype is None else convert(data, as_dtype(dtype))
        element = like.dtype if dtype is None else dtype
        buffer = self.empty(like.shape, element, memory=memory, exportable=exportable, label=label)
        buffer.write(data)
        return buffer

    def pointers(self, buffers: Iterable[Buffer | None], *, label: str | None = None) -> Pointers:
        """A table of the addresses of `buffers`, for a kernel's `T**`. It is right on every route, and None is null.

        Examples:
            gather = bridge.module(source="__global__ void f(float **t, float *y) { *y = *t[0] + *t[1]; }").function()
            a, b, y = bridge.array([1], "f4"), bridge.array([2], "f4"), bridge.empty(1, "f4")
            with bridge.record() as work:
                work.launch(gather, 1, 1, bridge.pointers([a, b]), y)
            work.submit()
            assert y.numpy().tolist() == [3]
        """
        self._check_usable()
        return new_table(self._pool, buffers, label)

    def image(
        self,
        data: object = None,
        *,
        width: int | None = None,
        height: int | None = None,
        format: str | None = None,
        layout: Layout | None = None,
        depth: int | None = None,
        layers: int | None = None,
        cube: bool = False,
        levels: int = 1,
        samples: int = 1,
        exportable: bool = False,
        label: str | None = None,
    ) -> Image:
        """An image with a copy of `data`, or one of `width` and `height` that is cleared to zero.

        Args:
            data: A picture file, a Pillow image, or a host array, CUDA tensor, buffer or image that is H×W, H×W×C or
                C×H×W. A batch of those makes layers. Three channels become four, with an alpha of 1.
            format: A GLSL name, or "bgra8", "rgba8_srgb", "bgra8_srgb", "depth16" or "depth32f". It defaults to the
                one that holds `data`, or else to "rgba8". Data of another dtype is converted as a blit converts it.
            layout: The order of the data's axes, where its shape could be either.
            depth: Makes it 3D.
            layers: Makes it layered.
            cube: Makes it a cube, or with a multiple of six layers an array of them.
            levels: The number of mip levels. With `data`, each is filled from the one before.
            samples: Makes it a multisampled target for `work.draw`.
            exportable: Lets `export` share it with another process.

        Raises:
            UnsupportedError: The device has no such image in that format.

        Examples:
            target = bridge.image(width=640, height=360, format="rgba16f")
            texture = bridge.image(np.random.rand(3, 64, 64), format="rgba8", levels=7)
            assert texture.shape == (64, 64, 4)
        """
        self._check_usable()
        given = None if format is None else find_format(format)
        if data is not None:
            geometry = {"width": width, "height": height, "depth": depth, "layers": layers}
            geometry |= {"levels": levels, "cube": bool(cube), "multisampled": samples}
            return image_of(self._pool, data, layout, given, geometry, exportable, label)
        if width is None or height is None:
            raise ArgumentError("an image needs width= and height=, or a file or an array to take them from")
        spec = ImageSpec(given or find_format("rgba8"), width, height, depth, layers, levels, bool(cube), samples)
        return new_image(self._pool, spec, exportable, label)

    def module(
        self,
        path: object = None,
        *,
        source: str | bytes | None = None,
        symbols: Mapping[str, object] | Iterable[str] | None = None,
        constants: Mapping[str, object] | None = None,
        label: str | None = None,
        **options: Unpack[CompileOptions],
    ) -> Module:
        """Load CUDA C++, PTX, a cubin or a fatbin, or a kernel of Warp's, Numba's, Triton's, CuPy's or `cuda.core`'s.

        A kernel that is written in Python is compiled when a launch first needs it, for that launch's arguments.

        Args:
            path: A file, or another library's kernel. Give this or `source`.
            source: The text or bytes of what a file would hold.
            symbols: The `__constant__` and `__device__` variables that the host reads or writes, with their first
                values if it is a mapping. Such a module runs on the stream.
            constants: For a Triton `@jit` function, what its launch would take by keyword: `tl.constexpr` arguments,
                and options such as `num_warps`.

        Raises:
            CompileError: It does not build or load.
            UnsupportedError: The bridge's route cannot run it.

        Examples:
            source = "__global__ void scale(float *x, float gain) { x[threadIdx.x] *= gain; }"
            assert bridge.module(source=source).kernel_names == ("scale",)
        """
        self._check_usable()
        if kernel := python_kernel(path, constants, {"source": source, "symbols": symbols, **options}):
            return PythonModule(self._tracker, self._pool.routes, kernel, label)
        code = load(path, source=source, **options)
        with self._pool.leaving_nothing():
            return Module(self._tracker, self._pool.routes, code, symbols, label)

    @creation
    def shader(
        self,
        path: Path | None = None,
        *,
        source: str | bytes | None = None,
        constants: Mapping[Any, object] | None = None,
        entry: str = "main",
        language: str | None = None,
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[Path] = (),
        label: str | None = None,
    ) -> ComputePipeline:
        """Load a compute shader from GLSL, HLSL, Slang or SPIR-V, for `work.dispatch`.

        Args:
            path: A file. Give this or `source`.
            source: The text, or the bytes of SPIR-V.
            constants: Specialization constants, by name or id.
            entry: The function to run.
            language: "glsl", "hlsl" or "slang". By default the suffix or the text decides.
            defines: Macros.
            include_dirs: Folders to search after the file's own.

        Raises:
            CompileError: It does not compile, or is not valid SPIR-V.
            UnavailableError: The compiler for its language is not installed.

        Examples:
            source = '''#version 460
            layout(local_size_x = SIZE) in;
            void main() {}'''
            assert bridge.shader(source=source, defines={"SIZE": 64}).local_size == (64, 1, 1)
        """
        self._check_usable()
        code = load_shader(
            path, source=source, entry=entry, language=language, defines=defines, include_dirs=include_dirs
        )
        return ComputePipeline(self._device, code, constants, label, self._record)

    @creation
    def pipeline(
        self,
        *,
        vertex: Path | None = None,
        fragment: Path | None = None,
        vertex_source: str | bytes | None = None,
        fragment_source: str | bytes | None = None,
        vertex_entry: str = "main",
        fragment_entry: str = "main",
        language: str | None = None,
        constants: Mapping[Any, object] | None = None,
        topology: str = "triangles",
        blend: str | Sequence[str | None] | None = None,
        depth_test: str | bool = True,
        depth_write: bool | None = None,
        cull: str | None = None,
        front: str = "counter_clockwise",
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[Path] = (),
        label: str | None = None,
    ) -> Pipeline:
        """Load a vertex shader for `work.draw`, and a fragment shader unless it draws only depth.

        Each stage comes from a file or from source, and is loaded as `shader` loads one.

        Args:
            topology: "points", "lines", "line_strip", "triangles" or "triangle_strip".
            blend: None, "alpha", "premultiplied" or "add", or a list with one for each target.
            depth_test: True for "less_equal", False for no test, or another comparison, such as "greater".
            depth_write: By default, depth is written only if `blend` is None or "alpha".
            cull: The faces to leave out: "back" or "front".
            front: How a front face runs in the image: "counter_clockwise" or "clockwise".

        Raises:
            CompileError: A stage does not compile.
        """
        self._check_usable()
        load = partial(load_shader, language=language, defines=defines, include_dirs=include_dirs)
        first, second = load(vertex, source=vertex_source, stage="vertex", entry=vertex_entry), None
        if fragment is not None or fragment_source is not None:
            second = load(fragment, source=fragment_source, stage="fragment", entry=fragment_entry)
        state = State(topology, blend, depth_test, depth_write, cull, front)
        return Pipeline(self._device, first, second, state, constants, label, self._record)

    def sampler(
        self,
        *,
        filter: str = "linear",
        address: str = "clamp",
        compare: str | None = None,
        border: str = "transparent",
        anisotropy: int = 1,
        label: str | None = None,
    ) -> Sampler:
        """A sampler for shaders that declare it apart from their textures. `compare` makes it one for shadows.

        `filter` and `address` are as for `Image.texture`, and `border` is "transparent", "black" or "white".
        """
        self._check_usable()
        return Sampler(self._device, filter, address, compare, border, anisotropy, label, self._record)

    @creation
    def network(self, path: Path, *, label: str | None = None) -> Network:
        """Load what `Network.save` or `gpu.torch.export` wrote. It needs neither PyTorch nor Triton.

        Raises:
            ArgumentError: The file is missing, cut short or damaged.
            UnsupportedError: It has no kernels that run on this GPU.
        """
        from .networks._loading import load_network

        self._check_usable()
        with self._pool.leaving_nothing():
            return load_network(self._pool, path, label)

    def record(self, *, timed: bool = False, label: str | None = None) -> Recording:
        """Start a recording, whose steps are added in a `with` block and run at each `submit`.

        Args:
            timed: Time its labelled steps, or all of them if none has a label, for `Recording.timings`.

        Examples:
            x = bridge.empty(4, "i4")
            with bridge.record() as work:
                work.fill(x, 7)
            work.submit()
            assert x.numpy().tolist() == [7] * 4
        """
        return Recording(self._pool, label, timed)

    def on_cuda(self, *resources: Operand, stream: object = None, timeout: float | None = None) -> Loan:
        """Lend buffers and images to a CUDA stream for a `with` block, with no host wait.

        The stream waits for earlier work on entry, and later work waits for the stream on exit, exceptions included.

        Args:
            stream: A stream of any library's, or its handle. It defaults to PyTorch's or CuPy's current stream, else
                the legacy default.
            timeout: Limits the wait on entry, which the cpu route needs. There, tensors are CPU tensors.

        Raises:
            ArgumentError: A resource is already lent.
            UnsupportedError: CUDA cannot see a resource, such as a depth image, or the bridge has `cuda=False`.

        Examples:
            x = bridge.array([1, 2, 3], "f4")
            if bridge.route == "cpu":  # on a GPU, use torch.from_dlpack or cupy.from_dlpack in the same way
                with bridge.on_cuda(x):
                    assert np.from_dlpack(x).sum() == 6
        """
        return Loan(self._tracker, resources, stream, timeout)

    def on_vulkan(self, *resources: Operand, timeout: float | None = None) -> Handoff:
        """Lend buffers and images to the caller's own command buffer for a `with` block, with no host wait.

        `Handoff` says what to call inside the block.
        """
        return Handoff(self._pool, resources, timeout)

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

        Args:
            handle: The VkBuffer, as an integer or a cffi or ctypes handle.
            usage: Its VkBufferUsageFlags.
            offset: Where the range starts in it, in bytes.

        Raises:
            ArgumentError: The bridge is not on an adopted device, or the range does not fit the buffer.
        """
        self._check_usable()
        return _wrapping.wrap_buffer(self._pool, handle, shape, dtype, usage, offset, memory, label)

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

        Args:
            handle: The VkImage, as an integer or a cffi or ctypes handle.
            format: One of the names that `image` takes, or a VkFormat.
            usage: Its VkImageUsageFlags.
            layout: A VkImageLayout other than UNDEFINED. Our steps move it to GENERAL and back.
            flags: Its VkImageCreateFlags.

        Raises:
            ArgumentError: The bridge is not on an adopted device.
        """
        self._check_usable()
        spec = ImageSpec(find_format(format), width, height, depth, layers, levels, _wrapping.is_cube(flags))
        return _wrapping.wrap_image(self._pool, handle, spec, usage, flags, layout, memory, label)

    def semaphore(self, initial: int = 0, *, exportable: bool = False, label: str | None = None) -> TimelineSemaphore:
        """A timeline semaphore for `signal` and `wait`."""
        self._check_usable()
        return TimelineSemaphore(self._device, initial, exportable=exportable, label=label, group=self._record)

    def signal(
        self, semaphore: TimelineSemaphore | BinarySemaphore, *resources: Operand, value: int | None = None
    ) -> Submission:
        """Signal a semaphore once the work so far on `resources` has ended. Does not wait for the GPU.

        Args:
            value: The value for a timeline semaphore, which must be above any before it. A binary one takes none.

        Examples:
            x, done = bridge.zeros(4, "f4"), bridge.semaphore()
            bridge.signal(done, x, value=1)
            done.wait(1)
        """
        tracks, tracker = tracks_of(self._record, resources, "signal"), self._tracker
        tracker.open_recordings.check("signal()", [Use(each, 0, True) for each in resources])
        with holding(self, *resources):
            point = tracker.when_free(tracks, lambda _: tracker.join(tracks, (), [(semaphore, value)]))
        return Submission([point])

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
        tracks, tracker, deadline = tracks_of(self._record, resources, "wait"), self._tracker, Deadline(timeout)
        tracker.open_recordings.check("wait()", [Use(each, 0, True) for each in resources])
        with holding(self, *resources):
            if is_outside_timeline(semaphore) and not trusted and value is not None:
                semaphore.wait(value, timeout)
            tracker.when_free(tracks, lambda _: tracker.join(tracks, [(semaphore, value)], ()), None, deadline.left)
            written(tracks)

    def export(self, resource: Buffer | Image | TimelineSemaphore | BinarySemaphore) -> Exported:
        """A description and a descriptor for another process. The resource was made with `exportable=True`.

        Raises:
            UnavailableError: This is Windows.

        Examples:
            shared = bridge.array([1, 2], "i4", exportable=True)
            with bridge.export(shared) as exported:  # which multiprocessing can send
                assert exported.description["shape"] == [2]
        """
        self._check_usable()
        return _sharing.export(self._pool, resource)

    def import_buffer(self, exported: Exported, *, label: str | None = None) -> Buffer:
        """Open another process's buffer. `exported` stays the caller's to close.

        Raises:
            ArgumentError: The description is damaged, or is of another kind of thing or another device.
        """
        self._check_usable()
        return _sharing.import_buffer(self._pool, exported, label)

    def import_image(self, exported: Exported, *, label: str | None = None) -> Image:
        """Open another process's image. `exported` stays the caller's to close.

        Raises:
            ArgumentError: The description is damaged, or is of another kind of thing or another device.
        """
        self._check_usable()
        return _sharing.import_image(self._pool, exported, label)

    def import_semaphore(self, exported: Exported, *, label: str | None = None) -> TimelineSemaphore | BinarySemaphore:
        """Open another process's semaphore. `exported` stays the caller's to close.

        Raises:
            ArgumentError: The description is damaged, or is of another kind of thing or another device.
        """
        self._check_usable()
        return _sharing.import_semaphore(self._pool, exported, label)

    def synchronize(self, timeout: float | None = None) -> None:
        """Block until all work submitted through this bridge, `on_cuda` blocks and hand-offs included, has ended."""
        with self._tracker.span("synchronize"):
            wait_for(self._tracker.everything(), timeout)

    def trace(self, path: Path, *, timeout: float | None = CLOSE_TIMEOUT) -> AbstractContextManager[object]:
        """Write what happens in a `with` block to a file in Chrome's trace format, which Perfetto opens.

        It shows host calls, each queue and stream, hand-offs and the gaps between them, on one clock. Leaving the
        block waits at most `timeout` for the work, and leaves out what has not ended.

        Examples:
            with bridge.trace("frame.json"):
                bridge.zeros(1024, "f4").numpy()
        """
        from .recording._trace import Trace

        self._check_usable()
        return Trace(self._tracker, path, timeout)

    def trim(self) -> None:
        """Give back cached and waiting memory. This can stall: it may synchronize the CUDA context."""
        with holding(self):
            self._tracker.send_uploads()
            self._pool.empty_caches()
            self._pool.trim()
            for lane in self._tracker.queues.lanes.values():
                lane.pools.trim()

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """Wait for the GPU, and close everything made through this bridge. Memory under a tensor stays.

        After a `WaitTimeoutError` it is closed all the same. On an adopted device, it either leaves nothing behind or
        raises before changing anything. It may be called from a finalizer or a signal handler, and again after Ctrl-C.
        """
        self._close_waiting(self._close_steps, timeout)

    def _details(self) -> str:
        return f"on {self._device.info.name}, route {self.route}"

    def _check_usable(self) -> None:
        self._tracker.check()

    def _is_interrupting(self) -> bool:
        return super()._is_interrupting() or self._tracker.has_passing_claim()

    def _close_steps(self, deadline: Deadline) -> None:
        self._pool.empty_caches()
        if self._tracker.core.borrowed and not self.closed:
            check_can_leave(self._tracker, deadline)
        close_everything(self._tracker, self._own_device, self._own_context, deadline)


def bridge_pool(bridge: Bridge) -> Pool:
    """For what is built on a bridge: its pool, which also has its tracker and its routes."""
    return bridge._pool
