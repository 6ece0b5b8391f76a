"""Kernels in all the forms that an export ships, and the launches that stand for fills and copies."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from .._errors import ArgumentError, CompileError, UnsupportedError
from ..code._packed import Late, Range, Relocation
from ..code.cuda._module import ModuleCode, load
from ..code.cuda._report import QUEUE_SHARED_BYTES
from ..code.cuda.kernels._kernel import Kernel
from ..work._actions import Launch
from ..work._steps import Step
from ._plan import Code, Image

_DRIVER = 13000
"""PTX is labelled for this version of CUDA, not for the compiler's own, which older drivers would refuse."""
_ALL_TARGETS = (121, 120, 110, 103, 100, 90, 89, 87, 86, 80, 75)
_MOST_BYTES, _MOST_PARAMETERS = 4096, 1024
_BLOCK, _MOST_BLOCKS = 256, 4096


def as_code(kernels: Sequence[Kernel], images: Sequence[Image], shared: int) -> Code:
    """One kernel, from what each of its images says of it. `shared` is the most dynamic memory that it is given."""
    first, static = kernels[0], max(each.static_shared for each in kernels)
    obstacle = next((each.stream_only for each in kernels if each.stream_only), None)
    if static + shared > QUEUE_SHARED_BYTES:
        obstacle = (
            f"it needs {static + shared:,} bytes of shared memory, and a Vulkan queue allows {QUEUE_SHARED_BYTES:,}"
        )
    if first.size > _MOST_BYTES or len(first.parameters) > _MOST_PARAMETERS:
        obstacle = f"it has more than {_MOST_BYTES:,} bytes of arguments: put them in a buffer"
    if obstacle:
        raise UnsupportedError(f"kernel {first.name!r} cannot be exported, since {obstacle}")
    return Code(tuple(images), first.symbol, tuple(each.offset for each in first.parameters), first.size, static)


def portable(module: ModuleCode, launches: Sequence[tuple[Kernel, Any]], targets: Sequence[int]) -> dict[str, Code]:
    """The kernels of a module by their symbols, in each form that takes these launches as they were recorded."""
    textures = any(launch.textures for _, launch in launches)  # a cubin ignores a texture's sampler
    found: dict[Image, Any] = {}
    failure: Exception = UnsupportedError(f"{module.name} samples a texture, which needs its source or PTX")
    for target in sorted(targets, reverse=True) if module.kind == "source" else _ALL_TARGETS:
        for want in ("cubin", "ptx"):
            try:
                binary = module.build(target, want=want, driver_version=_DRIVER)
                if want == "ptx" != binary.format:  # PTX that came with a newer label still serves newer drivers
                    binary = module.build(target, want=want)
                if binary.format == "ptx" or not textures:
                    with suppress(ArgumentError):  # this target's code needs another block, or more shared memory
                        for kernel, launch in launches:
                            _check_alike(binary.kernel(kernel.symbol), kernel, launch)
                        found.setdefault(Image(binary.data, binary.format != "ptx"), binary)
            except (CompileError, UnsupportedError) as error:
                failure = error
    if not found:
        raise failure
    images = sorted(found, key=lambda image: not image.is_cubin)
    return {
        symbol: as_code(
            [binary.kernel(symbol) for binary in found.values()],
            images,
            max(launch.geometry[6] for kernel, launch in launches if kernel.symbol == symbol),
        )
        for symbol in dict.fromkeys(kernel.symbol for kernel, _ in launches)
    }


def _check_alike(other: Kernel, kernel: Kernel, launch: Any) -> None:
    other.geometry(1, tuple(launch.geometry[3:6]), launch.geometry[6])
    if [each[:2] for each in other.parameters] != [each[:2] for each in kernel.parameters]:
        raise ArgumentError("its parameters differ")


def fill(targets: tuple[int, ...], to: Any, word: bytes, late: Sequence[Late], name: str) -> Step:
    """Repeats a word, or a param, through the `Range` `to`."""
    data = struct.pack("<Q4s4xQ", 0, word, to.size // 4)
    late = [
        each._replace(offset=8 + at) for each in late for at in range(0, 4, each.dtype.itemsize if each.dtype else 4)
    ]
    return Step(_launch(targets, "vkcuda_fill", name, to.size // 4), (), data, [Relocation(0, to, True, 4)], late)


def copy(targets: tuple[int, ...], source: Range, to: Any, name: str) -> Step:
    """Repeats `source` through `to`."""
    data, pointers = (
        struct.pack("<4Q", 0, 0, to.size, source.size),
        [Relocation(0, to, True), Relocation(8, source, False)],
    )
    return Step(_launch(targets, "vkcuda_copy", name, to.size // 16), (), data, pointers)


def _launch(targets: tuple[int, ...], symbol: str, name: str, threads: int) -> Launch:
    blocks = min(threads // _BLOCK + 1, _MOST_BLOCKS)
    return Launch(_transfers(targets)[symbol], name, (blocks, 1, 1, _BLOCK, 1, 1, 0))


@cache
def _transfers(targets: tuple[int, ...]) -> dict[str, Code]:
    module = load(source=Path(__file__).with_name("transfers.cu").read_text())
    binary, launch = module.build(targets[0], driver_version=_DRIVER), Launch(None, "", (1, 1, 1, _BLOCK, 1, 1, 0))
    return portable(module, [(binary.kernel(name), launch) for name in binary.kernel_names], targets)
