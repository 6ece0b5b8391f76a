"""The one device of a test run: choosing it, keeping it open, and saying what it is."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from .. import cuda, vk
from .._errors import Error, UnavailableError
from ..interop._bridge import Bridge, bridge_pool
from ..vk.driver._instance import has_validation_layer
from ._checked import CheckedBridge


class Machine:
    """`route` may be "auto" or "all". Worker number `worker` takes its turn among `devices`, or among all GPUs."""

    def __init__(self, route: str, devices: Sequence[str], worker: int, *, require_gpu: bool, validate: bool) -> None:
        self._route, self._devices, self._worker = route, devices, worker
        self._allow_cpu = route in ("auto", "all") and not require_gpu
        self._validate = validate
        self._validation = "off"
        self._anchor: Bridge | None = None
        self._failure: str | None = None
        self.no_gpu = "the run is on the cpu route"
        """Why there is no CUDA side, if there is none."""

    @property
    def anchor(self) -> Bridge:
        """A bridge that owns the device and the context, and that no test sees. Raises `UnavailableError`."""
        if self._anchor is None and self._failure is None:
            try:
                self._anchor = self._open()
            except Error as error:
                self._failure = str(error)
        if self._anchor is None:
            raise UnavailableError(self._failure)
        return self._anchor

    def routes(self) -> list[str]:
        """Every route that the options allow here. If there is none, a placeholder, so that tests fail with why."""
        from ..cpu import find_compiler

        routes = ["unavailable"]
        with suppress(UnavailableError):
            routes = list(self.anchor.routes)
            if self._allow_cpu and "cpu" not in routes and find_compiler():
                routes.append("cpu")
        return routes

    def tried(self, route: str | None) -> tuple[str, ...]:
        """The routes that launches take on `bridge(route)`."""
        usual = bridge_pool(self.anchor).routes.tried
        return (route,) if route else usual

    def bridge(self, route: str | None) -> CheckedBridge:
        """A new bridge on the device, the caller's to close. With None, it has the run's own route."""
        anchor = self.anchor
        route = route or ("auto" if len(bridge_pool(anchor).routes.tried) > 1 else anchor.route)
        return CheckedBridge(anchor.device, route=route, context=None if route == "cpu" else anchor.context)

    def describe(self) -> str:
        """The device, its drivers and the route, and why that is cpu if nobody asked for it."""
        try:
            anchor = self.anchor
        except UnavailableError as error:
            return f"vkcuda: no usable device: {error}"
        info = anchor.device.info
        device, driver = info.name, info.driver.strip()
        route = ", ".join(self.routes()) if self._route == "all" else ", else ".join(bridge_pool(anchor).routes.tried)
        if anchor.context:
            major, minor = divmod(cuda.driver_version(), 1000)
            device += f" (CUDA device {anchor.context.device.ordinal})"
            driver += f", CUDA {major}.{minor // 10}"
        line = f"vkcuda: device {device}; driver {driver}; route {route}; validation {self._validation}"
        return line if anchor.context or self._route == "cpu" else f"{line}\nvkcuda: no GPU, because {self.no_gpu}"

    def close(self, timeout: float) -> None:
        """Let go of the device, whatever its state. The next use opens it again."""
        anchor, self._anchor = self._anchor, None
        if anchor is not None:
            with suppress(Error):
                anchor.close(timeout)

    def _open(self) -> Bridge:
        validate = self._validate and has_validation_layer()
        if self._validate:
            self._validation = "on" if validate else "off (VK_LAYER_KHRONOS_validation is not installed)"
        if self._route == "cpu":
            return Bridge(choose(self._devices, self._worker), route="cpu", validate=validate)
        try:
            device = choose(self._devices or shared_gpus(), self._worker)
            route = "auto" if self._route == "all" else self._route
            return Bridge(device, route=route, validate=validate)  # type: ignore[arg-type]
        except UnavailableError as error:
            self.no_gpu = str(error).partition(". With allow_cpu")[0]
            if self._devices or not self._allow_cpu:
                raise UnavailableError(self.no_gpu) from None
        return Bridge(route="cpu", validate=validate)


def shared_gpus() -> list[str]:
    """The ordinals of the GPUs that both APIs see."""
    gpus = cuda.devices()
    twins = {info.uuid for info in vk.devices()} if gpus else ()
    return [str(gpu.ordinal) for gpu in gpus if gpu.uuid in twins]


def choose(devices: Sequence[str], worker: int) -> int | str | None:
    """A worker's device, as `Bridge` takes it."""
    if not devices:
        return None
    device = devices[worker % len(devices)]
    return int(device) if device.isdecimal() and len(device) < 32 else device  # 32 digits are a UUID
