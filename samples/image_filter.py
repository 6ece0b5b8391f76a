"""A filter on a shared image: Vulkan paints it and builds its mip levels, and a kernel reads them as a texture."""

from itertools import pairwise

import numpy as np

from .common import CODE, open_bridge, parser, save

SIDE, LEVELS = 512, 6
TILES = (SIDE // 16, SIDE // 16)


def main() -> None:
    options = parser(__doc__).parse_args()

    with open_bridge(options.route) as bridge:
        scene = bridge.image(width=SIDE, height=SIDE, format="rgba16f", levels=LEVELS, label="scene")
        before, expected, after = (bridge.image(width=SIDE, height=SIDE) for _ in range(3))
        neon, twin = bridge.shader(CODE / "neon.comp"), bridge.shader(CODE / "bloom.comp")

        with bridge.record() as paint:
            paint.dispatch(neon, TILES, scene.level(0))
            for fine, coarse in pairwise(range(LEVELS)):
                paint.blit(src=scene.level(fine), dst=scene.level(coarse))
            paint.dispatch(twin, TILES, scene.texture(), before, push=(SIDE, 1))
            paint.dispatch(twin, TILES, scene.texture(), expected, push=(SIDE, LEVELS))
        paint.submit()

        coarsest = scene.level(LEVELS - 1).numpy()
        blocks = scene.level(0).numpy().reshape(len(coarsest), -1, len(coarsest), SIDE // len(coarsest), 4)
        np.testing.assert_allclose(coarsest, blocks.mean(axis=(1, 3), dtype="f4"), rtol=0.02, atol=1e-3)

        bloom = bridge.module(CODE / "bloom.cu").function("bloom")
        with bridge.record() as work:
            work.launch(bloom, TILES, (16, 16), scene.texture(), after, SIDE, LEVELS)  # a texture and a surface
        work.submit()

        save(np.hstack([before.numpy(), after.numpy()]), options.out / "image_filter.png")
        np.testing.assert_allclose(after.numpy().astype(int), expected.numpy().astype(int), atol=4)
    print("Checked: the mip levels agree with NumPy, and the kernel with its twin in GLSL.")


if __name__ == "__main__":
    main()
