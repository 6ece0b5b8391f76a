"""Triton's softmax and matrix product between two shaders, all four in one Vulkan command buffer."""

import numpy as np

import gpu

from .common import CODE, needs, open_bridge, parser, require_packages

TOKENS, WIDTH, TILE = 32, 16, 16


class Attention:
    """Each round of `work` adds softmax(q kᵀ / √width) v to `total`."""

    def __init__(self, bridge: gpu.Bridge, rounds: int = 1) -> None:
        from .triton_kernels import build, matmul, softmax

        assert bridge.context is not None
        capability, sizes = bridge.context.device.compute_capability, {"TOKENS": TOKENS, "WIDTH": WIDTH}
        normalize = bridge.module(build(softmax, capability, COLUMNS=TOKENS)).function()
        multiply = bridge.module(build(matmul, capability, ROWS=TILE, INNER=TOKENS, COLUMNS=WIDTH)).function()
        score, add = (bridge.shader(CODE / name, defines=sizes) for name in ("scores.comp", "residual.comp"))

        self.inputs = np.random.default_rng(0).standard_normal((3, TOKENS, WIDTH), dtype="f4")
        q, k, v = map(bridge.array, self.inputs)
        scores, weights = (bridge.empty((TOKENS, TOKENS), "f4") for _ in range(2))
        attended, self.total = (bridge.zeros((TOKENS, WIDTH), "f4") for _ in range(2))

        with bridge.record() as work:
            for _ in range(rounds):
                work.dispatch(score, TOKENS, q, k, scores)
                work.launch(normalize, TOKENS, None, scores, weights)  # None: the block that Triton chose
                work.launch(multiply, TOKENS // TILE, None, weights, v, attended)
                work.dispatch(add, TOKENS, attended, self.total)
        self.work = work


def main() -> None:
    options = parser(__doc__).parse_args()
    with open_bridge(options.route) as bridge:
        if bridge.route == "cpu":
            needs("an NVIDIA GPU, since Triton's kernels come as machine code")
        require_packages("triton", "torch")
        import torch

        attention = Attention(bridge)
        print(attention.work.explain())
        for _ in range(3):
            attention.work.submit()
        total = torch.from_numpy(attention.total.numpy())

    q, k, v = torch.from_numpy(attention.inputs)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    torch.testing.assert_close(total, 3 * expected, rtol=1e-4, atol=1e-4)
    print("Checked: three rounds agree with PyTorch's attention.")


if __name__ == "__main__":
    main()
