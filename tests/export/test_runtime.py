"""Exports at work, and what their runtime refuses. None of this needs PyTorch."""

import ctypes
import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu
from benchmarks.engine import Refused
from gpu.networks import _file
from tests.interop.helpers import run
from tests.networks import handmade
from tests.support import layer, leaks

pytestmark = pytest.mark.routes("cpu", "nv", "nvx")
ON_THE_LAYER = pytest.mark.routes("cpu")
X, SKIP = np.arange(8, dtype="f4").reshape(2, 4), np.full((2, 3), 0.5, "f4")
SOURCE = """
struct Job { float *data; int count; float gain; };
struct Pair { int a; float b; };
__device__ int calls;
__global__ void scale(Job job, const float *bias) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < job.count) job.data[at] = job.data[at] * job.gain + *bias;
}
__global__ void count() { calls++; }
__global__ void mix(double *out, float3 v, Pair pair, double wide) { *out = v.z + pair.a * pair.b + wide + calls; }
"""


@pytest.fixture
def saved(tmp_path, target):
    def save(make=handmade.code, targets=(target,), name="net.vkn", **weights):
        values = handmade.values() if make is handmade.code else {"table": np.array([5, 6, 7], "f4")}
        _file.save(tmp_path / name, [*map(make, targets)], values | weights)
        return tmp_path / name

    return save


def operands(bridge):
    made = {"x": bridge.array(X), "skip": bridge.array(SKIP), "y": bridge.zeros((2, 3), "f4")}
    made["plain"] = bridge.zeros((2, 3), "f4")
    bridge.synchronize()
    return made


def blocks(made):
    return ctypes.c_int.in_dll(made.library, "blocks").value


def test_a_network_gives_what_python_does_and_takes_new_weights(bridge, export, saved, tmp_path):
    given, net = operands(bridge), bridge.network(saved())
    with export(net).create() as made:
        made.run(3, **given)
        results = given["y"].numpy(), given["plain"].numpy()
        run(bridge, "run", net, given["x"], given["skip"], out=(given["y"], given["plain"])).wait()
        assert_array_equal(results, [given["y"].numpy(), given["plain"].numpy()])
        assert_array_equal(results, handmade.expected(X, SKIP, **handmade.values()))

        gpu.export_c(saved(bias=np.zeros(3, "f4")), tmp_path / "newer")
        newer = (tmp_path / "newer.bin").read_bytes()
        made.call("update", made.handle, newer, ctypes.c_size_t(len(newer)))
        made.run(**given)
        assert_array_equal(given["y"].numpy(), results[1] + SKIP)
        made.call(
            "read", made.handle, copy := ctypes.create_string_buffer(made.data, len(newer)), ctypes.c_size_t(len(newer))
        )
        assert copy.raw == newer
    assert blocks(made) == 0


def test_the_barriers_beside_the_engines_commands_are_wide(bridge, export, saved):
    with export(saved()).create() as made:
        assert made.wide_barriers(**operands(bridge)) == [True, False, True]


def test_sizes_change_and_a_wrong_index_is_reported(bridge, export, saved):
    index, y = bridge.array(np.arange(200, dtype="i4") % 3), bridge.zeros(200, "f4")
    with export(saved(handmade.lookup)).create(max_count=100) as made:
        for count in (2, 100):
            made.run(index=index, y=y, count=count)
            made.call("check", made.handle)
            assert_array_equal(y.numpy(), (10 + 2 * index.numpy()) * (np.arange(200) < count))
        for change, words in [
            ({"count": 0}, "SIZE: count must be from 2 to 4096"),
            ({"count": 1 << 62}, "SIZE: count must be from 2 to 4096"),
            ({"count": 7}, "SIZE: the sizes must meet count % 2 == 0"),
            ({"count": 200}, "SIZE: these sizes need more memory"),
            ({"y": 0}, "ARGUMENT: y is null"),
            ({"y": y[1:]}, "ARGUMENT: y is null, or is no multiple of 16"),
            ({"y": index[4:]}, "ARGUMENT: index and y overlap"),
        ]:
            with pytest.raises(Refused, match=words):
                made.run(**{"index": index, "y": y, "count": 8} | change)
            assert not layer.Control().log("launch") or bridge.route != "cpu"
        index.write(np.full(200, 3, "i4"))
        bridge.synchronize()
        made.run(index=index, y=y, count=2)
        with pytest.raises(Refused, match="INDEX: an index was out of range"):
            made.call("check", made.handle)
        made.call("check", made.handle)


def test_a_recording_gives_what_python_does(bridge, export, saved):
    module, net = bridge.module(source=SOURCE), bridge.network(saved())
    x, y, total = bridge.array(np.arange(70, dtype="f4")), bridge.zeros(23, "u1"), bridge.zeros(3, "f8")
    bias, between, pair = bridge.array([0, 0.25], "f4"), bridge.empty((2, 2, 4), "f4"), np.dtype("i4,f4")
    out = bridge.zeros((2, 8), "f4")
    with bridge.record() as work:
        job = {"data": x[4:], "count": gpu.param("n"), "gain": gpu.param("gain")}
        work.launch(module.function("scale"), gpu.param("n"), 2, job, bias[1:])
        work.copy(src=x[:16].reshape(2, 2, 4), dst=between)
        work.run(net, between[1], bridge.array(SKIP), out=(out[0, :6].reshape(2, 3), out[1, :6].reshape(2, 3)))
        work.fill(y[1:], 9)
        work.fill(y[4:12], gpu.param("byte"))
        work.copy(src=y[2:7], dst=y[17:22])
        work.fill(total[1:], 1.5)
        work.launch(module.function("count"), 1, 1)
        work.launch(module.function("mix"), 1, 1, total, gpu.param("v"), gpu.param("pair"), gpu.param("gain"))
    bias.close()
    named, record = {"x": x, "y": y, "total": total, "out": out}, np.array((3, 0.5), pair)
    copies = {name: bridge.array(each.numpy()) for name, each in named.items()}
    with export(work, operands=named).create() as made:
        made.run(2, **copies, n=20, gain=3.0, byte=4, v=(1, 2, 3), pair=tuple(record.tobytes()))
        with pytest.raises(Refused, match="ARGUMENT: n does not fit int32"):
            made.run(**copies, n=1 << 31)
    for _ in range(2):
        work.submit(n=20, gain=3.0, byte=4, v=(1, 2, 3), pair=record)
    assert total.numpy().tolist() == [9.5, 1.5, 1.5] and x.numpy()[4] == 37
    for name, each in named.items():
        assert_array_equal(copies[name].numpy(), each.numpy())


def test_the_engine_may_supply_the_memory(bridge, export, saved):
    made, given = export(saved()), operands(bridge)
    made.function("memory_size").restype = ctypes.c_uint64
    size, memory = made.function("memory_size")(made.info()), bridge.zeros(4096, "u1")
    start = 256 - memory.address("vulkan") % 256
    bridge.synchronize()
    for offset, room, words in (
        (start, size - 1, "SIZE: the memory that was given"),
        (start + 16, size, "multiple of 256"),
    ):
        with pytest.raises(Refused, match=words):
            made.create(memory=(memory.handle, memory.offset + offset, room))
    with made.create(memory=(memory.handle, memory.offset + start, size)):
        made.run(**given)
    assert_array_equal(given["y"].numpy(), handmade.expected(X, SKIP, **handmade.values())[0])
    used = np.flatnonzero(memory.numpy())
    assert start <= used.min() and used.max() < start + size


@pytest.mark.routes("nvx")
def test_kernels_take_the_engines_images(bridge, export):
    source = """__global__ void halve(cudaTextureObject_t from, cudaSurfaceObject_t to) {
        surf2Dwrite(tex2D<float>(from, (threadIdx.x + 0.5f) / 2, 0.5f), to, 4 * threadIdx.x, 0); }"""
    wide, narrow = (bridge.image(np.array([row], "f4"), format="r32f") for row in ([1, 3, 5, 9], [0, 0]))
    with bridge.record() as work:
        work.launch(bridge.module(source=source).function(), 1, 2, texture := wide.texture(), narrow)
    from gpu.vk.memory._image import part_of, sampling_of

    views = [part_of(wide).shader_view("2D", "SAMPLED"), part_of(narrow).shader_view("2D", "STORAGE")]
    raw = [*views, part_of(wide).native.sampler(sampling_of(texture))]
    handles = [int(gpu.vk.driver._api.vk.ffi.cast("uint64_t", each)) for each in raw]
    with export(work, operands={"wide": wide, "narrow": narrow}).create() as made:
        made.run(**dict(zip(("wide", "narrow", "wide_sampler"), handles, strict=True)))
    result = narrow.numpy()
    work.submit()
    assert result.any() and np.array_equal(result, narrow.numpy())


def test_damaged_data_is_refused(bridge, export, saved):
    made, other = export(saved()), export(saved(handmade.lookup, name="other.vkn"), "other")
    chance, cases = random.Random(0), {b"": "missing", made.data[:-64]: "cut short", other.data: "another export"}
    for _ in range(2000):
        data = bytearray(made.data)
        for _ in range(chance.choice([1, 1, 5])):
            data[chance.choice([chance.randrange(40), chance.randrange(64, len(data))])] ^= 1 << chance.randrange(8)
        cases.setdefault(bytes(data[: chance.choice([None, chance.randrange(len(data))])]), "")
    cases.pop(made.data, None)
    for data, words in cases.items():
        with pytest.raises(Refused, match=f"DATA: .*{words}"):
            made.create(data)
    with made.create():
        for data in (each for each in cases if each[16:] != made.data[16:]):  # an update may have other kernels
            with pytest.raises(Refused, match="DATA"):
                made.call("update", made.handle, data, ctypes.c_size_t(len(data)))
    assert blocks(made) == 0


@ON_THE_LAYER
def test_each_call_may_fail(bridge, export, saved):
    made, control, refusals = export(saved(handmade.lookup)), layer.Control(), set()
    for nth in range(1, 100):
        with leaks.checked(), control.fail(nth=nth) as failure:
            try:
                made.create().__exit__()
            except Refused as refusal:
                assert failure.fired and str(refusal).startswith("MEMORY: ")
                refusals.add(failure.fired)
            else:
                assert not failure.fired
                break
        assert blocks(made) == 0
    assert {"vkCreateCuModuleNVX", "vkCreateCuFunctionNVX", "vkAllocateMemory", "vkQueueSubmit"} <= refusals
    for nth in (1, 2, 3):
        ctypes.c_int.in_dll(made.library, "failing").value = nth
        with leaks.checked(), pytest.raises(Refused, match="MEMORY"):
            made.create()
        assert blocks(made) == 0


@ON_THE_LAYER
@pytest.mark.parametrize(
    ("offered", "targets", "wanted"),
    [
        ({"nvx": True, "target": 86}, (75, 80, 90), ["nvx", "cubin"]),
        ({"nvx": True, "target": 120}, (75, 80), ["nvx", "ptx"]),
        ({"nv": True, "target": 80}, (80,), ["nv", "ptx"]),
        ({"nvx": True, "target": 75}, (80,), "GPU: the driver takes none of the kernels"),
        ({}, (80,), "EXTENSION: enable VK_NVX_binary_import or"),
    ],
)
def test_a_gpu_takes_the_form_that_suits_it(export, saved, offered, targets, wanted):
    with (control := layer.Control()).advertise(isa=99, **offered), gpu.vk.Device(validate=True) as device:
        made, needs = export(saved(targets=targets), device=device), (ctypes.c_char_p * 6)()
        with suppress(Refused):
            made.call("requirements", ctypes.byref(made.vulkan), needs)
        control.clear()
        if isinstance(wanted, str):
            with pytest.raises(Refused, match=wanted):
                made.create()
            assert (ctypes.c_uint32.from_buffer(needs, 16).value == 1) == bool(offered) and blocks(made) == 0
            return
        with made.create():
            assert needs[0].startswith(f"VK_{wanted[0].upper()}_".encode())
            assert {(each["route"], each["format"]) for each in control.log("module") if each["accepted"]} == {
                (*wanted,)
            }


@ON_THE_LAYER
def test_too_much_shared_memory_is_never_launched(bridge, export, tmp_path):
    code = handmade.code(80)
    first, *others = code.program.steps
    greedy = first._replace(action=first.action._replace(geometry=(*first.action.geometry[:6], 40_000)))
    _file.save(
        tmp_path / "big.vkn", [replace(code, program=replace(code.program, steps=(greedy, *others)))], handmade.values()
    )
    assert bridge.device._core.limits.maxComputeSharedMemorySize < 40_000
    with pytest.raises(Refused, match="GPU: the kernels need more shared memory"):
        export(tmp_path / "big.vkn").create()
