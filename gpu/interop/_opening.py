"""Finding one GPU in both APIs, by UUID and never by index, and the routes that it has."""

from __future__ import annotations

from contextlib import ExitStack
from typing import NamedTuple
from uuid import UUID

from .. import cuda
from .._callers import warn
from .._errors import ArgumentError, UnavailableError, show
from .._libcuda import require
from .._lifetime import check_open
from ..vk import Device
from ..vk.driver._core import core_of
from ..vk.driver._features import sharing_extensions
from ..vk.driver._physical import as_uuid
from ..vk.pipelines._cuda import ROUTE_FAILURES, choose_routes
from ._routes import QUEUE_ROUTES, ROUTES, Routes, first_line

_LEAST_PTX = ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry nothing() { ret; }\n"


class Opened(NamedTuple):
    """The two sides. There is no context on the cpu route, or without `with_cuda`."""

    device: Device
    context: cuda.Context | None
    routes: Routes


def open_both(
    selector: object,
    context: cuda.Context | None,
    route: str,
    owned: ExitStack,
    *,
    allow_cpu: bool,
    validate: bool,
    with_cuda: bool,
) -> Opened:
    """Open whatever was not given, and put that on `owned`."""
    if route not in ("auto", *ROUTES):
        raise ArgumentError(f"route must be 'auto' or one of {ROUTES}, not {show(route)}")
    if not isinstance(context, cuda.Context | None):
        raise ArgumentError(f"context= takes a gpu.cuda.Context, not {show(context)}")
    if isinstance(selector, bool) or not isinstance(selector, int | str | UUID | Device | None):
        raise ArgumentError(f"device must be a CUDA ordinal, a UUID or a gpu.vk.Device, not {show(selector)}")
    if isinstance(selector, str) and not as_uuid(selector):
        raise ArgumentError(f"device must be a CUDA ordinal, a UUID or a gpu.vk.Device, and {selector!r} is no UUID")
    if isinstance(selector, Device):
        check_open(selector)
    if not with_cuda and (context is not None or route == "stream"):
        raise ArgumentError("cuda=False runs kernels in the queue only, so it takes no context= and no route='stream'")
    if route != "cpu":
        try:
            with ExitStack() as attempt:
                opened = _open_gpu(selector, context, route, validate, with_cuda, attempt)
                owned.push(attempt.pop_all())
                return opened
        except UnavailableError as error:
            if route != "auto":
                raise
            cause = str(error).rstrip(".")
            if obstacle := cpu_obstacle():
                raise UnavailableError(f"{cause}. The cpu route cannot stand in either, since {obstacle}") from None
            if not allow_cpu:
                raise UnavailableError(f"{cause}. With allow_cpu=True, kernels run on the processor instead") from None
            warn(f"{cause}. Kernels run on the cpu route, which is for tests and demos")
        selector = selector if isinstance(selector, Device) else None
    elif context is not None:
        raise ArgumentError("the cpu route uses no CUDA context")
    return _open_cpu(selector, validate, owned)


def cpu_obstacle() -> str | None:
    """Why this machine has no cpu route, or None."""
    from ..cpu import find_compiler

    try:
        find_compiler()
    except UnavailableError as error:
        return str(error)
    return None


def _open_cpu(selector: int | str | UUID | Device | None, validate: bool, owned: ExitStack) -> Opened:
    from ..cpu import find_compiler

    find_compiler()
    if isinstance(selector, Device):
        device = selector
    else:
        device = owned.enter_context(Device(selector, validate=validate, launch_extension=False))
    return Opened(device, None, Routes(("cpu",), ("cpu",)))


def _open_gpu(
    selector: int | str | UUID | Device | None,
    context: cuda.Context | None,
    route: str,
    validate: bool,
    with_cuda: bool,
    owned: ExitStack,
) -> Opened:
    require()
    info = _pick(selector, context)
    if isinstance(selector, Device):
        device = selector
    else:
        try:
            device = owned.enter_context(Device(info.uuid, validate=validate))
        except UnavailableError as error:
            raise UnavailableError(f"CUDA sees {info}, but Vulkan cannot open it: {error}") from None
    if route in QUEUE_ROUTES or not with_cuda:
        choose_routes(core_of(device), None if route == "auto" else route)  # raises, naming the extension
    available = device.cuda_routes
    if with_cuda:
        for extension in sharing_extensions():
            core_of(device).require(extension, "sharing with CUDA")
        available, context = (*available, "stream"), context or owned.enter_context(cuda.Context(info.ordinal))
    return Opened(device, context, _in_order(device, available) if route == "auto" else Routes(available, (route,)))


def _in_order(device: Device, available: tuple[str, ...]) -> Routes:
    """A driver that offers the nv route may yet take no kernel on it, and `Bridge.route` must not name it then."""
    if available[0] == "nv" and len(available) > 1:
        try:
            with device.cuda_module(source=_LEAST_PTX, route="nv") as module:
                module.function().close()
        except ROUTE_FAILURES as error:
            return Routes(available, available[1:], (("nv", first_line(error)),))
    return Routes(available, available)


def _pick(selector: int | str | UUID | Device | None, context: cuda.Context | None) -> cuda.DeviceInfo:
    found = cuda.devices()
    if not found:
        raise UnavailableError("CUDA sees no device")
    if selector is None:
        return context.device if context else found[0]
    if isinstance(selector, int):
        if not 0 <= selector < len(found):
            raise ArgumentError(f"there is no CUDA device {selector}: this process sees {len(found)}")
        info = found[selector]
    else:
        uuid = selector.info.uuid if isinstance(selector, Device) else as_uuid(selector)
        matches = [each for each in found if each.uuid == uuid]
        if not matches:
            listing = ", ".join(f"{each} ({each.uuid})" for each in found)
            raise UnavailableError(f"CUDA has no device with UUID {uuid} (see CUDA_VISIBLE_DEVICES); it has {listing}")
        info = matches[0]
    if context is not None and context.device.uuid != info.uuid:
        raise ArgumentError(f"the context is on {context.device}, and the device asked for is {info}")
    return info
