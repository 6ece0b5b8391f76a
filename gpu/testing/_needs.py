"""The `gpu_needs` marker."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterable, Iterator

import pytest

from .._errors import ArgumentError
from ..interop._routes import ROUTES
from ._machine import Machine


def unmet(mark: pytest.Mark, machine: Machine, route: str | None) -> Iterator[str]:
    """Each thing that the marker asks for and a test on `route` would lack."""
    if unknown := set(mark.kwargs) - {"features", "packages"}:
        raise ArgumentError(f"gpu_needs takes features= and packages=, not {', '.join(sorted(unknown))}")
    for word in mark.args:
        if word not in ("cuda", *ROUTES) and not (isinstance(word, str) and re.fullmatch(r"sm_\d+|VK_\w+", word)):
            raise ArgumentError(
                f"gpu_needs takes 'cuda', routes, a compute capability such as 'sm_80' and Vulkan extensions, not "
                f"{word!r}; Vulkan features go in features=, and Python packages in packages="
            )
    for package in _names(mark.kwargs.get("packages", ())):
        if not _is_installed(package):
            yield f"the package {package}"
    tried, device = machine.tried(route), machine.anchor.device
    context = None if "cpu" in tried else machine.anchor.context
    routes = [word for word in mark.args if word in ROUTES]
    if routes and not set(routes) & set(tried):
        yield f"the {' or '.join(routes)} route, and this is {tried[0]}"
    for word in mark.args:
        if word.startswith("VK_") and word not in device.extensions:
            yield f"{word}, which is not enabled on {device.info.name}"
        elif (word == "cuda" or word.startswith("sm_")) and context is None:
            yield f"an NVIDIA GPU: {machine.no_gpu}"
        elif word.startswith("sm_") and context is not None:
            major, minor = context.device.compute_capability
            if major * 10 + minor < int(word[3:]):
                yield f"{word} or newer, and {context.device.name} is sm_{major}{minor}"
    for feature in _names(mark.kwargs.get("features", ())):
        if feature not in device.features:
            yield f"the feature {feature}, which is not enabled on {device.info.name}"


def _names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ModuleNotFoundError:  # its parent is missing
        return False
