"""The gradients of products and convolutions, as products that fill a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from ._source import tiles

aten = torch.ops.aten

_LONG = 1024
_BLOCKS = 256
"""How many a split product should have."""
_SHORTEST_PART = 128


def _split(left: Any, right: Any) -> Any:
    """A weight's gradient has few elements, each a sum over the whole batch. So each part of it gets a block."""
    (rows, depth), columns = left.shape, right.shape[1]
    if not all(isinstance(each, int) for each in (rows, depth, columns)) or not rows * columns:
        return NotImplemented
    wanted = _BLOCKS // (tiles(rows, 64) * tiles(columns, 64))
    if depth < max(_LONG, 4 * rows, 4 * columns) or wanted < 4:
        return NotImplemented
    part = max(1 << (tiles(depth, wanted) - 1).bit_length(), _SHORTEST_PART)
    whole = depth - depth % part
    parts = torch.bmm(left[:, :whole].unflatten(1, (-1, part)).transpose(0, 1), right[:whole].unflatten(0, (-1, part)))
    total = parts.sum(0, dtype=torch.promote_types(left.dtype, torch.float32))
    if whole < depth:
        total = total + torch.bmm(left[None, :, whole:], right[None, whole:])[0]
    return total.to(left.dtype)


def _convolution_backward(
    change: Any, x: Any, weight: Any, _: object, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int],
    transposed: bool, __: object, groups: int, wanted: Sequence[bool],
) -> tuple[Any, Any, Any]:  # fmt: skip
    """A transposed convolution is an ordinary one with its two sides exchanged."""
    taps, axes = weight.shape[2:], weight.dim() - 2
    stride, padding, dilation = ((list(each) * axes)[:axes] for each in (stride, padding, dilation))
    wide, narrow = (change, x) if transposed else (x, change)
    spans = [step * (count - 1) + 1 for step, count in zip(dilation, taps, strict=True)]
    to_input = to_weight = to_bias = None
    reached = ((narrow.shape[2 + i] - 1) * stride[i] + spans[i] - 2 * padding[i] for i in range(axes))
    left_over = [size - each for size, each in zip(wide.shape[2:], reached, strict=True)]
    if wanted[0]:
        added = [0] * axes if transposed else left_over
        to_input = aten.convolution(change, weight, None, stride, padding, dilation, not transposed, added, groups)
        to_input = to_input[(..., *map(slice, x.shape[2:]))]
    if wanted[1]:
        if max(stride) == 1 and not any(left_over) and narrow.shape[1] < wide.shape[1]:
            # The windows are stored, so take those of the side with fewer channels, whose filter is the mirror image.
            mirrored = [span - 1 - pad for span, pad in zip(spans, padding, strict=True)]
            sums = _to_filter(narrow, wide, spans, stride, mirrored, dilation, groups).flip([*range(2, 2 + axes)])
            to_weight = sums.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).contiguous()
        else:
            to_weight = _to_filter(wide, narrow, spans, stride, padding, dilation, groups).contiguous()
    if wanted[2]:
        to_bias = change.sum([0, *range(2, change.dim())])
    return to_input, to_weight, to_bias


def _to_filter(
    wide: Any, narrow: Any, spans: Sequence[int], stride: Sequence[int], padding: Sequence[int],
    dilation: Sequence[int], groups: int,
) -> Any:  # fmt: skip
    """The gradient of a filter that leads from `wide` to `narrow`, as a product with the windows of `wide`."""
    windows = aten.constant_pad_nd(wide, [each for pad in reversed(padding) for each in (pad, pad)])
    for axis in range(len(spans)):
        windows = windows.unfold(2 + axis, spans[axis], stride[axis])[..., :: dilation[axis]]
        windows = windows.narrow(2 + axis, 0, narrow.shape[2 + axis])
    # A row for each pixel of the batch, in which the channels are innermost.
    pixels, taps = narrow.shape[0] * math.prod(narrow.shape[2:]), windows.shape[wide.dim() :]
    windows = windows.unflatten(1, (groups, -1)).movedim(2, -1).movedim(1, 0).reshape(groups, pixels, -1)
    narrow = narrow.unflatten(1, (groups, -1)).movedim(2, -1).movedim(1, 0).reshape(groups, pixels, -1)
    sums = narrow[0].T @ windows[0] if groups == 1 else narrow.mT @ windows
    return sums.reshape(-1, *taps, wide.shape[1] // groups).movedim(-1, 1)


DECOMPOSITIONS = {aten.mm.default: _split, aten.convolution_backward.default: _convolution_backward}
