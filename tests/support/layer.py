"""A Vulkan layer for tests: it adds the in-queue CUDA extensions, injects failures, and checks what validation misses.

`enable()` turns it on for this process, before its first Vulkan instance, and for its children; `environment()` does so
for one child. It then passes everything on, counting and logging, until `Control` switches something:

    control = Control()
    with control.advertise(nv=True), gpu.vk.Device() as device:
        ...
    assert not control.violations()

| `Control`                           | |
|-------------------------------------|---|
| `live()`, `calls()`, `log(event)`   | objects by type, calls by name, logged events |
| `violations()`, `take_violations()` | broken rules |
| `expect(words)`                     | assert that a block breaks just that rule |
| `clear()`                           | forget all but the live objects, and disarm `fail` |
| `advertise(nv=, nvx=, ...)`         | offer or hide the in-queue extensions |
| `refuse_launches(result)`           | fail to create a device that has one of them enabled |
| `stale_caches()`                    | refuse every module cache retrieved so far |
| `fail(call, result, nth=, times=)`  | make a call fail |
| `lose_device()`                     | lose every device that is open |
| `simulate(on, families=)`           | in a stand-in process, change how lavapipe is disguised |

| Event                | Members |
|----------------------|---|
| "module"             | route, format ("ptx", "cubin", "fatbin" or "cache"), accepted |
| "launch"             | route, name, geometry, parameters (hex); logged when recorded |
| "submit"             | family, command_buffers, waits and signals as [semaphore, value] |
| "acquire", "release" | kind, handle, start, end (bytes or mip levels), family; logged when submitted |

Kernels run where the driver has `VK_NVX_binary_import`; elsewhere they are checked and logged. The validation layer
predates the NV extension, so it must lie below this one. That is so when the program asks for it, since the loader puts
the environment's layers first, and when both come from `environment()`'s variables, where this one is listed first.
"""

import contextlib
import ctypes
import functools
import json
import os
from pathlib import Path

from . import native

NAME = "VK_LAYER_VKCUDA_test"
VALIDATE_ABOVE = "VKCUDA_TEST_VALIDATE_ABOVE"
"""Set this variable to put validation above this layer, where it sees exported semaphores as on a real GPU."""
LAUNCH_RESULT = "VKCUDA_TEST_LAYER_LAUNCH_RESULT"
"""In a child with this variable, NVX is offered, and enabling it gives that VkResult. With 1 it crashes."""
_LIBRARY = "libVkLayer_vkcuda_test.so"
_MARK = "VKCUDA_TEST_LAYER_LIBRARY"


@functools.cache
def library_dir():
    """Build the layer, and return the folder that holds it and its manifest."""
    description = {
        "name": NAME,
        "type": "GLOBAL",
        "library_path": f"./{_LIBRARY}",
        "api_version": "1.3.239",
        "implementation_version": "1",
        "description": "vkcuda's test layer",
    }
    manifest = json.dumps({"file_format_version": "1.2.0", "layer": description})
    return native.build(_LIBRARY, native.HERE / "test_layer", files={"layer.json": manifest})


def environment(base=None, *, simulate=None):
    """A whole environment, from `base` or this process's, that has the layer on.

    With a UUID as `simulate`, lavapipe appears as an NVIDIA GPU with that UUID.
    """
    result = dict(os.environ if base is None else base)
    folder = Path(result[_MARK]).parent if _MARK in result else library_dir()
    result[_MARK] = str(folder / _LIBRARY)
    # VK_LAYER_PATH replaces the system's folders, and makes the loader ignore VK_ADD_LAYER_PATH.
    search = "VK_LAYER_PATH" if result.get("VK_LAYER_PATH") else "VK_ADD_LAYER_PATH"
    result[search] = native.prepend(folder, result.get(search))
    result["VK_INSTANCE_LAYERS"] = native.prepend(NAME, result.get("VK_INSTANCE_LAYERS"))
    if result.get(VALIDATE_ABOVE):  # older loaders order the environment's layers by where they find them
        result[search] = native.prepend("/usr/share/vulkan/explicit_layer.d", result[search])
        result["VK_INSTANCE_LAYERS"] = native.prepend("VK_LAYER_KHRONOS_validation", result["VK_INSTANCE_LAYERS"])
    if simulate is not None:
        result["VKCUDA_TEST_LAYER_UUID"] = simulate.hex
        # This layer passes outside signals on as host signals, each higher than the last. Validation below it is
        # sometimes late to retire one, and then reports the next as overtaking it.
        result["VK_LAYER_MESSAGE_ID_FILTER"] = "VUID-VkSemaphoreSignalInfo-value-03259"
    return result


def enable():
    """Put the layer in every Vulkan instance that this process or its children make from now on."""
    os.environ.update(environment())


def active():
    """Whether the layer is on in this process."""
    return _MARK in os.environ


class _Settings(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int)
        for name in ("nv", "nvx", "target", "isa", "cache_generation", "simulate", "families", "launch_result")
    )


class Control(native.Journal):
    """Steers and inspects the layer in this process. All instances share its state."""

    def __init__(self):
        if not active():
            raise RuntimeError("the test layer is off; call layer.enable() before the first Vulkan instance is made")
        super().__init__(os.environ[_MARK])
        self._settings = _Settings.in_dll(self._library, "layer_settings")

    def _change(self, **values):
        undo = contextlib.ExitStack()
        for name, value in values.items():
            undo.callback(setattr, self._settings, name, getattr(self._settings, name))
            setattr(self._settings, name, value)
        return undo

    def advertise(self, *, nv=False, nvx=None, target=90, isa=90):
        """Choose what devices opened from now on offer. As a context manager, the result restores the old choice.

        `nvx` is True to offer that extension even on lavapipe, False to hide it, and None to leave it to the driver.
        `target` is the compute capability to report, and `isa` the newest PTX that lavapipe accepts (90 is 9.0).
        The NV extension refuses cubins, so CUDA C++ takes it only if the installed NVRTC's PTX is no newer than that.
        """
        return self._change(nv=nv, nvx=-1 if nvx is None else nvx, target=target, isa=isa)

    def simulate(self, on=True, *, families=True):
        """Show lavapipe as the stand-in's GPU or as itself, and with three queue families or one. Undone likewise."""
        return self._change(simulate=on, families=families)

    def refuse_launches(self, result=-3):
        """Make vkCreateDevice return `result` whenever a launch extension is enabled. Undone likewise."""
        return self._change(launch_result=result)

    def stale_caches(self):
        """Refuse the module caches retrieved so far, as after a driver update."""
        self._settings.cache_generation += 1

    def fail(self, call=None, result=-1, *, nth=1, times=1):
        """Make the `nth` call from now of `call` return `result`, `times` times running (None is for ever).

        With no name, every call that creates, allocates, binds, maps, exports, records, submits or waits counts, but
        not polls. `VK_ERROR_DEVICE_LOST` loses the device for good. This replaces any earlier failure. The result's
        `fired` names the call that failed; as a context manager, it disarms the failure on exit.
        """
        return self._fail(call, result, nth, times)

    def lose_device(self):
        """Make submits, waits and counter queries fail on the devices that are open. The real ones are unharmed."""
        self._library.layer_lose_devices()
