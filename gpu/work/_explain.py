"""A recording's plan, in words."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ._access import Access, needs_wide_barrier
from ._actions import Inference, RoutedLaunch
from ._plan import Moves, Segment

_ACCESSES = {name.lower(): bit for name, bit in vars(Access).items() if name.isupper()}


class Outlook(NamedTuple):
    """What a segment would do if it were submitted now."""

    segment: Segment
    where: str
    waits: Sequence[str]
    moves: Moves


def explain(outlooks: Iterable[Outlook], limit: int | None, wide: bool, note: Callable[[int], str]) -> str:
    """Lists at most `limit` steps of each segment. `note` adds to the reason for a launch's route, given its index."""
    lines, first = [], 0
    for number, (segment, where, waits, moves) in enumerate(outlooks, 1):
        body = [f"wait for the {other}" for other in waits]
        body += _listing("acquire", moves.acquire)
        body += _listing("have Vulkan release", () if segment.in_queue else moves.release)
        body += _steps(segment, first, limit, wide, note)
        first += len(segment.steps)
        body += _listing("release", moves.release if segment.in_queue else ())
        lines += [f"segment {number}: {where}", *(f"  {line}" for line in body)]
    return "\n".join(lines) or "nothing to do"


def _steps(segment: Segment, first: int, limit: int | None, wide: bool, note: Callable[[int], str]) -> Iterator[str]:
    shown, batch = segment.steps[:limit], 0
    for index, (step, hazard) in enumerate(zip(shown, segment.barriers, strict=False), first):
        if hazard and segment.in_queue:
            before, after = segment.accesses[batch : batch + 2]
            everything = wide or needs_wide_barrier(before, after)
            yield "barrier: all memory" if everything else f"barrier: {_names(before)} to {_names(after)}"
            batch += 1
        line = str(step.action) + (f" [{step.label}]" if step.label else "")
        if isinstance(step.action, Inference | RoutedLaunch):
            line += f": route {step.action.route} ({step.action.reason}{note(index)})"
        if step.late and segment.in_queue:
            line += f"; recorded again at each submit, for {', '.join(dict.fromkeys(late.name for late in step.late))}"
        yield line
    if hidden := len(segment.steps) - len(shown):
        yield f"and {hidden:,} more steps, which explain(limit=None) shows"


def _names(access: int) -> str:
    return " + ".join(name for name, bit in _ACCESSES.items() if access & bit)


def _listing(verb: str, tracks: Iterable[object]) -> list[str]:
    names = ", ".join(map(str, tracks))
    return [f"{verb} {names}"] if names else []
