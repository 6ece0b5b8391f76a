"""One model on its way to kernels: lowers it, checks the result, and weighs that against the stream."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Protocol

from .._errors import KernelError
from .._host import as_host_array
from ..interop.kernels._weighing import CROSSING
from ..interop.memory._pool import Pool
from ..interop.recording._measuring import Bench
from ..networks._code import NetworkCode, Obstacle
from ._checking import Trials
from ._eager import as_tensor
from ._fallback import Fallback
from ._graphs import needs_the_host
from ._model import Model
from ._progress import Progress
from ._trace import Traced, trace
from ._trial import Reference
from .lowering._source import Machine

_EMPTY = Obstacle("the model", "gives only empty tensors, so there is nothing to launch")
_WRONG = "gives other values in its generated kernel than in eager PyTorch"


class Subject(Protocol):
    """What becomes a network."""

    name: str
    source: Any
    """For a training step, its `Source`."""

    def traced(self) -> tuple[Model, Traced]:
        """The model that eager PyTorch runs for comparison, and its graph."""


class Inference:
    """A model that only infers."""

    source = None

    def __init__(self, model: Model, *, plain_weights: bool = False) -> None:
        self.name, self._model, self._plain_weights = model.name, model, plain_weights

    def traced(self) -> tuple[Model, Traced]:
        """See `Subject`."""
        return self._model, trace(self._model, plain_weights=self._plain_weights)


class Job:
    """Kernels are tried on the bridge of `pool`, and PyTorch's results for comparison come from `device`.

    `sparing` is as `Trials` takes it.
    """

    def __init__(self, subject: Subject, pool: Pool, device: Any, progress: Progress, *, sparing: bool = False) -> None:
        progress.say("tracing")
        self._pool, self._device, self._progress = pool, device, progress
        model, self.traced = subject.traced()
        self.values = self.traced.first_values or self.traced.values
        """What each weight starts as."""
        self.trials = Trials(model, self.traced, device, sparing=sparing)

    def without_kernels(self, *obstacles: Obstacle) -> NetworkCode:
        """The network that PyTorch runs."""
        self._progress.say("checking the trace")
        return replace(self.traced.code, sizes=self.trials.sizes, obstacles=obstacles)

    def lowered(self, machine: Machine, *, timed: bool = True) -> NetworkCode:
        """The network with launches that are yet to be checked, or else with its obstacles."""
        from .lowering._lower import lower

        code = self.without_kernels()
        timer = self._bench.each_launch if timed and not machine.deterministic else None
        lowered = lower(replace(self.traced, code=code), machine, self._device, timer, self._progress)
        return lowered if lowered.launches else replace(code, obstacles=lowered.obstacles or (_EMPTY,))

    def checked(self, code: NetworkCode, machine: Machine) -> NetworkCode:
        """`code` if it agrees with PyTorch, and else the network with no launches and the op that is at fault."""
        if not code.launches:
            return code
        self._progress.say("checking kernels")
        run = partial(self._results, code, self.trials.weights)
        if (miss := self.trials.first_miss(self.trials.for_kernels(code.sizes), run)) is None:
            return code
        self._progress.say("finding a wrong kernel")
        return self.without_kernels(Obstacle(self._wrong_op(miss, machine) or "some op", _WRONG))

    def weighed(self, code: NetworkCode) -> NetworkCode:
        """`code`, with an obstacle if the stream is faster by more than the crossing costs."""
        if not code.launches:
            return code
        times = self._bench.each_launch(code)
        in_queue = min(sum(times), self._bench.whole(code))  # the first has the timers' barriers, the second the host
        if in_queue <= CROSSING or in_queue <= CROSSING + (on_stream := self.fallback.seconds):
            return code
        seconds, op = max(zip(times, (launch.name for launch in code.launches), strict=True))
        reason = (
            f"takes {seconds * 1e3:.2f} of the network's {in_queue * 1e3:.2f} ms in the queue, where the stream takes "
            f"{on_stream * 1e3:.2f} ms and crossing to it {CROSSING * 1e3:.2f}"
        )
        return replace(code, obstacles=(Obstacle(op, reason),))

    @cached_property
    def fallback(self) -> Fallback:
        """The network as PyTorch runs it best."""
        code, device, trials = self.without_kernels(), self._device, self.trials
        graph = self.traced.graph(device)
        fallback = Fallback(code, graph, device)
        if device.type == "cuda" and not trials.obstacle and not any(map(needs_the_host, graph.graph.nodes)):
            self._progress.say("compiling for the stream")
            # What torch.compile makes is for one size, and its random numbers cannot be compared with eager's.
            may_compile = not code.sizes.named and not self.traced.is_random
            check = partial(trials.first_miss, [code.sizes.example]) if may_compile else None
            fallback.tune(trials.weights, trials.inputs(code.sizes.example)[0], check)
        return fallback

    @cached_property
    def _bench(self) -> Bench:
        return self._bench_for(self.trials.weights, self.trials.inputs(self.trials.sizes.example)[0])

    def _bench_for(self, weights: Sequence[Any], inputs: Sequence[Any]) -> Bench:
        return Bench(self._pool, dict(enumerate(weights)), [as_host_array(x.cpu()) for x in inputs])

    def _results(self, code: NetworkCode, weights: Sequence[Any], inputs: Sequence[Any]) -> list[Any] | None:
        try:
            return [as_tensor(each) for each in self._bench_for(weights, inputs).results(code)]
        except KernelError:  # an index was out of range, which it is not in PyTorch
            return None

    def _wrong_op(self, miss: Reference, machine: Machine) -> str | None:
        from .lowering._lower import lower

        count = len(self.trials.weights)

        def run(graph: Any, operands: Sequence[Any]) -> Sequence[Any] | None:
            traced = trace(Model(partial(_call, graph.forward, *operands[:count]), operands[count:], self._device))
            code = lower(traced, machine, self._device, None, self._progress)
            return self._results(code, traced.values, operands[count:]) if code.launches else graph(*operands)

        return miss.first_wrong_op(run)


def _call(function: Any, *operands: Any) -> Any:
    return function(*operands)
