"""Weighing what a launch loses in a queue against the cost of crossing to a stream. Calls no driver.

Only launches whose occupancy the queue cuts are in question. They are timed in their first submits: in the queue, and
then on the stream if that could pay. Neighbours share one crossing, so they are judged together.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from ._occupancy import Occupancy

CROSSING = 0.32e-3
"""Seconds that the GPU takes to switch from a queue to a stream and back."""

_SAMPLES = 3
_MAX_TRIALS = 256


@dataclass
class Trial:
    """The seconds that one kind of launch has taken on each route."""

    occupancy: Occupancy
    in_queue: list[float] = field(default_factory=list)
    on_stream: list[float] = field(default_factory=list)

    def __str__(self) -> str:
        places = {"in the queue": self.in_queue, "on the stream": self.on_stream}
        times = " and ".join(f"{min(seconds) * 1e3:.3f} ms {place}" for place, seconds in places.items() if seconds)
        return f"{self.occupancy}, so it took {times}" if times else f"{self.occupancy}, so its first submits are timed"


class Trials(dict[object, Trial]):
    """A module's trials, which last from one recording to the next."""

    def get_or_start(self, key: object, occupancy: Occupancy) -> Trial:
        """The trial for a kernel with one geometry and buffers of the same sizes."""
        if key not in self and len(self) >= _MAX_TRIALS:
            self.clear()
        return self.setdefault(key, Trial(occupancy))


class Verdict(NamedTuple):
    """Which steps, by index, belong on the stream, and which are still to be timed on each route."""

    moved: frozenset[int]
    time_in_queue: frozenset[int]
    time_on_stream: frozenset[int]


def weigh(trials: Mapping[int, Trial]) -> Verdict:
    """Judge the launches of one recording, given by their index in it."""
    moved: set[int] = set()
    time_in_queue: set[int] = set()
    time_on_stream: set[int] = set()
    for indices in _neighbours(trials):
        run = [trials[index] for index in indices]
        if any(len(trial.in_queue) < _SAMPLES for trial in run):
            time_in_queue.update(indices)
        elif sum(min(each.in_queue) * (1 - each.occupancy.queue / each.occupancy.stream) for each in run) < CROSSING:
            continue  # even if its speed followed its occupancy, the stream would not pay
        elif any(len(trial.on_stream) < _SAMPLES for trial in run):
            time_on_stream.update(indices)
        elif sum(min(trial.in_queue) - min(trial.on_stream) for trial in run) > CROSSING:
            moved.update(indices)
    return Verdict(frozenset(moved), frozenset(time_in_queue), frozenset(time_on_stream))


def _neighbours(trials: Mapping[int, Trial]) -> Iterator[list[int]]:
    for _, run in groupby(enumerate(sorted(trials)), lambda pair: pair[1] - pair[0]):
        yield [index for _, index in run]
