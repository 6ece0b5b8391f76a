"""Checking what a kernel is given, and making the step that launches it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..._dtypes import one_of
from ..._errors import ArgumentError, show
from ..._lifetime import name_of
from ...code._packed import Range, Relocation
from ...vk.memory._image import Texture
from ...vk.memory._storage import storage_of
from ...work._actions import Launch
from ...work._counts import COUNTS, counts_at, has_param, stand_in
from ...work._steps import Step, Use, new_step
from .._routes import QUEUE_ROUTES, ROUTES
from ..kernels._module import Function, kernel_of
from ..kernels._python import PythonFunction
from ..memory._pointers import table_of
from ._builder import BridgeBuilder

if TYPE_CHECKING:
    from ...code.cuda.kernels._kernel import Geometry, Kernel

_new = tuple.__new__  # makes a NamedTuple in half the time that calling its class takes
_NOT_POINTERS = ("number", "integer", "unknown")


def launch(
    builder: BridgeBuilder,
    function: object,
    grid: Any,
    block: object,
    arguments: tuple[object, ...],
    shared_bytes: object,
    route: str | None,
    has_uses: bool,
) -> Step:
    """The step of `Verbs.launch`."""
    if not isinstance(function, Function):
        raise ArgumentError(f"launch takes a kernel from bridge.module(...).function(), not {show(function)}")
    if function._module._tracker is not builder.tracker:
        raise ArgumentError(f"{name_of(function)} belongs to another bridge")
    builder.hold_code(function, builder.core)
    if type(function) is PythonFunction:  # its module holds the ordinary function
        function, grid, block, arguments = function.specialise(grid, block, arguments)
    if route is not None:
        one_of(route, (None, *ROUTES), "route")
    elif has_uses:
        raise ArgumentError("stored addresses hold on one route only: give route= along with uses=")
    kernel, late_grid = kernel_of(function), type(grid) is not int and has_param(grid)
    geometry = kernel.geometry(stand_in(grid, _least(kernel)) if late_grid else grid, block, shared_bytes)
    data, given, late = kernel.arguments(arguments)
    relocations, textures, reason = builder.hold_targets(given), False, ""
    uses: Sequence[Use] = ()
    has_integers = False
    for _, target, _, _, what, table in given:
        textures |= type(target) is Texture
        has_integers |= type(target) is int
        if table and not has_uses and not table_of(target):
            raise ArgumentError(
                f"{what} leads to addresses whose buffers are not known, so the launch could not be ordered after "
                "their work: pass bridge.pointers([...]), or name those buffers in uses= and their route in route="
            )
    if has_integers:
        relocations, uses, needed = _with_integers(builder, kernel, given, relocations, route)
        if route is None and needed:
            route, reason = needed, "it is given an address that holds only there"
    if late_grid:
        check = _grid_check(builder, kernel, geometry, route)
        counts, late_counts = counts_at(len(data), grid, check, _least(kernel))
        data, late = data + COUNTS.pack(*counts), [*late, *late_counts]
    action = _new(Launch, (function, kernel.name, geometry, route, reason, late_grid, textures))
    return new_step((action, uses, data, relocations, late or (), None, ()))


def _with_integers(
    builder: BridgeBuilder, kernel: Kernel, given: Sequence[Relocation], found: Sequence[Relocation], route: str | None
) -> tuple[list[Relocation], list[Use], str | None]:
    """Sort out the addresses that were given as integers. `found` has a range for those that lie in our buffers.

    A pointer into a buffer follows the launch to any route. An integer parameter must keep its value, so if that lies
    in a buffer, the launch uses the buffer and needs the route on which the address holds. That route is returned.
    """
    kinds = {parameter.offset: parameter.type.kind for parameter in kernel.parameters}
    tried = [each for each in builder.pool.routes.tried if each in QUEUE_ROUTES or not builder.inline]
    relocations, uses, needed = [], [], None
    for before, relocation in zip(given, found, strict=True):
        address, target, kind = before.target, relocation.target, kinds.get(before.at)
        if isinstance(target, Range) and kind == "number":
            in_queue = address == storage_of(target.memory).address + target.memory.offset + target.start
            needed = next((each for each in tried if (each in QUEUE_ROUTES) == in_queue), None)
            uses.append(Use(target.memory, 0, True))
        elif not isinstance(target, int):
            relocations.append(relocation)
        elif kind not in _NOT_POINTERS and route is None and len({each in QUEUE_ROUTES for each in tried}) > 1:
            raise ArgumentError(
                f"{before.what} is the address {target:#x}, which is in none of this bridge's buffers and holds on one "
                f"route only: give route='stream' if it is CUDA's, or route={tried[0]!r} if it is Vulkan's"
            )
    return relocations, uses, needed


def _grid_check(
    builder: BridgeBuilder, kernel: Kernel, geometry: Geometry, route: str | None
) -> Callable[[object], Sequence[int]]:
    """What checks a grid that is given at submit, against CUDA's limits and those of a queue that it may run in."""
    in_queue = (route or builder.pool.routes.tried[0]) in QUEUE_ROUTES and not kernel.stream_only
    most = tuple(builder.core.limits.maxComputeWorkGroupCount) if in_queue else None

    def check(given: object) -> Sequence[int]:
        grid = kernel.geometry(given, geometry[3:6], geometry[6])[:3]
        if most and any(size > limit for size, limit in zip(grid, most, strict=True)):
            raise ArgumentError(f"the grid {grid} of {kernel.name} is above a queue's {most}: give route='stream'")
        return grid

    return check


def _least(kernel: Kernel) -> Sequence[int]:
    """The smallest grid that a kernel takes."""
    return [size or 1 for size in kernel._entry.cluster or (1, 1, 1)]
