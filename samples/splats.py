"""Gaussian splats: kernels cull and sort them, and Vulkan blends as many as the GPU found visible.

With --window, drag to orbit and turn the wheel to move closer.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpu

from .blossom import gaussians
from .common import CODE, frames_in, open_bridge, open_window, parser, save

COUNT, BLOCK = 1 << 16, 256
"""The sort needs a power of two."""
WIDTH, HEIGHT, FOCAL = 960, 540, 900
DUSK = (0.07, 0.08, 0.16, 1.0)
WHOLE_TREE, AMONG_THE_BRANCHES = (0.6, 0.2, 3.5), (2.0, 0.1, 1.2)
"""Each a yaw, a pitch and a distance."""


class Viewer:
    def __init__(self, bridge: gpu.Bridge) -> None:
        self.gaussians = gaussians(COUNT)
        self.view, self.visible = bridge.empty(15, "f4"), bridge.empty(1, "u4")
        self.picture = bridge.image(width=WIDTH, height=HEIGHT, format="rgba16f")
        scene, ellipses, keys = bridge.array(self.gaussians), bridge.empty((COUNT, 9), "f4"), bridge.empty(COUNT, "u8")
        kernels, shaders = bridge.module(CODE / "splats.cu"), CODE / "splats.glsl"
        project, sort = kernels.function("project"), kernels.function("sort")
        quads = bridge.pipeline(vertex=shaders, fragment=shaders, topology="triangle_strip", blend="premultiplied")

        with bridge.record() as self.frame:
            self.frame.fill(self.visible, 0)
            self.frame.launch(project, COUNT // BLOCK, BLOCK, scene, self.view, ellipses, keys, self.visible)
            for run in range(1, COUNT.bit_length()):
                for gap in reversed(range(run)):
                    self.frame.launch(sort, COUNT // 2 // BLOCK, BLOCK, keys, 1 << run, 1 << gap)
            self.frame.draw(
                quads,
                ellipses,
                instances=keys.view("u4").reshape((COUNT, 2)),
                instance_count=self.visible,  # a buffer, so the host never learns the number
                count=4,
                target=self.picture,
                clear=DUSK,
                push={"size": (WIDTH, HEIGHT)},
            )

    def draw(self, yaw: float, pitch: float, distance: float) -> None:
        self.view.write([*camera(yaw, pitch, distance).flat, FOCAL, WIDTH, HEIGHT])
        self.frame.submit()

    def check(self, *orbit: float) -> int:
        """Draw, and hold the count and 200 pixels against NumPy's. Returns the count."""
        self.draw(*orbit)
        *turn, eye = camera(*orbit)
        points = (self.gaussians[:, :3] - eye) @ np.transpose(turn)
        order = [index for index in np.argsort(points[:, 2]) if points[index, 2] >= 0.3]
        points, axes = points[order], self.gaussians[order, 3:12].reshape(-1, 3, 3) @ np.transpose(turn)
        zoom, slopes = FOCAL / points[:, 2:], points[:, :2] / points[:, 2:]
        flat = zoom[..., None] * (axes[..., :2] - axes[..., 2:] * slopes[:, None])
        spread, centres = flat.mT @ flat + 0.3 * np.eye(2), FOCAL * slopes
        reach = 3 * np.sqrt(spread.diagonal(0, 1, 2))
        count = int(self.visible.numpy()[0])
        assert abs(count - (abs(centres) <= reach + (WIDTH / 2, HEIGHT / 2)).all(1).sum()) <= 2, count  # noqa: RUF005

        pixels, colours, errors = self.picture.numpy(), self.gaussians[order, 12:], []
        for x, y in np.random.default_rng(0).integers((WIDTH // 4, 0), (3 * WIDTH // 4, HEIGHT), (200, 2)):
            away = (x + 0.5 - WIDTH / 2, y + 0.5 - HEIGHT / 2) - centres
            near = (abs(away) < 1.5 * reach).all(1)
            falloff = np.einsum("ni,nij,nj->n", away[near], np.linalg.inv(spread[near]), away[near])
            alphas = colours[near, 3] * np.exp(-falloff / 2)
            through = np.cumprod([1, *(1 - alphas)])
            expected = (alphas * through[:-1]) @ colours[near, :3] + through[-1] * np.array(DUSK[:3])
            errors.append(abs(pixels[y, x, :3] - expected).max())
        assert max(errors) < 0.05, max(errors)  # the quads cut off the last 1 % of each splat
        return count


def camera(yaw: float, pitch: float, distance: float) -> NDArray[Any]:
    """The ways right, down and forward, and the eye."""
    forward = -np.array([np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)])
    right = np.array([-np.sin(yaw), np.cos(yaw), 0])
    return np.array([right, np.cross(forward, right), forward, (0, 0, 0.55) - distance * forward])


def orbit(viewer: Viewer, window: gpu.Window, frames: int | None) -> None:
    yaw, pitch, distance = WHOLE_TREE
    for user in frames_in(window, frames):
        yaw += -0.006 * user.drag[0] if user.held else 0.004
        pitch = np.clip(pitch + 0.006 * user.drag[1], 0, 1.5)
        distance = np.clip(distance * 0.9**user.wheel, 0.5, 20)
        viewer.draw(yaw, pitch, distance)
        window.show(viewer.picture)


def main() -> None:
    options = parser(__doc__, window=True).parse_args()
    with open_bridge(options.route) as bridge:
        viewer = Viewer(bridge)
        if options.window:
            with open_window(bridge, title="splats") as window:
                orbit(viewer, window, options.frames)
        counts = [viewer.check(*each) for each in (AMONG_THE_BRANCHES, WHOLE_TREE)]
        save(viewer.picture, options.out / "splats.png")
    assert counts[0] < COUNT / 2 < counts[1], counts
    print(
        f"Checked: the GPU drew {counts[0]:,} and then {counts[1]:,} of {COUNT:,} splats, blended as NumPy blends them."
    )


if __name__ == "__main__":
    main()
