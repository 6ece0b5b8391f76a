"""Functions that PyTorch can trace only for one size, written with ops that take any."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from ._coincidences import varies
from ._symbols import always


class AnySize(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A call is left as it is unless one of its arguments is a size that changes."""

    def __torch_function__(self, function: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, result = kwargs or {}, NotImplemented
        if function in _OTHER_FORMS and any(map(_changes, tree_leaves((args, kwargs)))):
            result = _OTHER_FORMS[function](*args, **kwargs)
        return function(*args, **kwargs) if result is NotImplemented else result


def _changes(argument: Any) -> bool:
    parts = argument if isinstance(argument, torch.Size) else [argument]
    return any(isinstance(each, torch.SymInt | torch.SymFloat) for each in parts)


def _larger(a: Any, b: Any) -> Any:
    """For "same" padding, `max(padding, 0)` changes nothing, but would double a size's formula with each layer."""
    is_padding = isinstance(a, torch.SymInt) and a.node.has_hint() and isinstance(b, int) and b == 0
    if not is_padding or varies(a >= 0):
        return NotImplemented
    return a if a >= 0 else b  # which makes the sign a condition


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, device: Any = None, **more: Any) -> Any:
    """Each half counts from its own end, as in PyTorch's kernels."""
    dtype = dtype or torch.get_default_dtype()
    if not dtype.is_floating_point or more.get("out") is not None or torch.is_tensor(start) or torch.is_tensor(end):
        return NotImplemented
    at = torch.arange(steps, dtype=torch.promote_types(dtype, torch.float32), device=device)
    start, end, last = (at.new_full((), each) for each in (start, end, steps - 1))
    step = (end - start) / last.clamp(min=1)
    return torch.where((2 * at < last) | (at == 0), start + step * at, end - step * (last - at)).to(dtype)


def _affine_grid(theta: Any, size: Sequence[Any], align_corners: bool | None = None) -> Any:
    def places(count: Any) -> Any:
        at = torch.arange(count, dtype=torch.promote_types(theta.dtype, torch.float32), device=theta.device)
        last = at.new_full((), count - 1)
        return ((2 * at - last) / (last.clamp(min=1) if align_corners else last + 1)).to(theta.dtype)

    axes = torch.meshgrid(*map(places, size[2:]), indexing="ij")[::-1]
    columns = theta[(slice(None), *[None] * len(axes))].unbind(-1)
    return sum((place[..., None] * column for place, column in zip(axes, columns, strict=False)), columns[-1])


def _whole_pool(
    reduce: Callable[..., Any], axes: int, input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0,
    *more: Any, **options: Any,
) -> Any:  # fmt: skip
    """A window as large as the picture. With any other option, it is left to PyTorch."""
    window = [*kernel_size] if isinstance(kernel_size, Sequence) else [kernel_size]
    is_whole = all(always(a == b) for a, b in zip(window * axes, input.shape[-axes:], strict=False))
    is_plain = not more and all(options.get(name, usual) == usual for name, usual in _PLAIN_POOL.items())
    if not is_whole or not is_plain or not all(always(each == 0) for each in tree_leaves(padding)):
        return NotImplemented
    return reduce(input, [*range(-axes, 0)], keepdim=True)


def _transposed(
    function: Callable[..., Any], input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0,
    output_padding: Any = 0, groups: int = 1, dilation: Any = 1,
) -> Any:  # fmt: skip
    """With `output_size=`, the padding changes. So this adds the most that there can be, and crops."""
    axes = weight.dim() - 2
    strides, dilations, added = ((tree_leaves(each) * axes)[:axes] for each in (stride, dilation, output_padding))
    most = [max(pair) - 1 for pair in zip(strides, dilations, strict=True)]
    y = function(input, weight, bias, stride, padding, most, groups, dilation)
    for axis in range(-axes, 0):
        y = y.narrow(axis, 0, y.shape[axis] - most[axis] + added[axis])
    return y


_PLAIN_POOL = {"dilation": 1, "divisor_override": None, "return_indices": False}
_TRANSPOSED = (functional.conv_transpose1d, functional.conv_transpose2d, functional.conv_transpose3d)
_OTHER_FORMS: dict[Any, Callable[..., Any]] = {
    torch.sym_max: _larger,
    torch.linspace: _linspace,
    functional.affine_grid: _affine_grid,
    **{each: partial(_transposed, each) for each in _TRANSPOSED},
    **{getattr(functional, f"avg_pool{axes}d"): partial(_whole_pool, torch.mean, axes) for axes in (1, 2, 3)},
    **{getattr(functional, f"max_pool{axes}d"): partial(_whole_pool, torch.amax, axes) for axes in (1, 2, 3)},
}
