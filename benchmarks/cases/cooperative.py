"""The shading network as a graphics programmer would write it: one shader with cooperative vectors, in SlangPy."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np

from . import KERNELS, NamedFigures, Stopwatch, networks

_ALIGNMENT = 128


def shading() -> NamedFigures:
    """The microseconds that it takes "alone", with the best of three sizes of a group."""
    import slangpy as spy

    model, example = networks.build("shading")
    wanted = model(example).detach().cpu().numpy()
    device = spy.Device(type=spy.DeviceType.vulkan, enable_hot_reload=False, enable_rhi_validation=False)
    parts = [_packed(device, each.detach().cpu().numpy()) for each in model.parameters()]
    starts = ", ".join(map(str, accumulate(map(len, parts[:-1]), initial=0)))
    usage = spy.BufferUsage.unordered_access | spy.BufferUsage.shader_resource
    arrays = {"weights": np.concatenate(parts), "x": example.cpu().numpy(), "y": np.zeros_like(wanted)}
    buffers = {name: device.create_buffer(data=each.view("u1").ravel(), usage=usage) for name, each in arrays.items()}

    def kernel(threads: int) -> Any:
        head = f"#define THREADS {threads}\nstatic const int starts[] = {{{starts}}};\n"
        module = device.load_module_from_source(f"shading{threads}", head + (KERNELS / "shading.slang").read_text())
        return device.create_compute_kernel(device.link_program([module], [module.entry_point("main")]))

    def microseconds(kernel: Any) -> float:
        buffers["y"].copy_from_numpy(arrays["y"].view("u1").ravel())
        encoder = device.create_command_encoder()
        for _ in range(networks.RUNS):
            kernel.dispatch([len(wanted), 1, 1], vars=buffers, command_encoder=encoder)
        commands = encoder.finish()
        device.wait()
        with Stopwatch() as watch:
            device.submit_command_buffer(commands)
            device.wait()
        found = buffers["y"].to_numpy().view("f2").reshape(wanted.shape)
        np.testing.assert_allclose(found, wanted, atol=0.01 * wanted.max())
        return watch.microseconds / networks.RUNS

    kernels = [kernel(threads) for threads in (64, 128, 256)]
    while True:
        yield {"alone": min(map(microseconds, kernels))}


def _packed(device: Any, weight: Any) -> Any:
    """The bytes of a bias, or of a matrix in the driver's own layout, padded so that the next can follow."""
    import slangpy as spy

    if weight.ndim == 2:
        layout = spy.CoopVecMatrixLayout.inferencing_optimal
        size = device.get_coop_vec_matrix_size(*weight.shape, layout, spy.DataType.float16)
        plain, weight = weight, np.zeros(size // 2, "f2")
        device.convert_coop_vec_matrix(dst=weight, src=plain, dst_layout=layout)
    return np.pad(weight.view("u1"), (0, -weight.nbytes % _ALIGNMENT))
