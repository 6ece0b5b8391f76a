"""What the tracker tells a trace."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ..._lifetime import Record, Watch
from ...vk.driver._api import Raw
from ...vk.queues._lane import Lane
from ...vk.queues._timeline import Point
from ._track import Claim


class Tracer(Protocol):
    """The block of `Bridge.trace`, whose methods say what each of these means."""

    _watch: Watch

    def call(self, name: str) -> AbstractContextManager[None]: ...
    def around(self, lane: Lane, commands: Sequence[Raw], name: str, waits: Mapping[Any, int]) -> list[Raw]: ...
    def lent(self, claim: Claim, name: str) -> None: ...
    def ending(self, claim: Claim) -> None: ...
    def ended(self, claim: Claim, point: Point) -> None: ...
    def acquiring(self, handoff: object, cmd: Raw) -> Record: ...
    def released(self, handoff: object, cmd: Raw) -> None: ...
    def submitted(self, handoff: object, waits: Mapping[Any, int], point: Point) -> None: ...
