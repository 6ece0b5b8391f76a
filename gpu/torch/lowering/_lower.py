"""The lowering from end to end."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher

from ...networks._code import NetworkCode
from .._progress import Progress
from .._trace import Traced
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
        return tune(code, calls, machine, timer, progress)
