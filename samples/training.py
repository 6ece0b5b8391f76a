"""Render a fresh batch for each step, train a small PyTorch denoiser on it, and composite the network's output."""

from functools import partial

import numpy as np

import gpu

from .common import CODE, open_bridge, parser, require_packages, save

BATCH, SIDE, BALLS, STEPS, ZOOM = 6, 48, 7, 150, 3


def main() -> None:
    options = parser(__doc__).parse_args()
    require_packages("torch")
    import torch
    from torch import nn

    with open_bridge(options.route) as bridge:
        device = f"cuda:{bridge.context.device.ordinal}" if bridge.context else "cpu"
        balls = bridge.empty((BATCH, BALLS, 6), "f4", label="balls")  # x, y, radius, red, green, blue
        noisy, clean = (bridge.image(width=SIDE, height=SIDE, layers=BATCH, format="rgba32f") for _ in range(2))
        shiny = bridge.pipeline(vertex=CODE / "balls.vert", fragment=CODE / "balls.frag", topology="triangle_strip")
        with bridge.record() as render:
            for i in range(BATCH):
                render.draw(shiny, count=4, instances=balls[i], target=[noisy.layer(i), clean.layer(i)], clear=0)

        def next_batch() -> list[torch.Tensor]:
            """Noisy and clean pictures, as batch × RGB × height × width. On a GPU, none of this waits for it."""
            scene = torch.rand(balls.shape, device=device)
            scene[..., :2] = 1.6 * scene[..., :2] - 0.8
            scene[..., 2] = 0.25 + 0.25 * scene[..., 2]
            scene[:, 0, 2] = 4  # the first ball is the backdrop
            scene[:, 0, 3:] *= 0.4
            balls.write(scene)
            render.submit()
            # These are copies, so the next render cannot change what autograd has saved.
            return [gpu.torch.tensor(image)[..., :3].permute(0, 3, 1, 2) for image in (noisy, clean)]

        torch.manual_seed(0)
        convolve = partial(nn.Conv2d, kernel_size=3, padding=1, padding_mode="replicate")
        network = nn.Sequential(convolve(3, 16), nn.ReLU(), convolve(16, 16), nn.ReLU(), convolve(16, 3)).to(device)
        optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
        for _ in range(STEPS):
            inputs, targets = next_batch()
            optimizer.zero_grad()
            nn.functional.mse_loss(network(inputs), targets).backward()
            optimizer.step()

        inputs, targets = next_batch()
        with torch.no_grad():
            outputs = network(inputs)
        sheet = bridge.image(width=BATCH * SIDE * ZOOM, height=3 * SIDE * ZOOM, label="sheet")
        composite, denoised = bridge.shader(CODE / "sheet.comp"), bridge.array(outputs)
        with bridge.record() as work:
            work.dispatch(
                composite, (sheet.width // 16, sheet.height // 16), noisy, denoised, clean, sheet, push=[ZOOM]
            )
        work.submit()
        pixels = sheet.numpy()

    save(pixels, options.out / "training.png")
    rows = np.split(pixels[::ZOOM, ::ZOOM, :3] / 255, 3)
    for row, tensor in zip(rows, (inputs, outputs, targets), strict=True):
        np.testing.assert_allclose(row, np.hstack(tensor.clamp(0, 1).permute(0, 2, 3, 1).cpu().numpy()), atol=0.005)
    before, after = (nn.functional.mse_loss(each, targets).item() for each in (inputs, outputs))
    assert 0 < after < before / 4, (before, after)
    print(f"Checked: the sheet shows the tensors, and on a new batch the error falls from {before:.4f} to {after:.4f}.")


if __name__ == "__main__":
    main()
