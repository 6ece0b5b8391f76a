"""Holds a traced graph against the model, and whatever is built from the graph against the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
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

_NEAR = 130
"""How far from its example a size is moved in search of another that the network takes."""


class Trials:
    """Inputs that the model takes, at several sizes, with what PyTorch makes of them on `device`.

    Raises:
        CompileError: From any member, if the graph does not compute what the model does.
    """

    def __init__(self, model: Model, traced: Traced, device: Any) -> None:
        self._model, self._traced, self._device = model, traced, device
        self._eager, self._is_random = Eager(model), traced.is_random
        self._inputs: dict[tuple[int, ...], list[Sequence[Any]] | None] = {}
        self._references: dict[int, Reference] = {}
        self._graph_on = cache(traced.graph)

    @cached_property
    def sizes(self) -> Sizes:
        """Those of the trace, less a size of 1 where the model treats that specially, which tracing does not notice."""
        sizes = self._traced.code.sizes
        self.inputs(sizes.example)
        named = []
        for each in sizes.named:
            values = sizes.example | {each.name: 1}
            is_special = each.example > 1 and sizes.takes(values) and not self._agreed_inputs(values)
            named.append(each._replace(least=2) if is_special else each)
        sizes = sizes._replace(named=tuple(named))
        for values in trial_sizes(sizes):
            self.inputs(values)
        return sizes

    @property
    def obstacle(self) -> Obstacle | None:
        """Why nothing can be checked, if that is so."""
        if self.inputs(self.sizes.example):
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

    def _agreed_inputs(self, values: Mapping[str, int]) -> list[Sequence[Any]] | None:
        """None if the graph and the model disagree."""
        if (key := tuple(values.values())) not in self._inputs:
            code = self._traced.code
            specs = [spec.at(values) for spec in code.inputs]
            samples = self._eager.samples(specs, 2 if values == code.sizes.example else 1)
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


def trial_sizes(sizes: Sizes) -> list[dict[str, int]]:
    """The examples' sizes, some near those, and the smallest. Each appears once, and the smallest come last."""
    example = sizes.example

    def first(start: dict[str, int], changes: Iterator[dict[str, int]]) -> dict[str, int]:
        return next((start | each for each in changes if sizes.takes(start | each)), start)

    # Sizes that must keep a relation can only move together, so that is tried before each moves by itself.
    near = first(example, ({name: value + step for name, value in example.items()} for step in range(1, _NEAR)))
    smallest = first(example, (dict.fromkeys(example, value) for value in range(1, min([_NEAR, *example.values()]))))
    for index, name in enumerate(example):
        if index or near == example:
            steps = (sign * step for step in range(2 * index or 1, _NEAR) for sign in (1, -1))
            near = first(near, ({name: near[name] + step} for step in steps))
        smallest = first(smallest, ({name: value} for value in range(1, min(smallest[name], _NEAR))))
    found = {tuple(each.values()): each for each in (example, near)}
    found.pop(tuple(smallest.values()), None)
    return [*found.values(), smallest]
