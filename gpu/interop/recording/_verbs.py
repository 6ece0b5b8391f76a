"""The verbs that a bridge's recordings have, beside those that `gpu.vk` has too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from ..._array import Operand
from ..._lifetime import creation
from ..._pictures import Layout
from ...code._packed import Param
from ...vk.pipelines._graphics import Pipeline
from ...vk.steps._recorder import Recorder
from .._routes import Route
from ..kernels._module import Function
from ..memory._buffer import Buffer
from ..memory._image import Image
from ..networks._network import Network
from . import _blitting, _calling, _drawing, _launching, _repeating
from ._builder import BridgeBuilder


class Verbs(Recorder):
    """Each verb has a function check its arguments and make its steps, and adds those."""

    _builder: BridgeBuilder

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
            *arguments: A buffer for each pointer, and a number, sequence, record or `gpu.param` for each value. A
                struct may be a dict of its members, and a `T**` takes a table from `Bridge.pointers`.
            shared_bytes: The dynamic shared memory for each block.
            route: Insists on one. It is needed with `uses`, since addresses differ between routes.
            uses: The buffers that it reaches only through addresses which you stored in other buffers.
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
        builder = self._builder
        builder.check_recording()
        is_plain = shared_bytes is None and route is None and label is None and type(uses) is tuple and not uses
        key = _repeating.key_of(function, grid, block) if is_plain else None
        if (earlier := builder.launches.get(key)) and _repeating.repeat(builder, earlier, arguments):
            return
        listed = builder.listed(uses)
        step = _launching.launch(builder, function, grid, block, arguments, shared_bytes, route, bool(listed))
        builder.add((step,), label, listed)
        if key and not earlier:
            _repeating.remember(builder, key, function, step.action)

    @creation
    def run(
        self,
        network: Network,
        /,
        *inputs: object,
        out: object,
        lr: float | Param | None = None,
        route: Route | None = None,
        label: str | None = None,
    ) -> None:
        """Run a network on buffers of its shapes and dtypes. `out` takes one buffer for each of its outputs.

        Buffers may come in tuples, dicts and dataclasses as the model's tensors did, or in one dict by name. An output
        may overwrite an input. `route` insists on one.

        For a training step, `lr` is the learning rate of this run in place of the optimizer's. With several groups of
        parameters it is the first group's, and the others keep their ratios to that.

        Raises:
            ArgumentError: A buffer has another shape or dtype, or a size is outside the network's range.
            UnsupportedError: It cannot run on that route, or would have to leave a renderer's command buffer.
        """
        self._builder.check_recording()
        self._builder.add(_calling.run(self._builder, network, inputs, out, lr, route), label)

    def call(self, function: Callable[..., object], /, *resources: Operand, label: str | None = None) -> None:
        """Run `function(*resources)` at each submit, at this place in the work, as if inside `on_cuda(*resources)`.

        It runs on the submitting thread, with that thread's current stream. If it raises, so does the submit: the
        steps before it have run, and those after it do not.

        Raises:
            UnsupportedError: This is a renderer's command buffer, or the bridge has `cuda=False`.

        Examples:
            x, seen = bridge.zeros(4, "f4"), []
            with bridge.record() as work:
                work.call(lambda buffer: seen.append(buffer.shape), x)
            work.submit()
            assert seen == [(4,)]
        """
        self._builder.check_recording()
        self._builder.add([_calling.call(self._builder, function, resources)], label)

    def blit(
        self,
        *,
        src: Operand,
        dst: Operand,
        filter: str | None = None,
        layout: Layout | None = None,
        label: str | None = None,
    ) -> None:
        """Copy with scaling and format conversion, between two images or between an image and a buffer.

        A buffer is H×W, H×W×C or C×H×W, after the number of layers if the image has them. With three channels, it
        gives an alpha of 1, or drops the alpha.

        Args:
            filter: "linear", which is the default where the format allows it, or "nearest".
            layout: The order of the buffer's axes. It is needed where the shape fits both, as in `Bridge.image`.

        Raises:
            ArgumentError: One end holds plain integers and the other does not, or the buffer's shape is ambiguous.

        Examples:
            photo, batch = bridge.image(np.full((6, 8, 3), 255, "u1")), bridge.empty((1, 3, 12, 16), "f4")
            with bridge.record() as work:
                work.blit(src=photo, dst=batch)  # twice the size, as floats, with channels first
            work.submit()
            assert batch.numpy().min() == 1
        """
        self._builder.check_recording()
        self._builder.add(_blitting.blit(self._builder, src, dst, filter, layout), label)

    def draw(
        self,
        pipeline: Pipeline,
        /,
        *resources: object,
        target: Image | Sequence[Image | None] = (),
        depth: Image | None = None,
        vertices: Buffer | Sequence[Buffer] = (),
        instances: Buffer | Sequence[Buffer] = (),
        indices: Buffer | None = None,
        count: int | Param | Buffer | None = None,
        instance_count: int | Param | Buffer | None = None,
        commands: Buffer | None = None,
        clear: float | Sequence[object] | None = None,
        clear_depth: float | None = None,
        resolve: Image | Sequence[Image | None] | None = None,
        viewport: Sequence[float] | None = None,
        push: Sequence[object] | Mapping[str, object] | None = None,
        uses: Iterable[Operand] = (),
        label: str | None = None,
        **named: object,
    ) -> None:
        """Draw into colour and depth targets. Resources, `push` and `uses` are as for `dispatch`.

        Args:
            target: An image, or a list by the fragment shader's output locations. If the vertex shader sets `gl_Layer`,
                they may be layered.
            depth: A depth image.
            vertices: Buffers with a row for each vertex. The vertex shader's inputs are dealt along those rows, in
                order of location.
            instances: Buffers with a row for each instance, for the inputs that are left.
            indices: A buffer of uint16, uint32 or int32.
            count: The number of vertices. It defaults to the number of rows, or of `indices`. With a uint32 buffer, the
                GPU decides.
            instance_count: The number of instances, in the same way.
            commands: A buffer of whole indirect draw commands. `count` is then how many of those to draw.
            clear: A number or a colour that every target starts from, or a list with one for each. Without it, the draw
                adds to what is there.
            clear_depth: The depth to start from. With `clear` it defaults to 1, or to 0 for a "greater" test.
            resolve: The images that multisampled targets are averaged into.
            viewport: The x, y, width and height of the area to draw in.

        Examples:
            vertex = '''#version 460
            layout(location = 0) in vec2 at;
            void main() { gl_Position = vec4(at, 0, 1); }'''
            fragment = '''#version 460
            layout(location = 0) out vec4 colour;
            void main() { colour = vec4(1, 0, 0, 1); }'''
            red = bridge.pipeline(vertex_source=vertex, fragment_source=fragment)
            corners, picture = bridge.array([(-1, -1), (1, -1), (-1, 1)], "f4"), bridge.image(width=8, height=8)
            with bridge.record() as work:
                work.draw(red, vertices=corners, target=picture, clear=0)
            work.submit()
            assert picture.numpy()[0, 0].tolist() == [255, 0, 0, 255]
        """
        builder = self._builder
        builder.check_recording()
        geometry = _drawing.geometry(builder, vertices, instances, indices)
        amount, before = _drawing.amount(builder, geometry, commands, count, instance_count)
        targets = _drawing.targets(builder, target, depth, resolve, clear, clear_depth, viewport)
        steps = _drawing.draw(builder, pipeline, geometry, amount, targets, resources, named, push)
        builder.add([*before, *steps], label, builder.listed(uses))


def builder_of(work: Verbs) -> BridgeBuilder:
    """For the library's own recordings, which have steps that no verb makes."""
    return work._builder
