"""Whole frames and rounds, as the samples have them. Figures are microseconds each, the final wait included."""

from __future__ import annotations

from itertools import count

import numpy as np

from . import HANDOFFS, Figures, Stopwatch, expect, open_bridge

FRAMES = 50
WIDTH, HEIGHT = 1920, 1080


def tensor_to_image(way: str) -> Figures:
    """A frame goes "direct", or through "pinned" host memory. Neither way waits on the host or copies there."""
    import torch

    with open_bridge() as bridge:
        image = bridge.image(width=WIDTH, height=HEIGHT)
        pinned = bridge.empty(image.shape, image.dtype, memory="host")
        with bridge.record() as upload:
            upload.copy(src=pinned, dst=image)
        while True:
            tensor = torch.randint(256, image.shape, dtype=torch.uint8, device="cuda" if bridge.context else "cpu")
            pixels = tensor.cpu().numpy()
            with Stopwatch() as watch:
                for _ in range(FRAMES):
                    if way == "direct":
                        image.write(tensor)
                    else:
                        pinned.write(tensor)
                        upload.submit()
                image.wait()
            expect(image.numpy(), pixels)
            yield watch.microseconds / FRAMES


def wave_frame(route: str | None = None) -> Figures:
    from samples.wave_mesh import Scene

    with open_bridge(route) as bridge:
        scene = Scene(bridge)
        for first in count(0, FRAMES):
            times = [number / 100 for number in range(first, first + FRAMES)]
            with Stopwatch() as watch:
                for time in times:
                    last = scene.frame.submit(time=time)
                last.wait()
            scene.check(times[-1])
            yield watch.microseconds / FRAMES


def triton_round(how: str, route: str | None = None) -> Figures:
    """The rounds are "recorded" all together, or "submitted" one by one."""
    from samples.triton_attention import Attention

    with open_bridge(route) as bridge:
        together = HANDOFFS if how == "recorded" else 1
        attention = Attention(bridge, together)
        q, k, v = attention.inputs.astype("f8")
        weights = np.exp(q @ k.T / np.sqrt(q.shape[1]))
        expected = weights @ v / weights.sum(axis=1, keepdims=True)
        for sample in count(1):
            with Stopwatch() as watch:
                for _ in range(HANDOFFS // together):
                    last = attention.work.submit()
                last.wait()
            rounds = sample * HANDOFFS
            np.testing.assert_allclose(attention.total.numpy() / rounds, expected, 2e-4, 1e-5, err_msg="wrong result")
            yield watch.microseconds / HANDOFFS
