"""Compiles each call's variants, and keeps the one that is fastest where it will run."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeAlias

from ...networks._code import NetworkCode, Obstacle
from ...work._program import Program
from .._progress import Progress
from ._build import BuildJob, Built, build, job_for, launch
from ._calls import Schedule
from ._source import KernelCall, Machine

Timer: TypeAlias = Callable[[NetworkCode], Sequence[float]]
"""Gives the seconds that each launch of a network takes by itself."""

_MARGIN = 0.97
"""A later variant must beat an earlier one by this much, so that noise seldom decides."""
_THREADS = 8


def tune(
    code: NetworkCode, schedule: Schedule, machine: Machine, timer: Timer | None, progress: Progress
) -> NetworkCode:
    """`code` with its launches, or with obstacles if some call has no variant that fits.

    With no `timer`, each call takes the first of its variants that fits.
    """
    kinds = [tuple(dict.fromkeys(job_for(call, variant) for variant in call.variants)) for call in schedule.calls]
    examples = dict(zip(kinds, schedule.calls, strict=True))
    built = _build_enough({kind: call.tries if timer else 1 for kind, call in examples.items()}, machine, progress)
    fitting = {kind: [b for r in kind if isinstance(b := built.get(r), Built)] for kind in examples}
    if obstacles := [Obstacle(call.op, str(built[kind[-1]])) for kind, call in examples.items() if not fitting[kind]]:
        return replace(code, obstacles=tuple(dict.fromkeys(obstacles)))

    def assemble(choices: Sequence[tuple[KernelCall, Built]]) -> NetworkCode:
        layout = schedule.layout
        program = Program(tuple(launch(call, each, layout) for call, each in choices))
        sizes = code.sizes._replace(derived=layout.derived)
        return replace(code, target=machine.target, scratch=layout.scratch, program=program, sizes=sizes)

    best = {kind: options[0] for kind, options in fitting.items()}
    if timer and any(len(options) > 1 for options in fitting.values()):
        progress.say("timing kernels")
        # The whole network runs, so that each kernel reads the values and indices that it was written for.
        trials = [
            (kind, call, each)
            for kind, call in zip(kinds, schedule.calls, strict=True)
            for each in fitting[kind][: None if call is examples[kind] else 1]
        ]
        seconds = timer(assemble([(call, each) for _, call, each in trials]))
        times = {(kind, each): time for (kind, _, each), time in zip(trials, seconds, strict=True)}
        for kind, each in times:
            if times[kind, each] < times[kind, best[kind]] * _MARGIN:
                best[kind] = each
    return assemble([(call, best[kind]) for call, kind in zip(schedule.calls, kinds, strict=True)])


def _build_enough(
    wanted: dict[tuple[BuildJob, ...], int], machine: Machine, progress: Progress
) -> dict[BuildJob, Built | str]:
    """Build each kind's variants in order, until that many of them fit."""
    built: dict[BuildJob, Built | str] = {}
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _THREADS))
    try:
        while True:
            batch: dict[BuildJob, None] = {}
            for kind, tries in wanted.items():
                lacking = tries - sum(isinstance(built.get(each), Built) for each in kind)
                batch |= dict.fromkeys([each for each in kind if each not in built][: max(lacking, 0)])
            if not batch:
                return built
            total = len(built) + len(batch)
            for each, result in zip(batch, pool.map(lambda each: build(each, machine), batch), strict=True):
                built[each] = result
                progress.say(f"kernel {len(built)} of {total}")
    finally:
        pool.shutdown(cancel_futures=True)
