"""The steps that run a whole network, or a function of the user's."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np

from ..._dtypes import one_of
from ..._errors import ArgumentError, UnsupportedError, show
from ..._lifetime import name_of
from ...code._packed import Late, Param
from ...networks._code import WEIGHTS
from ...networks._training import RATE
from ...vk.steps._transfers import copies, fill
from ...work._access import Access
from ...work._actions import Call
from ...work._steps import Step, Use
from .._routes import QUEUE_ROUTES, ROUTES
from ..memory._buffer import Buffer
from ..networks._network import Network
from ..networks._operands import as_buffers, check_shapes, in_order, needing_copies, sizes_for
from ..order._lending import check_shared
from ._builder import BridgeBuilder
from ._routing import INLINE_REMEDY


def run(
    builder: BridgeBuilder, network: object, inputs: Sequence[object], out: object, rate: object, route: str | None
) -> list[Step]:
    """The steps of `Verbs.run`: the network's own, between copies for the buffers that it cannot use where they lie."""
    if not isinstance(network, Network):
        raise ArgumentError(
            f"run takes a network from gpu.torch.compile or bridge.network, not a {type(network).__name__}"
        )
    name = name_of(network)
    if network._pool is not builder.pool:
        raise ArgumentError(f"{name} belongs to another bridge")
    one_of(route, (None, *ROUTES), "route")
    code = network._code
    reads = as_buffers(name, "input", in_order(name, "input", inputs, code.input_names, code.inputs))
    writes = as_buffers(name, "output", in_order(name, "output", [out], code.output_names, code.outputs))
    sizes = sizes_for(name, code, reads)
    check_shapes(name, "output", writes, code.outputs, sizes)
    for buffer in (*reads, *writes):
        builder.hold(buffer)
    builder.hold_code(network, builder.core)
    way = network._way(route, builder.inline)
    if builder.inline and way.route not in QUEUE_ROUTES:
        raise UnsupportedError(f"{name} is on the {way.route} route ({way.reason}), {INLINE_REMEDY}")
    copied = zip([*reads, *writes], needing_copies(name, way, reads, writes), strict=True)
    used = [builder.scratch(each.shape, each.dtype) if needs_copy else each for each, needs_copy in copied]
    ends = zip(reads, used, strict=False), zip(used[len(reads) :], writes, strict=True)
    before, after = ([step for src, dst in pairs if src is not dst for step in copies(src, dst)] for pairs in ends)
    memories, borrowed = network._memories(sizes, used, builder.hold_private)
    if rate is not None:
        if not code.state:
            raise ArgumentError(f"lr= is for a training step, and {name} only infers: leave it out")
        before += _set_rate(builder, memories[WEIGHTS][code.weight_range(RATE)].view("f4"), rate)
    return [*before, *way.steps(memories, sizes, borrowed), *after]


def _set_rate(builder: BridgeBuilder, place: Buffer, rate: object) -> list[Step]:
    def checked(value: object) -> float:
        if not isinstance(value, int | float | np.floating | np.integer) or not 0 <= value <= np.finfo("f4").max:
            raise ArgumentError(f"lr must be a number from 0 up, or a gpu.param for one, not {show(value)}")
        return float(value)

    if not isinstance(rate, Param):
        return fill(place, checked(rate), builder.stage)
    late = Late(rate.name, 0, lambda value: struct.pack("<f", checked(value)), np.dtype("f4"))
    return [step._replace(late=[late]) for step in fill(place, 0, builder.stage)]


def call(builder: BridgeBuilder, function: object, resources: Sequence[object]) -> Step:
    """The step of `Verbs.call`."""
    if not callable(function):
        raise ArgumentError(f"call takes a function and then its buffers and images, not {show(function)}")
    operands = [builder.memory(each, "call") for each in resources]
    builder.tracker.side.stream(None)  # raises where there is no far side
    check_shared(builder.tracker, [builder.track_of(each) for each in operands])
    action = Call(function, operands)
    if builder.inline:
        raise UnsupportedError(f"the step '{action}' is Python code, {INLINE_REMEDY}")
    return Step(action, [Use(each, Access.UNKNOWN, True) for each in operands])
