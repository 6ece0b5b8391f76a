"""The pieces that sharing a GPU needs, each judged from what the probes and the system's files say."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from .._advice import loader_name, to_install
from .._errors import UnavailableError
from ._child import Answer
from ._outcome import brief
from ._system import Manifest, System

Status: TypeAlias = Literal["ok", "note", "missing", "failed", "skipped"]
Device: TypeAlias = dict[str, Any]

EGL = "libEGL.so.1"
LAUNCH = "launch extension"
EXTENSIONS = {"nv": "VK_NV_cuda_kernel_launch", "nvx": "VK_NVX_binary_import"}
REINSTALL = "reinstall the NVIDIA driver and reboot, so that its libraries and its kernel module are of one version"

_GRAPHICS_PART = (
    "install the graphics part of the NVIDIA driver, in the version that nvidia-smi shows: libnvidia-gl-VERSION on "
    "Ubuntu, nvidia-vulkan-icd on Debian"
)


class Check(NamedTuple):
    """One finding. A "note" is about something optional, or something that evidently does no harm."""

    name: str
    status: Status
    detail: str
    fix: str | None = None

    @property
    def is_problem(self) -> bool:
        return self.status in ("missing", "failed")


def unanswered(name: str, answer: Answer, fix: str) -> Check:
    """The finding for a probe that did not end well."""
    problem = str(answer.problem)
    if problem.startswith("hung"):
        fix += "; on a busy machine, first try a longer --timeout"
    return Check(name, "failed" if answer.died else "missing", problem, fix)


def loader(vulkan: Answer) -> Check:
    name, fix = "Vulkan loader", f"{to_install('loader')}, in version 1.2 or later"
    if "loader" not in vulkan.facts:
        absent = vulkan.facts.get("kind") == "UnavailableError"
        return (
            Check(name, "missing", f"{loader_name()} does not load", fix) if absent else unanswered(name, vulkan, fix)
        )
    version = ".".join(map(str, vulkan.facts["loader"]))
    if vulkan.facts["loader"] < [1, 2]:
        return Check(name, "missing", f"{version} is too old", fix)
    return Check(name, "ok", version)


def cuda_driver(cuda: Answer, system: System) -> Check:
    name = "CUDA driver"
    if cuda.died:
        return unanswered(name, cuda, REINSTALL)
    if not cuda.problem and cuda.facts["devices"]:
        listing = (
            "{ordinal}: {name}, sm_{compute_capability[0]}{compute_capability[1]}".format_map(device)
            for device in cuda.facts["devices"]
        )
        return Check(name, "ok", "\n".join([f"CUDA {_cuda_version(cuda)}", *listing]))
    problem = brief(cuda.problem or "CUDA sees no device")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if "cuda-bindings" in problem:
        fix = "pip install cuda-bindings"
    elif "offers CUDA version" in problem:
        fix = "update the NVIDIA driver to version 525 or later"
    elif visible is not None and (not cuda.problem or "_DEVICE" in problem):
        fix = f"unset CUDA_VISIBLE_DEVICES, which is {visible!r}"
    elif system.is_wsl():
        fix = "install the NVIDIA driver on Windows, and none inside WSL"
    elif system.is_container():
        fix = "give the container a GPU: docker run --gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics"
    elif system.has_kernel_driver():
        fix = REINSTALL
    else:
        fix = "install the NVIDIA driver, version 525 or later, on a machine with an NVIDIA GPU"
    return Check(name, "missing", problem, fix)


def surroundings(system: System, gpu: Device | None, driver_files_found: bool) -> Iterator[Check]:
    """Places where CUDA works and Vulkan does not."""
    if system.is_wsl():
        fix = "run on Windows itself or on native Linux; inside WSL, only gpu.cuda and the cpu route work"
        yield Check("WSL", "missing", "WSL has no NVIDIA Vulkan driver", fix)
    else:
        yield Check("WSL", "ok", "no")

    chosen = (os.environ.get(name, "") for name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"))
    if (gpu and "MIG" in gpu["name"]) or any("MIG-" in value for value in chosen):
        fix = "use a whole GPU, or have the administrator turn MIG off"
        yield Check("MIG", "missing", "this is a MIG instance, where most profiles have no Vulkan", fix)
    elif system.has_mig_instances():
        yield Check("MIG", "note", "a GPU here is split into MIG instances, which Vulkan may not see")
    else:
        yield Check("MIG", "ok", "no")

    capabilities = os.environ.get("NVIDIA_DRIVER_CAPABILITIES")
    detail = f"NVIDIA_DRIVER_CAPABILITIES is {capabilities or 'not set'}"
    if not system.is_container():
        yield Check("container", "ok", "no")
    elif driver_files_found or {"all", "graphics"} & set((capabilities or "").split(",")):
        yield Check("container", "ok", detail)
    else:
        fix = "start the container with -e NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics"
        yield Check("container", "missing", f"it lacks the graphics capability: {detail}", fix)


def icd_file(system: System, manifest: Manifest | None) -> Check:
    name = "NVIDIA ICD file"
    if manifest and manifest.library:
        return Check(name, "ok", str(manifest.path))
    if override := system.driver_override():
        detail = f"{override} is {os.environ[override]}, which has no readable ICD file of NVIDIA's"
        return Check(name, "missing", detail, f"unset {override}")
    if manifest:
        return Check(name, "missing", f"{manifest.path} is unreadable or names no library", _GRAPHICS_PART)
    return Check(name, "missing", "no nvidia_icd.json in /etc/vulkan/icd.d or /usr/share/vulkan/icd.d", _GRAPHICS_PART)


def icd_libraries(library: str | None, loaded: Answer | None) -> Check:
    name = "ICD libraries"
    if library is None or loaded is None:
        return Check(name, "skipped", "needs the ICD file")
    if loaded.problem:
        return unanswered(name, loaded, REINSTALL)
    if problem := loaded.facts[library]:
        if problem.startswith(("libX", "libxcb")):
            return Check(name, "missing", problem, "apt install libxext6 libx11-6; the driver needs them even headless")
        return Check(name, "missing", problem, _GRAPHICS_PART)
    if problem := loaded.facts[EGL]:
        return Check(name, "missing", problem, "apt install libegl1; the driver needs it even headless")
    return Check(name, "ok", f"{library}, {EGL}")


def vulkan_devices(vulkan: Answer, culprits: list[Path]) -> Check:
    """`culprits` are the ICD files whose drivers die when started alone."""
    name = "Vulkan devices"
    if "loader" not in vulkan.facts:
        return Check(name, "skipped", "needs the loader")
    if vulkan.died:
        if culprits:
            files = ", ".join(map(str, culprits))
            return unanswered(
                name, vulkan, f"reinstall or remove the driver of {files}, or list others in VK_DRIVER_FILES"
            )
        return unanswered(name, vulkan, "find the driver or layer at fault with VK_LOADER_DEBUG=all vulkaninfo")
    if vulkan.problem or not vulkan.facts["devices"]:
        fix = f"install NVIDIA's Vulkan driver, or another for work without CUDA: {to_install('any driver')}"
        return Check(name, "missing", vulkan.problem or "there are none", fix)
    listing = (
        "{name}, Vulkan {api_version[0]}.{api_version[1]}, {driver}".format_map(device)
        for device in vulkan.facts["devices"]
    )
    return Check(name, "ok", "\n".join(listing))


def pairing(gpu: Device | None, twin: Device | None, vulkan: Answer) -> Check:
    name = "device pairing"
    if gpu is None or vulkan.problem:
        return Check(name, "skipped", "needs both drivers")
    subject = "CUDA device {ordinal} ({uuid})".format_map(gpu)
    if twin is None:
        fix = f"choose another with --device, unset any VK_LOADER_DRIVERS_* or MESA_VK_DEVICE_SELECT, or {REINSTALL}"
        return Check(name, "missing", f"Vulkan has no device with the UUID of {subject}", fix)
    from ..vk.driver._features import sharing_extensions

    if lacking := [extension for extension in sharing_extensions() if extension not in twin["extensions"]]:
        return Check(name, "missing", f"{twin['name']} lacks {' and '.join(lacking)}", "update the NVIDIA driver")
    return Check(name, "ok", f"{subject} is Vulkan's {twin['name']}")


def launch_extension(twin: Device | None, opened: Answer | None) -> Check:
    """`opened` is None if the GPU offers no such extension."""
    if twin is None:
        return Check(LAUNCH, "skipped", "needs a GPU that both APIs see")
    if opened is None:
        return Check(LAUNCH, "note", f"{twin['name']} offers none, so kernels run on a CUDA stream")
    if opened.problem:
        fix = f"set VKCUDA_LAUNCH_EXTENSION=0, so that kernels run on a CUDA stream, or {REINSTALL}"
        return unanswered(LAUNCH, opened, fix)._replace(status="failed")
    enabled = ", ".join(EXTENSIONS[route] for route in opened.facts["routes"])
    if refusal := opened.facts["refusal"]:
        outcome = f"only {enabled} is enabled" if enabled else "kernels run on a CUDA stream"
        return Check(LAUNCH, "note", f"retried without, so {outcome}: {refusal}")
    if obstacle := opened.facts["obstacle"]:
        return Check(LAUNCH, "note", f"left off, so kernels run on a CUDA stream: {obstacle}")
    return Check(LAUNCH, "ok", f"enabled: {enabled}")


def nvrtc(compiler: Answer, target: int, driver: int) -> Check:
    """`target` is the GPU's compute capability and `driver` its CUDA version, or zero if there is none."""
    from ..code.cuda.binaries._contents import cuda_name
    from ..code.cuda.compilers._compiler import needed_major
    from ..code.cuda.compilers._nvrtc import install_nvrtc

    name, fix = "NVRTC", install_nvrtc(max(needed_major(target, driver), 12))
    if compiler.problem:
        return unanswered(name, compiler, fix)
    major, minor = compiler.facts["version"]
    version = f"{major}.{minor}"
    if driver and major > driver // 1000:
        return Check(name, "missing", f"{version} builds code that a {cuda_name(driver)} driver refuses", fix)
    if 0 < target < compiler.facts["oldest_target"]:
        return Check(name, "missing", f"{version} does not compile for sm_{target}", fix)
    if lacking := compiler.facts["lacking"]:
        return Check(name, "note", f"{version}, without the headers {', '.join(lacking)}", install_nvrtc(major))
    return Check(name, "ok", version)


def glsl_compiler() -> Check:
    from ..code.shaders.compilers._glsl import find_glsl

    return _optional("GLSL compiler", lambda: find_glsl("compute")[0], "GLSL text and the demo")


def slang_compiler() -> Check:
    from ..code.shaders.compilers._slang import find_slang

    return _optional("Slang compiler", lambda: find_slang()[1], "Slang and HLSL text")


def cpp_compiler() -> Check:
    from ..cpu import find_compiler

    return _optional("C++ compiler", find_compiler, "the cpu route")


def nvcc(target: int, driver: int) -> Check:
    from ..code.cuda.compilers._nvcc import install_nvcc, locate_nvcc

    if found := locate_nvcc():
        return Check("nvcc", "ok", found)
    return Check("nvcc", "note", "not found; only .cu files with host code need it", install_nvcc(target, driver))


def validation_layer(vulkan: Answer) -> Check:
    name = "validation layer"
    if "validation" not in vulkan.facts:
        return Check(name, "skipped", "needs the loader")
    if vulkan.facts["validation"]:
        return Check(name, "ok", "VK_LAYER_KHRONOS_validation")
    return Check(name, "note", "not found; only validate=True needs it", to_install("validation"))


def _optional(name: str, find: Callable[[], str], purpose: str) -> Check:
    try:
        return Check(name, "ok", find())
    except UnavailableError as error:
        return Check(name, "note", f"not found; needed only for {purpose}", str(error))


def _cuda_version(cuda: Answer) -> str:
    return f"{cuda.facts['version'] // 1000}.{cuda.facts['version'] % 1000 // 10}"
