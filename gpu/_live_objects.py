"""The report of which native handles are still held, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ._lifetime import Record, collect, lock, records, waiting


@dataclass(frozen=True)
class LiveObject:
    """A native handle that is still held.

    Attributes:
        kind: What it is, such as "Buffer" or "VkDeviceMemory".
        label: The name that it was given.
        nbytes: The memory behind it, or 0.
        held_by: What keeps it alive: its owner, other objects, or work in flight.
        made_at: The file and line of the call that made it.
    """

    kind: str
    label: str | None
    nbytes: int
    held_by: tuple[str, ...]
    made_at: str

    def __str__(self) -> str:
        name = f"{self.kind} {self.label!r}" if self.label else self.kind
        size = f", {self.nbytes:,} bytes" if self.nbytes else ""
        return f"{name}{size}, made at {self.made_at}, held by {', '.join(self.held_by)}"


def live_objects() -> list[LiveObject]:
    """List every native handle still held, oldest first, with what keeps it alive.

    Examples:
        kept = bridge.empty(4, "f4", label="kept")
        assert "kept" in [each.label for each in gpu.live_objects()]
    """
    collect()
    return describe(records())


def describe(chosen: Iterable[Record]) -> list[LiveObject]:
    """Say what keeps each of `chosen` alive."""
    with lock:
        live = records()
        holders = defaultdict(list, {record: ["its owner"] if record.owned else [] for record in live})
        for record in live:
            for needed in dict.fromkeys(record.needs):
                holders[needed].append(str(record))
        for record, reason in waiting():
            holders[record].append(reason)
        undestroyed = set(records())
        return [
            LiveObject(
                r.kind, r.label, r.nbytes, tuple(holders[r]) or ("a call in progress",), "{}:{}".format(*r.origin)
            )
            for r in chosen
            if r in undestroyed
        ]
