"""PyTorch, CuPy and JAX on shared memory. The PyTorch bodies also run on the cpu route."""

import gc
import threading

import numpy as np
import pytest

import gpu
from tests.support import leaks

from .helpers import recorded, run

ON_GPU = ("nv", "nvx", "stream")


@pytest.fixture
def torch(route):
    from tests.support import standin

    if standin.active():
        pytest.skip("PyTorch cannot use the stand-in driver")
    return pytest.importorskip("torch")


@pytest.fixture
def where(route):
    return "cpu" if route == "cpu" else "cuda"


def test_a_torch_op_between_submits(bridge, torch, shader):
    x = bridge.array(np.arange(-32, 32, dtype="i4"))
    work = recorded(bridge, "dispatch", shader, 1, x, push=(1,))
    work.submit()
    with bridge.on_cuda(x):
        tensor = torch.from_dlpack(x)
        tensor.relu_()
    for _ in range(20):
        work.submit()
        with bridge.on_cuda(x):
            tensor.mul_(-1)
    assert tensor.data_ptr() == x.address("stream" if bridge.context else "cpu")
    np.testing.assert_array_equal(x.numpy(), np.maximum(np.arange(-31, 33), 0))


@pytest.mark.needs("cuda")
def test_torchs_current_stream_is_the_default(bridge, torch, shader):
    x, side = bridge.zeros(64, "i4"), torch.cuda.Stream()
    work = recorded(bridge, "dispatch", shader, 1, x, push=(1,))
    for stream in (None, side):
        with torch.cuda.stream(side), bridge.on_cuda(x, stream=stream) as loan:
            torch.cuda._sleep(20_000_000)
            torch.from_dlpack(x).add_(10)
        assert loan.stream == side.cuda_stream
        assert x._record.claim is None
        work.submit()
    with bridge.on_cuda(x), torch.cuda.stream(side):  # not the block's stream: slow, and still right
        torch.cuda._sleep(20_000_000)
        torch.from_dlpack(x).mul_(2)
    work.submit()
    with bridge.on_cuda(x):
        torch.as_tensor(x, device="cuda").add_(100)
    assert x.numpy().tolist() == [145] * 64


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float16", "int64", "bool", "uint8"])
def test_tensors_are_written_and_read_strided(bridge, torch, where, name):
    dtype = getattr(torch, name)
    source = (torch.arange(60, device=where) % 7).to(dtype).reshape(3, 4, 5)
    for tensor in (source, source.permute(2, 0, 1), source[:, ::2, 1:], source.cpu().transpose(0, 1)):
        x = bridge.array(tensor)
        assert x.dtype == bridge.empty(1, dtype).dtype
        out = torch.zeros((*tensor.shape, 2), dtype=dtype, device=where)[..., 0]
        assert torch.equal(x.read(out=out).cpu(), tensor.cpu())
        with bridge.on_cuda(x):
            assert torch.equal(torch.from_dlpack(x).cpu(), tensor.cpu())


def test_a_foreign_tensor_is_refused_with_the_remedy(bridge, torch, where, add):
    with pytest.raises(gpu.ArgumentError, match=r"torch\.Tensor.*bridge\.array"):
        recorded(bridge, "launch", add, 1, 1, torch.zeros(1, dtype=torch.int32, device=where), 1, 1)


def test_a_tensor_outlives_its_buffer_and_bridge_and_dies_on_any_thread(bridge, torch):
    x = bridge.array([1.0, 2.0], "f4")
    with bridge.on_cuda(x):
        tensors = [torch.from_dlpack(x)]
    bridge.close()
    assert (tensors[0] * 2).tolist() == [2.0, 4.0]
    thread = threading.Thread(target=tensors.clear)
    thread.start()
    thread.join()
    assert "exported tensor" not in {each.kind for each in leaks.live_objects()}


def test_an_image_goes_to_and_from_a_tensor(bridge, torch, where):
    image = bridge.image(width=33, height=7, format="rgba16f", levels=2)
    for part in (image, image, image.level(1)):
        frame = torch.rand(4, part.height, part.width, device=where).half().permute(1, 2, 0)
        part.write(frame)
        assert torch.equal(gpu.torch.tensor(part), frame)
        np.testing.assert_array_equal(part.numpy(), frame.cpu().numpy())


def test_each_frame_is_copied_by_its_own_address_layout_and_level(bridge, torch, where):
    image = bridge.image(width=8, height=8, levels=2)
    frames = torch.randint(256, (3, 8, 8, 4), dtype=torch.uint8, device=where)
    for frame in (*frames, frames[0].transpose(0, 1), frames[1]):
        image.write(frame)
        np.testing.assert_array_equal(image.numpy(), frame.cpu().numpy())
    assert torch.equal(image.read(out=frames[2]), frames[1])
    with pytest.raises(gpu.ArgumentError, match="does not fit"):
        image.level(1).write(frames[0])
    with pytest.raises(gpu.ArgumentError, match="not int8"):
        image.write(frames[0].view(torch.int8))
    with bridge.on_cuda(image), pytest.raises(gpu.ArgumentError, match="lent to on_cuda"):
        image.write(frames[0])


def test_a_copied_tensor_gives_right_gradients_after_an_overwrite(bridge, torch, where):
    x, weight = bridge.array([1, 2, 3], "f4"), torch.ones(3, device=where, requires_grad=True)
    loss = (gpu.torch.tensor(x) * weight).sum()
    run(bridge, "fill", x, 9.0).wait()
    loss.backward()
    assert weight.grad.tolist() == [1, 2, 3]


@pytest.mark.parametrize("how", ["fill", "write", "launch", "read only"])
def test_a_view_makes_backward_raise_after_an_overwrite(bridge, torch, where, kernels, how):
    x, weight = bridge.array([1, 2, 3], "f4"), torch.ones(3, device=where, requires_grad=True)
    with bridge.on_cuda(x):
        loss = (gpu.torch.tensor(x, copy=False).view(-1) * weight).sum()
    gc.collect()
    if how == "read only":
        x.numpy()
        loss.backward()
        assert weight.grad.tolist() == [1, 2, 3]
        return
    if how == "write":
        x[1:].write([0, 0])
    else:
        run(bridge, *(("fill", x, 9.0) if how == "fill" else ("launch", kernels.function("scale"), 1, 3, x, 2.0, 3)))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.needs("cuda", "cupy")
def test_cupy_on_default_and_other_streams(bridge, shader):
    import cupy

    x = bridge.zeros(64, "i4")
    work = recorded(bridge, "dispatch", shader, 1, x, push=(1,))
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
        for view in (cupy.from_dlpack, cupy.asarray):
            work.submit()
            with stream, bridge.on_cuda(x, stream=stream):
                view(x)[...] *= 2
            assert x._record.claim is None
    with stream, bridge.on_cuda(x):  # PyTorch, where it has started, has the default
        cupy.from_dlpack(x)[...] += 1
    assert x.numpy().tolist() == [31] * 64
    x.write(cupy.arange(128, dtype="i4")[::-2])
    assert x.read(out=cupy.empty(64, "i4")).tolist() == list(range(127, 0, -2))
    del x, work
    gc.collect()


@pytest.mark.needs("cuda", "jax")
def test_jax_reads_new_values_on_each_frame(bridge, shader):
    import jax.numpy as jnp

    x, y = bridge.zeros(64, "i4"), bridge.empty(64, "i4")
    work = recorded(bridge, "dispatch", shader, 1, x, push=(1,))
    for frame in (1, 2, 3):
        work.submit()
        with bridge.on_cuda(x):
            doubled = (jnp.from_dlpack(x) * 2).block_until_ready()
        y.write(doubled)
        assert y.numpy().tolist() == [2 * frame] * 64
    jnp.zeros(1).block_until_ready()  # JAX lets go of borrowed memory during a later call


def test_reading_into_a_saved_tensor_makes_backward_raise(bridge, torch, where):
    x, weight = bridge.array([1, 2, 3], "f4"), torch.ones(3, device=where, requires_grad=True)
    batch = gpu.torch.tensor(x)
    loss = (batch * weight).sum()
    x.read(out=batch)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tensors_that_cannot_be_written_in_place_are_refused(bridge, torch, where):
    x = bridge.array([1j, 2], "c8")
    for out in (
        torch.zeros(2, dtype=torch.complex64).conj(),
        torch.zeros(1, dtype=torch.complex64, device=where).expand(2),
    ):
        with pytest.raises(gpu.ArgumentError, match="out="):
            x.read(out=out)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("device_type", ["cpu", pytest.param("cuda", marks=pytest.mark.needs("cuda"))])
@pytest.mark.parametrize("count", [1, 4], ids=["contiguous", "strided"])
def test_a_lazy_negation_keeps_its_sign(bridge, device_type, count):
    import torch

    values = np.arange(1, count + 1) * np.complex64(1 + 2j)
    z = torch.tensor(values, dtype=torch.complex64, device=device_type)
    assert z.conj().imag.is_neg()
    assert bridge.array(z.conj()).numpy().tolist() == values.conj().tolist()
    for target in (bridge.zeros(count, "f4"), bridge.image(width=count, height=1, format="r32f")):
        target.write(z.conj().imag)
        assert target.numpy().ravel().tolist() == (-values.imag).tolist()
        with pytest.raises(gpu.ArgumentError, match="out="):
            target.read(out=z.conj().imag)
    assert z.tolist() == values.tolist()
    if device_type == "cuda":
        module = bridge.context.load_module(source="__global__ void k(float* x) {}")
        with module, module.function() as function, pytest.raises(gpu.ArgumentError, match="resolve_neg"):
            function.launch(1, 1, z.conj().imag)
        with pytest.raises(gpu.ArgumentError, match=r"item\(\)"), bridge.record() as work:
            work.fill(bridge.zeros(1, "f4"), z.real.sum())
