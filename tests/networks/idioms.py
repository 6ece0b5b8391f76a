"""What models do with a picture's size. Each idiom takes and gives a tensor of (1, 4, height, width)."""

import math

import torch
from torch import nn
from torch.nn import functional as F

EXAMPLE = (48, 64)
"""Both are multiples of 16, so that much holds for them that does not for the other sizes."""
SIZES = [(17, 24), (32, 16), (21, 21), (26, 35)]


def _pad_work_crop(x):
    height, width = x.shape[2:]
    padded = F.pad(x, (0, -width % 8, 0, (8 - height % 8) % 8), "reflect")
    return F.interpolate(F.avg_pool2d(padded, 2), scale_factor=2)[..., :height, :width]


def _skip_connection(ceil_mode):
    def idiom(x):
        up = F.interpolate(F.max_pool2d(x, 2, ceil_mode=ceil_mode), scale_factor=2)
        rows, columns = x.shape[2] - up.shape[2], x.shape[3] - up.shape[3]
        return x + F.pad(up, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])

    return idiom


def _same_padding(x):
    rows, columns = (max(((size + 1) // 2 - 1) * 2 + 3 - size, 0) for size in x.shape[2:])
    return F.max_pool2d(F.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2]), 3, 2)


def _warp(x):
    rows, columns = (torch.linspace(-1, 1, size, device=x.device) for size in x.shape[2:])
    grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
    return F.grid_sample(x, grid + x[:, :2].movedim(1, -1) / 8, align_corners=True)


def _turn(x):
    matrix = torch.eye(2, 3, device=x.device) + x[0, :2, 0, :3] / 4
    return F.grid_sample(x, F.affine_grid(matrix[None], x.shape, align_corners=False), align_corners=False)


def _middle(x):
    top, left = (x.shape[2] - 16) // 2, (x.shape[3] - 16) // 2
    return x[..., top : top + 16, left : left + 16]


def _down_and_up(x):
    weight = torch.ones(4, 1, 3, 3, device=x.device).cumsum(2) / 8
    padding = [1 - size % 2 for size in x.shape[2:]]
    return x + F.conv_transpose2d(x[..., ::2, ::2], weight, None, 2, 1, padding, 4)


IDIOMS = {
    "pad to a multiple": _pad_work_crop,
    "skip connection that pads": _skip_connection(False),
    "skip connection that crops": _skip_connection(True),
    "same padding": _same_padding,
    "crop to a multiple": lambda x: x[..., : x.shape[2] // 4 * 4, : x.shape[3] // 4 * 4],
    "crop the middle": _middle,
    "crop a square": lambda x: x[..., : torch.sym_min(*x.shape[2:]), : torch.sym_min(*x.shape[2:])],
    "every fourth": lambda x: F.interpolate(x[..., ::4, ::4], x.shape[2:]),
    "halves": lambda x: torch.cat(x.chunk(2, 3)[::-1], 3),
    "resize to a number": lambda x: F.interpolate(x, (24, 64), mode="bilinear"),
    "resize and back": lambda x: F.interpolate(F.max_pool2d(x, 2), x.shape[2:], mode="bilinear"),
    "resize by a third": lambda x: F.interpolate(x, scale_factor=1 / 3),
    "resize and round": lambda x: F.interpolate(x, (round(x.shape[2] * 1.5), math.ceil(x.shape[3] / 3))),
    "round towards zero": lambda x: F.pad(x, (0, 0, 0, 40 + math.trunc((x.shape[2] - x.shape[3]) / 2))),
    "warp": _warp,
    "turn": _turn,
    "pool the whole": lambda x: x * F.avg_pool2d(x, x.shape[2:]) + F.max_pool2d(x, x.shape[2:]),
    "down and up": _down_and_up,
}
NOT_IN_ONNX = ("crop a square", "resize and round", "round towards zero", "pool the whole", "down and up")
"""PyTorch's TorchScript exporter cannot write these for more than one size."""


class Between(nn.Module):
    """An idiom between two convolutions."""

    def __init__(self, idiom):
        super().__init__()
        torch.manual_seed(0)
        self.idiom, self.first, self.last = idiom, nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 2, 1)
        self.eval()

    def forward(self, x):
        return self.last(self.idiom(self.first(x)))
