"""The `gpu_needs` marker."""

from __future__ import annotations

import difflib
import importlib.metadata
import importlib.util
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import pytest

from .._errors import ArgumentError
from ..interop._routes import ROUTES
from ..vk.driver._registry import registry
from ._machine import Machine


def check_names(mark: pytest.Mark) -> None:
    """Refuse what no machine could meet, since a misspelt name would skip its test everywhere."""
    if unknown := set(mark.kwargs) - {"features", "packages"}:
        raise ArgumentError(f"gpu_needs takes features= and packages=, not {', '.join(sorted(unknown))}")
    for word in mark.args:
        if isinstance(word, str) and word.startswith("VK_"):
            _check_known(word, registry().device_extensions, "device extension")
        elif word not in ("cuda", *ROUTES) and not (isinstance(word, str) and re.fullmatch(r"sm_1?\d\d", word)):
            raise ArgumentError(
                f"gpu_needs takes 'cuda', routes, a compute capability such as 'sm_80' and Vulkan extensions, not "
                f"{word!r}; Vulkan features go in features=, and Python packages in packages="
            )
    for feature in _names(mark.kwargs.get("features", ())):
        _check_known(feature, {name for struct in registry().feature_structs for name in struct.members}, "feature")


def unmet(mark: pytest.Mark, machine: Machine, route: str | None) -> Iterator[str]:
    """Each thing that the marker asks for and a test on `route` would lack."""
    for package in _names(mark.kwargs.get("packages", ())):
        if not _is_installed(package):
            yield f"the package {package}"
    tried, device = machine.tried(route), machine.anchor.device
    context = None if "cpu" in tried else machine.anchor.context
    routes = [word for word in mark.args if word in ROUTES]
    if routes and not set(routes) & set(tried):
        yield f"the {' or '.join(routes)} route, and this is {tried[0]}"
    in_core = {name for name in device.info.extensions if registry().device_extensions.get(name)}
    for word in mark.args:
        if word.startswith("VK_") and word not in device.extensions | in_core:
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


def _check_known(name: str, known: Collection[str], kind: str) -> None:
    if name not in known:
        near = " or ".join(map(repr, difflib.get_close_matches(str(name), known)))
        hint = f": did you mean {near}?" if near else ""
        raise ArgumentError(f"gpu_needs knows no Vulkan {kind} {name!r}{hint}")


def _names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _is_installed(package: str) -> bool:
    """By the name that `import` takes, or the one that pip does."""
    with suppress(ModuleNotFoundError):  # its parent is missing
        if importlib.util.find_spec(package):
            return True
    return any(importlib.metadata.distributions(name=package))
