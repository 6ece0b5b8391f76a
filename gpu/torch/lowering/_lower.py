"""The lowering from end to end."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher

from ...code._sizes import Size, combine, evaluate, substitute
from ...networks._code import NetworkCode
from ...networks._shapes import Condition
from .._progress import Progress
from .._trace import Traced
from .._trial_sizes import reduced
from ._calls import Schedule, schedule
from ._no_gpu import pretending
from ._source import Machine
from ._tune import Timer, tune


def lower(traced: Traced, machine: Machine, device: Any, timer: Timer | None, progress: Progress) -> NetworkCode:
    """A network's launches, or its obstacles. Any exception means that this PyTorch or Triton is not understood.

    If `device` is the CPU, the kernels are written for `machine` all the same.
    """
    import triton

    with triton.knobs.compilation.scope():
        triton.knobs.compilation.disable_line_info = True  # which would put this machine's paths into saved files
        progress.say("writing kernels")
        with pretending(machine) if device.type == "cpu" else nullcontext(), enable_python_dispatcher():
            calls = schedule(traced, machine, torch.device("cuda", device.index or 0))
        if not isinstance(calls, Schedule):
            return replace(traced.code, obstacles=calls)
        sizes = traced.code.sizes._replace(conditions=traced.symbols.conditions())
        code = replace(traced.code, sizes=sizes, has_alarm=traced.code.has_alarm or calls.has_alarm)
        return _without_empty_grids(tune(code, calls, machine, timer, progress))


def _without_empty_grids(code: NetworkCode) -> NetworkCode:
    """A launch needs a block, and at its smallest sizes a model may crop a tensor to nothing."""
    smallest = code.sizes.settle(reduced(code.sizes, 1))
    grids = dict.fromkeys(each for launch in code.launches for each in launch.geometry[:3])
    meanings: dict[str, Size] = {}  # conditions are checked before the derived sizes are known
    for name, size in code.sizes.derived:
        meanings[name] = substitute(size, meanings)
    empty = (substitute(each, meanings) for each in grids if evaluate(each, smallest) < 1)
    lacking = (combine("max", 0, combine("+", combine("*", each, -1), 1)) for each in empty)
    needed = (Condition(each, "no tensor to be empty") for each in lacking)
    return replace(code, sizes=code.sizes._replace(conditions=(*code.sizes.conditions, *needed)))
