"""A cloth falls over a ball: Warp's kernels move it, and a graphics pipeline draws it in the same command buffer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpu

from .common import CODE, open_bridge, parser, require_packages, save

SIDE = 64
"""Particles along each edge."""
SPACING, RADIUS = 1.7 / (SIDE - 1), 0.4
SUBSTEPS = 32
WIDTH, HEIGHT = 960, 540
BACKGROUND = (0.004, 0.005, 0.012, 0.0)


class Scene:
    """`frame.submit()` moves the cloth on by a sixtieth of a second, and draws it into `picture`."""

    def __init__(self, bridge: gpu.Bridge) -> None:
        from .code import cloth as kernels

        x, y = np.indices((SIDE, SIDE)) * SPACING - 0.85
        self.positions = bridge.array(np.dstack([x + 0.04, y, np.full_like(x, RADIUS + 0.05)]), "f4")
        velocities, vertices = bridge.zeros((SIDE, SIDE, 3), "f4"), bridge.empty((SIDE, SIDE, 2, 3), "f4")
        cloth = {"positions": self.positions, "velocities": velocities, "spacing": SPACING, "stiffness": 4e5}
        accelerate, advance, write_vertices = (
            bridge.module(kernel).function() for kernel in (kernels.accelerate, kernels.advance, kernels.write_vertices)
        )

        self.picture = bridge.image(width=WIDTH, height=HEIGHT, format="rgba8_srgb", label="picture")
        # Drawing at twice the size and shrinking the result smooths the edges.
        large = bridge.image(width=2 * WIDTH, height=2 * HEIGHT, format="rgba8_srgb", label="large picture")
        depth = bridge.image(width=2 * WIDTH, height=2 * HEIGHT, format="depth32f", label="depth")
        corners = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)[:-1, :-1, None]
        indices = bridge.array((corners + np.array([0, SIDE, 1, 1, SIDE, SIDE + 1])).ravel(), "u4")
        fabric = bridge.pipeline(vertex=CODE / "cloth.vert", fragment=CODE / "cloth.frag")

        with bridge.record() as work:
            for _ in range(SUBSTEPS):
                work.launch(accelerate, (SIDE, SIDE), None, cloth, (0, 0, -9.8), 1 / 60 / SUBSTEPS)
                work.launch(advance, (SIDE, SIDE), None, cloth, RADIUS, 1 / 60 / SUBSTEPS)
            work.launch(write_vertices, (SIDE, SIDE), None, self.positions, vertices)
            work.draw(
                fabric,
                vertices=vertices.reshape(-1, 6),
                indices=indices,
                target=large,
                depth=depth,
                clear=BACKGROUND,
                push={"camera": camera().T, "side": SIDE},
            )
            work.blit(src=large, dst=self.picture)
        self.frame = work

    def check(self) -> None:
        """The cloth hangs on the ball, hardly stretched, and the picture shows it wherever a particle lands."""
        positions = self.positions.numpy()
        np.testing.assert_allclose(np.linalg.norm(positions, axis=2).min(), RADIUS, rtol=1e-4)
        assert positions[..., 2].max() > 0.99 * RADIUS and positions[0, 0, 2] < -RADIUS / 2
        for axis in (0, 1):
            np.testing.assert_allclose(np.linalg.norm(np.diff(positions, axis=axis), axis=2), SPACING, rtol=0.2)

        across, down, _, w = camera() @ np.vstack([positions.reshape(-1, 3).T, np.ones(SIDE * SIDE)])
        columns, rows = ((across / w + 1) * WIDTH / 2).astype(int), ((down / w + 1) * HEIGHT / 2).astype(int)
        covered = self.picture.numpy()[..., 3] > 0
        # A particle on the outline may land in a pixel whose samples the cloth just misses.
        nearby = [covered[rows + down, columns + across] for down in (-1, 0, 1) for across in (-1, 0, 1)]
        assert np.any(nearby, axis=0).all() and 0.1 < covered.mean() < 0.6


def camera() -> NDArray[Any]:
    """From the world, where z is up, to Vulkan's clip space, where y is down."""
    eye, target, zoom, near = np.array([0.9, -2.8, 0.9]), np.array([0, 0, -0.2]), 4.0, 0.5
    forward = (target - eye) / np.linalg.norm(target - eye)
    right = np.cross(forward, [0, 0, 1]) / np.linalg.norm(forward[:2])
    axes = np.stack([right * zoom * HEIGHT / WIDTH, np.cross(forward, right) * zoom, forward, forward])
    return np.column_stack([axes, -axes @ eye - [0, 0, near, 0]])


def main() -> None:
    options = parser(__doc__).parse_args()
    with open_bridge(options.route) as bridge:
        require_packages("warp")
        scene = Scene(bridge)
        for _ in range(36):
            scene.frame.submit()
        save(scene.picture, options.out / "warp_cloth.png")
        scene.check()
    print("Checked: the cloth hangs on the ball with its springs near their lengths, and the picture shows it.")


if __name__ == "__main__":
    main()
