"""How many of a launch's blocks share a multiprocessor, in a Vulkan queue and on a stream."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from ..._targets import attribute

if TYPE_CHECKING:
    from ...code.cuda.kernels._kernel import Kernel

_RESERVED_SHARED = 1024


class Gpu(NamedTuple):
    """The number of multiprocessors, and what each has."""

    multiprocessors: int
    blocks: int
    threads: int
    registers: int
    shared: int


class Occupancy(NamedTuple):
    """Blocks on one multiprocessor."""

    queue: int
    stream: int

    def __str__(self) -> str:
        return (
            f"a queue's shared memory fits {self.queue} of its blocks on a multiprocessor, and a stream's {self.stream}"
        )


@cache
def describe_gpu(handle: int) -> Gpu:
    """The figures of a CUdevice."""
    each = (f"MAX_{name}_PER_MULTIPROCESSOR" for name in ("BLOCKS", "THREADS", "REGISTERS", "SHARED_MEMORY"))
    return Gpu(*(attribute(handle, name) for name in ("MULTIPROCESSOR_COUNT", *each)))


def cut_occupancy(
    gpu: Gpu, queue_shared: int, kernel: Kernel, geometry: tuple[int, ...], late_grid: bool
) -> Occupancy | None:
    """The launch's occupancy if a queue, which gives a whole multiprocessor `queue_shared` bytes, lowers it."""
    shared = kernel.static_shared + geometry[6]
    if not shared:
        return None
    threads = -(-math.prod(geometry[3:6]) // 32) * 32
    registers = -(-max(kernel._entry.registers, 1) // 8) * 8
    limits = [gpu.blocks, gpu.threads // threads, gpu.registers // (registers * threads)]
    limits += [] if late_grid else [-(-math.prod(geometry[:3]) // gpu.multiprocessors)]
    occupancy = Occupancy(queue_shared // shared, min(*limits, gpu.shared // (shared + _RESERVED_SHARED)))
    return occupancy if occupancy.queue < occupancy.stream else None
