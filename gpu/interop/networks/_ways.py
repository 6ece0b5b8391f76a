"""The two ways in which a network runs: as launches of its own kernels, or through PyTorch."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeAlias

from ..._errors import CompileError
from ...code._packed import Range
from ...code._sizes import evaluate
from ...networks._code import FIRST_INPUT, POINTER_ALIGNMENT, WEIGHTS, Compiled, NetworkCode
from ...vk.memory._storage import storage_of
from ...work._access import Access
from ...work._actions import Inference, Launch
from ...work._steps import Step, Use
from .._routes import QUEUE_ROUTES
from ..kernels._module import Function
from ..memory._buffer import Buffer
from ..memory._shared import cuda_address, is_shared
from ._memory import Alarm

Borrowed: TypeAlias = Mapping[int, Buffer]
"""The weights that lie in a training step's memory, by their numbers."""


class Fallback(Protocol):
    """How PyTorch runs a network."""

    note: str
    """What `explain` adds about it, if anything."""

    def __call__(
        self, addresses: Sequence[int], sizes: Mapping[str, int], borrowed: Mapping[int, int]
    ) -> Callable[[], None]:
        """A function that runs the network on the memories at these addresses. Some weights may have their own."""


class Launches:
    """A network's kernels, loaded on one route. Raises `UnsupportedError` if one of them cannot run there."""

    def __init__(
        self, code: NetworkCode, functions: Mapping[Compiled, Function], route: str, reason: str, alarm: Alarm | None
    ) -> None:
        self._code, self._functions, self._in_queue = code, functions, route in QUEUE_ROUTES
        self.route, self.reason, self._alarm = route, reason, alarm
        example = code.sizes.settle(code.sizes.example)
        for launch in code.launches:
            checked = code.kernels[launch.kernel]
            geometry: Any = tuple(evaluate(each, example) for each in launch.geometry)
            loaded, _ = functions[launch.kernel]._module._choose(checked.symbol, geometry, route)
            if [each[:2] for each in loaded.kernel.parameters] != [each[:2] for each in checked.parameters]:
                raise CompileError(f"the PTX and the cubin of {launch.name} in {code.name} take different arguments")

    def reaches(self, buffer: Buffer) -> bool:
        """Whether the kernels can use a buffer where it lies."""
        base = storage_of(buffer).address if self._in_queue else is_shared(buffer)
        return bool(base) and (base + buffer.offset) % POINTER_ALIGNMENT == 0

    def steps(self, memories: Sequence[Buffer], sizes: Mapping[str, int], borrowed: Borrowed) -> list[Step]:
        """Each launch uses just the bytes that its pointers name, so those that share none need no barrier."""
        steps = self._code.program.given(memories, sizes, self._place)
        if borrowed:
            redirect = partial(self._redirect, memories[WEIGHTS], borrowed)
            steps = [step._replace(relocations=[*map(redirect, step.relocations)]) for step in steps]
        if self._alarm and self.route == "cpu":  # where a run has ended when its submit returns, and nothing waits
            action = Inference(self._alarm.flush, f"the check of {self._code.name}", self.route, self.reason)
            steps.append(Step(action, [Use(self._alarm.buffer, Access.UNKNOWN, True)]))
        return steps

    def _redirect(self, weights: Buffer, borrowed: Borrowed, pointer: Any) -> Any:
        memory, start, size = pointer.target
        number = bisect_right(starts := self._code.weight_starts, start) - 1
        if memory is not weights or number not in borrowed:
            return pointer
        return pointer._replace(target=Range(borrowed[number], start - starts[number], size))

    def _place(self, launch: Launch) -> Launch:
        reason = f"{self._code.name}: {self.reason}"
        return launch._replace(kernel=self._functions[launch.kernel], route=self.route, reason=reason)


class ThroughPyTorch:
    """A network that PyTorch runs at each submit, on the submitting thread's stream or on the CPU."""

    def __init__(self, code: NetworkCode, fallback: Fallback, route: str, reason: str, alarm: Alarm | None) -> None:
        self._first_output, self._fallback, self._alarm = code.first_output, fallback, alarm
        self._name, self.route, self.reason, self._trains = code.name, route, reason, bool(code.state)

    def reaches(self, buffer: Buffer) -> bool:
        """Whether PyTorch can use a buffer where it lies."""
        return bool(is_shared(buffer)) and cuda_address(buffer) % POINTER_ALIGNMENT == 0

    def steps(self, memories: Sequence[Buffer], sizes: Mapping[str, int], borrowed: Borrowed) -> list[Step]:
        """One step. PyTorch allocates the intermediates."""
        read, written = [memories[WEIGHTS], *memories[FIRST_INPUT : self._first_output]], memories[self._first_output :]
        read, written = [*read, *borrowed.values()], [*written, *[memories[WEIGHTS]] * self._trains]
        elsewhere = {number: cuda_address(each) for number, each in borrowed.items()}
        run = self._fallback([cuda_address(each) for each in memories], sizes, elsewhere)
        alarm = self._alarm if self.route == "cpu" else None

        def function() -> None:
            run()
            if alarm:
                alarm.flush()

        uses = [Use(each, Access.UNKNOWN, False) for each in read]
        uses += [Use(each, Access.UNKNOWN, True) for each in written]
        return [Step(Inference(function, self._name, self.route, self.reason), uses)]


Way: TypeAlias = Launches | ThroughPyTorch
