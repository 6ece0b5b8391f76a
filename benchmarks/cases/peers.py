"""Other libraries on the same jobs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import gpu

from . import BLOCK, HANDOFFS, KERNELS, LAUNCHES, WORDS, Figures, Stopwatch, expect


def _add_two(device: Any) -> Any:
    module = device.load_module_from_source("add_two", (KERNELS / "add_two.slang").read_text())
    return device.create_compute_kernel(device.link_program([module], [module.entry_point("main")]))


@functools.cache
def _slangpy() -> tuple[Any, dict[str, tuple[Callable[[], object], Any]]]:
    """A tensor on SlangPy's zero-copy path, and for each command what submits it and where its result is.

    Made once and kept, since SlangPy aborts if its device goes while tensors view its buffers.
    """
    import slangpy as spy
    import torch

    device = spy.Device(
        type=spy.DeviceType.vulkan,
        enable_cuda_interop=True,
        enable_hot_reload=False,
        enable_rhi_validation=False,
        existing_device_handles=spy.get_cuda_current_context_native_handles(),
    )
    kernel = _add_two(device)
    stream = spy.NativeHandle.from_cuda_stream(torch.cuda.current_stream().cuda_stream)
    usage = spy.BufferUsage.unordered_access | spy.BufferUsage.shader_resource | spy.BufferUsage.shared
    x, target = (device.create_buffer(size=4 * WORDS, usage=usage) for _ in range(2))
    tensor, copied = (buffer.to_torch(spy.DataType.int32, [WORDS]) for buffer in (x, target))

    def shade() -> None:
        kernel.dispatch([WORDS, 1, 1], cuda_stream=stream, x=x, n=WORDS)

    def copy() -> None:
        encoder = device.create_command_encoder()
        encoder.copy_buffer(target, 0, x, 0, 4 * WORDS)
        device.submit_command_buffer(encoder.finish(), cuda_stream=stream)

    return tensor, {"shader": (shade, tensor), "copy": (copy, copied)}


def slangpy_round(command: str) -> Figures:
    """Microseconds for a torch op, then a "shader" or a "copy"."""
    import torch

    tensor, commands = _slangpy()
    submit, result = commands[command]
    while True:
        tensor.zero_()
        result.zero_()
        torch.cuda.synchronize()
        with Stopwatch() as watch:
            for _ in range(HANDOFFS):
                tensor.add_(1)
                submit()
            torch.cuda.synchronize()
        expect(result.cpu().numpy(), (3 if command == "shader" else 1) * HANDOFFS)
        yield watch.microseconds / HANDOFFS


def in_slangpy_round() -> Figures:
    """Microseconds for the round of `slangpy_round("shader")`, with our kernel in SlangPy's queue."""
    import slangpy as spy

    device = spy.Device(type=spy.DeviceType.vulkan, enable_hot_reload=False, enable_rhi_validation=False)
    shader = _add_two(device)
    x = device.create_buffer(size=4 * WORDS, usage=spy.BufferUsage.unordered_access | spy.BufferUsage.shader_resource)
    with gpu.slangpy.adopt(device) as bridge:
        add = bridge.module(KERNELS / "kernels.cu").function("add")
        with bridge.record() as work:
            work.launch(add, 1, BLOCK, gpu.slangpy.buffer(bridge, x, dtype="i4"), 1, WORDS)
        while True:
            x.copy_from_numpy(np.zeros(WORDS, "i4"))
            device.wait()
            with Stopwatch() as watch:
                for _ in range(HANDOFFS):
                    work.submit()
                    shader.dispatch([WORDS, 1, 1], x=x, n=WORDS)
                device.wait()
            expect(x.to_numpy().view("i4"), 3 * HANDOFFS)
            yield watch.microseconds / HANDOFFS


def cuda_core_launch() -> Figures:
    """Microseconds of host time for a launch whose configuration and arguments were made beforehand."""
    from cuda.bindings import driver
    from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

    device = Device(0)
    device.set_current()
    stream = device.create_stream()
    program = Program((KERNELS / "kernels.cu").read_text(), "c++", ProgramOptions(arch=f"sm_{device.arch}"))
    code = program.compile("cubin")
    kernel, config = code.get_kernel("add"), LaunchConfig(grid=1, block=BLOCK)
    amounts, count, words = list(np.arange(LAUNCHES, dtype="i4")), np.uint32(WORDS), np.zeros(WORDS, "i4")
    pointer = int(driver.cuMemAlloc(words.nbytes)[1])
    try:
        while True:
            driver.cuMemsetD32(pointer, 0, WORDS)
            device.sync()
            with Stopwatch() as watch:
                for amount in amounts:
                    launch(stream, config, kernel, pointer, amount, count)
            stream.sync()
            words[:] = -1
            driver.cuMemcpyDtoH(words.ctypes.data, pointer, words.nbytes)
            expect(words, sum(range(LAUNCHES)))
            yield watch.microseconds / LAUNCHES
    finally:
        driver.cuMemFree(pointer)
