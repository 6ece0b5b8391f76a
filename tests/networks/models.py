"""The models that networks are checked with. Each builder returns a model in eval mode and its input shapes."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F


def mlp(*widths, activation=nn.ReLU):
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1]).eval()


class Sine(nn.Module):
    def forward(self, x):
        return torch.sin(30 * x)


def siren(*widths):
    model = mlp(*widths, activation=Sine)
    for layer in model[2::2]:
        nn.init.uniform_(layer.weight, -(bound := (6 / layer.in_features) ** 0.5 / 30), bound)
    return model


def upscaler():
    layers = nn.Conv2d(3, 16, 5, padding=2), nn.Tanh(), nn.Conv2d(16, 12, 3, padding=1), nn.PixelShuffle(2)
    return nn.Sequential(*layers).eval()


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = nn.Sequential(nn.Conv2d(4, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True))
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(16, 32, 3, padding=1), nn.GroupNorm(8, 32), nn.SiLU())
        self.up = nn.Sequential(nn.Conv2d(48, 16, 3, padding=1), nn.LeakyReLU(0.1), nn.Conv2d(16, 3, 1))

    def forward(self, x):
        top = self.top(x)
        low = F.interpolate(self.down(top), scale_factor=2, mode="bilinear")
        return self.up(torch.cat([top, low], 1)) + x[:, :3]


def resnet18():
    import torchvision

    return torchvision.models.resnet18()


class Convolutions(nn.Module):
    """Every kind, on sizes that no tile divides."""

    def __init__(self):
        super().__init__()
        self.strided = nn.Conv2d(6, 10, (3, 2), stride=(2, 1), padding=(2, 0), dilation=(2, 3), groups=2)
        self.transposed = nn.ConvTranspose2d(6, 4, 3, stride=2, padding=1, output_padding=1, groups=2)
        self.depthwise = nn.Conv2d(6, 6, 3, padding=1, groups=6)
        self.line, self.volume = nn.Conv1d(6, 5, 4, stride=3), nn.Conv3d(1, 3, 2, padding=1, bias=False)

    def forward(self, x):
        flat = self.line(x.flatten(2))
        return self.strided(x), self.transposed(x), self.depthwise(x).relu() + x, flat, self.volume(x[:, None])


class Activations(nn.Module):
    """Each op that a product's kernel applies by itself, on a few columns of the one result."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(7, 9)
        self.gain = nn.Parameter(torch.rand(9))

    def forward(self, x):
        y = self.layer(x)
        smooth = F.gelu(y) + F.gelu(y, approximate="tanh") + F.elu(y, 0.5) + F.softplus(y) + F.selu(y) * y.cos()
        sharp = F.relu6(9 * y) - F.hardswish(y) + y.abs().clamp(max=0.4) + torch.maximum(-y, self.gain) + y**2
        chosen = torch.where(y >= 0.1, y, torch.minimum(y, x[:, :1])) + torch.where(y < 0, 1.0, y)
        return torch.sub(smooth, sharp / (1 + self.gain), alpha=0.5) + chosen


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix, self.bias = nn.Parameter(torch.randn(11, 5) / 3), nn.Parameter(torch.randn(5))

    def forward(self, x, y):
        scaled = torch.addmm(self.bias, x[0], self.matrix, beta=0.5, alpha=2)
        return scaled, (x @ y.mT).tanh(), x[1, 2] @ self.matrix, x[0, :1].expand(3, -1) @ self.matrix


def attention(query, key, value):
    rows, columns = torch.arange(70, device=query.device)[:, None], torch.arange(83, device=query.device)
    return (
        F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(query[:, :2], key, value, (rows + columns) % 3 > 0, scale=0.5),
        F.scaled_dot_product_attention(query[:, 2:], key, value, (columns / -20).to(query.dtype)[None]),
    )


class Views(nn.Module):
    """Outputs that are an input, a weight, a part of another tensor, or each other."""

    def __init__(self):
        super().__init__()
        self.layer, self.table = nn.Linear(6, 6), nn.Embedding(10, 6)

    def forward(self, x, index):
        y = self.layer(x.relu_() + self.table(index))
        return {"y": y, "again": y, "rest": [y[1:], y.T, None], "index": index, "bias": self.layer.bias}


def determinant(x):
    """PyTorch has a kernel of its own for determinants."""
    return torch.linalg.det(2 * x) + 1


MODELS = {
    "mlp": lambda: (mlp(20, 200, 48, 48, 3), [(300, 20)]),
    "siren": lambda: (siren(2, 64, 64, 3), [(33, 40, 2)]),
    "upscaler": lambda: (upscaler(), [(1, 3, 20, 28)]),
    "unet": lambda: (UNet(), [(2, 4, 16, 24)]),
    "resnet18": lambda: (resnet18(), [(1, 3, 224, 224)]),
    "transformer": lambda: (nn.TransformerEncoderLayer(128, 4, 256, batch_first=True), [(2, 50, 128)]),
    "convolutions": lambda: (Convolutions(), [(2, 6, 9, 11)]),
    "activations": lambda: (Activations(), [(21, 7)]),
    "products": lambda: (Products(), [(2, 19, 11), (2, 23, 11)]),
    "attention": lambda: (attention, [(1, 4, 70, 24), (1, 2, 83, 24), (1, 2, 83, 24)]),
    "views": lambda: (Views(), [(5, 6), (5,)]),
    "determinant": lambda: (determinant, [(2, 5, 5)]),
}


def build(name, dtype=torch.float32, device="cpu"):
    """A model with random weights and statistics, and inputs for it. One of a single axis holds indices."""
    torch.manual_seed(0)
    model, shapes = MODELS[name]()
    if isinstance(model, nn.Module):
        for part in model.modules():
            if isinstance(part, nn.BatchNorm2d | nn.GroupNorm | nn.LayerNorm):
                for key, tensor in part.state_dict().items():
                    if tensor.is_floating_point():
                        tensor.uniform_(*((0.6, 1.4) if key in ("weight", "running_var") else (-0.3, 0.3)))
        model.to(device, dtype).eval()
    inputs = [(2 * torch.rand(shape) - 1).to(dtype) if shape[1:] else torch.randint(10, shape) for shape in shapes]
    return model, [x.to(device) for x in inputs]


def eager(model, inputs):
    """A model's outputs as a flat list."""
    with torch.no_grad():
        result = model(*(x.clone() for x in inputs))
    return [leaf.detach() for leaf in torch.utils._pytree.tree_leaves(result) if leaf is not None]
