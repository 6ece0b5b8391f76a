"""Whether a device can run a shader, by the Vulkan registry's rules for SPIR-V's capabilities and extensions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..._errors import UnsupportedError
from ...code.shaders.spirv._edit import RUNTIME_DESCRIPTOR_ARRAY
from ._api import vk
from ._core import Core
from ._features import Features
from ._instance import API_1_3
from ._registry import Ways, holds, registry

if TYPE_CHECKING:
    from ...code.shaders._shader import ShaderCode

_HARMLESS = {
    "SPV_GOOGLE_decorate_string",
    "SPV_GOOGLE_hlsl_functionality1",
    "SPV_GOOGLE_user_type",
    "SPV_KHR_non_semantic_info",
    "SPV_EXT_physical_storage_buffer",
}
"""SPIR-V extensions that need nothing of a device: annotations, and an old name for a part of Vulkan 1.2."""


def check_shader(core: Core, code: ShaderCode) -> None:
    """Raise `UnsupportedError`, naming what is missing and how to get it, unless the device can run the shader."""
    physical = core.physical
    if code.version > ((1, 6) if physical.api_version >= API_1_3 else (1, 5)):
        raise UnsupportedError(f"{code.owner} is SPIR-V {code.version}, too new here: build it for vulkan1.2")
    enabled = {*physical.versions, *physical.shader_properties, *core.extensions, *core.features}
    subgroups = any(registry().capabilities.get(n, [""])[0].startswith("GroupNonUniform") for n in code.capabilities)
    if subgroups and not physical.subgroup_stages & getattr(vk, f"SHADER_STAGE_{code.stage.upper()}_BIT"):
        raise UnsupportedError(f"{code.owner} uses subgroups, which {physical.info.name} lacks in that stage")
    for what, ways in _conditions(code):
        if not holds(ways, enabled):
            raise UnsupportedError(f"{code.owner} uses {what}, {_lack(core, ways, enabled)}")


def _conditions(code: ShaderCode) -> Iterator[tuple[str, Ways]]:
    tables = registry()
    for number in sorted(code.capabilities - {RUNTIME_DESCRIPTOR_ARRAY}):
        name, ways = tables.capabilities.get(number, (f"number {number}", []))
        yield f"the SPIR-V capability {name}", ways
    for name in sorted(code.extensions - _HARMLESS):
        yield f"the SPIR-V extension {name}", tables.spirv_extensions.get(name, [])
    for name in sorted(code.features):
        sources = (each.sources[0] for each in tables.feature_structs if name in each.members)
        yield "atomics on that kind of memory", [[source, name] for source in sources]


def _lack(core: Core, ways: Ways, enabled: set[str]) -> str:
    if not ways:
        return "which Vulkan does not allow, as far as this library knows it"
    physical = core.physical
    extensions = physical.info.extensions.intersection(name for way in ways for name in way)
    offered = enabled | extensions | Features(physical, extensions).names()
    possible = next((way for way in ways if offered.issuperset(way)), None)
    if possible is None:
        return f"which needs {', or '.join(map(' with '.join, ways))}. {physical.info.name} does not offer that"
    missing = [name for name in possible if name not in enabled]
    lists = {"extensions": [n for n in missing if n in extensions], "features": [n for n in missing if n[:3] != "VK_"]}
    arguments = ", ".join(f"{keyword}={names}" for keyword, names in lists.items() if names)
    if core.borrowed:
        remedy = f"enable it in the renderer, and add {arguments} to Device.from_handles"
    else:
        remedy = f"open the device as gpu.vk.Device({arguments})"
    return f"which needs {' with '.join(missing)}. This device offers that, and has not enabled it: {remedy}"
