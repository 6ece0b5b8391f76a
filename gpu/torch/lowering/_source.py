"""What the writers of Triton source share. Only numbers and this package's own words go into a source."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch

TYPES = {torch.float16: "tl.float16", torch.bfloat16: "tl.bfloat16", torch.float32: "tl.float32"}
"""The types of the products that have kernels here."""

_HEAD = "import triton.language as tl\nfrom triton.language.extra import libdevice\n\n\n"


class Machine(NamedTuple):
    """What kernels are made for."""

    target: int
    multiprocessors: int
    shared: int
    """The bytes of shared memory that a queue allows a block."""
    tf32_products: bool
    tf32_convolutions: bool
    """Whether PyTorch's settings let float32 operands be rounded to TensorFloat-32."""


@dataclass(frozen=True)
class Variant:
    """One way to run a call."""

    function: Any
    """Source that defines one function, or a function that Triton has wrapped."""
    grid: tuple[int, int, int]
    warps: int
    stages: int = 1
    constants: tuple[tuple[str, object], ...] = ()


@dataclass
class Call:
    """A kernel with its arguments, which are numbers and tensors on the meta device."""

    op: str
    arguments: Mapping[str, Any]
    written: set[str]
    variants: Sequence[Variant]
    """The likeliest first."""
    tries: int = 1
    """How many of the variants that fit are worth timing."""


class Fused(Protocol):
    """Some of a graph's ops, as one kernel of ours."""

    def call(self, tensors: Sequence[Any], machine: Machine) -> Call:
        """For the operands as they lie in memory, with the result last."""


def function(name: str, count: int, lines: Iterable[str]) -> str:
    """A kernel whose parameters are the pointers p0, p1 and so on."""
    body = "".join(f"    {line}\n" for line in lines)
    return f"{_HEAD}def {name}({', '.join(f'p{index}' for index in range(count))}):\n{body}"


def own_call(op: str, tensors: Sequence[Any], variants: Sequence[Variant], tries: int) -> Call:
    """A call of a `function` that writes its last parameter."""
    arguments = {f"p{index}": tensor for index, tensor in enumerate(tensors)}
    return Call(op, arguments, {f"p{len(tensors) - 1}"}, variants, tries)


def offset(index: str, sizes: Sequence[int], strides: Sequence[int]) -> list[str]:
    """The terms of an element's offset, from its `index` in row-major order. Neighbouring axes merge if they can."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if axes and stride == math.prod(axes[-1]):
            axes[-1] = (axes[-1][0] * size, axes[-1][1])
        elif size > 1:
            axes.append((size, stride))
    extents = [size for size, _ in reversed(axes)]
    return [
        f"{coordinate(index, extents, axis)} * {stride}" for axis, (_, stride) in enumerate(reversed(axes)) if stride
    ]


def coordinate(index: str, sizes: Sequence[int], axis: int) -> str:
    """The position along one axis of the element with that `index` in row-major order."""
    inner = math.prod(sizes[axis + 1 :])
    return f"({index}{f' // {inner}' * (inner > 1)}{f' % {sizes[axis]}' * (math.prod(sizes[:axis]) > 1)})"


def below(index: str, size: int, step: int) -> list[str]:
    """The condition that keeps an index inside `size`, if tiles of `step` overshoot it."""
    return [f"({index} < {size})"] if size % step else []


def load(pointer: int, terms: Sequence[str], conditions: Sequence[str]) -> str:
    """Elements that fail a condition are zero."""
    mask = f", mask={' & '.join(conditions)}, other=0" if conditions else ""
    return f"tl.load({_address(pointer, terms)}{mask})"


def store(pointer: int, terms: Sequence[str], conditions: Sequence[str], value: str) -> str:
    """Only the elements that meet every condition are written."""
    mask = f", mask={' & '.join(conditions)}" if conditions else ""
    return f"tl.store({_address(pointer, terms)}, {value}{mask})"


def dot(left: str, right: str, total: str, dtype: Any, tf32: bool) -> str:
    """`left @ right + total`, summed in float32."""
    if dtype != torch.float32:
        return f"tl.dot({left}, {right}, {total})"
    if not tf32:  # three products of high and low halves are as exact as float32, and a third of its time
        return f'tl.dot({left}, {right}, {total}, input_precision="tf32x3")'
    # Tensor cores drop the low bits, which would shrink every layer's result a little. cuBLAS and cuDNN round.
    rounded = 'tl.inline_asm_elementwise("cvt.rna.tf32.f32 $0, $1;", "=r,r", [{}], tl.float32, True, 1)'.format
    return f'tl.dot({rounded(left)}, {rounded(right)}, {total}, input_precision="tf32")'


def tile_size(size: int) -> int:
    """The least that holds `size` and that tensor cores take."""
    return max(16, 1 << (size - 1).bit_length())


def tiles(size: int, step: int) -> int:
    """How many steps cover a size."""
    return -(-size // step)


def _address(pointer: int, terms: Sequence[str]) -> str:
    return f"p{pointer} + ({' + '.join(terms) or 0})"
