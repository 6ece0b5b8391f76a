"""What the samples share: their options, opening a bridge, and saving pictures."""

import argparse
import importlib.util
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import PIL.Image
import vulkan
from numpy.typing import NDArray

import gpu

CODE = Path(__file__).parent / "code"


def parser(description: str | None, *, window: bool = False) -> argparse.ArgumentParser:
    """The options that every sample takes, and those of the samples that can play in a window."""
    result = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    routes = ["auto", "nv", "nvx", "stream", "cpu"]
    result.add_argument("--route", choices=routes, default="auto", help="where kernels run")
    result.add_argument("--out", type=Path, default=Path("pictures"), help="the folder for pictures")
    if window:
        result.add_argument("--window", action="store_true", help="play in a window too; needs the window extra")
        result.add_argument("--frames", type=int, help="close the window after this many frames")
    return result


def can_validate() -> bool:
    """Whether the Khronos validation layer is installed."""
    layers = vulkan.vkEnumerateInstanceLayerProperties()
    return any(layer.layerName == "VK_LAYER_KHRONOS_validation" for layer in layers)


def open_bridge(route: str) -> gpu.Bridge:
    """A bridge on the first NVIDIA GPU, or else on the cpu route."""
    bridge = gpu.Bridge(route=route, allow_cpu=True, validate=can_validate())
    announce(bridge.device.info.name, bridge.route)
    return bridge


def open_window(bridge: gpu.Bridge, **options: Any) -> gpu.Window:
    """A window, or a clean exit where there can be none."""
    require_packages("rendercanvas", "glfw")
    try:
        return gpu.Window(bridge, **options)
    except gpu.UnavailableError as error:
        raise SystemExit(f"Leave out --window, since {error}") from None


def frames_in(window: gpu.Window, most: int | None) -> Iterator[gpu.Input]:
    """The user's input for each frame, until the window is closed or Escape is pressed."""
    for _ in itertools.islice(itertools.count(), most):
        if not window.open or "Escape" in (user := window.poll()).pressed:
            break
        yield user


def announce(device: str, route: str) -> None:
    print(f"{device}, route {route}, validation {'on' if can_validate() else 'not installed'}")


def needs(what: str) -> NoReturn:
    """Say what this machine lacks, and exit cleanly."""
    print(f"Stopping here: this needs {what}.")
    sys.exit(0)


def require_packages(*names: str) -> None:
    if missing := [name for name in names if not importlib.util.find_spec(name)]:
        needs(" and ".join(f"the package {name}" for name in missing))


def save(picture: gpu.Image | NDArray[Any], path: Path) -> None:
    """Write an image, or height × width × RGBA bytes, as a PNG."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(picture, gpu.Image):
        picture.save(path, alpha=False)
    else:
        PIL.Image.fromarray(picture[..., :3]).save(path)
    print(f"Wrote {path}")
