"""`gpu.torch.pool` and `gpu.torch.buffer`."""

import asyncio
import gc

import pytest

import gpu
from tests.interop.helpers import ADD_FLOAT, child, latched, recorded, run

pytestmark = pytest.mark.routes("cpu", "nvx")


@pytest.fixture
def bridge(device, route, torch):
    """What PyTorch has cached of a closed bridge's memory would count as a leak."""
    with gpu.Bridge(device, route=route) as bridge:
        yield bridge
        gc.collect()
    torch.cuda.empty_cache()


@pytest.fixture
def add_one(bridge):
    shader = bridge.shader(source=ADD_FLOAT)
    return lambda x: recorded(bridge, "dispatch", shader, -(-x.size // 256), x, push=[x.size])


def test_shaders_and_kernels_use_a_tensor_with_no_copy(bridge, torch, where, add_one):
    with gpu.torch.pool(bridge):
        before, tensor, after = (torch.full((100, 3), value, device=where) for value in (-1.0, 2.0, -1.0))
    x = gpu.torch.buffer(tensor, label="points")
    assert (x.shape, x.dtype, x.label) == ((100, 3), "f4", "points")
    assert x.address("cpu" if where == "cpu" else "stream") == tensor.data_ptr()
    triple = bridge.module(source="__global__ void f(float *x) { x[threadIdx.x] *= 3; }").function()
    work = add_one(x)
    for _ in range(2):
        work.submit()
        with bridge.on_cuda(x):
            tensor *= 2
        run(bridge, "launch", triple, 1, 300, x)
    assert (x.numpy() == 114).all() and (before == -1).all() and (after == -1).all()


def test_a_parameter_trains_where_a_shader_reads_it(bridge, torch, where, add_one):
    with gpu.torch.pool(bridge):
        model = torch.nn.Linear(4, 2, device=where)
    weight, optimizer = gpu.torch.buffer(model.weight), torch.optim.SGD(model.parameters(), lr=1)
    start, x = weight.numpy(), torch.ones(4, device=where, requires_grad=True)
    with bridge.on_cuda(weight):
        model(x).sum().backward()
        optimizer.step()
        loss = model(x).sum()
    assert (weight.numpy() == start - 1).all()
    add_one(weight).submit()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_all_buffers_on_a_tensor_are_ordered_as_one(bridge, torch, where, add_one):
    with gpu.torch.pool(bridge):
        tensor = torch.zeros(2, 64, device=where)
    first = gpu.torch.buffer(tensor[1])
    work = add_one(first)
    first.close()
    del first
    with bridge.on_cuda(gpu.torch.buffer(tensor)), pytest.raises(gpu.ArgumentError, match="lent to on_cuda"):
        work.submit()
    with latched(bridge, gpu.torch.buffer(tensor)):
        work.submit()
        del work
        gc.collect()
        with pytest.raises(gpu.WaitTimeoutError):
            gpu.torch.buffer(tensor).wait(0.05)
    assert gpu.torch.buffer(tensor).numpy().sum(1).tolist() == [0, 64]


def test_memory_is_not_reused_under_vulkan_work(bridge, torch, where, add_one):
    def allocate():
        with gpu.torch.pool(bridge):
            return torch.empty(64, device=where)

    tensor = allocate()
    address, x = tensor.data_ptr(), gpu.torch.buffer(tensor)
    work = add_one(x)
    with latched(bridge, x):
        work.submit()
        del tensor, x, work
        gc.collect()
        bridge.empty(1, "u1")  # which collects what has been dropped
        others = [allocate() for _ in range(4)]
        assert address not in [each.data_ptr() for each in others]
    bridge.synchronize()
    bridge.empty(1, "u1")
    assert address in [each.data_ptr() for each in [allocate() for _ in range(4)]]


def test_only_the_block_allocates_there(bridge, torch, where):
    with pytest.raises(KeyError), gpu.torch.pool(bridge):
        with gpu.torch.pool(bridge):
            inner = torch.tensor([1.0, 2.0], device=where)
        outer = inner + 1
        raise KeyError
    assert [gpu.torch.buffer(each).numpy().tolist() for each in (inner, outer)] == [[1, 2], [2, 3]]
    elsewhere = outer + 1
    with pytest.raises(gpu.ArgumentError, match=r"not in a bridge's memory.*clone\(\) it inside.*bridge\.array"):
        gpu.torch.buffer(elsewhere)
    with gpu.torch.pool(bridge):
        assert gpu.torch.buffer(elsewhere.clone()).numpy().tolist() == [3, 4]
        for tensor, words in [(torch.ones(2, 3, device=where).T, "contiguous"), (outer.new_empty(0), "no elements")]:
            with pytest.raises(gpu.ArgumentError, match=words):
                gpu.torch.buffer(tensor)
        with pytest.raises(gpu.ArgumentError, match="takes a tensor"):
            gpu.torch.buffer([1])


def test_tensors_outlive_their_bridge(bridge, torch, where):
    with gpu.Bridge(bridge.device, route=bridge.route) as other, gpu.torch.pool(other):
        tensor = torch.arange(4, device=where)
        x = gpu.torch.buffer(tensor)
        with pytest.raises(gpu.ArgumentError, match="another bridge"), gpu.torch.pool(bridge):
            pass
    assert x.closed and (tensor * 2).tolist() == [0, 2, 4, 6]
    for use in (lambda: gpu.torch.buffer(tensor), gpu.torch.pool(other).__enter__):
        with pytest.raises(gpu.ClosedError):
            use()


def test_blocks_may_end_in_any_order(bridge, torch, where):
    async def task(turns):
        with gpu.torch.pool(bridge):
            for _ in range(turns):
                await asyncio.sleep(0)
            return torch.full((2,), turns, device=where)

    async def both():
        return await asyncio.gather(task(1), task(3))

    for _ in range(2):
        assert [gpu.torch.buffer(each).numpy().tolist() for each in asyncio.run(both())] == [[1, 1], [3, 3]]
        with pytest.raises(gpu.ArgumentError, match="not in a bridge's memory"):
            gpu.torch.buffer(torch.ones(2, device=where))


def test_bridges_may_close_inside_a_block(bridge, torch, where):
    others = [gpu.Bridge(bridge.device, route=bridge.route) for _ in range(2)]
    with gpu.torch.pool(others[0]):
        torch.ones(1, device=where)
    with gpu.torch.pool(others[1]):
        tensor = torch.ones(2, device=where)
        for each in others:
            each.trim()
            each.close()
    assert tensor.sum() == 2


@pytest.mark.routes("nvx")
def test_trim_gives_back_what_pytorch_has_cached(bridge, torch):
    def segments():
        return [each for each in gpu.live_objects() if "PyTorch's pool" in str(each)]

    with gpu.torch.pool(bridge):
        torch.empty(64 << 20, device="cuda")
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(1 << 40, device="cuda")
        torch.empty(64 << 20, device="cuda")
    assert segments()
    bridge.trim()
    assert not segments()


@pytest.mark.routes("nvx")
def test_a_process_may_end_with_everything_open(route, torch):
    script = """
        import torch
        bridge = gpu.Bridge()
        with gpu.torch.pool(bridge):
            kept, cached = torch.ones(9, device="cuda"), torch.ones(1 << 22, device="cuda").sum()
        x = gpu.torch.buffer(kept)
        run(bridge, "fill", x, 2)
    """
    assert not child(script, route).stderr
