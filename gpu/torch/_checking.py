"""Holds a traced graph against the model, and whatever is built from the graph against the graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import torch

from .._errors import CompileError
from ..networks._code import NetworkCode, Obstacle
from ..networks._shapes import Sizes
from ._eager import Careful, Eager
from ._model import Model, headline
from ._trace import Traced
from ._trial import Reference
from ._trial_sizes import Values, around, elements, near, reduced

_MODEST = 11
"""A size that a CPU gets through quickly, and at which a filter or a resizing still has neighbours to mix up."""
_FEW = 1 << 15
"""The elements of input that kernels on the cpu route take in seconds."""


class Trials:
    """Inputs that the model takes, at several sizes, with what PyTorch makes of them on `device`.

    If `sparing`, the sizes are modest ones in place of the examples', since a CPU has to do the work.

    Raises:
        CompileError: From any member, if the graph does not compute what the model does.
    """

    def __init__(self, model: Model, traced: Traced, device: Any, *, sparing: bool) -> None:
        self._model, self._traced, self._device, self._sparing = model, traced, device, sparing
        self._eager, self._is_random = Eager(model), traced.is_random
        self._inputs: dict[tuple[int, ...], list[Sequence[Any]] | None] = {}
        self._references: dict[int, Reference] = {}
        self._graph_on = cache(traced.graph)

    @cached_property
    def sizes(self) -> Sizes:
        """Those of the trace, less a size of 1 where the model treats that specially, which tracing does not notice."""
        sizes, named = self._traced.code.sizes, []
        self.inputs(self._usual)
        for each in sizes.named:
            values = self._usual | {each.name: 1}
            is_special = each.example > 1 and sizes.takes(values) and not self._agreed_inputs(values)
            named.append(each._replace(least=2) if is_special else each)
        sizes = sizes._replace(named=tuple(named))
        for values in around(sizes, self._usual):
            self.inputs(values)
        return sizes

    def for_kernels(self, sizes: Sizes) -> list[Values]:
        """Where to check kernels that take `sizes`, which may have more conditions than the trace has.

        The smallest sizes are never the only ones, since an axis of one element hides a wrong stride.
        """
        if not self._sparing:
            return around(sizes, sizes.example)
        start, smallest = reduced(sizes, _MODEST), reduced(sizes, 1)
        if elements((spec.shape for spec in self._traced.code.inputs), start) > _FEW:
            start = reduced(sizes, 2)
        larger = next(filter(self.inputs, (near(sizes, start), start)), sizes.example)
        return [larger] if larger == smallest or not self.inputs(smallest) else [larger, smallest]

    @property
    def obstacle(self) -> Obstacle | None:
        """Why nothing can be checked, if that is so."""
        if self.inputs(self._usual):
            return None
        assert self._eager.refusal is not None
        reason = f"fails on the examples and on made-up inputs ({headline(self._eager.refusal)})"
        return Obstacle("the model", f"{reason}, so no kernel could be checked: give examples that it takes")

    @cached_property
    def weights(self) -> list[Any]:
        """On `device`. One that is all zeros, as some are before training, would hide what comes before it."""
        chance, weights = torch.Generator().manual_seed(0), []
        for weight, value in zip(self._traced.code.weights, self._traced.values, strict=True):
            if weight.required and value.is_floating_point() and not self._traced.code.has_alarm and not value.any():
                value = (torch.rand(value.shape, generator=chance, device="cpu") / 32).to(value.dtype)
            weights.append(value.to(self._device))
        return weights

    def inputs(self, values: Mapping[str, int]) -> list[Sequence[Any]]:
        """Some for these named sizes. There are none if the model refuses all that were tried."""
        if (found := self._agreed_inputs(values)) is None:
            at = "".join(f", at {name} = {value}" for name, value in values.items())
            raise CompileError(
                f"{self._model.name} gives other values than the graph that PyTorch traces from it{at}. It may keep "
                "state in Python, draw numbers outside PyTorch, or act differently while it is exported: change that, "
                "or run the model as it is with work.call"
            )
        return found

    def first_miss(
        self, sizes: Sequence[Mapping[str, int]], run: Callable[[Sequence[Any]], Sequence[Any] | None]
    ) -> Reference | None:
        """The trial that `run` gets wrong, if there is one. It is given the inputs, and gives the outputs or None."""
        for inputs in (each for values in sizes for each in self.inputs(values)):
            if id(inputs) not in self._references:
                operands = [*self.weights, *(x.to(self._device) for x in inputs)]
                self._references[id(inputs)] = Reference(
                    self._graph_on(self._device), operands, len(self._traced.code.results)
                )
            reference = self._references[id(inputs)]
            results = run(reference.operands[len(self.weights) :])
            if results is None or reference.differing(results) is not None:
                return reference
        return None

    @cached_property
    def _usual(self) -> Values:
        """The sizes about which the others lie. A model that refuses made-up inputs may still take its examples."""
        sizes = self._traced.code.sizes
        return modest if self._sparing and self.inputs(modest := reduced(sizes, _MODEST)) else sizes.example

    def _agreed_inputs(self, values: Mapping[str, int]) -> list[Sequence[Any]] | None:
        """None if the graph and the model disagree. The first sizes get two samples, so that kept state shows."""
        if (key := tuple(values.values())) not in self._inputs:
            code = self._traced.code
            specs = [spec.at(values) for spec in code.inputs]
            samples = self._eager.samples(specs, 1 if any(self._inputs.values()) else 2)
            agrees = self._is_random or all(self._agrees(code, *sample) for sample in samples)
            shapes = [spec.at(values).shape for spec in code.results]
            agrees &= all([each.shape for each in sample.outputs] == shapes for sample in samples)
            self._inputs[key] = [sample.inputs for sample in samples] if agrees else None
        return self._inputs[key]

    def _agrees(self, code: NetworkCode, inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
        device = self._model.device
        graph = self._graph_on(device)
        operands = [*(value.to(device) for value in self._traced.values), *inputs]
        try:
            with Careful():
                results = graph(*operands)
        except (IndexError, RuntimeError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            return False
        found_wrong_index = any(map(bool, results[len(code.results) :]))
        return not found_wrong_index and Reference(graph, operands, len(outputs), outputs).differing(results) is None
