"""The steps of a bridge's recording that need a graphics queue."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

from ..._array import Operand
from ..._errors import ArgumentError, show
from ..._lifetime import creation
from ...code._packed import Param
from ...vk.memory._allocation import Placement
from ...vk.memory._image import ImageRange
from ...vk.memory._storage import BufferRange
from ...vk.pipelines._graphics import Pipeline, State
from ...vk.steps import _transfers
from ...vk.steps._counts import Gathered
from ...vk.steps._draw import draw
from ...vk.steps._geometry import Counts, check_indices, commands_in, counts_of
from ...vk.steps._targets import Targets
from ...work._drawing import Commands, Geometry
from ...work._steps import Engine, Step
from ..memory._buffer import Buffer
from ..memory._image import Image
from ..memory._slabs import STAGING
from ._blitting import BlittingBuilder

T = TypeVar("T", bound=Operand)

_KEYWORDS = (
    "target", "depth", "vertices", "instances", "indices", "count", "instance_count", "commands", "clear",
    "clear_depth", "resolve", "viewport", "push", "uses", "label",
)  # fmt: skip
_STATE = {field.name for field in fields(State)}


class DrawingBuilder(BlittingBuilder):
    """Adds draws."""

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
        self._check_recording()
        if not isinstance(pipeline, Pipeline):
            raise ArgumentError(f"draw takes a pipeline from bridge.pipeline(...), not {show(pipeline)}")
        self._hold_program(pipeline, pipeline._core)
        self._tracker.queues.lane(Engine.GRAPHICS)
        options = {"commands": commands, "clear_depth": clear_depth, "resolve": resolve, "viewport": viewport}
        _sort_keywords(pipeline, options, named)
        geometry = Geometry(
            self._several(vertices, BufferRange, "vertices"),
            self._several(instances, BufferRange, "instances"),
            None if indices is None else check_indices(self._typed(indices, BufferRange, "indices")),
        )
        targets = Targets(
            self._images(target, "target"),
            None if depth is None else self._typed(depth, ImageRange, "depth"),
            self._images(options["resolve"], "resolve"),
            clear,
            options["clear_depth"],
            options["viewport"],
        )
        before: list[Step] = []
        arguments = self._arguments(pipeline, f"pipeline {pipeline.label!r}", resources, named, push, _KEYWORDS, before)
        layout = pipeline._lay_out(geometry.vertices, geometry.instances)
        amount = self._amount(geometry, options["commands"], count, instance_count, before)
        if geometry.indices and isinstance(amount, Commands) and "llvmpipe" in self._core.physical.info.driver:
            geometry = replace(geometry, indices=self._at_offset_zero(geometry.indices, before))
        self._add_after(before, draw(pipeline, geometry, layout, amount, targets, arguments), label, uses)

    def _amount(
        self, geometry: Geometry, commands: object, count: object, instance_count: object, before: list[Step]
    ) -> Counts | Commands:
        if commands is None:
            counts = counts_of(geometry, count, instance_count)
            return Commands(self._gather(counts, before), 1, 0) if isinstance(counts, Gathered) else counts
        buffer = self._typed(commands, BufferRange, "commands")
        if isinstance(count, BufferRange):
            self._hold(count)
        return commands_in(self._core, buffer, geometry.indices is not None, count, instance_count)

    @creation
    def _at_offset_zero(self, indices: BufferRange, before: list[Step]) -> BufferRange:
        """Lavapipe 22 ignores an index buffer's offset in an indirect draw, so it gets a copy with none."""
        if not indices._start:
            return indices
        copy = Buffer(self._pool, indices.shape, indices.dtype)
        slab, track = self._pool.alone(indices.nbytes, STAGING, "indices", Placement(mapped=True))
        copy._place(track, slab.storage, slab.pointer, 0)
        self._record.own(copy)
        self._hold_private(copy)
        before += filter(None, [_transfers.copy(indices, copy)])
        return copy

    def _images(self, given: object, what: str) -> list[ImageRange | None]:
        images = given if isinstance(given, list | tuple) else [given] * (given is not None)
        return [None if each is None else self._typed(each, ImageRange, what) for each in images]

    def _several(self, given: object, kind: type[T], what: str) -> list[T]:
        return [self._typed(each, kind, what) for each in (given if isinstance(given, list | tuple) else [given])]


def _sort_keywords(pipeline: Pipeline, options: dict[str, Any], named: dict[str, object]) -> None:
    """Move to `named` those of `options` that are the name of a binding, which wins."""
    takes = pipeline._interface.takes
    for name, value in options.items():
        if value is not None and takes(name):
            named[name], options[name] = value, None
    for name in named:
        if name in _STATE and not takes(name):
            raise ArgumentError(f"{name}= belongs to bridge.pipeline(...), not to draw")
