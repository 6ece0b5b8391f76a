"""Runs the user's model as it is, on made-up inputs, to learn what a network of it must compute."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .._dtypes import as_dtype
from .._errors import ArgumentError, Error
from .._host import as_host_array
from ..interop.memory._buffer import Buffer
from ..networks._shapes import Spec
from ._graphs import draws, named, written_by
from ._model import Model, spec_of, torch_dtype

_ASSERTING = ("assert", "binary_cross_entropy", "masked_scatter", "multinomial")
"""Parts of the names of the ops whose CUDA kernels assert on floats or booleans."""
_DIVIDING = ("div", "fmod", "remainder")


class Sample(NamedTuple):
    """Inputs that the model takes, and what it makes of them. Both are on the model's device."""

    inputs: Sequence[Any]
    outputs: Sequence[Any]


class Eager:
    """One copy of the model runs all samples in turn, so that state which it keeps shows in the later ones."""

    def __init__(self, model: Model) -> None:
        self._model, self._function = model, model.function({})
        self._chance = torch.Generator().manual_seed(0)
        self._own: WeakSet[Any] = WeakSet()
        self.refusal: Exception | None = None
        """Why the model last refused some inputs."""

    def samples(self, specs: Sequence[Spec], count: int) -> list[Sample]:
        """Up to `count` samples of these shapes. Inputs that the model refuses are passed over."""
        found: list[Sample] = []
        for inputs in self._candidates(specs):
            try:
                inputs = [as_tensor(each).to(self._model.device) for each in inputs]
                # A function mode turns off the shortcuts of nn.Transformer, which leave padded positions undefined.
                with Careful(self._model, self._own), torch.overrides.BaseTorchFunctionMode():
                    outputs = [each.detach().clone() for each in self._function(*[x.clone() for x in inputs])]
                found.append(Sample(inputs, outputs))
            except (Error, torch.OutOfMemoryError):
                raise
            except Exception as error:
                self.refusal = error
            if len(found) == count:
                break
        return found

    def _candidates(self, specs: Sequence[Spec]) -> Iterator[list[Any]]:
        """The examples come late, since they may be uninitialised, or constant and so blind to most faults."""
        yield [self._made_up(spec, False, 2) for spec in specs]
        yield [self._made_up(spec, True, None) for spec in specs]
        yield [self._made_up(spec, True, 1) for spec in specs]
        if tuple(specs) == self._model.inputs:
            yield self._model.leaves
        for value in (1, 0):
            yield [torch.full(spec.shape, value, dtype=torch_dtype(spec), device="cpu") for spec in specs]

    def _made_up(self, spec: Spec, signed: bool, below: int | None) -> Any:
        """Floats are normal if `signed`, and else in [0, 1). Integers are `below` a bound, or else a permutation."""
        dtype, draw = torch_dtype(spec), torch.randn if signed else torch.rand
        if dtype.is_floating_point or dtype.is_complex:
            wide = torch.complex64 if dtype.is_complex else torch.float32
            return draw(spec.shape, generator=self._chance, dtype=wide, device="cpu").to(dtype)
        if below or dtype == torch.bool:
            return torch.randint(below or 2, spec.shape, generator=self._chance, device="cpu").to(dtype)
        return torch.randperm(math.prod(spec.shape), generator=self._chance, device="cpu").view(spec.shape).to(dtype)


class Careful(TorchDispatchMode):  # type: ignore[misc]
    """Makes a trial run harmless, on this thread alone.

    An op that would fail an assertion on the GPU raises instead. Random numbers are the same in every such run, and the
    user's generators are put back. With `own`, the storages made so far, a write to any other is refused.
    """

    supports_higher_order_operators = True

    def __init__(self, model: Model | None = None, own: Any = None) -> None:
        super().__init__()
        self._model, self._own = model, own
        self._states: dict[Any, Any] = {}

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        for generator, state in self._states.items():
            generator.set_state(state)

    def __torch_dispatch__(self, op: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not hasattr(op, "_schema"):
            return self._note(op(*args, **kwargs), ())
        given = named(op, args, kwargs)
        tensors = [each for each in tree_leaves(given) if isinstance(each, torch.Tensor)]
        if draws(op, args, kwargs):
            for generator in {torch.default_generator, *torch.cuda.default_generators} - self._states.keys():
                self._states[generator] = generator.get_state()
                generator.manual_seed(0)
        if self._model is not None:
            self._refuse_writes(self._model, op, given)
        if (pivots := given.get("pivots")) is not None and not pivots.abs().clamp(1, pivots.shape[-1]).equal(
            pivots.abs()
        ):
            raise IndexError("a pivot is out of range")  # which LAPACK would follow out of its matrix
        if any(each.is_cuda for each in tensors) and _may_assert(op, tensors):
            host_args, host_kwargs = tree_map_only(torch.Tensor, lambda x: x.to("cpu", copy=True), (args, kwargs))
            with suppress(NotImplementedError):  # the CPU lacks the op, or this type for it
                op(*host_args, **host_kwargs)
        return self._note(op(*args, **kwargs), () if op is torch.ops.aten.lift_fresh.default else tensors)

    def _note(self, result: Any, operands: Sequence[Any]) -> Any:
        if self._own is not None:
            self._own |= _storages(tree_leaves(result)) - _storages(operands)
        return result

    def _refuse_writes(self, model: Model, op: Any, given: dict[str, Any]) -> None:
        for storage in _storages(tree_leaves(written_by(op, given))):
            if storage not in self._own:
                held = (name for name, tensor in model.held.tensors.items() if storage in _storages([tensor]))
                raise stateful(model.name, next(held, "a tensor that it did not make"))


def _may_assert(op: Any, tensors: Sequence[Any]) -> bool:
    """Whether some values could fail an assertion in a CUDA kernel, which would end the process's CUDA context."""
    if op.__name__.startswith(_DIVIDING):
        return not any(each.is_floating_point() for each in tensors)
    may_index = torch.Tag.pointwise not in op.tags and not op.is_view and op is not torch.ops.aten._to_copy.default
    has_indices = any(each.dtype in (torch.int32, torch.int64) for each in tensors)
    return (may_index and has_indices) or any(part in op.__name__ for part in _ASSERTING)


def _storages(values: Sequence[Any]) -> set[Any]:
    return {x.untyped_storage() for x in values if isinstance(x, torch.Tensor) and x.layout == torch.strided}


def stateful(name: str, what: str) -> ArgumentError:
    """The error for a model that changes `what` of its own."""
    return ArgumentError(
        f"{name} changes {what} as it runs, and a network keeps no state: take the state as an input, and return the "
        "new one"
    )


def as_tensor(data: Any) -> Any:
    """A contiguous tensor with the values of a tensor, a buffer or an array."""
    if isinstance(data, torch.Tensor):
        return data.detach().contiguous()
    array = np.array(data.numpy() if isinstance(data, Buffer) else data, as_dtype(data.dtype), order="C")
    tensor = torch.empty(array.shape, dtype=torch_dtype(spec_of(array)), device="cpu")
    as_host_array(tensor)[...] = array
    return tensor
