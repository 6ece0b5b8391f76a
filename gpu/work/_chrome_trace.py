"""Spans of work on several clocks, as one file in Chrome's trace format."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

HOST = "host"
_GAPS = "GPU gaps"


@dataclass
class Span:
    """`start` and `end` are seconds on `clock`. It cannot have started before the host's clock read `issued`."""

    row: str
    name: str
    clock: str
    issued: float
    start: float = 0.0
    end: float = 0.0
    waits: Mapping[Any, int] = field(default_factory=dict)
    point: tuple[Any, int] | None = None
    """What it signals. Together with `waits`, this gives the hand-offs."""


def trace_events(spans: Sequence[Span], anchors: Sequence[Span], origin: float) -> list[dict[str, object]]:
    """Events on the host's clock, counted from `origin`.

    Each other clock is set back as far as it can be, with no span starting before it was issued, or before what it
    waited for had ended. `anchors` are spans that were issued to an idle GPU for that purpose, so the error is at most
    the least delay of a submission.
    """
    offsets = {HOST: 0.0}
    for span in (*spans, *anchors):
        if span.clock != HOST:
            offsets[span.clock] = max(offsets.get(span.clock, span.issued - span.start), span.issued - span.start)
    for giver, taker in [*_hand_offs(spans)] * len(offsets):  # a correction can pass through every clock
        if taker.clock != giver.clock:
            offsets[taker.clock] = max(offsets[taker.clock], giver.end + offsets[giver.clock] - taker.start)
    for span in spans:
        span.start, span.end = (moment + offsets[span.clock] - origin for moment in (span.start, span.end))
    shown = sorted([*spans, *_gaps(spans)], key=lambda span: (span.start, -span.end))
    rows = {span.row: 1 if span.clock == HOST else 2 for span in shown}
    places = {row: {"pid": process, "tid": number} for number, (row, process) in enumerate(sorted(rows.items()), 1)}
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}
        for process, name in ((1, "Host"), (2, "GPU"))
    ]
    events += [{"ph": "M", "name": "thread_name", "args": {"name": row}, **place} for row, place in places.items()]
    for span in shown:
        times = {"ts": span.start * 1e6, "dur": (span.end - span.start) * 1e6}
        events.append({"ph": "X", "name": span.name, "cat": span.row, **times, **places[span.row]})
    for number, (giver, taker) in enumerate(_hand_offs(spans)):
        arrow = {"name": "hand-off", "cat": "hand-off", "id": number}
        events.append({"ph": "s", "ts": (giver.start + giver.end) / 2 * 1e6, **arrow, **places[giver.row]})
        events.append({"ph": "f", "bp": "e", "ts": (taker.start + taker.end) / 2 * 1e6, **arrow, **places[taker.row]})
    return events


def _hand_offs(spans: Sequence[Span]) -> Iterator[tuple[Span, Span]]:
    givers = {span.point: span for span in spans if span.point}
    for span in spans:
        yield from ((givers[point], span) for point in span.waits.items() if point in givers)


def _gaps(spans: Sequence[Span]) -> Iterator[Span]:
    """The times at which no queue or stream ran anything, each named for what ended it."""
    on_gpu = sorted((span for span in spans if span.clock != HOST), key=lambda span: span.start)
    for index, span in enumerate(on_gpu):
        if index == 0:
            busy = span
        elif span.start > busy.end:
            name = f"hand-off: {busy.row} to {span.row}" if span.waits and span.row != busy.row else "idle"
            yield Span(_GAPS, name, span.clock, 0.0, busy.end, span.start)
        busy = max(busy, span, key=lambda each: each.end)
