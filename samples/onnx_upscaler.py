"""An upscaler trains briefly, is exported to ONNX, and then doubles frames of any size inside the command buffer.

With --window, resize the window: each new size is only recorded again, and nothing is compiled.
"""

import math
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpu

from .common import CODE, frames_in, open_bridge, open_window, parser, require_packages, save

WIDTH, HEIGHT = 640, 360
STEPS, CROP = 400, 32


def render(bridge: gpu.Bridge, width: int, height: int, seconds: float, samples: int) -> NDArray[Any]:
    """The scene as 1 × 3 × height × width, with `samples`² samples in each pixel."""
    with bridge.empty((1, 3, height, width), "f4") as planes:
        with bridge.record() as work:
            draw(work, bridge.shader(CODE / "rings.comp"), planes, seconds, samples)
        work.submit()
        return planes.numpy()


def draw(
    work: gpu.Recording, shader: gpu.vk.ComputePipeline, planes: gpu.Buffer, seconds: object, samples: int
) -> None:
    height, width = planes.shape[2:]
    push = {"size": (width, height), "seconds": seconds, "samples": samples}
    work.dispatch(shader, (math.ceil(width / 8), math.ceil(height / 8)), planes, push=push)


def train_and_export(bridge: gpu.Bridge, path: Path) -> None:
    """The network learns what bilinear resizing misses, from frames with one sample a pixel and smooth large ones."""
    import torch
    from torch import nn

    class Upscaler(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            first, second, last = (nn.Conv2d(*each, 3, padding=1) for each in ((3, 16), (16, 16), (16, 12)))
            self.detail = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last, nn.PixelShuffle(2))

        def forward(self, x: Any) -> Any:
            return nn.functional.interpolate(x, scale_factor=2.0, mode="bilinear") + self.detail(x - 0.5)

    torch.manual_seed(0)
    torch.set_num_threads(1)  # more would only wait for one another at this size
    small, large = (
        torch.from_numpy(np.concatenate([render(bridge, WIDTH // k, HEIGHT // k, t, samples) for t in (1, 2, 3, 4)]))
        for k, samples in ((2, 1), (1, 3))
    )
    model = Upscaler()
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(STEPS):
        y, x = (int(torch.randint(size - CROP, ())) for size in small.shape[2:])
        wanted = large[..., 2 * y : 2 * (y + CROP), 2 * x : 2 * (x + CROP)]
        optimizer.zero_grad()
        nn.functional.mse_loss(model(small[..., y : y + CROP, x : x + CROP]), wanted).backward()
        optimizer.step()
    path.parent.mkdir(parents=True, exist_ok=True)
    names = {"input_names": ["low"], "output_names": ["high"], "dynamic_axes": {"low": {2: "height", 3: "width"}}}
    with warnings.catch_warnings(action="ignore"):  # the exporter that needs no further package calls itself deprecated
        torch.onnx.export(model.eval(), (small[:1],), path, dynamo=False, opset_version=17, **names)


class Frame:
    """`work.submit(seconds=...)` draws the scene at half of a size, and upscales it into `picture`."""

    def __init__(self, bridge: gpu.Bridge, net: gpu.Network, width: int, height: int) -> None:
        self.size = width, height
        self.small = bridge.empty((1, 3, max(height // 2, 2), max(width // 2, 2)), "f4")
        self.large = bridge.empty(*net.outputs_for(self.small)[0])
        self.picture = bridge.image(width=self.large.shape[3], height=self.large.shape[2], format="rgba8")
        with bridge.record() as self.work:
            draw(self.work, bridge.shader(CODE / "rings.comp"), self.small, gpu.param("seconds"), 1)
            self.work.run(net, self.small, out=self.large)
            self.work.blit(src=self.large[0], dst=self.picture, layout="chw")


def play(bridge: gpu.Bridge, net: gpu.Network, window: gpu.Window, frames: int | None) -> None:
    frame, began = Frame(bridge, net, *window.size), time.perf_counter()
    for _ in frames_in(window, frames):
        if frame.size != window.size:
            frame = Frame(bridge, net, *window.size)
        frame.work.submit(seconds=time.perf_counter() - began)
        window.show(frame.picture)


def main() -> None:
    options = parser(__doc__, window=True).parse_args()
    require_packages("torch", "onnx")
    from onnx.reference import ReferenceEvaluator

    with open_bridge(options.route) as bridge:
        train_and_export(bridge, path := options.out / "upscaler.onnx")
        net = gpu.onnx.compile(bridge, path, np.empty((1, 3, HEIGHT // 2, WIDTH // 2), "f4"))
        if options.window:
            with open_window(bridge, title="upscaler", size=(WIDTH, HEIGHT)) as window:
                play(bridge, net, window, options.frames)

        tiny, frame = Frame(bridge, net, 50, 34), Frame(bridge, net, WIDTH, HEIGHT)
        for each in (tiny, frame):
            each.work.submit(seconds=0)
        print(frame.work.explain())
        (wanted,) = ReferenceEvaluator(str(path)).run(None, {"low": tiny.small.numpy()})
        np.testing.assert_allclose(tiny.large.numpy(), wanted, atol=5e-3)

        truth, enlarged = render(bridge, WIDTH, HEIGHT, 0, 3), frame.small.numpy().repeat(2, 2).repeat(2, 3)
        before, after = (np.sqrt(np.mean((each - truth) ** 2)) for each in (enlarged, frame.large.numpy()))
        picture = frame.picture.numpy()
        picture[:, : WIDTH // 2, :3] = np.moveaxis(enlarged[0, ..., : WIDTH // 2], 0, -1) * 255
    save(picture, options.out / "onnx_upscaler.png")
    assert after < 0.75 * before, (before, after)
    print(f"Checked: the network agrees with ONNX's reference, and cuts the error from {before:.3f} to {after:.3f}.")


if __name__ == "__main__":
    main()
