"""CUDA modules on a bridge, and the choice of route for each launch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._array import Operand
from ..._dtypes import as_dtype
from ..._errors import ArgumentError, UnavailableError, UnsupportedError
from ..._lifetime import Record, Resource, creation, holding, new_lock
from ..._waiting import Deadline
from ...vk.pipelines._cuda import ROUTE_FAILURES, queue_obstacle
from ...work._plan import Custody
from ...work._steps import Use
from .._routes import QUEUE_ROUTES, Routes, first_line
from ..order._track import Track
from ..order._tracker import Tracker, claiming
from ._loaded import InQueue, Loaded, LoadedKernel, OnStream
from ._on_host import OnHost
from ._weighing import Trials

if TYPE_CHECKING:
    from ...code.cuda._module import ModuleCode
    from ...code.cuda.kernels._kernel import Geometry, Kernel

_NO_SAMPLERS = (
    "it samples a texture, which in a queue needs PTX that the driver can read (so an NVRTC no newer than the driver), "
    "and a module without __device__ variables"
)


class Globals(Operand):
    """Stands for a module's variables in the planner, so that launches which share them are ordered."""

    if TYPE_CHECKING:
        _record: Track

    def __init__(self, module: Record, mutable: bool) -> None:
        self.mutable = mutable
        """Whether a kernel can write any of them."""
        self._record = Track("variables of module", module.label, None, (), Custody.PRIVATE)  # the module closes it


class Module(Resource):
    """CUDA code on a bridge. Made by `Bridge.module`. It loads on further routes as launches need them."""

    @creation
    def __init__(
        self,
        tracker: Tracker,
        routes: Routes,
        code: ModuleCode,
        symbols: Mapping[str, object] | Iterable[str] | None,
        label: str | None,
    ) -> None:
        self._tracker, self._routes, self._code = tracker, routes, code
        self._loading = new_lock()
        """Covers loading and the choice of routes. It holds up nothing but other launches of this module."""
        self._trials = Trials()
        self._loaded: dict[str, Loaded] = {}
        self._obstacles: dict[str, str] = {}
        """Why a route is closed to this whole module."""
        self._pinned: str | None = None
        self._symbols = [symbols] if isinstance(symbols, str) else list(symbols or ())
        if self._symbols:
            self._obstacles = dict.fromkeys(QUEUE_ROUTES, "the host sets its variables, which a queue cannot reach")
        self._record = Record("Module", label or code.name, needs=[tracker.queues._record], group=tracker.record)
        with self._record:
            self._binary = self._load_first().binary
            self._globals = None
            if self._symbols or self._binary.has_mutable_globals:
                self._globals = Globals(self._record, self._binary.has_mutable_globals)
                self._record.own(self._globals)
                self._keep_together()
        for name in self._symbols:
            self._binary.symbol(name)
            if isinstance(symbols, Mapping):
                self.write_symbol(name, symbols[name])

    @property
    def kernel_names(self) -> tuple[str, ...]:
        """The names that `function` takes."""
        return self._binary.kernel_names

    def function(self, name: str | None = None) -> Function:
        """A kernel by its plain, template or mangled name, or the only one. It keeps the module loaded.

        Raises:
            ArgumentError: It has no such kernel, or several and no name was given.
        """
        self._check_open()
        return Function(self, name)

    def write_symbol(self, name: str, data: object, *, timeout: float | None = None) -> None:
        """Set a `__constant__` or `__device__` variable that `symbols=` named.

        It takes NumPy data of the variable's type, Python numbers that fit it, or a dict of a struct's members.
        Blocks until the module's earlier launches have ended.

        Examples:
            source = "__constant__ float gain; __global__ void f(float *x) { *x *= gain; }"
            module = bridge.module(source=source, symbols=["gain"])
            module.write_symbol("gain", np.float32(3))
            assert module.read_symbol("gain", "f4").tolist() == [3]
        """
        self._check_named(name)
        self._access(name, np.frombuffer(bytearray(self._binary.encode_variable(name, data)), "u1"), timeout)

    def read_symbol(self, name: str, dtype: object, *, timeout: float | None = None) -> NDArray[Any]:
        """A flat copy of a variable that `symbols=` named. Blocks until the module's earlier launches have ended."""
        self._check_named(name)
        self._binary.check_variable(name, element := as_dtype(dtype))
        return self._access(name, None, timeout).view(element)

    def _details(self) -> str:
        return f"with {list(self.kernel_names)}"

    def _check_named(self, name: str) -> None:
        self._check_open()
        self._binary.symbol(name)
        if name not in self._symbols:
            raise ArgumentError(f"the host reaches only the variables named at load: pass symbols=[{name!r}]")

    def _access(self, name: str, data: NDArray[Any] | None, timeout: float | None) -> NDArray[Any]:
        loaded, deadline = next(iter(self._loaded.values())), Deadline(timeout)
        assert self._globals is not None
        tracks, writes = [self._globals._record], data is not None
        call, instead = ("write_symbol()", "pass the value as an argument") if writes else ("read_symbol()", None)
        self._tracker.open_recordings.check(call, [Use(self._globals, 0, writes)], instead)
        with holding(self), claiming(self._tracker, "a variable's copy", tracks, timeout, tracks):
            return loaded.access(name, data, deadline)

    def _load_first(self) -> Loaded:
        """Load on the best route that takes the code, so that errors come now."""
        routes = self._routes.tried
        for route in routes:
            if route not in self._obstacles:
                try:
                    return self._load(route)
                except ROUTE_FAILURES as error:
                    if route == routes[-1]:
                        raise
                    self._obstacles[route] = first_line(error)
        return self._load("stream")

    @creation
    def _load(self, route: str) -> Loaded:
        if route not in self._loaded:
            if route not in (available := self._routes.available):
                raise UnavailableError(f"this bridge has no {route!r} route; it has {', '.join(available)}")
            if route == "cpu":
                self._loaded[route] = OnHost(self._record, self._tracker.side, self._code)
            elif route == "stream":
                self._loaded[route] = OnStream(self._record, self._tracker.side.cuda().context, self._code)
            else:
                device, label = self._tracker.queues.device, self._record.label
                module = device.cuda_module(self._code, route=route, label=label)  # type: ignore[arg-type]
                self._loaded[route] = InQueue(route, self._record, module, self._code)
        return self._loaded[route]

    def _keep_together(self) -> None:
        """Each route has its own copy of the variables, so one kernel that needs the stream takes the others there."""
        if "stream" in self._routes.tried:
            for name in self.kernel_names:
                for route in QUEUE_ROUTES:
                    if obstacle := queue_obstacle(self._tracker.core, route, self._binary.kernel(name)):
                        self._obstacles.setdefault(route, f"it shares variables with {name}, and {obstacle}")

    def _choose(
        self, symbol: str, geometry: Geometry, asked: str | None, textures: bool = False
    ) -> tuple[LoadedKernel, str]:
        """The kernel for a launch, and the reason for its route. The caller holds the record."""
        with self._loading:
            return self._first_that_fits(symbol, geometry, asked, textures)

    def _pin(self, route: str) -> None:
        """Keep a module with variables on the route of a launch that has been recorded."""
        with self._loading:
            if self._pinned not in (None, route):  # another thread has come between the choice and this
                raise UnsupportedError(f"{self._name()} has variables, which are in use on the {self._pinned} route")
            self._pinned = route

    def _first_that_fits(
        self, symbol: str, geometry: Geometry, asked: str | None, textures: bool
    ) -> tuple[LoadedKernel, str]:
        reasons = {} if asked else dict(self._routes.broken)
        routes = (asked,) if asked else self._routes.tried
        for route in routes:
            try:
                found = self._kernel_or_obstacle(route, symbol, geometry, textures)
            except ROUTE_FAILURES as error:
                if route == routes[-1]:
                    raise
                found = first_line(error)
                if route not in self._loaded:
                    self._obstacles[route] = found
            if isinstance(found, LoadedKernel):
                why = "; ".join(f"not {other}: {reason}" for other, reason in reasons.items())
                return found, why or ("asked for" if asked else "the bridge's route")
            reasons[route] = found
        refusals = "; ".join(f"on the {route} route, {reason}" for route, reason in reasons.items())
        raise UnsupportedError(f"kernel {self._binary.kernel(symbol).name!r} cannot run: {refusals}")

    def _kernel_or_obstacle(self, route: str, symbol: str, geometry: Geometry, textures: bool) -> LoadedKernel | str:
        if self._pinned not in (None, route):
            return f"its module has variables, which are in use on the {self._pinned} route"
        if route in self._obstacles:
            return self._obstacles[route]
        loaded = self._load(route).for_textures() if textures else self._load(route)
        if loaded is None:
            return _NO_SAMPLERS
        return loaded.obstacle(symbol, geometry) or loaded.kernel(symbol)


class Function(Resource):
    """A kernel, for `work.launch`. Made by `Module.function`."""

    @creation
    def __init__(self, module: Module, name: str | None) -> None:
        self._module = module
        self._kernel = module._binary.kernel(name)
        self._record = Record("Function", self._kernel.name, needs=[module], group=module._tracker.record)

    @property
    def name(self) -> str:
        """The kernel's name."""
        return self._kernel.name

    def _details(self) -> str:
        return self._kernel.signature


class Origin(NamedTuple):
    """What an export needs to know of a function's module."""

    identity: object
    code: ModuleCode
    has_variables: bool
    has_host_variables: bool


def code_of(function: Function) -> Origin:
    """Where a function comes from."""
    module = function._module
    return Origin(module, module._code, module._globals is not None, bool(module._symbols))


def kernel_of(function: Function) -> Kernel:
    """What checks and lays out a function's arguments."""
    return function._kernel
