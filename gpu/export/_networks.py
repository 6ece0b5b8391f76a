"""A network or a training step as a `Plan`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..code._packed import Late, Range
from ..code._sizes import combine
from ..networks._code import FIRST_INPUT, NetworkCode
from ..networks._training import RATE
from ..networks._weights import pack
from ..work._steps import Step
from . import _kernels
from ._plan import ALARM, OWN, SCRATCH, Build, Image, Plan, Port

_RATE = "lr"


def plan_network(builds: Sequence[NetworkCode], weights: Mapping[str, Any]) -> Plan:
    """`builds` are the same network for several targets."""
    code = builds[0]
    ports = [
        Port(name, f"{verb} {spec}", combine("*", *spec.shape, spec.dtype.itemsize))
        for verb, names, specs in (
            ("reads", code.input_names, code.inputs),
            ("writes", code.output_names, code.outputs),
        )
        for name, spec in zip(names, specs, strict=True)
    ]
    own = bytearray(code.weight_starts[-1])
    for start, data in pack(code, {number: weights[each.name] for number, each in enumerate(code.weights)}):
        own[start : start + len(data)] = bytes(data)
    layout = [(each.name, str(each.spec), each.order) for each in code.weights]
    newest_first = [_build(each) for each in sorted(builds, key=lambda each: -each.target)]
    if not code.state:
        return Plan(code.name, ports, bytes(own), layout, newest_first, {})
    return Plan(code.name, ports, bytes(own), layout, newest_first, {_RATE: [np.dtype("f4")]}, _RATE)


def _build(code: NetworkCode) -> Build:
    count = len(code.inputs) + len(code.outputs)
    memories = {0: OWN, 1: SCRATCH, FIRST_INPUT + count: ALARM} | {FIRST_INPUT + port: port for port in range(count)}

    def exported(step: Any) -> Step:
        compiled, geometry = step.action.kernel, step.action.geometry
        images = [Image(compiled.cubin, True), Image(compiled.ptx.rstrip(b"\0") + b"\0", False)]
        launch = step.action._replace(kernel=_kernels.as_code([code.kernels[compiled]], images, geometry[6]))
        pointers = [
            each._replace(target=each.target._replace(memory=memories[each.target.memory])) for each in step.relocations
        ]
        return Step(launch, (), step.data, pointers, numbers=step.numbers)

    steps = [*map(exported, code.program.steps)]
    if code.state:
        place, late = Range(OWN, code.weight_range(RATE).start, 4), Late(_RATE, 0, bytes, np.dtype("f4"))  # type: ignore[arg-type]
        steps.insert(0, _kernels.fill((code.target,), place, bytes(4), [late], "the learning rate"))
    return Build(f"sm_{code.target}", steps, code.sizes, code.scratch)
