"""Inductor's kernels for the ops between ours. This file holds all that the lowering knows of Inductor."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table, triton_kernel_wrapper_mutation
from torch._inductor import lowering
from torch._inductor.choices import InductorChoices
from torch._inductor.sizevars import SizeVarAllocator
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .._graphs import SizeArithmetic, op_name
from .._settings import exact_options
from .._symbols import formula, hint
from ._source import KernelCall, Machine, Variant, tiles

LAUNCH = triton_kernel_wrapper_mutation
"""The op that launches one of its kernels."""

_OPTIONS = {
    # Give back a graph of allocations, views and launches, in place of Python that would run them.
    "fx_wrapper": True,
    "size_asserts": False,
    "alignment_asserts": False,
    "scalar_asserts": False,
    "nan_asserts": False,
    "assert_indirect_indexing": False,
    # Layouts, memory and tuning are settled here.
    "assume_32bit_indexing": True,
    "allow_buffer_reuse": False,
    "inplace_buffers": False,  # it would let one thread overwrite a scalar that the block's others have yet to read
    "comprehensive_padding": False,
    "layout_optimization": False,
    "max_autotune": False,
    "max_autotune_pointwise": False,
    "coordinate_descent_tuning": False,
    "triton.autotune_at_compile_time": False,
    "triton.autotune_pointwise": False,
    "realize_opcount_threshold": 100,  # or interpolation would store its halves, in float32
    # Its patterns are for products and attention, and take seconds to set up.
    "pattern_matcher": False,
    # What a queue cannot launch, or what would keep weights from being updated.
    "triton.cooperative_reductions": False,
    "triton.multi_kernel": 0,
    "combo_kernels": False,
    "freezing": False,
    "joint_graph_constant_folding": False,
}
_WORTH_TUNING = 1 << 19
_FOR_ONE_BLOCK = 2048
_FEW_BLOCKS = 16
"""A transposing kernel with fewer is cut into smaller ones."""
_SHORT, _TOGETHER = 128, 8
"""A block that takes several short reductions together loads whole lines, whichever axis is contiguous."""
_SCANS = {"aten.cumsum", "aten.cumprod", "aten.logcumsumexp", "aten.cummax", "aten.cummin"}


class _Spread(InductorChoices):  # type: ignore[misc]
    """Keeps elementwise work out of a long reduction to one value, which has a single block."""

    @staticmethod
    def can_fuse(scheduler: Any, one: Any, other: Any, score: Any) -> bool:
        (kept, reduced), (elements, _) = one.group[1], other.group[1]
        if kept == 1 and elements != 1 and reduced.is_number and reduced > _FOR_ONE_BLOCK:
            return False
        return bool(InductorChoices.can_fuse(scheduler, one, other, score))


class _Unsplit(_Spread):
    """A scan that is split over blocks needs a cleared workspace, which Inductor cannot put into a graph."""

    @staticmethod
    def reduction_split_factor(*_: object, **__: object) -> int:
        return 1


def _simplified(sizes: Any, index: Any, ranges: Any, simplify: Any = SizeVarAllocator._simplify_with_ranges) -> Any:
    """Inductor fails an assertion on some clamped indices into axes that change. Those are right as they are."""
    try:
        return simplify(sizes, index, ranges)
    except AssertionError:
        return index


def _pooled(
    size: Any, axis: int, kernel: Any, stride: Any, padding: Any, ceil_mode: bool, *, dilation: Any = None,
    pooled: Any = lowering.pooling_size,
) -> tuple[Any, bool]:  # fmt: skip
    """Where `ceil_mode` adds no window to the examples, Inductor 2.11 would ask the same of every size."""
    if not ceil_mode or sympy.sympify(size).is_number:
        return pooled(size, axis, kernel, stride, padding, ceil_mode, dilation=dilation)  # type: ignore[no-any-return]
    count, _ = pooled(size + stride[axis] - 1, axis, kernel, stride, padding, False, dilation=dilation)
    starts_outside = V.graph.sizevars.guard_or_false(sympy.Ge((count - 1) * stride[axis], size + padding[axis]))
    return count - 1 if starts_outside else count, True


def generate(module: Any, operands: Sequence[Any], device: Any) -> Any:
    """The graph that Inductor makes of `module`, for operands that lie in memory as these meta tensors do."""
    for node in module.graph.nodes:
        node.meta.pop("val", None)  # those are of another device and layout
    module.recompile()
    symbolic = [size for x in operands for size in x.shape if isinstance(size, torch.SymInt)]
    with torch._subclasses.FakeTensorMode(shape_env=symbolic[0].node.shape_env if symbolic else ShapeEnv()):
        fakes = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device) for x in operands]
    options = {name: value for name, value in _OPTIONS.items() if name in torch._inductor.config._config}
    scans = any(op_name(node.target) in _SCANS for node in module.graph.nodes)
    with (
        patch("torch._inductor.codegen.wrapper_fxir.OptimizedPythonReferenceAnalysis", SizeArithmetic, create=True),
        patch.object(SizeVarAllocator, "_simplify_with_ranges", _simplified),
        patch.object(lowering, "pooling_size", _pooled),
        V.set_choices_handler(_Unsplit() if scans else _Spread()),
    ):
        return torch._inductor.aot_compile(module, tuple(fakes), options=options | exact_options()).graph


def call(launch: Mapping[str, Any], machine: Machine) -> KernelCall:
    """From the keywords of a `LAUNCH`."""
    function = kernel_side_table.get_kernel(launch["kernel_idx"])
    given = launch["kwargs"] | kernel_side_table.get_constant_args(launch["constant_args_idx"])
    blocks = {each.name: given[each.name] for each in function.params if each.is_constexpr}
    arguments = {each.name: given[each.name] for each in function.params if not each.is_constexpr}
    tensors = [name for name, value in arguments.items() if isinstance(value, torch.Tensor)]
    (grid,) = launch["grid"]
    kept, reduced = hint(arguments.get("xnumel", 1)), hint(arguments.get("r0_numel", 1))

    def variant(blocks: dict[str, int], grid: Sequence[int]) -> Variant:
        elements = math.prod(blocks.values()) * (1 if "R0_BLOCK" in blocks else 1 << (reduced - 1).bit_length())
        x, y, z = map(formula, grid)
        warps = 8 if elements > 1024 else min(max(elements // 64, 1), 4)
        return Variant(function, (x, y, z), warps, 1, tuple(blocks.items()))

    variants = [variant(blocks, grid)]
    if "XBLOCK" in blocks and "YBLOCK" not in blocks and [*map(hint, grid)] == [tiles(kept, blocks["XBLOCK"]), 1, 1]:
        for other in _other_blocks(blocks, kept, reduced):
            variants.append(variant(other, (tiles(arguments["xnumel"], other["XBLOCK"]), 1, 1)))
        if 1 < reduced <= _SHORT and kept * reduced >= _WORTH_TUNING:
            variants.sort(key=lambda each: dict(each.constants)["XBLOCK"] < _TOGETHER)
    elif blocks.keys() == {"XBLOCK", "YBLOCK"} and hint(math.prod(grid)) < _FEW_BLOCKS:
        down = min(max(256 // blocks["XBLOCK"], 1), blocks["YBLOCK"])
        if isinstance(rows := arguments["ynumel"], int) and tuple(grid[1:]) == (tiles(rows, blocks["YBLOCK"]), 1):
            variants.insert(0, variant(blocks | {"YBLOCK": down}, (grid[0], tiles(rows, down), 1)))
    # The name lists the ops that went into the kernel, and some of their neighbours.
    op = "_".join(word for word in function.__name__.split("_")[3:-1] if word not in ("", "kernel")) or "copy"
    tries = 3 if kept * reduced >= _WORTH_TUNING else 1
    arguments = {name: formula(each) if isinstance(each, torch.SymInt) else each for name, each in arguments.items()}
    return KernelCall(op, arguments, {name for name in tensors if not name.startswith("in_ptr")}, variants, tries)


def _other_blocks(blocks: dict[str, int], kept: int, reduced: int) -> list[dict[str, int]]:
    """A reduction is fastest with its threads along whichever axis is contiguous, which only its source tells."""
    most = 1 << (kept - 1).bit_length()
    whole = 1 << (reduced - 1).bit_length()
    if blocks.keys() == {"XBLOCK", "R0_BLOCK"}:
        return [{"XBLOCK": min(x, most), "R0_BLOCK": min(2048 // x, whole)} for x in (1, 64, 8)]
    if blocks.keys() == {"XBLOCK"} and reduced > 1:
        return [{"XBLOCK": min(max(elements // whole, 1), most)} for elements in (1024, 4096, 1)]
    # A kernel that gathers, or that has many operands, may do better with fewer elements for each thread.
    return [{"XBLOCK": 128}, {"XBLOCK": 512}] if blocks.keys() == {"XBLOCK"} and kept >= _WORTH_TUNING else []
