"""The parts of the Vulkan registry that the library needs. tools/vulkan_registry.py writes them to registry.json."""

from __future__ import annotations

import json
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

Ways: TypeAlias = list[list[str]]
"""A condition. It holds if a device has every name in one of the lists: versions, extensions, features and properties.

What all Vulkan 1.2 devices have is left out, so `[[]]` always holds, and `[]` never does.
"""


class FeatureStruct(NamedTuple):
    """A struct of flags in the chain of VkPhysicalDeviceFeatures2. Any one of `sources` makes it available."""

    structure_type: int
    sources: list[str]
    members: list[str]


class Capability(NamedTuple):
    name: str
    ways: Ways


class Registry(NamedTuple):
    feature_structs: list[FeatureStruct]
    """Those of Vulkan's versions come first, starting with VkPhysicalDeviceFeatures2."""
    extension_needs: dict[str, Ways]
    """What each device extension depends on. Those that depend on nothing are left out."""
    capabilities: dict[int, Capability]
    spirv_extensions: dict[str, Ways]
    device_extensions: dict[str, bool]
    """Every one, and whether it is a part of Vulkan 1.2."""


@cache
def registry() -> Registry:
    """The tables, read on first use."""
    tables = json.loads(Path(__file__).with_name("registry.json").read_bytes())
    return Registry(
        [FeatureStruct(*row) for row in tables["feature_structs"].values()],
        tables["extension_needs"],
        {int(number): Capability(*row) for number, row in tables["capabilities"].items()},
        tables["spirv_extensions"],
        tables["device_extensions"],
    )


def holds(ways: Ways, names: Collection[str]) -> bool:
    """Whether a device that has `names` meets a condition."""
    return any(all(name in names for name in way) for way in ways)
