"""The real libraries take our memory and streams, and we take theirs."""

import numpy as np
import pytest

import gpu
import gpu.cuda

from .helpers import briefly_held, kinds, run_child

with_torch = pytest.mark.needs("cuda", "torch")
with_cupy = pytest.mark.needs("cuda", "cupy")


@with_torch
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_torch_takes_our_memory(context, dtype):
    import torch

    with context.zeros((3, 2), dtype) as memory:
        tensor = torch.from_dlpack(memory[1:])
        assert (tensor.data_ptr(), tensor.dtype, tensor.is_cuda) == (memory[1].pointer, getattr(torch, dtype), True)
        tensor.fill_(1)
        assert memory.numpy().astype("f4").tolist() == [[0, 0], [1, 1], [1, 1]]
    context.trim()
    assert tensor.float().sum().item() == 4
    del tensor
    context.trim()
    assert kinds() == ["CUDA context"]


@with_torch
def test_torch_waits_for_our_work_and_runs_on_our_stream(context, stream, scale):
    import torch

    ones, out = context.array(np.ones(4, "f4")), context.zeros(4, "f4")
    assert torch.from_dlpack(out).sum().item() == 0  # loading a kernel later would wait for the held stream
    with briefly_held(context, stream):
        scale.launch(1, 4, ones, out, 2.0, 4, stream=stream)
        assert torch.from_dlpack(out).sum().item() == 8
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        assert context.borrow_stream().handle == stream.handle
        torch.as_tensor(out, device="cuda").add_(1)
        assert (out.numpy() == 3).all()


@with_torch
def test_we_take_torchs_tensors_and_streams(context, scale):
    import torch

    side = torch.cuda.Stream()
    x, y = torch.arange(8.0, device="cuda"), torch.zeros(8, device="cuda")
    scale.launch(1, 8, x, y, 2.0, 8, stream=side)
    side.synchronize()
    assert y.tolist() == [2 * i for i in range(8)]
    memory = context.empty(4, "f4")
    context.copy(src=y[4:], dst=memory)
    assert memory.numpy().tolist() == [8, 10, 12, 14]
    for bad, message in [
        (x[::2], "not contiguous"),
        (x.double(), "float64"),
        (x.cpu(), "host memory"),
        (x.clone().requires_grad_(), "detach"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            scale.launch(1, 4, bad, y, 1.0, 4)
    pinned = torch.zeros(4).pin_memory()
    with context.pin(pinned.numpy()) as mapped:
        scale.launch(1, 4, x, mapped, 3.0, 4)
    context.trim()
    assert pinned.tolist() == [0, 3, 6, 9] and pinned.is_pinned()


@with_torch
def test_torch_survives_our_open_and_close():
    run_child("""
        import torch
        with gpu.cuda.Context() as context, context.bound():  # PyTorch starts while ours is the only reference
            tensor, event = torch.ones(4, device="cuda"), torch.cuda.Event()
            event.record()
        assert gpu.cuda.primary_context_is_active(0)
        for open_one in (gpu.cuda.Context, gpu.cuda.Context.create):
            with open_one() as context:
                context.zeros(4, "f4").close()
            event.synchronize()
            event.record()
            assert (tensor * 2).sum().item() == 8
    """)


@with_cupy
def test_cupy_both_ways(context, stream, scale):
    import cupy

    memory = context.array(np.ones(4, "f4"))
    for array in (cupy.from_dlpack(memory), cupy.asarray(memory)):
        assert array.data.ptr == memory.pointer
        array += 1
    assert (memory.numpy() == 3).all()
    out = cupy.zeros(4, "f4")
    cupy.cuda.Stream.null.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        scale.launch(1, 4, memory, out, 2.0, 4, stream=theirs)
        assert out.get().tolist() == [6] * 4
        with pytest.raises(gpu.ArgumentError, match="not contiguous"):
            context.copy(src=out[::2], dst=memory[:2])
    assert cupy.cuda.Stream.from_external(stream).ptr == stream.handle


@pytest.mark.needs("cuda", "jax")
def test_jax_both_ways_on_every_frame():
    run_child("""
        import os
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax.numpy as jnp
        context = gpu.cuda.Context()
        scale, memory = context.load_module(KERNELS).function("scale"), context.zeros(64, "f4")
        ones = jnp.ones(64, "float32")
        for frame in (1.0, 2.0):
            scale.launch(1, 64, ones, memory, frame, 64)
            assert float(jnp.from_dlpack(memory).sum()) == 64 * frame
    """)


@pytest.mark.needs("cuda", "cuda.core")
def test_cuda_core_both_ways(context, stream, scale):
    from cuda.core import Device
    from cuda.core.utils import StridedMemoryView

    with context.bound():
        device = Device(0)
        device.set_current()
        assert int(device.create_stream(stream).handle) == stream.handle
        memory = context.array(np.ones(4, "f4"))
        view = StridedMemoryView.from_dlpack(memory, stream_ptr=stream.handle)
        assert (view.ptr, view.shape, view.dtype) == (memory.pointer, (4,), np.float32)
        theirs = device.create_stream()
        buffer = device.allocate(16, stream=theirs)
        with context.borrow(buffer, stream=theirs) as borrowed:
            scale.launch(1, 4, memory, borrowed.view("f4"), 5.0, 4, stream=theirs)
        context.copy(src=buffer, dst=memory.view(borrowed.dtype), stream=theirs)
        assert (memory.numpy() == 5).all()
        buffer.close()
        theirs.sync()
