"""What the writers of Triton source share. Only numbers and this package's own words go into a source."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import sympy
import torch

from ...code._sizes import Expression, Size
from .._symbols import always, as_size, formula

TYPES = {torch.float16: "tl.float16", torch.bfloat16: "tl.bfloat16", torch.float32: "tl.float32"}
"""The types of the products that have kernels here."""

AMPERE = 80
"""The first target for whose tensor cores Triton writes code."""

_IMPORTS = "import triton.language as tl\nfrom triton.language.extra import libdevice\n"
_TRITON = "from triton import jit\n"
_SYMBOL = re.compile(r"\bsize_(s\d+)\b")


class Machine(NamedTuple):
    """What kernels are made for."""

    target: int
    multiprocessors: int
    shared: int
    """The bytes of shared memory that a queue allows a block."""
    tf32_products: bool
    tf32_convolutions: bool
    """Whether PyTorch's settings let float32 operands be rounded to TensorFloat-32."""
    deterministic: bool = False
    """Whether they ask for the same bits from every compile, which rules out choosing kernels by their times."""


@dataclass(frozen=True)
class Variant:
    """One way to run a call."""

    function: Any
    """Source that defines one function, or a function that Triton has wrapped."""
    grid: tuple[Any, Any, Any]
    """As `formula` gives sizes."""
    warps: int
    stages: int = 1
    constants: tuple[tuple[str, int], ...] = ()
    is_amperes: bool = False
    """Whether it is compiled for Ampere, and then rewritten for Turing."""
    registers: int | None = None
    """The most that a thread may have."""


@dataclass
class KernelCall:
    """A kernel with its arguments, which are tensors on the meta device, and sizes as `formula` gives them."""

    op: str
    arguments: Mapping[str, Any]
    written: set[str]
    variants: Sequence[Variant]
    """The likeliest first."""
    tries: int = 1
    """How many of the variants that fit are worth timing."""

    def storages(self) -> list[tuple[Any, bool]]:
        """That of each tensor, and whether the kernel writes to it."""
        tensors = ((name, value) for name, value in self.arguments.items() if isinstance(value, torch.Tensor))
        return [(tensor.untyped_storage(), name in self.written) for name, tensor in tensors]


class Fused(Protocol):
    """Some of a graph's ops, as one kernel of ours."""

    def call(self, tensors: Sequence[Any], machine: Machine) -> KernelCall:
        """For the operands as they lie in memory, with the results last."""


def function(name: str, count: int, lines: Iterable[str], numbers: Iterable[str] = (), head: str = _TRITON) -> str:
    """A kernel whose parameters are the pointers p0, p1 and so on, these numbers, and the symbols that it uses.

    `head` imports the `jit` that wraps it.
    """
    body = "".join(f"    {line}\n" for line in lines)
    symbols = [f"size_{symbol}" for symbol in sorted(set(_SYMBOL.findall(body)))]
    parameters = ", ".join([*(f"p{index}" for index in range(count)), *numbers, *symbols])
    return f"{_IMPORTS}{head}\n\n@jit\ndef {name}({parameters}):\n{body}"


def own_call(
    op: str,
    tensors: Sequence[Any],
    variants: Sequence[Variant],
    tries: int,
    numbers: Mapping[str, Any] | None = None,
    results: int = 1,
) -> KernelCall:
    """A call of a `function` whose last pointers are results. Each variant takes the arguments that it names."""
    arguments = {f"p{index}": tensor for index, tensor in enumerate(tensors)}
    arguments |= {name: formula(value) for name, value in (numbers or {}).items()}
    sizes = sympy.Tuple(*(formula(size) for tensor in tensors for size in (*tensor.shape, *tensor.stride())))
    arguments |= {f"size_{symbol}": symbol for symbol in sorted(sizes.free_symbols, key=str)}
    return KernelCall(op, arguments, {f"p{index}" for index in range(len(tensors))[-results:]}, variants, tries)


def text(size: Any) -> str:
    """A size in a kernel's source. Written out as a product, it shows Triton what it is a multiple of."""
    return _text(as_size(size))


def _text(size: Size) -> str:
    if not isinstance(size, Expression):
        return f"size_{size}" if isinstance(size, str) else str(size)
    first, *others = map(_text, size.operands)
    for other in others:
        if size.operation in ("min", "max"):
            first = f"tl.{size.operation}imum({first}, {other})"
        elif size.operation in ("//", "%"):  # Triton rounds towards zero
            rest = f"(({first} % {other} + {other}) % {other})"
            first = rest if size.operation == "%" else f"(({first} - {rest}) // {other})"
        else:
            first = f"({first} {size.operation} {other})"
    return first


def offset(index: str, sizes: Sequence[int], strides: Sequence[int]) -> list[str]:
    """The terms of an element's offset, from its `index` in row-major order. Neighbouring axes merge if they can."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if axes and always(stride == math.prod(axes[-1])):
            axes[-1] = (axes[-1][0] * size, axes[-1][1])
        elif several(size):
            axes.append((size, stride))
    extents, steps = [size for size, _ in reversed(axes)], [text(stride) for _, stride in reversed(axes)]
    return [f"{coordinate(index, extents, axis)} * {step}" for axis, step in enumerate(steps) if step != "0"]


def coordinate(index: str, sizes: Sequence[int], axis: int) -> str:
    """The position along one axis of the element with that `index` in row-major order."""
    inner, outer = math.prod(sizes[axis + 1 :]), math.prod(sizes[:axis])
    return f"({index}{f' // {text(inner)}' * several(inner)}{f' % {text(sizes[axis])}' * several(outer)})"


def several(size: Any) -> bool:
    """Whether a size may be more than one."""
    return not always(size <= 1)


def below(index: str, size: int, step: int | None) -> list[str]:
    """The condition that keeps an index inside `size`, unless tiles of a known `step` cannot overshoot it."""
    return [] if step and always(size % step == 0) else [f"({index} < {text(size)})"]


def load(pointer: int, terms: Sequence[str], conditions: Sequence[str]) -> str:
    """Elements that fail a condition are zero."""
    mask = f", mask={' & '.join(conditions)}, other=0" if conditions else ""
    return f"tl.load({_address(pointer, terms)}{mask})"


def store(pointer: int, terms: Sequence[str], conditions: Sequence[str], value: str) -> str:
    """Only the elements that meet every condition are written."""
    mask = f", mask={' & '.join(conditions)}" if conditions else ""
    return f"tl.store({_address(pointer, terms)}, {value}{mask})"


def dot(left: str, right: str, total: str, dtype: Any, tf32: bool, target: int) -> str:
    """`left @ right + total`, summed in float32."""
    if dtype != torch.float32:
        return f"tl.dot({left}, {right}, {total})"
    if target < AMPERE:  # which has no TensorFloat-32
        return f'tl.dot({left}, {right}, {total}, input_precision="ieee")'
    if not tf32:  # three products of high and low halves are as exact as float32, and a third of its time
        return f'tl.dot({left}, {right}, {total}, input_precision="tf32x3")'
    # Tensor cores drop the low bits, which would shrink every layer's result a little. cuBLAS and cuDNN round.
    rounded = 'tl.inline_asm_elementwise("cvt.rna.tf32.f32 $0, $1;", "=r,r", [{}], tl.float32, True, 1)'.format
    return f'tl.dot({rounded(left)}, {rounded(right)}, {total}, input_precision="tf32")'


def cleared(value: str, column: str, width: int, dtype: Any) -> str:
    """A tile as a product's input. Its padding is cleared, since zero times NaN is not zero."""
    value = f"tl.where({column} < {width}, {value}, 0.0)" if width < tile_size(width) else value
    return f"{value}.to({TYPES[dtype]})"


def tile_size(size: int) -> int:
    """The least that holds `size` and that tensor cores take."""
    return max(16, 1 << (size - 1).bit_length())


def tiles(size: int, step: int) -> int:
    """How many steps cover a size."""
    return (size + step - 1) // step


def _address(pointer: int, terms: Sequence[str]) -> str:
    return f"p{pointer} + ({' + '.join(terms) or 0})"
