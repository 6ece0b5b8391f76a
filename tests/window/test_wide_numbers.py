"""Numbers with more digits than a float32 has are shown by their last digits, where the limits ask for that."""

import numpy as np
import pytest

import gpu

pytestmark = pytest.mark.needs("rendercanvas")

RANGES = [
    *(
        ("f8", black, step)
        for black, step in [(1e9, 1 / 255), (-1e9 - 0.1, 1e-3), (1, 2**-50), (1e-20, 1e-30), (-99, 1)]
    ),
    *(("i4", black, 1) for black in (10**9 + 1, -(2**31), -100, 2**24 - 100)),
    *(("i8", black, 1) for black in (2**52 + 1, -(2**32) - 100, 2**32 - 100, -100)),
    ("u4", 2**32 - 256, 1),
    ("u8", 2**63, 2**12),
]


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_narrow_range_far_from_zero(bridge, on_gpu):
    with gpu.Window(bridge, backend="offscreen", vsync=False, size=(256, 1)) as window:
        for dtype, black, step in RANGES:
            ramp = np.array([[black + step * level for level in range(256)]], dtype)
            window.show(bridge.array(ramp) if on_gpu else ramp, limits=(black, black + 255 * step))
            assert window.canvas.draw()[0, :, 0].tolist() == list(range(256)), (dtype, black)
