"""A batch of small cameras, each with colour, depth and ids. Figures are microseconds a frame of all of them."""

from __future__ import annotations

import numpy as np

from . import KERNELS, Figures, Stopwatch, open_bridge

ACROSS = 16
CAMERAS = ACROSS * ACROSS
SIDE = 64
SQUARES = 64
FRAMES = 20


class Scene:
    """Squares with whole coordinates, so that what each camera sees is known exactly."""

    def __init__(self) -> None:
        random = np.random.default_rng(0)
        self.cameras = random.integers(0, SIDE, (CAMERAS, 2))
        self.places, self.sizes = random.integers(0, 2 * SIDE, (SQUARES, 2)), random.integers(8, 32, SQUARES)
        self.depths = (random.permutation(SQUARES) + 1) / (2 * SQUARES)
        self.colours = random.integers(0, 256, (SQUARES, 4)).astype("u1")

    def vertices(self) -> np.ndarray:
        corners = np.array([(0, 0), (1, 0), (0, 1), (0, 1), (1, 0), (1, 1)])
        rows = np.zeros((SQUARES, 6), [("xy", "f4", 3), ("colour", "u1", 4)])
        rows["xy"][..., :2] = self.places[:, None] + self.sizes[:, None, None] * corners
        rows["xy"][..., 2], rows["colour"] = self.depths[:, None], self.colours[:, None]
        return rows.ravel()

    def views(self) -> list[np.ndarray]:
        """Every camera's colours, ids and depths."""
        world = np.zeros((3 * SIDE, 3 * SIDE), "u4")
        for index in np.argsort(-self.depths):
            (x, y), size = self.places[index], self.sizes[index]
            world[y : y + size, x : x + size] = index + 1
        ids = np.stack([world[y : y + SIDE, x : x + SIDE] for x, y in self.cameras])
        return [np.pad(self.colours, ((1, 0), (0, 0)))[ids], ids[..., None], np.append(1, self.depths)[ids, None]]


def frame(way: str) -> Figures:
    """One draw, into the "layers" of layered images or the tiles of an "atlas"."""
    scene, atlas = Scene(), way == "atlas"
    side, layers = (ACROSS * SIDE, None) if atlas else (SIDE, CAMERAS)
    with open_bridge() as bridge:
        source, defines = KERNELS / "cameras.glsl", {"SIDE": SIDE} | ({"ATLAS": ACROSS} if atlas else {})
        pipeline = bridge.pipeline(vertex=source, fragment=source, defines=defines)
        images = [
            bridge.image(width=side, height=side, layers=layers, format=f) for f in ("rgba8", "r32ui", "depth32f")
        ]
        buffers = {"vertices": bridge.array(scene.vertices()), "instances": bridge.array(scene.cameras, "f4")}
        with bridge.record() as work:
            for _ in range(FRAMES):
                work.draw(pipeline, target=images[:2], depth=images[2], clear=0, **buffers)
        with bridge.record() as spoil:
            for image in images:
                spoil.fill(image, 1)
        views = scene.views()
        while True:
            spoil.submit().wait()
            with Stopwatch() as watch:
                work.submit().wait()
            for image, expected in zip(images, views, strict=True):
                texels = image.numpy()
                tiles = texels.reshape(ACROSS, SIDE, ACROSS, SIDE, -1).swapaxes(1, 2) if atlas else texels
                # Interpolation may round a depth by one bit.
                np.testing.assert_allclose(tiles.reshape(expected.shape), expected, 1e-6, err_msg="wrong result")
            yield watch.microseconds / FRAMES
