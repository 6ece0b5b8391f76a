"""A SlangPy ray tracer gains a CUDA kernel and a denoising network, which run in SlangPy's own queue."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpu

from .common import CODE, announce, can_validate, needs, parser, require_packages, save

FRAMES, BLOCK = 4, 256


class Renderer:
    """The program as it was, which knows nothing of CUDA."""

    def __init__(self, device: Any, height: int, width: int) -> None:
        import slangpy as spy

        self.module, self.size = spy.Module.load_from_file(device, "spheres.slang"), spy.float2(width, height)
        self.frame = spy.Tensor.empty(device, (height, width), "float4")
        self.light = spy.Tensor.empty(device, (height, width), "float")
        usage = spy.TextureUsage.unordered_access
        self.screen = device.create_texture(format=spy.Format.rgba32_float, width=width, height=height, usage=usage)
        self.cell = spy.call_id()

    def trace(self, seed: int, rays: int = 1) -> None:
        self.module.trace(self.cell, self.size, seed, rays, _result=self.frame)

    def paint(self) -> None:
        self.module.paint(self.light, _result=self.screen)

    def planes(self, seed: int, rays: int) -> NDArray[np.float32]:
        """A frame on the host, as 4 × height × width."""
        self.trace(seed, rays)
        return self.frame.to_numpy().transpose(2, 0, 1).copy()


def train(renderer: Renderer, truth: NDArray[np.float32], where: str) -> Any:
    """A small network that has learnt to take the noise out of a few rays."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    torch.set_num_threads(1)  # more only get in each other's way on so small a model
    model = nn.Sequential(nn.Conv2d(4, 16, 5, padding=2), nn.ReLU(), nn.Conv2d(16, 1, 3, padding=1)).to(where)
    noisy = torch.tensor(np.stack([renderer.planes(100 + seed, FRAMES) for seed in range(4)]), device=where)
    wanted, optimizer = torch.tensor(truth, device=where), torch.optim.Adam(model.parameters(), 5e-3)
    for step in range(400):
        optimizer.zero_grad()
        (model(noisy[step % 4][None]) - wanted).square().mean().backward()
        optimizer.step()
    return model.eval()


def main() -> None:
    options = parser(__doc__).parse_args()
    require_packages("slangpy", "torch")
    import slangpy as spy
    import torch

    try:
        device = spy.create_device(spy.DeviceType.vulkan, can_validate(), include_paths=[CODE], enable_hot_reload=False)
    except RuntimeError:
        needs("a Vulkan device that SlangPy can open")
    with gpu.slangpy.adopt(device, route=options.route, allow_cpu=True) as bridge:
        announce(bridge.device.info.name, bridge.route)
        (height, width), where = ((64, 96), "cpu") if bridge.route == "cpu" else ((256, 384), "cuda")
        renderer = Renderer(device, height, width)
        truth = renderer.planes(99, 512)[0]
        model = train(renderer, truth, where)

        frame = gpu.slangpy.buffer(bridge, renderer.frame)
        light = gpu.slangpy.buffer(bridge, renderer.light, (1, 1, height, width))
        planes = bridge.zeros((1, 4, height, width), "f4")
        accumulate, net = bridge.module(CODE / "accumulate.cu").function(), gpu.torch.compile(bridge, model, planes)
        with bridge.record() as work:
            if bridge.route != "nvx":  # only a kernel in the queue reaches SlangPy's memory
                work.copy(src=frame, dst=(frame := bridge.empty(frame.shape, frame.dtype)))
            pixels = height * width
            work.launch(accumulate, pixels // BLOCK, BLOCK, frame, planes, gpu.param("weight"), pixels)
            work.run(net, planes, out=light)
        print(work.explain())

        for number in range(FRAMES):  # on a GPU, the host never waits in this loop
            renderer.trace(number)
            work.submit(weight=1 / (number + 1))
            renderer.paint()
        picture = renderer.screen.to_numpy()

    mean = np.mean([renderer.planes(number, 1) for number in range(FRAMES)], axis=0)
    with torch.no_grad():
        expected = model.cpu()(torch.tensor(mean[None]))[0, 0].numpy()
    np.testing.assert_allclose(picture[..., 0], 0.05 + 0.95 * expected.clip(0, 1), atol=0.01)
    before, after = (np.sqrt(np.mean((each - truth) ** 2)) for each in (mean[0], expected))
    assert after < 0.6 * before, (before, after)

    renderer.light.copy_from_numpy(mean[0])
    renderer.paint()
    both = np.hstack([renderer.screen.to_numpy(), picture])
    save((255 * both).astype("u1"), options.out / "slangpy_denoiser.png")
    print(f"Checked: the picture agrees with PyTorch, and the network cut the error from {before:.3f} to {after:.3f}.")


if __name__ == "__main__":
    main()
