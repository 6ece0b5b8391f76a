"""The lowering from end to end."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...networks._code import NetworkCode
from .._progress import Progress
from .._trace import Traced
from ._calls import schedule
from ._source import Machine
from ._tune import Timer, tune


def lower(traced: Traced, machine: Machine, device: Any, timer: Timer, progress: Progress) -> NetworkCode:
    """A network's launches, or its obstacles. Any exception means that this PyTorch or Triton is not understood."""
    import triton

    with triton.knobs.compilation.scope():
        triton.knobs.compilation.disable_line_info = True  # which would put this machine's paths into saved files
        progress.say("writing kernels")
        calls = schedule(traced, machine, device)
        if calls.obstacles:
            return replace(traced.code, obstacles=calls.obstacles)
        return tune(traced.code, calls, machine, timer, progress)
