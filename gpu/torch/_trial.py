"""Judges whether results agree with eager PyTorch's to within rounding.

No fixed tolerance can tell: one rounding may be magnified by a cancellation, or tip an `argmax`. So the graph is run
again with a few roundings' worth of noise on every value, and an element agrees if that noise moves it about as far.
"""

from __future__ import annotations

import itertools
import operator
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only

from ._eager import Careful
from ._graphs import named, op_name
from ._settings import allows_tf32

aten = torch.ops.aten

_NOISE = {torch.bfloat16: 2.0**-6, torch.float16: 2.0**-9, torch.float32: 2.0**-16, torch.float64: 2.0**-40}
"""The largest relative change. The wide types get more than two roundings, to allow for the order of long sums."""
_NOISY_RUNS = 16
_CONVOLVING = ("conv", "gru", "lstm", "rnn")
_SAMPLING = (aten.grid_sampler, aten.grid_sampler_2d, aten.grid_sampler_3d)
_OVERWRITING = {
    aten.scatter: "src",
    aten.index_put: "values",
    aten._unsafe_index_put: "values",
    aten.index_copy: "source",
}
"""The ops in which any of several writes to one element may win, with the names of what they write."""


class Reference:
    """What a graph's first `count` outputs are on these operands, when PyTorch runs it op by op."""

    def __init__(self, graph: Any, operands: Sequence[Any], count: int, known: Any = None) -> None:
        """`known` are the outputs, if the model itself has given them."""
        self._graph, self.operands, self._count = graph, operands, count
        self._wanted = self._plain if known is None else known
        self._spread: list[Any] = [0] * count
        self._seeds = iter(range(_NOISY_RUNS))

    def differing(self, results: Sequence[Any]) -> int | None:
        """The number of the first result that is wrong, if one is."""
        for number, (result, wanted) in enumerate(zip(results[: self._count], self._wanted, strict=True)):
            if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
                return number
            error = _distance(result.to(wanted.device), wanted)
            while not (error <= _tolerance(wanted, self._spread[number])).all():
                if (seed := next(self._seeds, None)) is None:
                    return number
                with suppress(IndexError, RuntimeError):  # the noise has taken a value out of an op's domain
                    moved = (_distance(*pair) for pair in zip(self._run(seed), self._plain, strict=True))
                    self._spread = [
                        each.to(own.device).clamp(min=old)
                        for each, own, old in zip(moved, self._wanted, self._spread, strict=True)
                    ]
        return None

    def first_wrong_op(self, run: Callable[[Any, Sequence[Any]], Sequence[Any] | None]) -> str | None:
        """Bisects with graphs that stop early, so that ops stay fused. `run` builds and runs such a graph."""
        nodes = [node for node in self._graph.graph.nodes if node.op == "call_function"]
        nodes = [node for node in nodes if isinstance(node.meta.get("val"), torch.Tensor)]

        def is_wrong(last: int) -> bool:
            done = set(nodes[: last + 1])
            live = [node for node in nodes[: last + 1] if not done.issuperset(node.users)] or [nodes[last]]
            results = run(probed := _returning(self._graph, live), self.operands)
            return results is None or Reference(probed, self.operands, len(live)).differing(results) is not None

        if not nodes:
            return None
        node = nodes[bisect_left(range(len(nodes) - 1), True, key=is_wrong)]
        return op_name((node.args[0] if node.target is operator.getitem else node).target)

    @cached_property
    def _plain(self) -> Sequence[Any]:
        return self._run(None)

    def _run(self, seed: int | None) -> Sequence[Any]:
        # PyTorch's own ways to run attention disagree on a row that is masked throughout, so either's result passes.
        with Careful(), sdpa_kernel(SDPBackend.MATH) if seed == 0 else nullcontext():
            return _Run(self._graph, seed).run(*self.operands)[: self._count]  # type: ignore[no-any-return]


class _Run(torch.fx.Interpreter):  # type: ignore[misc]
    """Without a seed there is no noise. Seeds come in pairs with opposite noise, so that a near tie tips in one."""

    def __init__(self, module: Any, seed: int | None) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._seed, self._draws = seed, itertools.count()
        self._tf32_products, self._tf32_convolutions = allows_tf32()

    def run_node(self, node: Any) -> Any:
        result = super().run_node(node)
        if self._seed is None or node.op == "output" or node.target is operator.getitem:
            return result
        if getattr(node.target, "is_view", False) and not node.target._can_decompose():
            return result
        return tree_map_only(torch.Tensor, lambda x: self._shaken(x, self._tf32_products), result)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        op = getattr(target, "overloadpacket", None)
        if self._seed is None or op is None:
            return target(*args, **kwargs)
        if self._tf32_convolutions and any(word in op.__name__ for word in _CONVOLVING):
            args = tree_map_only(torch.Tensor, lambda x: self._shaken(x, True), args)
        result, given = target(*args, **kwargs), named(target, args, kwargs)
        if op in (aten.sort, aten.topk, aten.argsort) and self._seed % 2 and not given.get("stable"):
            return _in_stable_order(op, given)  # equal values may come in any order
        if op in _SAMPLING:  # where the grid is not finite, the CPU gives NaN and CUDA zero
            return torch.where(given["grid"].isfinite().all(-1)[:, None] | ~result.isnan(), result, 0)
        if "empty" in op.__name__ or (op in _OVERWRITING and _collides(target, given, _OVERWRITING[op])):
            return torch.full_like(result, torch.nan) if result.is_floating_point() else _far_from(result)
        return result

    def _shaken(self, x: Any, tf32: bool) -> Any:
        """A tensor of whole numbers is taken to be exact."""
        draw = next(self._draws)
        if x.is_complex():
            return torch.view_as_complex(self._shaken(torch.view_as_real(x.resolve_conj()).contiguous(), tf32))
        if x.dtype not in _NOISE or x.layout != torch.strided or torch.equal(x, x.round()):
            return x
        assert self._seed is not None
        size = _NOISE[torch.float16 if tf32 and x.dtype == torch.float32 else x.dtype] * (-1) ** self._seed
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        with torch.utils._python_dispatch._disable_current_modes():
            chance = torch.Generator(x.device).manual_seed(draw * _NOISY_RUNS + self._seed // 2)
            noise = torch.empty_like(wide).uniform_(-1, 1, generator=chance) * size
        return torch.where(x.isfinite(), wide + noise * (wide + wide.sign() * torch.finfo(x.dtype).tiny), wide).to(
            x.dtype
        )


def _in_stable_order(op: Any, given: dict[str, Any]) -> Any:
    x, dim = given["self"], given["dim"]
    ordered = x.sort(dim=dim, descending=given["largest" if op is aten.topk else "descending"], stable=True)
    if op is aten.topk and x.dim():
        return tuple(each.narrow(dim, 0, given["k"]) for each in ordered)
    return ordered[1] if op is aten.argsort else ordered


def _collides(op: Any, given: dict[str, Any], source: str) -> bool:
    """Whether some element is written twice. Each write carries its own number, and then one of those is lost."""
    if not isinstance(given.get(source), torch.Tensor) or given.get("accumulate") or given.get("reduce"):
        return False
    x = torch.zeros_like(given["self"], dtype=torch.int64)
    shape = aten.index(x, given["indices"]).shape if "indices" in given else given[source].shape
    shape = given["index"].shape if op.overloadpacket is aten.scatter else shape
    numbers = torch.arange(1, shape.numel() + 1, device=x.device).view(shape)
    return bool(op(*(given | {"self": x, source: numbers}).values()).count_nonzero() < shape.numel())


def _far_from(x: Any) -> Any:
    return ~x if not x.is_complex() else x * torch.nan


def _distance(x: Any, y: Any) -> Any:
    """Zero between equal infinities and between NaNs, and infinite from those to anything else."""
    if not (x.is_floating_point() or x.is_complex()):
        return torch.where(x == y, 0.0, torch.inf)
    if x.itemsize < 4:
        x, y = x.float(), y.float()
    return torch.where((x == y) | (x.isnan() & y.isnan()), 0, (x - y).abs().nan_to_num(torch.inf, torch.inf))


def _tolerance(wanted: Any, spread: Any) -> Any:
    """An element's own spread rests on few runs, so the tensor's typical spread is added to it."""
    tolerance = 2 * spread
    if isinstance(spread, torch.Tensor):
        tolerance = tolerance + 4 * spread.nan_to_num(0, 0).mean()
    if noise := _NOISE.get(wanted.dtype):
        size = wanted.abs().to(torch.promote_types(wanted.dtype, torch.float32)).nan_to_num(0, 0)
        least = max(torch.finfo(wanted.dtype).tiny * noise, torch.finfo(size.dtype).tiny)
        tolerance = tolerance + size * noise + least
    return tolerance


def _returning(module: Any, nodes: Sequence[Any]) -> Any:
    graph, copies = torch.fx.Graph(), dict[Any, Any]()
    graph.graph_copy(module.graph, copies)
    graph.output(tuple(copies[node] for node in nodes))
    probed = torch.fx.GraphModule(module, graph)
    graph.eliminate_dead_code()
    probed.recompile()
    return probed
