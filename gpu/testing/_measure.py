"""Timing with a warm-up and a median."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from .._dtypes import whole_number
from .._errors import ArgumentError, show
from ..interop.recording._recording import Recording
from ..vk.queues._timeline import Submission


@dataclass(frozen=True)
class Timing:
    """What `measure` found, in seconds.

    Attributes:
        samples: Whole runs, by the host's clock.
        steps: Each labelled step's median on the GPU.
    """

    samples: tuple[float, ...] = field(repr=False)
    steps: Mapping[str, float]

    @property
    def median(self) -> float:
        """The median of `samples`."""
        return statistics.median(self.samples)

    def __str__(self) -> str:
        spread = f"{min(self.samples) * 1e6:,.1f} to {max(self.samples) * 1e6:,.1f}"
        steps = "".join(f"; {label} {seconds * 1e6:,.1f} µs" for label, seconds in self.steps.items())
        return f"{self.median * 1e6:,.1f} µs (median of {len(self.samples)}, {spread}){steps}"


def measure(
    work: Recording | Callable[[], object],
    *,
    warmup: int = 3,
    repeats: int = 20,
    values: Mapping[str, object] | None = None,
    timeout: float | None = None,
) -> Timing:
    """Run `work` `warmup` times and then time `repeats` more runs, waiting up to `timeout` seconds for each.

    A recording is submitted with `values` for its parameters, and gives `steps` if it was made with `timed=True`.
    A function must wait for its own work, or return the `gpu.Submission` to wait for.

    Examples:
        with bridge.record() as work:
            work.fill(bridge.empty(1024, "f4"), 0)
        print(gpu.testing.measure(work, repeats=5))
    """
    warmup, repeats = whole_number(warmup, "warmup"), whole_number(repeats, "repeats", 1)
    if isinstance(work, Recording):
        run: Callable[[], object] = partial(work.submit, timeout=timeout, **(values or {}))
    elif not callable(work):
        raise ArgumentError(f"measure takes a recording or a function, not {show(work)}")
    elif values:
        raise ArgumentError("values= is for a recording's parameters: a function passes its own to submit()")
    else:
        run = work
    samples: list[float] = []
    steps: dict[str, list[float]] = {}
    for turn in range(-warmup, repeats):
        start = time.perf_counter()
        if isinstance(result := run(), Submission):
            result.wait(timeout)
        if turn >= 0:
            samples.append(time.perf_counter() - start)
            if isinstance(work, Recording) and work._timed:
                for label, seconds in work.timings(timeout).items():
                    steps.setdefault(label, []).append(seconds)
    return Timing(tuple(samples), {label: statistics.median(seconds) for label, seconds in steps.items()})
