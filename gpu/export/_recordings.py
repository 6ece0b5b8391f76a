"""A recording as a `Plan`: its buffers become operands or its own memory, and its fills and copies become launches."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from .._errors import ArgumentError, UnsupportedError, show
from .._lifetime import name_of, record_of
from .._waiting import Deadline
from ..code._packed import Range, Relocation
from ..interop.kernels._module import code_of, kernel_of
from ..interop.memory._buffer import Buffer, HeldBytes
from ..interop.memory._image import Image
from ..interop.memory._pointers import table_of
from ..interop.memory._shared import copy_to_host
from ..interop.networks._memory import Alarm
from ..interop.networks._network import target_of
from ..interop.recording._builder import BridgeBuilder
from ..vk.memory._image import Texture, image_of
from ..work._actions import Copy, Fill, Inference, Launch
from ..work._counts import COUNTS
from ..work._steps import Step, Use
from . import _kernels
from ._plan import ALARM, OWN, SCRATCH, Build, Code, Plan, Port, Sampled

_ALIGNMENT = 256


def plan_recording(builder: BridgeBuilder, operands: Mapping[str, Any], targets: Sequence[int]) -> Plan:
    """Blocks until the work on its other buffers has ended, since their present bytes go into the export."""
    steps = [step for step in builder.steps if not _is_check(step)]
    for step in steps:
        _refuse_unless_exportable(step)
    wanted = tuple(sorted({*targets, *filter(None, [target_of(builder.pool)])}))
    memories, codes = _Memories(builder, operands, steps), _codes(steps, wanted)
    launches = [_exported(step, memories, codes, wanted) for step in steps]
    if not launches:
        raise ArgumentError(f"{builder.name} has no steps to export")
    params: dict[str, list[Any]] = defaultdict(list)
    for late in (late for step in steps for late in step.late):
        params[late.name].append(late.dtype)
    build = Build("any GPU", launches, scratch=memories.scratch)
    return Plan(builder.name, memories.ports, bytes(memories.own), memories.layout, [build], params)


def _is_check(step: Step) -> bool:
    """The cpu route's own look at a network's alarm."""
    return isinstance(step.action, Inference) and isinstance(getattr(step.action.function, "__self__", None), Alarm)


def _refuse_unless_exportable(step: Step) -> None:
    action: Any = step.action
    name = f"launch {action.name}" if isinstance(action, Launch) else str(action)
    if isinstance(action, Inference):
        reason = "PyTorch runs it: give the recording a network with kernels, as bridge.network loads them"
    elif not isinstance(action, Launch | Copy | Fill) or not all(isinstance(u.operand, Buffer) for u in step.uses):
        reason = "an export has only launches, networks, and fills and copies of buffers: record the rest in the engine"
    elif isinstance(action, Launch) and (step.uses or any(_is_address(each) for each in step.relocations)):
        reason = "it follows addresses that hold in this process alone: pass its buffers as arguments, or in a struct"
    elif any(late.dtype is None for late in step.late):
        reason = "a gpu.param stands for a struct with pointers: give that as a dict of its members"
    else:
        return
    raise UnsupportedError(f"the step '{name}' cannot be exported, since {reason}")


def _is_address(relocation: Relocation) -> bool:
    target = relocation.target
    return isinstance(target, int) or (not isinstance(target, Range) and table_of(target) is not None)


def _codes(steps: Sequence[Step], targets: Sequence[int]) -> dict[object, Code]:
    """By the function. Kernels of one module keep one module, since they may share its variables."""
    by_module: dict[object, list[Any]] = defaultdict(list)
    for launch in (step.action for step in steps if isinstance(step.action, Launch)):
        by_module[code_of(launch.kernel).identity].append(launch)
    codes: dict[object, Code] = {}
    for launches in by_module.values():
        module = code_of(launches[0].kernel)
        if module.has_host_variables:
            raise UnsupportedError(
                f"kernel {launches[0].name!r} cannot be exported, since the host sets its module's variables: pass "
                "those values as arguments"
            )
        found = _kernels.portable(module.code, [(kernel_of(each.kernel), each) for each in launches], targets)
        if module.has_variables and {each.images for each in found.values()} & {each.images for each in codes.values()}:
            raise UnsupportedError(
                f"{module.code.name} has variables and is loaded twice: use one module for an export"
            )
        codes |= {each.kernel: found[kernel_of(each.kernel).symbol] for each in launches}
    return codes


def _exported(step: Any, memories: _Memories, codes: Mapping[object, Code], targets: tuple[int, ...]) -> Step:
    action, name = step.action, step.label or str(step.action)
    if isinstance(action, Copy):
        return _kernels.copy(targets, memories.find(action.src), memories.find(action.dst), name)
    if isinstance(action, Fill):
        if action.tile is not None:
            return _kernels.copy(targets, memories.find(action.tile), memories.find(action.dst), name)
        return _kernels.fill(targets, memories.find(action.dst), step.data, step.late, name)
    code, geometry = codes[action.kernel], [*action.geometry]
    if action.late_grid:
        geometry[:3] = COUNTS.unpack(step.data[code.size :])
    for late in (each for each in step.late if each.offset >= code.size):
        geometry[(late.offset - code.size) // 4] = late.name
    module = code_of(action.kernel)
    return Step(
        Launch(code, step.label or action.name, tuple(geometry)),
        [Use(module.identity, 0, True)] * module.has_variables,  # type: ignore[arg-type]
        step.data[: code.size],
        [each._replace(target=memories.find(each.target)) for each in step.relocations],
        [each for each in step.late if each.offset < code.size],
    )


class _Memories:
    """Where each buffer and image of a recording lies in its export."""

    def __init__(self, builder: BridgeBuilder, operands: Mapping[str, Any], steps: Sequence[Step]) -> None:
        self._operands = [*operands.values()]
        for name, operand in operands.items():
            if not isinstance(name, str) or not isinstance(operand, Buffer | Image):
                raise ArgumentError(f"operands is a dict from names to buffers and images, and has {show(operand)}")
        for (one, first), (other, second) in combinations(operands.items(), 2):
            if _overlap(first, second):
                raise ArgumentError(f"the operands {show(one)} and {show(other)} share memory: name it once")
        used = [target for step in steps for target in _targets(step)]
        self._alarms = {record_of(each.buffer) for each in builder.core.logs if isinstance(each, Alarm)}
        ports = [*map(self._port, used)]
        self.ports = [
            self._describe(name, operand, [each for each, port in zip(used, ports, strict=True) if port == number])
            for number, (name, operand) in enumerate(operands.items())
        ]
        self.own, self.scratch, self.layout = bytearray(), 0, list[int]()
        self._places: dict[object, tuple[str, int]] = dict.fromkeys(self._alarms, (ALARM, 0))
        extents: dict[Any, list[Buffer]] = defaultdict(list)
        for target, port in zip(used, ports, strict=True):
            if port is None and record_of(buffer := _whole(target)) not in self._alarms:
                extents[record_of(buffer)].append(buffer)
        for track, buffers in extents.items():
            self._place(track, buffers)

    def find(self, target: Any) -> Any:
        """The `Range` for a relocation's target, or the `Sampled` for a texture."""
        port, buffer = self._port(target), _whole(target)
        if not isinstance(buffer, Buffer):
            return Sampled(port) if isinstance(target, Texture) else Range(port, 0)  # type: ignore[arg-type]
        memory, base = self._places[record_of(buffer)] if port is None else (port, -self._operands[port].offset)
        start: Any
        start, size = (target.start, target.size) if isinstance(target, Range) else (0, buffer.nbytes)
        return Range(memory, start + (0 if memory == ALARM else base + buffer.offset), size)

    def _port(self, target: Any) -> int | None:
        whole = _whole(target)
        for number, operand in enumerate(self._operands):
            if _overlap(operand, whole):
                if not (operand is whole if isinstance(operand, Image) else _contains(operand, whole)):
                    raise ArgumentError(
                        f"a step uses {whole!r}, which is not all within the operand {operand!r}: name all of it"
                    )
                return number
        if not isinstance(whole, Buffer):
            raise ArgumentError(f"an export has no images of its own: name {name_of(whole)} in operands=")
        return None

    def _describe(self, name: str, operand: Any, used: Sequence[object]) -> Port:
        if not used:
            raise ArgumentError(f"no step of the recording uses the operand {show(name)}: leave it out")
        if isinstance(operand, Image):
            return Port(name, f"{operand.format}, in layout GENERAL", is_image=True)
        return Port(name, f"{operand.shape} {operand.dtype}", operand.nbytes, math.gcd(operand.offset, 16))

    def _place(self, track: Any, buffers: Sequence[Buffer]) -> None:
        """Each keeps its alignment."""
        first, end = min(each.offset for each in buffers), max(each.offset + each.nbytes for each in buffers)
        memory, top = (SCRATCH, self.scratch) if track.transient else (OWN, len(self.own))
        start = top + (first - top) % _ALIGNMENT
        self._places[track] = memory, start - first
        if track.transient:
            self.scratch = start + end - first
        else:
            self.own += (
                bytes(start - top) + copy_to_host(HeldBytes(buffers[0], first, end - first), Deadline(None)).tobytes()
            )
            self.layout += [start, end - first]


def _targets(step: Any) -> Iterator[Any]:
    yield from (each.target for each in step.relocations)
    yield from (use.operand for use in step.uses)


def _whole(target: Any) -> Any:
    """The buffer or the image that a target is, or lies in."""
    return target.memory if isinstance(target, Range) else target if isinstance(target, Buffer) else image_of(target)


def _overlap(one: Any, other: Any) -> bool:
    if record_of(one) is not record_of(other):
        return False
    return isinstance(one, Image) or max(one.offset, other.offset) < min(x.offset + x.nbytes for x in (one, other))


def _contains(outer: Buffer, inner: Buffer) -> bool:
    return outer.offset <= inner.offset and inner.offset + inner.nbytes <= outer.offset + outer.nbytes
