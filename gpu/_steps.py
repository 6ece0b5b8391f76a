"""A step: one checked piece of a recording, which knows what it touches and what can run it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from ._array import Operand
from .code._packed import Late


class Engine(IntEnum):
    """What runs a step. Each of the three kinds of Vulkan queue can also do the work of those before it."""

    TRANSFER = 0
    COMPUTE = 1
    GRAPHICS = 2
    STREAM = 3
    HOST = 4


class Step:
    """`data` holds its packed arguments, and `late` says where `gpu.param` values go in them."""

    __slots__ = ("data", "engine", "label", "late", "reads", "writes")

    engine: Engine
    reads: Sequence[Operand]
    writes: Sequence[Operand]
    data: bytes | bytearray
    late: Sequence[Late]
    label: str | None

    def __init__(self, engine: Engine, reads: Sequence[Operand] = (), writes: Sequence[Operand] = ()) -> None:
        self.engine = engine
        self.reads = reads
        self.writes = writes
        self.data = b""
        self.late = ()

    def run(self, target: Any) -> None:
        """Record into a command buffer, enqueue on a stream, or execute, as the engine requires."""
        raise NotImplementedError
