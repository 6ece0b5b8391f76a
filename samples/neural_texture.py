"""A neural texture trains and runs between two draws, all in one command buffer."""

import math
from typing import Any

import numpy as np

import gpu

from .common import CODE, open_bridge, parser, require_packages, save

SIDE, WIDTH, BATCH = 320, 64, 1024
STEPS_A_FRAME, SHOWN = 8, (1, 4, 100)
"""The frames that go into the picture."""
TORUS_VERTICES = 6 * 96 * 48


def main() -> None:
    options = parser(__doc__).parse_args()
    require_packages("torch")
    import torch
    from torch import nn

    def tiles(uv: Any) -> Any:
        """The texture to learn: glazed tiles in waves of colour."""
        u, v = (math.tau * uv).unbind(-1)
        hue = 2 * u + v + 0.8 * torch.sin(3 * u - 2 * v)
        glaze = 0.5 + 0.42 * torch.cos(hue[..., None] + 1.3 * torch.arange(3, device=uv.device))
        joints = torch.sin(6 * u + 2 * v) * torch.sin(6 * u - 2 * v)
        return glaze * (0.25 + 0.75 * torch.sigmoid(12 * joints))[..., None]

    class Texture(nn.Module):
        """Waves that repeat around the torus, and three layers that mix them."""

        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("frequencies", math.tau * torch.round(torch.randn(WIDTH, 2) * torch.tensor([5, 2])))
            self.register_buffer("phases", math.tau * torch.rand(WIDTH))
            hidden = (layer for _ in range(2) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU()))
            self.layers = nn.Sequential(*hidden, nn.Linear(WIDTH, 3), nn.Sigmoid())

        def forward(self, surface: Any) -> Any:
            return self.layers(nn.functional.linear(surface[..., :2], self.frequencies, self.phases).sin())

    with open_bridge(options.route) as bridge:
        device = f"cuda:{bridge.context.device.ordinal}" if bridge.context else "cpu"
        torch.manual_seed(0)
        torch.set_num_threads(1)  # on the CPU, more would only wait for one another at this size
        model = Texture().to(device)
        # Each pixel of the surface has u, v, and the diffuse and specular light.
        surface, colours = bridge.empty((SIDE, SIDE, 4), "f4"), bridge.empty((SIDE, SIDE, 3), "f4")

        def loss() -> Any:
            uv = torch.rand(BATCH, 2, device=device)
            return nn.functional.mse_loss(model(uv), tiles(uv))

        step = gpu.torch.compile_training(bridge, loss, torch.optim.Adam(model.parameters(), lr=0.01))
        net = gpu.torch.compile(bridge, model.eval(), surface, weights=step)

        target, depth, frame = (
            bridge.image(width=SIDE, height=SIDE, format=name, label=label)
            for label, name in (("target", "rgba32f"), ("depth", "depth32f"), ("frame", "rgba8"))
        )
        torus = bridge.pipeline(vertex=CODE / "torus.vert", fragment=CODE / "torus.frag")
        light = bridge.pipeline(vertex=CODE / "screen.vert", fragment=CODE / "lit.frag")
        with bridge.record() as work:
            for _ in range(STEPS_A_FRAME):
                work.run(step, out=bridge.empty((), "f4"))
            work.draw(torus, count=TORUS_VERTICES, target=target, depth=depth, clear=0)
            work.copy(src=target, dst=surface)
            work.run(net, surface, out=colours)
            work.draw(light, surface, colours, count=3, target=frame, push=[SIDE])
        print(work.explain())

        frames, errors = [], []
        for number in range(1, SHOWN[-1] + 1):
            work.submit()
            if number in SHOWN:
                frames.append(frame.numpy())
                step.read_back()  # only for the check
                seen, shown = gpu.torch.tensor(surface), gpu.torch.tensor(colours)
                torch.testing.assert_close(shown, model(seen).detach(), atol=1e-3, rtol=0)
                errors.append((shown - tiles(seen[..., :2]))[seen[..., 2] > 0].abs().mean().item())

    save(np.hstack(frames), options.out / "neural_texture.png")
    assert errors[-1] < errors[0] / 8, errors
    print(f"Checked: each frame has the model's colours, whose error falls from {errors[0]:.3f} to {errors[-1]:.3f}.")


if __name__ == "__main__":
    main()
