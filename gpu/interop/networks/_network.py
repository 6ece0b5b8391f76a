"""A network on a bridge: its weights and intermediates, and the choice of its route."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ..._dtypes import DType
from ..._errors import UnavailableError, UnsupportedError
from ..._host import is_tensor
from ..._lifetime import Record, Resource, creation, holding
from ..._targets import query_target
from ...networks import _file
from ...networks._code import SCRATCH, WEIGHTS, NetworkCode, in_words
from ...networks._weights import array_of, gather, pack
from ...vk.pipelines._cuda import ROUTE_FAILURES
from ...work._steps import Use
from .._routes import QUEUE_ROUTES, first_line
from ..kernels._module import Module
from ..memory._pool import Pool
from ._ways import Fallback, Launches, ThroughPyTorch, Way


class Network(Resource):
    """A model with fixed shapes, for `work.run`. Made by `gpu.torch.compile` and `Bridge.network`.

    It has its own copy of the weights, and one set of intermediates, so its runs follow one another.
    """

    @creation
    def __init__(
        self, pool: Pool, code: NetworkCode, values: Mapping[int, Any], fallback: Fallback | None, label: str | None
    ) -> None:
        """`values` has each weight by its number."""
        self._pool, self._code, self._fallback = pool, code, fallback
        self._ways: dict[str | None, Way] = {}
        tracker, name = pool.tracker, label or code.name
        self._record = record = Record("Network", name, needs=[tracker.queues._record], group=tracker.record)
        with record:
            modules = {key: Module(tracker, pool.routes, each, None, None) for key, each in code.modules.items()}
            self._functions = {key: module.function() for key, module in modules.items()}
            self._memories = [
                pool.buffer(code.memory_sizes[number], "u1", "vulkan", False, f"{what} of {name}")
                for number, what in ((WEIGHTS, "weights"), (SCRATCH, "intermediates"))
            ]
            self._memories[SCRATCH]._record.transient = True
            for part in (*modules.values(), *self._functions.values(), *self._memories):
                record.own(part)
        self._write(values, None)

    @property
    def inputs(self) -> tuple[tuple[tuple[int, ...], DType], ...]:
        """The `(shape, dtype)` of each input."""
        return self._code.inputs

    @property
    def outputs(self) -> tuple[tuple[tuple[int, ...], DType], ...]:
        """The `(shape, dtype)` of each output, so `bridge.empty(*net.outputs[0])` makes a buffer for the first."""
        return self._code.outputs

    @property
    def route(self) -> str:
        """Where it runs in a recording that names no route. `Recording.explain` says why."""
        with holding(self):
            return self._way(None).route

    def update(self, model: object, *, timeout: float | None = None) -> None:
        """Copy in new weights from a model of the same structure, or from a state dict of tensors or arrays.

        Runs that were submitted earlier use the old weights, and later ones the new. It waits as `Buffer.write` does.

        Raises:
            ArgumentError: A weight is missing, or has another shape. None has been changed then.
        """
        with holding(self):
            self._pool.tracker.open_recordings.check("update()", [Use(self._memories[WEIGHTS], 0, True)])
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
            memory = self._memories[WEIGHTS].numpy(timeout=timeout)
        starts = zip(code.weights, code.weight_starts, strict=False)
        _file.save(path, code, {weight.name: array_of(weight, memory, start) for weight, start in starts})

    def _details(self) -> str:
        inputs, outputs = (
            ", ".join(f"{dtype}{list(shape)}" for shape, dtype in each) for each in (self.inputs, self.outputs)
        )
        return f"from {inputs} to {outputs}"

    def _write(self, values: Mapping[int, Any], timeout: float | None) -> None:
        ordinal = self._pool.tracker.side.ordinal
        for start, data in pack(self._code, values):
            reachable = not is_tensor(data) or (data.is_cuda and data.get_device() == ordinal)
            self._memories[WEIGHTS][start : start + len(data)].write(data if reachable else data.cpu(), timeout=timeout)

    def _way(self, asked: str | None) -> Way:
        """How it runs, given the route that was asked for."""
        if asked not in self._ways:
            self._ways[asked] = self._choose(asked)
        return self._ways[asked]

    def _route_to_insist_on(self) -> str | None:
        """A route in the queue, if it is only its speed that takes the network out."""
        in_queue = [route for route in self._pool.routes.tried if route in QUEUE_ROUTES]
        return in_queue[-1] if in_queue and self._code.launches and self._code.obstacles else None

    def _choose(self, asked: str | None) -> Way:
        code, fallback, routes = self._code, self._fallback, self._pool.routes
        if asked not in (None, *routes.available):
            raise UnavailableError(f"this bridge has no {asked!r} route; it has {', '.join(routes.available)}")
        tried, obstacles = (asked,) if asked else routes.tried, in_words(code.obstacles)
        reason = "asked for" if asked else "the bridge's route"
        leaves = not code.launches or bool(obstacles)
        if fallback is not None and tried[-1] not in QUEUE_ROUTES and (leaves or tried == ("stream",)):
            return ThroughPyTorch(code, fallback, tried[-1], obstacles if len(tried) > 1 else reason)
        if not code.launches:
            raise UnsupportedError(f"{self._name()} cannot run on the {tried[0]} route, since {self._why_no_kernels()}")
        refusals: list[str] = []
        for route in tried:
            try:
                why = "; ".join(filter(None, [*refusals, obstacles])) or reason
                return Launches(code, self._functions, route, why)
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


def load_network(pool: Pool, path: str | os.PathLike[str], label: str | None) -> Network:
    """`Bridge.network`. All is checked before a driver is given any of it."""
    code, weights = _file.load(path)
    name, info = repr(os.fspath(path)), pool.tracker.queues.device.info
    if pool.tracker.side.on_host:
        raise UnsupportedError(
            f"{name} holds kernels for sm_{code.target}, which the cpu route cannot run: there, compile the model "
            "with gpu.torch.compile"
        )
    target = pool.tracker.core.physical.cuda_target or query_target(info.uuid)[0]
    if target != code.target:
        raise UnsupportedError(
            f"{name} holds kernels for sm_{code.target}, and {info.name} is sm_{target}: compile and save the network "
            "on a GPU of that architecture"
        )
    network = Network(pool, code, gather(code, weights), None, label)
    network._way(None)  # so that what the route cannot run is refused now
    return network
