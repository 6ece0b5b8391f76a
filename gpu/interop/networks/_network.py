"""A network on a bridge: its weights and intermediates, and the choice of its route."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ..._dtypes import DType
from ..._errors import UnavailableError, UnsupportedError
from ..._host import is_tensor
from ..._lifetime import Record, Resource, creation, holding
from ..._targets import query_target
from ...code._sizes import evaluate, spell
from ...networks import _file
from ...networks._code import NetworkCode, in_words
from ...networks._weights import array_of, gather, pack
from ...vk.pipelines._cuda import ROUTE_FAILURES
from ...work._steps import Use
from .._routes import QUEUE_ROUTES, first_line
from ..kernels._module import Module
from ..memory._buffer import Buffer
from ..memory._pool import Pool
from ._memory import Alarm, Intermediates
from ._operands import in_order, sizes_for
from ._ways import Fallback, Launches, ThroughPyTorch, Way

Shapes: TypeAlias = tuple[tuple[tuple[int, ...], DType], ...]


class Network(Resource):
    """A compiled model, for `work.run`. Made by `gpu.torch.compile` and `Bridge.network`.

    It has its own copy of the weights, and one set of intermediates, so its runs follow one another.
    """

    @creation
    def __init__(
        self, pool: Pool, code: NetworkCode, values: Mapping[int, Any], fallback: Fallback | None, label: str | None
    ) -> None:
        """`values` has each weight by its number."""
        self._pool, self._code, self._fallback = pool, code, fallback
        self._ways: dict[tuple[str | None, bool], Way] = {}
        tracker, name, example = pool.tracker, label or code.name, code.sizes.settle(code.sizes.example)
        self._record = record = Record("Network", name, needs=[tracker.queues._record], group=tracker.record)
        has_cubins = (target_of(pool) or code.target) // 10 == code.target // 10
        with record:
            modules = {
                key: Module(tracker, pool.routes, each if has_cubins else each.as_ptx or each, None, None)
                for key, each in code.modules.items()
            }
            self._functions = {key: module.function() for key, module in modules.items()}
            self._weights = pool.buffer(code.weight_starts[-1], "u1", "vulkan", False, f"weights of {name}")
            for part in (*modules.values(), *self._functions.values(), self._weights):
                record.own(part)
            self._intermediates = Intermediates(pool, record, evaluate(code.scratch, example))
            self._alarm = Alarm(pool, record) if code.has_alarm else None
        self._write(values, None)

    @property
    def inputs(self) -> Shapes:
        """The `(shape, dtype)` of each input. Where sizes may change, these are the examples'."""
        return tuple(spec.at(self._code.sizes.example) for spec in self._code.inputs)

    @property
    def outputs(self) -> Shapes:
        """The `(shape, dtype)` of each output for those inputs, so `bridge.empty(*net.outputs[0])` makes the first."""
        return tuple(spec.at(self._code.sizes.example) for spec in self._code.outputs)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The name of each input, by which `work.run` takes it in a dict."""
        return self._code.input_names

    @property
    def output_names(self) -> tuple[str, ...]:
        """The name of each output, by which `out=` takes it in a dict."""
        return self._code.output_names

    def outputs_for(self, *inputs: object) -> Shapes:
        """The `(shape, dtype)` of each output for these inputs: buffers, tensors or arrays, as `work.run` takes them.

        Raises:
            ArgumentError: The network does not take inputs of these shapes.
        """
        given = in_order(self._name(), "input", inputs, self._code.input_names, self._code.inputs)
        sizes = sizes_for(self._name(), self._code, given)
        return tuple(spec.at(sizes) for spec in self._code.outputs)

    @property
    def route(self) -> str:
        """Where it runs in a recording that names no route. `Recording.explain` says why."""
        with holding(self):
            return self._way(None).route

    def update(self, model: object, *, timeout: float | None = None) -> None:
        """Copy in new weights from a model of the same structure, or from a state dict of tensors or arrays.

        Runs that were submitted earlier use the old weights, and later ones the new. It waits as `Buffer.write` does.

        Raises:
            ArgumentError: A weight is missing or extra, has another shape, or overflows the network's type; or the
                model differs in more than its tensors. No weight has been changed then.
        """
        with holding(self):
            self._pool.tracker.open_recordings.check("update()", [Use(self._weights, 0, True)])
            self._write(gather(self._code, model), timeout)

    def save(self, path: str | os.PathLike[str], *, timeout: float | None = None) -> None:
        """Write its kernels and present weights to a file for `Bridge.network`. Blocks until its runs have ended.

        Raises:
            UnsupportedError: It has no kernels: an op needs the stream, or its bridge runs none in the queue.
        """
        with holding(self):
            code = self._code
            if not code.launches:
                raise UnsupportedError(f"{self._name()} has no kernels to save, since {self._why_no_kernels()}")
            memory = self._weights.numpy(timeout=timeout)
        starts = zip(code.weights, code.weight_starts, strict=False)
        _file.save(path, [code], {weight.name: array_of(weight, memory, start) for weight, start in starts})

    def _details(self) -> str:
        inputs, outputs = (
            ", ".join(f"{dtype}[{', '.join(map(spell, shape))}]" for shape, dtype in each)
            for each in (self._code.inputs, self._code.outputs)
        )
        return f"from {inputs} to {outputs}"

    def _write(self, values: Mapping[int, Any], timeout: float | None) -> None:
        ordinal = self._pool.tracker.side.ordinal
        for start, data in pack(self._code, values):
            reachable = not is_tensor(data) or (data.is_cuda and data.get_device() == ordinal)
            self._weights[start : start + len(data)].write(data if reachable else data.cpu(), timeout=timeout)

    def _memories(
        self, sizes: Mapping[str, int], operands: Sequence[Buffer], hold: Callable[[Buffer], None]
    ) -> list[Buffer]:
        """All the memories of a run, in their order. Those of the network's own have been given to `hold`."""
        alarm = [self._alarm.buffer] if self._alarm else []
        for buffer in (self._weights, *alarm):
            hold(buffer)
        return [self._weights, self._intermediates.take(evaluate(self._code.scratch, sizes), hold), *operands, *alarm]

    def _way(self, asked: str | None, inline: bool = False) -> Way:
        """How it runs, given the route that was asked for, and whether this is a renderer's command buffer."""
        if (asked, inline) not in self._ways:
            self._ways[asked, inline] = self._choose(asked, inline)
        return self._ways[asked, inline]

    def _choose(self, asked: str | None, inline: bool) -> Way:
        code, fallback, routes = self._code, self._fallback, self._pool.routes
        if asked not in (None, *routes.available):
            raise UnavailableError(f"this bridge has no {asked!r} route; it has {', '.join(routes.available)}")
        tried, obstacles = (asked,) if asked else routes.tried, in_words(code.obstacles)
        reason = "asked for" if asked else "the bridge's route"
        # A renderer's command buffer leaves no choice, so there the stream's speed is no reason to leave the queue.
        leaves = not code.launches or (bool(obstacles) and not inline)
        if fallback is not None and tried[-1] not in QUEUE_ROUTES and (leaves or tried == ("stream",)):
            why = "; ".join(filter(None, [obstacles if len(tried) > 1 else reason, fallback.note]))
            return ThroughPyTorch(code, fallback, tried[-1], why, self._alarm)
        if not code.launches:
            raise UnsupportedError(f"{self._name()} cannot run on the {tried[0]} route, since {self._why_no_kernels()}")
        refusals: list[str] = []
        for route in tried:
            try:
                why = "; ".join(filter(None, [*refusals, obstacles])) or reason
                return Launches(code, self._functions, route, why, self._alarm)
            except (*ROUTE_FAILURES, UnsupportedError) as error:
                if route == tried[-1]:
                    raise
                refusals.append(first_line(error))
        raise AssertionError("a bridge has a route")

    def _why_no_kernels(self) -> str:
        route = self._pool.routes.tried[0]
        return in_words(self._code.obstacles) or (
            f"it was compiled on a bridge whose route is {route!r}: compile it on one that runs kernels in the queue"
        )


def target_of(pool: Pool) -> int | None:
    """The compute capability of a bridge's GPU, such as 90. None on the cpu route."""
    tracker = pool.tracker
    if tracker.side.on_host:
        return None
    return tracker.core.physical.cuda_target or query_target(tracker.queues.device.info.uuid)[0]
