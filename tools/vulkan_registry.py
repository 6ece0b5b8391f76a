"""Writes gpu/vk/driver/registry.json, the tables that say what a shader needs of a device.

    python -m tools.vulkan_registry vk.xml spirv.core.grammar.json

The first file is in KhronosGroup/Vulkan-Headers, under registry/. The second, which gives capabilities their numbers,
is in KhronosGroup/SPIRV-Headers, under include/spirv/unified1/. gpu/vk/driver/_registry.py describes the tables.
"""

import argparse
import json
import re
from pathlib import Path
from xml.etree import ElementTree

OUTPUT = Path(__file__).parent.parent / "gpu/vk/driver/registry.json"

BASELINE = ("VK_VERSION_1_0", "VK_VERSION_1_1", "VK_VERSION_1_2")
"""Every device that the library takes has these, and the extensions that they absorbed."""
CORE_STRUCTS = {
    "VkPhysicalDeviceFeatures": "VK_VERSION_1_0",
    "VkPhysicalDeviceVulkan11Features": "VK_VERSION_1_2",
    "VkPhysicalDeviceVulkan12Features": "VK_VERSION_1_2",
    "VkPhysicalDeviceVulkan13Features": "VK_VERSION_1_3",
}


def alternatives(expression):
    """A `depends` expression as lists of names, any one of which satisfies it. `+` is and, and `,` is or."""
    tokens = re.findall(r"[\w:]+|[(),+]", expression)

    def operand():
        token = tokens.pop(0)
        return group() if token == "(" else [[token]]

    def group():
        ways = operand()
        while tokens and (operator := tokens.pop(0)) != ")":
            other = operand()
            ways = ways + other if operator == "," else [first + second for first in ways for second in other]
        return ways

    return group() if tokens else [[]]


def simplified(ways, given):
    """`ways` without the names in `given`, and without any way that asks for more than another."""
    ways = list(dict.fromkeys(tuple(name for name in dict.fromkeys(way) if name not in given) for way in ways))
    return [list(way) for way in ways if not any(set(other) < set(way) for other in ways)]


def enabled_by(element):
    """The ways to enable a SPIR-V capability or extension."""
    ways = []
    for enable in element.findall("enable"):
        value = enable.get("value")
        names = (enable.get("version"), enable.get("extension"), enable.get("feature"))
        name = next(filter(None, names), None) or (enable.get("member") if value == "VK_TRUE" else value)
        ways += [[*way, name] for way in alternatives(enable.get("requires", ""))]
    return simplified(ways, BASELINE)


def for_vulkan(elements, attribute="api"):
    return [each for each in elements if "vulkan" in each.get(attribute, "vulkan").split(",")]


def structure_types(root):
    numbers = {}
    for owner in (*root.findall("feature"), *root.findall("extensions/extension")):
        for enum in owner.findall("require/enum[@extends='VkStructureType']"):
            if enum.get("offset"):
                extension = int(enum.get("extnumber") or owner.get("number"))
                numbers[enum.get("name")] = 1_000_000_000 + 1000 * (extension - 1) + int(enum.get("offset"))
            elif enum.get("value"):
                numbers[enum.get("name")] = int(enum.get("value"))
    return numbers


def feature_structs(root, extensions):
    types = {each.get("name"): each for each in for_vulkan(root.findall("types/type[@category='struct']"))}
    providers = {name: [version] for name, version in CORE_STRUCTS.items()}
    for extension in extensions:
        for wanted in extension.findall("require/type"):
            if (struct := types.get(wanted.get("name"))) is not None:
                struct = types[struct.get("alias") or struct.get("name")]
                if "VkPhysicalDeviceFeatures2" in struct.get("structextends", ""):
                    providers.setdefault(struct.get("name"), []).append(extension.get("name"))
    numbers, structs = structure_types(root), {}
    for name, sources in providers.items():
        members = for_vulkan(types[name].findall("member"))
        flags = [member.findtext("name") for member in members if member.findtext("type") == "VkBool32"]
        constant = members[0].get("values") or "VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2"
        if len(flags) == len(members) - 2 or name == "VkPhysicalDeviceFeatures":  # a few hold more than flags
            structs[name] = [numbers[constant], sources, flags]
    return structs


def tables(registry, grammar):
    """The content of registry.json, from the text of the two files."""
    root, grammar = ElementTree.fromstring(registry), json.loads(grammar)
    every = for_vulkan(root.findall("extensions/extension"), "supported")
    absorbed = {each.get("name") for each in every if each.get("promotedto") in BASELINE}
    extensions = [each for each in every if each.get("type") == "device" and each.get("name") not in absorbed]
    needs = {e.get("name"): simplified(alternatives(e.get("depends", "")), {*BASELINE, *absorbed}) for e in extensions}

    known = next(kind["enumerants"] for kind in grammar["operand_kinds"] if kind["kind"] == "Capability")
    numbers = {name: each["value"] for each in known for name in (each["enumerant"], *each.get("aliases", ()))}
    capabilities = {each["value"]: [each["enumerant"], []] for each in known}
    for element in root.findall("spirvcapabilities/spirvcapability"):
        if element.get("name") in numbers:
            capabilities[numbers[element.get("name")]][1] += enabled_by(element)

    header = re.search(r"VK_HEADER_VERSION</name> (\d+)", registry)[1]
    spirv = "{major_version}.{minor_version}, revision {revision}".format_map(grammar)
    return {
        "about": {
            "made by": "tools/vulkan_registry.py",
            f"from vk.xml, header version {header}": " ".join(root.findtext("comment").split()),
            f"from spirv.core.grammar.json {spirv}": " ".join(grammar["copyright"][:2]),
        },
        "feature_structs": feature_structs(root, extensions),
        "device_extensions": {e.get("name"): e.get("name") in absorbed for e in every if e.get("type") == "device"},
        "extension_needs": {name: ways for name, ways in needs.items() if ways != [[]]},
        "capabilities": capabilities,
        "spirv_extensions": {each.get("name"): enabled_by(each) for each in root.findall("spirvextensions/*")},
    }


def as_text(content):
    """JSON with one line for each entry, so that an update reads well as a diff."""
    sections = []
    for title, table in content.items():
        rows = ",\n".join(f"  {json.dumps(str(key))}: {json.dumps(value)}" for key, value in table.items())
        sections.append(f"{json.dumps(title)}: {{\n{rows}\n}}")
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("registry", type=Path)
    parser.add_argument("grammar", type=Path)
    paths = parser.parse_args()
    OUTPUT.write_text(as_text(tables(paths.registry.read_text("utf-8"), paths.grammar.read_text("utf-8"))))
