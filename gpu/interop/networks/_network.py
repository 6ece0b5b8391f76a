"""A network on a bridge: its weights and intermediates, and the choice of its route."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from ..._dtypes import DType
from ..._errors import ArgumentError, UnavailableError, UnsupportedError, show
from ..._host import is_tensor
from ..._lifetime import Record, Resource, creation, holding
from ..._targets import query_target
from ...code._sizes import evaluate, spell
from ...networks import _file
from ...networks._code import NetworkCode, in_words
from ...networks._training import SKIPPED, Source
from ...networks._weights import array_of, gather, pack
from ...vk.pipelines._cuda import ROUTE_FAILURES
from ...work._steps import Use
from .._routes import QUEUE_ROUTES, first_line
from ..kernels._module import Module
from ..memory._buffer import Buffer
from ..memory._pool import Pool
from ._memory import Alarm, Intermediates
from ._operands import in_order, sizes_for
from ._ways import Borrowed, Fallback, Launches, ThroughPyTorch, Way

Shapes: TypeAlias = tuple[tuple[tuple[int, ...], DType], ...]


class Network(Resource):
    """A compiled model, for `work.run`. Made by `gpu.torch.compile` and `Bridge.network`.

    It has its own copy of the weights, and one set of intermediates, so its runs follow one another. One from
    `gpu.torch.compile_training` is a training step: each run changes its weights.
    """

    @creation
    def __init__(
        self,
        pool: Pool,
        code: NetworkCode,
        values: Mapping[int, Any],
        fallback: Fallback | None,
        label: str | None,
        source: Source | None = None,
        lender: Network | None = None,
    ) -> None:
        """`values` has each weight by its number. Those that the training step `lender` has too are read there."""
        self._pool, self._code, self._fallback, self._source = pool, code, fallback, source
        self._borrowed = {} if lender is None else lender._lend(code, values)
        self._ways: dict[tuple[str | None, bool], Way] = {}
        tracker, name, example = pool.tracker, label or code.name, code.sizes.settle(code.sizes.example)
        needs: list[Resource] = [tracker.queues, *([lender] if lender else ())]
        self._record = record = Record("Network", name, needs=needs, group=tracker.record)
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

    @property
    def skipped(self) -> int:
        """How many runs of a training step changed nothing, since a gradient was not finite. Blocks until they end."""
        with holding(self):
            self._check_trains("skipped")
            return int(self._weights[self._code.weight_range(SKIPPED)].numpy().view("i8")[0])

    def read_back(self, *, timeout: float | None = None) -> None:
        """Put a training step's weights, buffers and moments into the model and optimizer that it was compiled from.

        Blocks until its runs have ended. Training can then go on in PyTorch.
        """
        self._origin("read_back()").take(weights_of(self, timeout))

    def update(self, model: object = None, *, timeout: float | None = None) -> None:
        """Copy in new weights from a model of the same structure, or from a state dict of tensors or arrays.

        With no model, a training step takes all from the model and optimizer that it was compiled from, moments and
        learning rates included. Runs that were submitted earlier use the old weights, and later ones the new. It waits
        as `Buffer.write` does.

        Raises:
            ArgumentError: A weight is missing or extra, has another shape, or overflows the network's type; or the
                model differs in more than its tensors. No weight has been changed then.
        """
        with holding(self):
            self._pool.tracker.open_recordings.check("update()", [Use(self._weights, 0, True)])
            code = self._code
            if self._borrowed:
                raise ArgumentError(f"{self._name()} reads the weights of a training step: update that")
            if model is None and code.state:
                names, values = {each.name for each in code.weights}, self._origin("update()").values()
                model = {name: value for name, value in values.items() if name in names}
            self._write(gather(code, model), timeout)

    def save(self, path: str | os.PathLike[str], *, timeout: float | None = None) -> None:
        """Write its kernels and present weights to a file for `Bridge.network`. Blocks until its runs have ended.

        Raises:
            UnsupportedError: It has no kernels: an op needs the stream, or its bridge runs none in the queue.
        """
        _file.save(path, [lowered_code(self)], weights_of(self, timeout))

    def _check_trains(self, what: str) -> None:
        if not self._code.state:
            raise ArgumentError(f"{what} is for a step from gpu.torch.compile_training, and {self._name()} only infers")

    def _origin(self, call: str) -> Source:
        self._check_trains(call)
        if self._source is None:
            raise ArgumentError(
                f"{self._name()} was loaded from a file, so {call} has no model: save it and read that file with "
                "safetensors, or pass update() a state dict"
            )
        return self._source

    def _lend(self, code: NetworkCode, values: Mapping[int, Any]) -> dict[int, Buffer]:
        """Those of another network's weights that this step has: the same tensors, or else those of the same names."""
        own = {name: each for each in self._code.weights for name in (each.name, *each.aliases)}
        tensors = self._source.tensors.items() if self._source else ()
        by_place = {(x.data_ptr(), x.shape, x.stride()): name for name, x in tensors if name in own}
        names = {i: by_place.get((x.data_ptr(), x.shape, x.stride())) for i, x in values.items()}
        if not any(names.values()):
            names = {i: each.name if each.required else None for i, each in enumerate(code.weights)}
        found = {i: own[name] for i, name in names.items() if name in own and own[name].spec == code.weights[i].spec}
        if not found or len(found) < sum(map(bool, names.values())):
            raise ArgumentError(f"{self._name()} does not train the weights of {code.name}: pass a step of this model")
        return {i: self._weights[self._code.weight_range(each.name)] for i, each in found.items()}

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
    ) -> tuple[list[Buffer], Borrowed]:
        """All the memories of a run in their order, and the borrowed weights. Its own have been given to `hold`."""
        alarm = [self._alarm.buffer] if self._alarm else []
        for buffer in (self._weights, *alarm, *self._borrowed.values()):
            hold(buffer)
        scratch = self._intermediates.take(evaluate(self._code.scratch, sizes), hold)
        return [self._weights, scratch, *operands, *alarm], self._borrowed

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


def check_lender(pool: Pool, step: object) -> None:
    """Raise unless `weights=` is None, or a training step of this bridge."""
    if step is not None:
        if not isinstance(step, Network) or step._pool is not pool:
            raise ArgumentError(f"weights= takes a training step of this bridge, not {show(step)}")
        step._check_open()
        step._check_trains("weights=")


def lowered_code(network: Network) -> NetworkCode:
    """Its code. Raises `UnsupportedError` if that has no kernels."""
    with holding(network):
        if not network._code.launches:
            raise UnsupportedError(f"{network._name()} has no kernels to save, since {network._why_no_kernels()}")
        return network._code


def weights_of(network: Network, timeout: float | None) -> dict[str, NDArray[Any]]:
    """The present value of each weight, in order. Blocks until the runs that change them have ended."""
    with holding(network):
        code, memory = network._code, network._weights.numpy(timeout=timeout)
        for number, borrowed in network._borrowed.items():
            memory[code.weight_range(code.weights[number].name)] = borrowed.numpy(timeout=timeout)
    starts = zip(code.weights, code.weight_starts, strict=False)
    return {weight.name: array_of(weight, memory, start) for weight, start in starts}


def target_of(pool: Pool) -> int | None:
    """The compute capability of a bridge's GPU, such as 90. None on the cpu route."""
    tracker = pool.tracker
    if tracker.side.on_host:
        return None
    return tracker.core.physical.cuda_target or query_target(tracker.queues.device.info.uuid)[0]
