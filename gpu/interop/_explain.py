"""A recording's plan, in words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from .._steps import Engine
from ._plan import Side, stream_turn, vulkan_turn, waits_for
from ._segments import Runner, VulkanRunner
from ._track import Track

_SHOWN = 40
"""Steps listed for each segment."""


@dataclass
class _State:
    last: tuple[str, int] | None
    side: Side


def explain(runners: Sequence[Runner], reasons: Mapping[object, str]) -> str:
    """Walk the segments as a submit would, on a copy of the resources' state."""
    names: dict[str, str] = {}  # the planner compares signallers by identity
    states = {track: _state(track, names) for runner in runners for track in runner.tracks}
    lines = []
    for number, runner in enumerate(runners, 1):
        plan, used = runner.plan, {track: states[track] for track in runner.tracks}
        where = _where(runner)
        where = names.setdefault(where, where)
        lines.append(f"segment {number}: {where}")
        lines += [f"  wait for the {other}" for other in waits_for(list(used.values()), where)]
        released: list[Track] = []
        if isinstance(runner, VulkanRunner):
            turns = {track: vulkan_turn(state.side, track in plan.stream_next) for track, state in used.items()}
            lines += _listing("acquire", (track for track, turn in turns.items() if turn.acquire))
            released = [track for track, turn in turns.items() if turn.release]
            for track, turn in turns.items():
                used[track].side = turn.after
        elif plan.engine is Engine.STREAM:
            lines += _listing("have Vulkan release", (t for t, state in used.items() if state.side is Side.VULKAN))
            for state in used.values():
                state.side = stream_turn(state.side)
        for step, hazard in zip(plan.steps[:_SHOWN], plan.barriers, strict=False):
            lines += ["  barrier"] * (hazard and isinstance(runner, VulkanRunner))
            reason = reasons.get(getattr(step, "function", None))
            lines.append(f"  {step}" + (f" [{step.label}]" if step.label else "") + (f": {reason}" if reason else ""))
        if len(plan.steps) > _SHOWN:
            lines.append(f"  and {len(plan.steps) - _SHOWN:,} more steps")
        lines += _listing("release", released)
        for state in used.values():
            state.last = None if plan.engine is Engine.HOST else (where, 1)
    return "\n".join(lines) or "nothing to do"


def _state(track: Track, names: dict[str, str]) -> _State:
    name = str(track.last[0].record.label) if track.last else None
    return _State((names.setdefault(name, name), 1) if name else None, track.side)


def _where(runner: Runner) -> str:
    if isinstance(runner, VulkanRunner):
        return str(runner.lane.label)
    return "CUDA stream" if runner.plan.engine is Engine.STREAM else "host"


def _listing(verb: str, tracks: Iterable[Track]) -> list[str]:
    names = ", ".join(map(str, tracks))
    return [f"  {verb} {names}"] if names else []
