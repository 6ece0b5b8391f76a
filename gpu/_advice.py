"""How to install what the library needs from the system, on the system that it runs on."""

from __future__ import annotations

from . import _handles

_DRIVER = "install or update the GPU's driver"
_SDK = "install the Vulkan SDK from vulkan.lunarg.com"
_WAYS = {
    "loader": ("libvulkan1", _DRIVER),
    "validation": ("vulkan-validationlayers", _SDK),
    "glsl": ("glslang-tools", f"{_SDK}, and open a new terminal"),
    "any driver": ("mesa-vulkan-drivers", _DRIVER),
}
"""For each thing: its Debian package, and what to do on Windows."""


def to_install(what: str) -> str:
    """The words that say how to get one of `_WAYS`."""
    package, on_windows = _WAYS[what]
    return on_windows if _handles.on_windows() else f"on Debian or Ubuntu, apt install {package}"


def loader_name() -> str:
    """The file of the Vulkan loader."""
    return "vulkan-1.dll" if _handles.on_windows() else "libvulkan.so.1"
