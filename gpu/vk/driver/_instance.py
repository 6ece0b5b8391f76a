"""The process's Vulkan instances: one with validation and one without, made on first use and never destroyed.

NVIDIA's driver misbehaves after about a dozen instances in one process, so devices share these.
"""

from __future__ import annotations

import os
import re
import threading
from collections import deque

from ..._advice import to_install
from ..._errors import UnavailableError, VulkanError
from ..._lifetime import Record
from ._api import Functions, Raw, check, enumerate_all, new, text, vk

API_1_2 = 1 << 22 | 2 << 12
API_1_3 = 1 << 22 | 3 << 12
_VALIDATION_LAYER = "VK_LAYER_KHRONOS_validation"
_DEBUG_UTILS = "VK_EXT_debug_utils"
_LAYER_IS_OLDER = re.compile(r"unknown VkStructureType \(1000\d{6}\)|is not supported by this layer")
"""What a validation layer says of the extensions that are newer than it is, and of their structs."""

_lock = threading.Lock()
_instances: dict[bool, Instance] = {}


class Instance:
    """A VkInstance, and the messages that its layers have sent and nobody has raised yet."""

    def __init__(self, validate: bool) -> None:
        self.messages: deque[str] = deque(maxlen=100)
        lib = vk.lib
        available = enumerate_all(lib.vkEnumerateInstanceExtensionProperties, "VkExtensionProperties", vk.NULL)
        offered = {text(each.extensionName) for each in available}
        self.debug_utils = validate or _DEBUG_UTILS in offered
        extensions = [_DEBUG_UTILS] * self.debug_utils + ["VK_EXT_validation_features"] * validate
        extensions += [name for name in _surface_extensions() if name in offered]
        self.extensions = frozenset(extensions)
        info = new(
            "VkInstanceCreateInfo",
            pNext=_validation_settings() if validate else None,
            pApplicationInfo=new("VkApplicationInfo", pEngineName="vkcuda", apiVersion=API_1_3),
            enabledLayerCount=int(validate),
            ppEnabledLayerNames=[_VALIDATION_LAYER] * validate,
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=extensions,
        )
        out = vk.ffi.new("VkInstance *")
        try:
            check(lib.vkCreateInstance(info, vk.NULL, out), "vkCreateInstance")
        except VulkanError as error:
            raise UnavailableError(f"no Vulkan driver works here ({error}); `vkcuda doctor` says why") from None
        self.raw: Raw = out[0]
        if validate:
            self._listen()

    def _listen(self) -> None:
        def receive(_severity: int, _kinds: int, data: Raw, _user: Raw) -> int:
            if not _LAYER_IS_OLDER.search(message := text(data.pMessage)):
                self.messages.append(message)
            return 0

        self._callback = vk.ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", receive)
        info = new(
            "VkDebugUtilsMessengerCreateInfoEXT",
            messageSeverity=vk.DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
            | vk.DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
            messageType=vk.DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
            pfnUserCallback=self._callback,
        )
        functions = Functions(lambda name: vk.lib.vkGetInstanceProcAddr(self.raw, name))
        out = vk.ffi.new("VkDebugUtilsMessengerEXT *")
        check(functions.vkCreateDebugUtilsMessengerEXT(self.raw, info, vk.NULL, out), "vkCreateDebugUtilsMessengerEXT")


def instance(validate: bool) -> Instance:
    """The shared instance for that setting."""
    # Making a record raises in a forked child, where the drivers do not work. It also marks this process as having
    # started them, so that its own forks are refused.
    Record("VkInstance").disown()
    with _lock:
        if validate not in _instances:
            _instances[validate] = Instance(validate)
        return _instances[validate]


def has_validation_layer() -> bool:
    """Whether the Khronos validation layer is installed."""
    layers = enumerate_all(vk.lib.vkEnumerateInstanceLayerProperties, "VkLayerProperties")
    return any(text(layer.layerName) == _VALIDATION_LAYER for layer in layers)


def _surface_extensions() -> list[str]:
    """The instance extensions that windows need.

    With XCB's or Wayland's on, Mesa's device selection layer connects to the display server. It then prints an error
    if there is no Wayland session, and hangs on an X server that is gone. So X11 goes through Xlib.
    """
    systems = ["xlib", "win32", *["wayland"] * bool(os.environ.get("WAYLAND_DISPLAY"))]
    return ["VK_KHR_surface", *(f"VK_KHR_{system}_surface" for system in systems)]


def _validation_settings() -> Raw:
    if not has_validation_layer():
        raise UnavailableError(f"validate=True needs {_VALIDATION_LAYER}: {to_install('validation')}")
    return new(
        "VkValidationFeaturesEXT",
        enabledValidationFeatureCount=1,
        pEnabledValidationFeatures=[vk.VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT],
    )
