"""A path tracer whose paths end in a radiance cache, which learns while it is shown, in one submit a frame."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpu

from .common import CODE, frames_in, open_bridge, open_window, parser, require_packages, save

SIDE, BATCH, FEATURES = 192, 2048, 6
FRAMES = 400


class Scene:
    """`frame.submit(seed=...)` trains the cache on a batch of short paths, and shades `picture` with it."""

    def __init__(self, bridge: gpu.Bridge) -> None:
        import torch
        from torch import nn

        class Cache(nn.Module):
            """From a position and a normal to the light that arrives there."""

            def __init__(self) -> None:
                super().__init__()
                self.register_buffer("frequencies", torch.randn(64, FEATURES) * torch.tensor([3, 3, 3, 1, 1, 1]))
                hidden = (layer for _ in range(2) for layer in (nn.Linear(64, 64), nn.ReLU()))
                self.layers = nn.Sequential(*hidden, nn.Linear(64, 3), nn.Softplus())

            def forward(self, points: Any) -> Any:
                return self.layers((nn.functional.linear(points, self.frequencies) + 0.8).sin())

        def loss(starts: Any, ends: Any, light: Any) -> Any:
            """A path's light is what it gathered, plus its throughput times the cache's own answer where it ended."""
            wanted = light[:, :3] + light[:, 3:] * cache(ends).detach()
            guess = cache(starts)
            return ((guess - wanted).square() / (guess.detach().square() + 0.05)).mean()

        torch.manual_seed(0)
        torch.set_num_threads(1)  # on the CPU, more would only wait for one another at this size
        cache = Cache()
        batch = [bridge.empty((BATCH, FEATURES), "f4") for _ in range(3)]
        seen, surface = (bridge.empty((SIDE * SIDE, FEATURES), "f4") for _ in range(2))
        cached, self.colours = bridge.empty((SIDE * SIDE, 3), "f4"), bridge.empty((SIDE, SIDE, 3), "f4")
        step = gpu.torch.compile_training(bridge, loss, torch.optim.Adam(cache.parameters()), *batch)
        net = gpu.torch.compile(bridge, cache.eval(), seen, weights=step)

        kernel, self._bridge = bridge.module(CODE / "room.cu").function, bridge
        self.picture, self._trace = bridge.image(width=SIDE, height=SIDE, format="rgba8_srgb"), kernel("trace")
        with bridge.record() as self.frame:
            self.frame.launch(kernel("sample_paths"), BATCH // 64, 64, *batch, gpu.param("seed"))
            self.frame.run(step, *batch, out=bridge.empty((), "f4"), lr=gpu.param("lr"))
            self.frame.launch(kernel("look"), SIDE, SIDE, seen, surface)
            self.frame.run(net, seen, out=cached)
            self.frame.launch(kernel("shade"), SIDE, SIDE, surface, cached, self.colours)
            self.frame.blit(src=self.colours, dst=self.picture)

    def advance(self, number: int) -> None:
        self.frame.submit(seed=number, lr=0.01 / (1 + number / 60))

    def traced(self, paths: int) -> NDArray[Any]:
        """The picture from so many whole paths a pixel, with no cache."""
        colours = self._bridge.empty((SIDE, SIDE, 3), "f4")
        with self._bridge.record() as work:
            work.launch(self._trace, SIDE, SIDE, colours, paths)
        work.submit()
        return colours.numpy()


def main() -> None:
    options = parser(__doc__, window=True).parse_args()
    require_packages("torch")
    with open_bridge(options.route) as bridge:
        scene, pictures = Scene(bridge), []
        print(scene.frame.explain())
        if options.window:
            with open_window(bridge, title="radiance cache") as window:
                for number, _ in enumerate(frames_in(window, options.frames)):
                    scene.advance(number)
                    window.show(scene.picture)
        for number in range(FRAMES):
            scene.advance(number)
            if number in (0, 20, FRAMES - 1):
                pictures.append(scene.picture.numpy())
        truth = scene.traced(48)
        error, noise = (np.abs(each - truth).mean() for each in (scene.colours.numpy(), scene.traced(1)))
    save(np.hstack(pictures), options.out / "radiance_cache.png")
    assert error < noise / 2, (error, noise)
    print(f"Checked: the cache's picture is {error:.3f} from the path tracer's, where one path a pixel is {noise:.3f}.")


if __name__ == "__main__":
    main()
