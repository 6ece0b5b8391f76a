"""An export's data file: a header, the program's own memory, and its kernels."""

from __future__ import annotations

import hashlib
import struct

import numpy as np

from ._plan import Image, Plan

_HEADER = struct.Struct("<8s4Q24x")
_ALIGNMENT = 64


class Data:
    """The file's `content`, and what the generated code knows of it."""

    def __init__(self, plan: Plan) -> None:
        body, self.offsets = bytearray(plan.own), dict[Image, int]()
        for image in (each for build in plan.builds for step in build.steps for each in step.action.kernel.images):  # type: ignore[attr-defined]
            if image not in self.offsets:
                body += bytes(-len(body) % _ALIGNMENT)
                self.offsets[image] = _HEADER.size + len(body)
                body += image.data
        body += bytes(-len(body) % _ALIGNMENT)
        self.code_id, self.layout_id = _digest(body[len(plan.own) :]), _digest(repr(plan.layout).encode())
        words = np.frombuffer(body, "<u8")
        checksum = int(words @ np.arange(1, 2 * len(words), 2, dtype="u8"))  # as the runtime's `checksum` has it
        self.content = (
            _HEADER.pack(b"vkcudaC1", self.code_id, self.layout_id, _HEADER.size + len(body), checksum) + body
        )


def _digest(data: bytes | bytearray) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little")
