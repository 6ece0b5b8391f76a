"""The doctor's child processes: everything that loads a driver or a native library.

A probe yields facts as it learns them, and names each `stage` before it begins. They are written out at once, so the
parent knows how far a probe had come when it crashed or hung.
"""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable, Iterator
from typing import TypeAlias

from .._errors import Error
from ..vk.driver._core import core_of

Facts: TypeAlias = Iterator[dict[str, object]]

_KERNEL = """
__global__ void triple(unsigned* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 3; }
"""
_SHADER = """
#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Numbers { uint x[]; };
void main() { x[gl_GlobalInvocationID.x] += 1; }
"""
_ROUNDS = 3


def serve(report: str, probe: str, *arguments: str) -> None:
    """Run one probe, and write its facts to `report` as lines of JSON."""
    with open(report, "w", buffering=1) as file:
        try:
            for facts in _PROBES[probe](*arguments):
                print(json.dumps(facts, default=str), file=file)
            print(json.dumps({"finished": True, "stage": "exiting"}), file=file)
        except Exception as error:
            kind = type(error).__name__
            message = str(error) if isinstance(error, Error) else f"{kind}: {error}"
            print(json.dumps({"error": message.removesuffix("; `vkcuda doctor` says why"), "kind": kind}), file=file)


def vulkan() -> Facts:
    """The loader's version, the devices, and whether the validation layer is there."""
    yield {"stage": "loading the Vulkan loader"}
    from ..vk.driver._api import vk
    from ..vk.driver._instance import has_validation_layer
    from ..vk.driver._physical import _all

    version = vk.ffi.new("uint32_t *")
    vk.lib.vkEnumerateInstanceVersion(version)
    yield {"loader": [version[0] >> 22 & 0x7F, version[0] >> 12 & 0x3FF, version[0] & 0xFFF]}
    yield {"stage": "starting the Vulkan drivers"}
    yield {"validation": has_validation_layer()}
    yield {"devices": [vars(each.info) | {"extensions": [*each.info.extensions]} for each in _all(validate=False)]}


def cuda() -> Facts:
    """The driver's version and its devices."""
    yield {"stage": "starting the CUDA driver"}
    from ..cuda import devices, driver_version

    yield {"version": driver_version()}
    yield {"devices": [vars(info) for info in devices()]}


def nvrtc(target: str, driver_version: str) -> Facts:
    """The NVRTC that this GPU and driver get, and the usual headers that it would not find. Zero is "unknown"."""
    yield {"stage": "loading NVRTC"}
    from ..code.cuda.compilers._nvrtc import find_nvrtc

    found = find_nvrtc(int(target) or None, int(driver_version) or None)
    headers = ("cuda_fp16.h", "cuda/std/type_traits")
    lacking = [name for name in headers if not any((folder / name).is_file() for folder in found.include_dirs)]
    version = [int(part) for part in found.name.split()[-1].split(".")]
    yield {"version": version, "oldest_target": min(found.targets), "lacking": lacking}


def libraries(*names: str) -> Facts:
    """For each library, why it does not load, or None."""
    for name in names:
        yield {"stage": f"loading {name}"}
        try:
            ctypes.CDLL(name)
        except OSError as error:
            yield {name: str(error)}
        else:
            yield {name: None}


def launch_extension(uuid: str) -> Facts:
    """The in-queue routes of a device as the library opens it, why there is none, and whether it took a retry."""
    yield {"stage": "opening the device with the launch extension"}
    from ..vk import Device
    from ..vk.driver._features import launch_obstacle

    with Device(uuid) as device:
        was_tried = launch_obstacle(core_of(device).physical, True) is None
        yield {"routes": device.cuda_routes, "refusal": device._launch_obstacle if was_tried else None}
        yield {"obstacle": device.why_no_cuda_routes, "stage": "closing the device"}


def round_trip(route: str, uuid: str, second_step: str) -> Facts:
    """A kernel and then a Vulkan "shader" or "copy" take turns on one buffer."""
    yield {"stage": "opening the device"}
    import numpy as np

    from ..interop._bridge import Bridge

    expected = np.arange(1024, dtype="u4")
    bridge = Bridge(uuid or None, route=route)  # type: ignore[arg-type]
    yield {"stage": "compiling", "device": bridge.device.info.name}
    triple = bridge.module(source=_KERNEL).function()
    add_one = bridge.shader(source=_SHADER) if second_step == "shader" else None

    yield {"stage": "sharing memory"}
    x, result = bridge.array(expected), bridge.empty(expected.shape, "u4")
    with bridge.record() as work:
        work.launch(triple, 16, 64, x)
        if add_one:
            work.dispatch(add_one, 16, x)
        work.copy(src=x, dst=result)

    yield {"stage": "handing work between CUDA and Vulkan"}
    for _ in range(_ROUNDS):
        work.submit()
        expected = expected * 3 + bool(add_one)
    if wrong := np.count_nonzero(result.numpy() != expected):
        raise Error(f"{wrong} of {expected.size} values came back wrong")

    yield {"stage": "closing the device"}
    bridge.close()


_PROBES: dict[str, Callable[..., Facts]] = {
    probe.__name__: probe for probe in (vulkan, cuda, nvrtc, libraries, launch_extension, round_trip)
}
