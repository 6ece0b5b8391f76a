"""What the figures were measured on."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import gpu.cuda

from . import open_bridge

_PACKAGES = ("vkcuda", "numpy", "cffi", "vulkan", "cuda-bindings", "cuda-core", "nvidia-cuda-nvrtc", "torch", "slangpy")


def describe() -> Iterator[dict[str, object]]:
    """Facts in instalments, so that a failure loses only the later ones. An empty one ends them."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    yield {"processor": processor, "cores": len(os.sched_getaffinity(0)), "versions": versions}
    if devices := gpu.cuda.devices():
        yield {"card": devices[0].name, "driver": _driver(), "cuda": gpu.cuda.driver_version()}
    with open_bridge(allow_cpu=True) as bridge:
        route = bridge.route
    yield {"route": route}
    yield {}


def _driver() -> str:
    with suppress(OSError, subprocess.SubprocessError, IndexError):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True, timeout=10).split()[0]
    return "unknown"
