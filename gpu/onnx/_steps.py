"""A translated model: a list of calls of PyTorch, and the module that makes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._dtypes import DType, as_dtype
from .ops import Refusal, torch_type


@dataclass(eq=False)
class Value:
    """What a step gives or the model takes. It is a tensor, unless it is a `Sizes`."""

    example: Any
    """What it is for the example inputs. A tensor here is on the meta device, so it has no data."""
    inputs: frozenset[str] = frozenset()
    """The model's inputs whose values it depends on."""
    origin: tuple[str, Sequence[Any], dict[str, Any]] = field(default=("", (), {}), repr=False)
    """The op that gave it, with its operands and attributes."""
    fold: Callable[[], NDArray[Any]] | None = field(default=None, repr=False)
    """Gives its values for the examples, if only sizes and constants go into it."""


@dataclass(eq=False)
class Sizes(Value):
    """A small array that follows from the inputs' shapes. It holds Python numbers, or PyTorch's symbolic ones."""

    dtype: DType = np.dtype("i8")  # noqa: RUF009


class Step(NamedTuple):
    """One call. Each `Value` among its arguments stands for what it is in the present run."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    results: list[Value]


class Steps:
    """Collects the steps of a model. Each runs at once on the examples, so that its shapes and types are known."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.device = Value(torch.device("meta"))
        self.weights: dict[Value, Any] = {}
        self._made: dict[tuple[int, Any], tuple[Any, Value]] = {}

    def add(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> list[Value]:
        """A value for each thing that the call returns."""
        given = [each for each in (*arguments, *options.values()) if isinstance(each, Value)]
        inputs = frozenset().union(*(each.inputs for each in given))
        step = Step(function, arguments, options, [])
        step.results.extend(Value(each, inputs) for each in _call(step, {each: each.example for each in given}))
        self.steps.append(step)
        return step.results

    def add_sizes(self, dtype: DType, function: Callable[..., Any], /, *arguments: Any) -> Sizes:
        """As `add`, for a function that returns an array of sizes."""
        results = self.add(function, *arguments)
        results[0] = sizes = Sizes(results[0].example, dtype=dtype)
        return sizes

    def tensor(self, operand: Value | NDArray[Any], dtype: Any = None) -> Value:
        """Any operand as a tensor, of its own type or of `dtype`. A constant other than a scalar becomes a weight."""
        own = torch_type(dtype_of(operand))
        key = id(operand), dtype or own
        if key not in self._made:  # the operand is kept, so that its id stays its own
            self._made[key] = operand, self._convert(operand, own, dtype or own)
        return self._made[key][1]

    def _convert(self, operand: Value | NDArray[Any], own: Any, dtype: Any) -> Value:
        if isinstance(operand, Sizes):
            return self.add(_filled, operand, dtype, self.device)[0]
        if isinstance(operand, Value):
            return operand if own == dtype else self.add(torch.Tensor.to, operand, dtype)[0]
        data = torch.from_numpy(np.array(operand, order="C").view(f"i{operand.itemsize}")).view(own)
        converted = data.to(dtype)
        if own != dtype and dtype.is_floating_point and (converted.isinf() & data.isfinite()).any():
            raise Refusal(f"has a weight that is too large for {as_dtype(dtype)}", "pass dtype='bfloat16', or none")
        if not operand.ndim:
            return self.add(torch.scalar_tensor, converted.item(), dtype=dtype, device=self.device)[0]
        self.weights[weight := Value(converted.to("meta"))] = converted
        return weight


class Translated(torch.nn.Module):  # type: ignore[misc]
    """Runs the steps that the outputs depend on. The weights are its buffers."""

    def __init__(self, steps: Steps, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        super().__init__()
        needed, kept = set(outputs), []
        for step in reversed(steps.steps):
            if not step.results or needed.intersection(step.results):  # a step with no results checks the sizes
                read = {each for each in (*step.arguments, *step.options.values()) if isinstance(each, Value)}
                kept.append((step, read - needed))
                needed |= read
        names = {value: f"weight{number}" for number, value in enumerate(steps.weights) if value in needed}
        for value, name in names.items():
            self.register_buffer(name, steps.weights[value])
        device = steps.device

        def run(module: Any, tensors: Sequence[Any]) -> tuple[Any, ...]:
            values = {value: getattr(module, name) for value, name in names.items()}
            values |= zip(inputs, tensors, strict=True)
            values[device] = next((each.device for each in values.values()), torch.device("cpu"))
            for step, last_read in reversed(kept):
                values |= zip(step.results, _call(step, values), strict=True)
                for value in last_read:
                    del values[value]
            return tuple(values[each] for each in outputs)

        self._run = run
        self.eval()

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return self._run(self, tensors)


def dtype_of(operand: Value | NDArray[Any]) -> DType:
    """The type of its elements."""
    return operand.dtype if isinstance(operand, Sizes | np.ndarray) else as_dtype(operand.example.dtype)


def shape_of(operand: Value | NDArray[Any]) -> tuple[int, ...]:
    """Its shape, for the example inputs."""
    return tuple(operand.example.shape if isinstance(operand, Value) else operand.shape)


def _call(step: Step, values: dict[Value, Any]) -> Sequence[Any]:
    arguments = (values[each] if isinstance(each, Value) else each for each in step.arguments)
    options = {name: values[each] if isinstance(each, Value) else each for name, each in step.options.items()}
    result = step.function(*arguments, **options)
    return result if isinstance(result, tuple) else (result,)


def _filled(sizes: NDArray[Any], dtype: Any, device: Any) -> Any:
    parts = [torch.full((), each, dtype=dtype, device=device) for each in sizes.flat]
    return torch.stack(parts).reshape(sizes.shape) if parts else torch.zeros(sizes.shape, dtype=dtype, device=device)
