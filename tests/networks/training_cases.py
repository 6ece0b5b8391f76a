"""Models to train, each with its loss and a batch."""

import torch
from torch import nn
from torch.nn import functional as F

from tests.networks import models


class HashGrid(nn.Module):
    def __init__(self, levels=4, size=256):
        super().__init__()
        self.table, self.size = nn.Parameter(torch.rand(levels * size, 2) * 1e-2), size
        self.head = models.mlp(2 * levels, 32, 3)

    def forward(self, points):
        level = torch.arange(len(self.table) // self.size, device=points.device)
        scaled = points[:, None] * (4 * 2**level)[:, None]
        cell, share, features = scaled.floor().long(), scaled.frac(), 0
        for right, down in ((0, 0), (0, 1), (1, 0), (1, 1)):
            slot = ((cell[..., 0] + right) ^ ((cell[..., 1] + down) * 2654435761)) & (self.size - 1)
            weight = (1 - right - share[..., 0]).abs() * (1 - down - share[..., 1]).abs()
            features = features + self.table[slot + level * self.size] * weight[..., None]
        return self.head(features.flatten(1))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.SiLU())
        middle = nn.Conv2d(8, 16, 3, padding=1), nn.GroupNorm(2, 16), nn.SiLU()
        self.down = nn.Sequential(nn.AvgPool2d(2), *middle, nn.ConvTranspose2d(16, 8, 2, 2))
        self.last = nn.Conv2d(16, 3, 1)

    def forward(self, x):
        return self.last(torch.cat([top := self.top(x), self.down(top)], 1))


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 16), nn.Linear(16, 20)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True)

    def forward(self, words):
        return self.head(self.layer(self.embed(words))).mT


class Splats(nn.Module):
    """Gaussians over a texture."""

    def __init__(self, count=24):
        super().__init__()
        self.centres, self.colours = nn.Parameter(torch.rand(count, 2)), nn.Parameter(torch.rand(count, 3) / 4)
        self.sharpness, self.ground = nn.Parameter(torch.full((count, 2), 1.5)), nn.Parameter(torch.zeros(1, 3, 4, 4))

    def forward(self, points):
        weights = (-((points[:, None] - self.centres) * self.sharpness.exp()).square().sum(-1)).exp()
        ground = F.grid_sample(self.ground, 2 * points[None, None] - 1, align_corners=False)
        return weights @ self.colours + ground[0, :, 0].T


def colours(points):
    return (points @ torch.tensor([[3.0, 5, 2], [4, 1, 6]])).sin()


def build(name, device):
    """The model, its loss function, and an input with its target."""
    torch.manual_seed(0)
    points, pictures, words = torch.rand(1100, 2), torch.rand(2, 3, 8, 12), torch.randint(20, (3, 6))
    model, x, y = {
        "mlp": lambda: (models.mlp(2, 32, 32, 3, activation=nn.Tanh), points, colours(points)),
        "hash_grid": lambda: (HashGrid(), points[:200], colours(points[:200])),
        "unet": lambda: (UNet(), pictures, pictures.flip(1)),
        "transformer": lambda: (Words(), words, words.roll(1, 1)),
        "splats": lambda: (Splats(), points[:200], colours(points[:200])),
    }[name]()
    model, measure = model.to(device).train(), F.mse_loss if y.is_floating_point() else F.cross_entropy
    return model, lambda x, y: measure(model(x), y), (x.to(device), y.to(device))


NAMES = ("mlp", "hash_grid", "unet", "transformer", "splats")
