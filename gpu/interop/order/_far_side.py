"""The far side: whoever uses a bridge's memory besides Vulkan. That is CUDA, the host on the cpu route, or nobody."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn, Protocol

from ... import _dlpack
from ..._errors import ArgumentError, UnsupportedError
from ..._lifetime import Record
from ..._waiting import Deadline
from ...vk.queues._timeline import Point, wait_for
from ._track import Claim, Track

if TYPE_CHECKING:
    from ..._array import Operand
    from ...cpu import Region
    from ._cuda_side import CudaSide


class FarSide(Protocol):
    """No method needs a lock, and any may block. Code outside asks it what it can do, and never what class it is."""

    name: str
    on_host: bool
    """Whether it is the host itself: memory is then mapped, and a use first waits for the GPU."""
    imports: bool
    """Whether it reaches Vulkan's memory by importing it. That memory is then allocated for export."""
    ordinal: int | None
    """Its CUDA device, if it has one."""
    scope: Record | None
    """The record under which handles whose destruction can stall wait for a trim."""

    def check(self) -> None:
        """Raise if it is lost."""

    def cuda(self) -> CudaSide:
        """Itself, for what only CUDA can do, such as a copy from a CUDA tensor. Raises if it is not CUDA."""

    def dlpack_device(self) -> tuple[int, int]:
        """Where its tensors are."""

    def stream(self, given: object) -> int | None:
        """The CUstream that a user's `stream=` means, if it has streams."""

    def begin_use(self, claim: Claim, tracks: Sequence[Track], stream: int | None, timeout: float | None) -> None:
        """Order what it does next, on `stream`, after the last uses of `tracks`."""

    def end_use(self, claim: Claim) -> Point | None:
        """The point at which that use ends, or None if it has."""

    def synchronize(self, deadline: Deadline) -> None:
        """Block until all its work has ended, whoever started it."""

    def abandon_if_lost(self) -> None:
        """If it is lost, signal its timelines from the host, so that Vulkan's queues drain. Runs under the lock."""


class HostSide:
    """The far side of the cpu route."""

    name = "host"
    on_host, imports = True, False
    ordinal: int | None = None
    scope: Record | None = None
    sanitizer: Callable[[Sequence[Operand]], Sequence[Region]] | None = None
    """The harness's hook. If it is set, launches are sanitized, and it describes the memory of each."""

    def check(self) -> None:
        pass

    def cuda(self) -> NoReturn:
        raise ArgumentError("the cpu route cannot reach a CUDA tensor: move it to the host first")

    def dlpack_device(self) -> tuple[int, int]:
        return _dlpack.CPU, 0

    def stream(self, given: object) -> int | None:
        return None

    def begin_use(self, claim: Claim, tracks: Sequence[Track], stream: int | None, timeout: float | None) -> None:
        if running := [point for track in tracks if (point := track.running())]:
            wait_for(running, timeout)

    def end_use(self, claim: Claim) -> None:
        return None

    def synchronize(self, deadline: Deadline) -> None:
        pass

    def abandon_if_lost(self) -> None:
        pass


class NoSide(HostSide):
    """The far side of `Bridge(cuda=False)`, whose memory only Vulkan's queues see."""

    name = "nothing"
    on_host = False

    def cuda(self) -> NoReturn:
        raise UnsupportedError(
            "this bridge was opened with cuda=False, so it shares nothing with streams or tensors: copy through the "
            "host with numpy() and write(), or open it without that"
        )

    def dlpack_device(self) -> NoReturn:
        self.cuda()

    def stream(self, given: object) -> NoReturn:
        self.cuda()
