"""`vkcuda doctor`: what this machine has and lacks, and a round trip on each route. It loads no driver itself."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from .._errors import ArgumentError
from . import _checks
from ._checks import EGL, EXTENSIONS, LAUNCH, REINSTALL, Check, Device
from ._child import Answer, Children
from ._outcome import Exit, Outcome, table
from ._system import System

_GPU_ROUTES = (*EXTENSIONS, "stream")
_TRIALS = (LAUNCH, *(f"route {route}" for route in _GPU_ROUTES))
"""The checks that do what a program would do."""


def execute(options: Namespace) -> Outcome:
    """Examine the machine."""
    if not options.root.is_dir():
        raise ArgumentError(f"--root takes a folder, and {str(options.root)!r} is not one")
    with Children(options.timeout) as children:
        checks = _examine(children, System(options.root), options.device)
    working = [check.name.split()[1] for check in checks if check.name.startswith("route ") and check.status == "ok"]
    on_gpu = [route for route in working if route != "cpu"]
    if on_gpu:  # a round trip outranks every guess, and makes the cpu route optional
        checks = [check if check.name in _TRIALS else _harmless(check) for check in checks]
    first = next((check for check in checks if check.is_problem), None)
    # A program that allows the cpu route still starts the drivers first, so they may be absent but not broken.
    falls_back = options.allow_cpu and "cpu" in working and all(check.status != "failed" for check in checks)
    healthy = first is None if on_gpu else falls_back

    rows = [
        (f"{check.status.upper() if check.is_problem else check.status:9}{check.name}", _text(check))
        for check in checks
    ]
    lines = [*table(rows), ""]
    if first:
        lines += [f"First problem: {first.name}: {first.detail}", f"Fix: {first.fix}"]
    if on_gpu:
        lines.append(f"CUDA and Vulkan share this GPU. Working routes: {', '.join(working)}.")
    elif working:
        lines.append("No GPU route works. The cpu route does, for tests and demos.")
    else:
        lines.append("No route works.")
    facts = {"routes": working, "first_problem": first and first._asdict(), "checks": [c._asdict() for c in checks]}
    return Outcome(Exit.OK if healthy else Exit.UNAVAILABLE, facts, lines)


def _examine(children: Children, system: System, selector: int | str | None) -> list[Check]:
    """Every finding, with causes before their effects."""
    started = [children.start(probe) for probe in ("vulkan", "cuda")]
    vulkan, cuda = (child.answer() for child in started)
    gpu = _choose(cuda, selector)
    target = 10 * gpu["compute_capability"][0] + gpu["compute_capability"][1] if gpu else 0
    driver = cuda.facts.get("version", 0)
    nvrtc = children.start("nvrtc", str(target), str(driver)).answer()
    seen = [] if vulkan.problem else vulkan.facts["devices"]
    twin = next((device for device in seen if gpu and device["uuid"] == gpu["uuid"]), None)

    checks = [_checks.loader(vulkan), _checks.cuda_driver(cuda, system)]
    if sys.platform == "linux":
        # These only explain why Vulkan does not see the GPU. Where it does, they are not to blame.
        checks += [_harmless(check) if twin else check for check in _installation(children, system, gpu)]
    offers = twin and set(twin["extensions"]) & {*EXTENSIONS.values()}
    opened = children.start("launch_extension", twin["uuid"]).answer() if twin and offers else None
    glsl, cpp = _checks.glsl_compiler(), _checks.cpp_compiler()
    checks += [
        _checks.vulkan_devices(vulkan, _culprits(children, system) if vulkan.died and "loader" in vulkan.facts else []),
        _checks.pairing(gpu, twin, vulkan),
        _checks.launch_extension(twin, opened),
        _checks.nvrtc(nvrtc, target, driver),
        glsl,
        _checks.slang_compiler(),
        cpp,
        _checks.nvcc(target, driver),
        _checks.validation_layer(vulkan),
    ]

    second_step = "shader" if glsl.status == "ok" else "copy"
    for route in _GPU_ROUTES:
        extension = EXTENSIONS.get(route)
        if twin is None or nvrtc.problem:
            checks.append(
                Check(f"route {route}", "skipped", f"needs {'NVRTC' if twin else 'a GPU that both APIs see'}")
            )
        elif extension and extension not in twin["extensions"]:
            checks.append(Check(f"route {route}", "skipped", f"the device has no {extension}"))
        elif extension and not (opened and route in opened.facts.get("routes", ())):
            checks.append(Check(f"route {route}", "skipped", f"needs {extension}, which is not enabled"))
        else:
            checks.append(_round_trip(children, route, twin["uuid"], second_step))
    needs = {"a Vulkan device": seen, "NVRTC": not nvrtc.problem, "a C++ compiler": cpp.status == "ok"}
    if lacking := [what for what, present in needs.items() if not present]:
        return [*checks, Check("route cpu", "skipped", f"needs {' and '.join(lacking)}")]
    return [*checks, _round_trip(children, "cpu", "", second_step)]


def _choose(cuda: Answer, selector: int | str | None) -> Device | None:
    devices: list[Device] = [] if cuda.problem else cuda.facts["devices"]
    found = next((device for device in devices if (selector or 0) in (device["ordinal"], device["uuid"])), None)
    if devices and not found:
        listing = ", ".join("{ordinal} ({uuid})".format_map(device) for device in devices)
        raise ArgumentError(f"there is no CUDA device {selector}; there are {listing}")
    return found


def _installation(children: Children, system: System, gpu: Device | None) -> Iterator[Check]:
    theirs = sorted((each for each in system.manifests() if each.is_nvidia), key=lambda each: not each.library)
    manifest = theirs[0] if theirs else None
    library = manifest.library if manifest else None
    loaded = children.start("libraries", library, EGL).answer() if library else None
    # The linker's message begins with the library that it could not find, which may be one that the driver needs.
    found = bool(library and loaded and not (loaded.facts.get(library) or "").startswith(library))
    yield from _checks.surroundings(system, gpu, found)
    yield _checks.icd_file(system, manifest)
    yield _checks.icd_libraries(library, loaded)


def _culprits(children: Children, system: System) -> list[Path]:
    """The loader starts every driver, so one that dies takes the others along. Start each by itself."""
    variables = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
    started = {
        manifest.path: children.start("vulkan", environment=dict.fromkeys(variables, str(manifest.path)))
        for manifest in system.manifests()
    }
    return [path for path, child in started.items() if child.answer().died]


def _round_trip(children: Children, route: str, uuid: str, second_step: str) -> Check:
    name, answer = f"route {route}", children.start("round_trip", route, uuid, second_step).answer()
    if not answer.problem:
        return Check(name, "ok", f"a kernel and a {second_step} took turns on one buffer, on {answer.facts['device']}")
    if route in EXTENSIONS and answer.facts.get("kind") in ("CompileError", "UnavailableError"):
        return Check(name, "note", f"route='auto' passes over it: {answer.problem}")
    if route == "cpu":
        fix = "try another C++ compiler in $CXX, or another Vulkan driver in VK_DRIVER_FILES"
    else:
        fix = f"name a route that works with route=, or {REINSTALL}"
    return _checks.unanswered(name, answer, fix)._replace(status="failed")


def _harmless(check: Check) -> Check:
    return check._replace(status="note", fix=None) if check.is_problem else check


def _text(check: Check) -> str:
    return f"{check.detail}\n{check.fix}" if check.status == "note" and check.fix else check.detail
