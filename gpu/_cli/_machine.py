"""Opening the bridge that a command's options ask for, and saying which one it is."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable

from .._errors import UnavailableError
from ..interop._bridge import Bridge
from ..interop._opening import cpu_obstacle
from ._outcome import brief

_ROUTES = {
    "nv": "CUDA kernels run in the Vulkan queue, through VK_NV_cuda_kernel_launch",
    "nvx": "CUDA kernels run in the Vulkan queue, through VK_NVX_binary_import",
    "stream": "CUDA kernels run on a CUDA stream",
    "cpu": "CUDA kernels run on the processor, not on a GPU",
}


def open_bridge(options: Namespace, *, allow_cpu: bool, kind: Callable[..., Bridge] = Bridge) -> Bridge:
    """A bridge for --device and --route, which the caller closes. Falling back to the cpu route is announced."""
    try:
        return kind(options.device, route=options.route, validate=options.validate)
    except UnavailableError as error:
        if options.route != "auto":
            raise
        cause = brief(str(error))
    if obstacle := cpu_obstacle():
        raise UnavailableError(f"no usable NVIDIA GPU: {cause}\nAlso, {obstacle}. `vkcuda doctor` says more.")
    if not allow_cpu:
        raise UnavailableError(
            f"no usable NVIDIA GPU: {cause}\nPass --allow-cpu to go on without one. `vkcuda doctor` says more."
        )
    print(f"vkcuda: taking the cpu route, as there is no usable NVIDIA GPU: {cause}", file=sys.stderr)
    return kind(route="cpu", validate=options.validate)


def describe_route(route: str) -> str:
    """A route's name, with what it means."""
    return f"{route} ({_ROUTES[route]})"
