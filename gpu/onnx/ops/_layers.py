"""Matrix products, attention and normalisations."""

from __future__ import annotations

import math

import torch
from torch.nn import functional

from ._table import Refusal, Tensor, op, widened

op("Einsum")(lambda *all, equation: torch.einsum(equation, *all))
op("Det")(lambda x: torch.linalg.det(x))


@op("MatMul")
def product(a: Tensor, b: Tensor) -> Tensor:
    """As a linear layer, the product shares a kernel with the bias and activation that follow it."""
    return functional.linear(a, b.T) if b.dim() == 2 and a.dim() >= 2 else a @ b


@op("Gemm")
def gemm(a: Tensor, b: Tensor, c: Tensor = None, *, alpha: float, beta: float, transA: int, transB: int) -> Tensor:
    is_bias = c is not None and alpha == beta == 1 and c.shape == (b.shape[1 - transB],)
    y = functional.linear(a.mT if transA and a.dim() > 1 else a, b if transB else b.T, c if is_bias else None)
    y = y if alpha == 1 else y * alpha
    return (y if is_bias or c is None or beta == 0 else y + (c if beta == 1 else c * beta)).to(a.dtype)


@op("scaled attention")
def attention(query: Tensor, transposed_key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    mask = mask if mask is None else mask.expand(*query.shape[:-1], value.shape[-2])
    return functional.scaled_dot_product_attention(query, transposed_key.mT, value, mask, scale=scale)


@op("Softmax")
def softmax(x: Tensor, axis: int, version: int) -> Tensor:
    return x.flatten(axis).softmax(-1).reshape(x.shape) if version < 13 else x.softmax(axis)


@op("LogSoftmax")
def log_softmax(x: Tensor, axis: int, version: int) -> Tensor:
    """The largest element's own 1 is kept out of the sum, which would otherwise round a tiny loss to zero."""
    rows, axis = (x.flatten(axis), -1) if version < 13 else (x, axis)
    if not x.numel():
        return x
    shifted = widened(rows) - rows.amax(axis, keepdim=True)
    others = torch.where(shifted == 0, 0, shifted.exp()).sum(axis, keepdim=True)
    ties = (shifted == 0).sum(axis, keepdim=True) - 1
    return (shifted - (others + ties).log1p()).to(x.dtype).reshape(x.shape)


@op("BatchNormalization")
def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float, momentum: float,
    training_mode: int = 0,
) -> Tensor:  # fmt: skip
    if training_mode:
        raise Refusal("is in training mode, and a network only infers", "export the model in eval mode")
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


@op("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return group_norm(x, scale, bias, epsilon, x.shape[1])


@op("GroupNormalization")
def group_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float, num_groups: int, stash_type: int = 1) -> Tensor:
    """Opset 18 has a scale and a bias for each group, and later ones for each channel."""
    scale, bias = (each[:, None].expand(-1, x.shape[1] // each.shape[0]).flatten() for each in (scale, bias))
    return torch.group_norm(x, num_groups, scale, bias, epsilon)


@op("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Tensor, ...]:
    wide = widened(x)
    y, mean, inverse_deviation = torch.native_layer_norm(wide, x.shape[axis:], None, None, epsilon)
    y = y * scale if bias is None else y * scale + bias
    return y.to(x.dtype), mean.float(), inverse_deviation.float()


@op("LpNormalization")
def normalize(x: Tensor, axis: int, p: int) -> Tensor:
    norm = torch.linalg.vector_norm(x, p, axis, keepdim=True)
    return torch.where(norm == 0, 0, x / norm)


@op("LRN")
def local_response_norm(x: Tensor, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    widths = [0, 0] * (x.dim() - 2) + [(size - 1) // 2, math.ceil((size - 1) / 2)]
    squares = functional.pad(widened(x).square(), widths)
    total = sum(squares.narrow(1, start, x.shape[1]) for start in range(size))
    return (x / (bias + alpha / size * total) ** beta).to(x.dtype)
