"""An animated mesh: a kernel writes the vertices, and a graphics pipeline draws them from the same buffer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpu

from .common import CODE, open_bridge, parser, save

SIDE = 192
"""Vertices along each edge."""
WIDTH, HEIGHT = 960, 540
BACKGROUND = (0.004, 0.005, 0.012, 0.0)


class Scene:
    """`frame.submit(time=...)` moves the mesh and draws it into `picture`."""

    def __init__(self, bridge: gpu.Bridge) -> None:
        self.vertices = bridge.empty((SIDE * SIDE, 6), "f4", label="vertices")
        self.picture = bridge.image(width=WIDTH, height=HEIGHT, format="rgba8_srgb", label="picture")
        # Drawing at twice the size and shrinking the result smooths the edges.
        large = bridge.image(width=2 * WIDTH, height=2 * HEIGHT, format="rgba8_srgb", label="large picture")
        depth = bridge.image(width=2 * WIDTH, height=2 * HEIGHT, format="depth32f", label="depth")
        indices = bridge.array(triangles(), label="indices")
        wave = bridge.module(CODE / "wave.cu").function("wave")
        water = bridge.pipeline(vertex=CODE / "wave.vert", fragment=CODE / "wave.frag")

        with bridge.record() as work:
            work.launch(wave, (SIDE // 16, SIDE // 16), (16, 16), self.vertices, SIDE, gpu.param("time"))
            work.draw(
                water,
                vertices=self.vertices,
                indices=indices,
                target=large,
                depth=depth,
                clear=BACKGROUND,
                push={"camera": camera().T},
            )
            work.blit(src=large, dst=self.picture)
        self.frame = work

    def check(self, time: float) -> None:
        """The mesh has NumPy's heights, and the picture shows a surface wherever one of its vertices lands."""
        x, y, height = self.vertices.numpy()[:, :3].T
        distances = [np.sqrt((x - centre) ** 2 + y**2 + 0.002) for centre in (-0.4, 0.4)]
        expected = sum(0.11 * np.exp(-1.8 * r) * np.sin(22 * r - time) for r in distances)
        np.testing.assert_allclose(height, expected, atol=1e-4)

        across, down, _, w = camera() @ np.stack([x, y, height, np.ones_like(x)])
        columns, rows = ((across / w + 1) * WIDTH / 2).astype(int), ((down / w + 1) * HEIGHT / 2).astype(int)
        covered = self.picture.numpy()[..., 3] > 0
        assert covered[rows, columns].mean() > 0.99 and 0.2 < covered.mean() < 0.6


def triangles() -> NDArray[np.uint32]:
    """Two for each square of the grid."""
    corners = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)[:-1, :-1, None]
    return (corners + np.array([0, 1, SIDE, 1, SIDE + 1, SIDE])).astype("u4").ravel()


def camera() -> NDArray[Any]:
    """From the world, where z is up, to Vulkan's clip space, where y is down."""
    eye, target, zoom, near = np.array([1.25, -2.6, 1.7]), np.array([-0.1, -0.06, -0.18]), 3.5, 0.5
    forward = (target - eye) / np.linalg.norm(target - eye)
    right = np.cross(forward, [0, 0, 1]) / np.linalg.norm(forward[:2])
    axes = np.stack([right * zoom * HEIGHT / WIDTH, np.cross(forward, right) * zoom, forward, forward])
    return np.column_stack([axes, -axes @ eye - [0, 0, near, 0]])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--frames", type=int, default=3, help="how many pictures to take of one period")
    options = arguments.parse_args()

    with open_bridge(options.route) as bridge:
        scene = Scene(bridge)
        print(scene.frame.explain())
        for number in range(options.frames):
            time = 2 * np.pi * number / options.frames
            scene.frame.submit(time=time)
            scene.check(time)
            save(scene.picture, options.out / f"wave_mesh_{number}.png")
    print("Checked: the vertices agree with NumPy, and the pictures with the vertices.")


if __name__ == "__main__":
    main()
