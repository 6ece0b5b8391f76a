"""A CUDA kernel and a Vulkan shader on one buffer: recorded once, and replayed with a new value."""

import numpy as np

import gpu

from .common import CODE, open_bridge, parser


def main() -> None:
    options = parser(__doc__).parse_args()
    start = np.arange(1024, dtype="f4")

    with open_bridge(options.route) as bridge:
        x = bridge.array(start, label="x")
        scale = bridge.module(CODE / "scale.cu").function("scale")
        shade = bridge.shader(CODE / "shade.comp")

        with bridge.record() as work:
            work.launch(scale, 4, 256, x, gpu.param("gain"), 1024)  # x *= gain
            work.dispatch(shade, 4, x, push=(1024,))  # x -= 100
        print(work.explain())

        work.submit(gain=2.0)
        work.submit(gain=3.0)
        result = x.numpy()  # waits for both

    np.testing.assert_array_equal(result, (start * 2 - 100) * 3 - 100)
    print("Checked: both rounds agree with NumPy.")


if __name__ == "__main__":
    main()
