"""The same buffer, lent to PyTorch between two submits: no copy, and no host wait."""

from contextlib import chdir

import numpy as np

import gpu

from .common import CODE, open_bridge, parser, require_packages


def main() -> None:
    options = parser(__doc__).parse_args()
    require_packages("torch")
    import torch

    with chdir(CODE), open_bridge(options.route) as bridge:
        x = bridge.array(np.arange(1024, dtype="f4"))
        scale = bridge.module("scale.cu").function("scale")
        shade = bridge.shader("shade.comp")

        with bridge.record() as work:
            work.launch(scale, 4, 256, x, gpu.param("gain"), 1024)
            work.dispatch(shade, 4, x, push=(1024,))
        work.submit(gain=2.0)

        with bridge.on_cuda(x):  # the stream waits for Vulkan here
            torch.from_dlpack(x).relu_()
        work.submit(gain=0.5)  # Vulkan waits for the stream here
        print(x.numpy())

        np.testing.assert_array_equal(x.numpy(), np.maximum(np.arange(1024) * 2 - 100, 0) * 0.5 - 100)
    print("Checked: kernel, shader, PyTorch, kernel and shader ran in that order.")


if __name__ == "__main__":
    main()
