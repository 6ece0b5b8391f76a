"""What the sanitizer reports, and what it lets pass. tests/kernels runs under it too."""

import re
from pathlib import Path

import numpy as np
import pytest

import gpu
from gpu.testing import CheckedBridge
from tests.cpu.host import Host
from tests.kernels.launching import run

SOURCE = Path(__file__).with_name("sanitized.cu")
X = np.arange(1, 65, dtype="f4")

SHARED_RACE = "a race on the shared variable `s`"
FAULTY = {
    "reads_ahead": (1, rf"thread \(32, 0, 0\).*{SHARED_RACE}: it writes .* 128, and thread \(31, 0, 0\) .* read it at"),
    "reads_behind": (1, f"{SHARED_RACE}: it reads .* wrote it at .*No barrier"),
    "broadcast": (1, "a race on the shared variable `gain`"),
    "reused_tile": (1, SHARED_RACE),
    "plain_count": (1, "a race on the shared variable `count`"),
    "syncs_only_its_warp": (1, SHARED_RACE),
    "in_place": (1, r"a race on Buffer 'y' .*\(argument 2\).*No barrier"),
    "between_blocks": (3, r"block \(1, 0, 0\).*a race on Buffer 'y'.* of block \(0, 0, 0\).*Nothing orders two blocks"),
    "last_one_wins": (3, "a race .* wrote another value there"),
    "cleared_while_counting": (2, "a race .* it atomically changes"),
    "loads_before_checking": (1, r"thread \(63, 0, 0\).*out of bounds: it reads 4 bytes at offset 256, .* Buffer 'x'"),
    "one_too_many": (1, "out of bounds: it reads 4 bytes at offset 256"),
    "before_the_start": (1, "out of bounds: it writes 4 bytes at offset -4, outside Buffer 'y'"),
    "into_the_next_array": (1, "outside the shared variable `a`, which has 256 bytes"),
    "beyond_dynamic": (1, "outside the dynamic shared memory `dynamic`, which has 100 bytes"),
    "beyond_local": (1, r"thread \(4, 0, 0\).*outside its local variables"),
    "never_cleared": (1, "an uninitialised read.* `total`"),
    "unwritten_tail": (1, "an uninitialised read: it stores .* read 4 bytes at offset 200 of the shared variable `s`"),
    "unwritten_struct": (1, "an uninitialised read: .* read 4 bytes at offset 12"),
    "left_by_another_block": (2, r"block \(1, 0, 0\).*an uninitialised read"),
    "odd_rows": (1, "a misaligned access: it reads 16 bytes at offset 20 of Buffer 'x'"),
    "odd_pairs": (1, "a misaligned access: the address of 8 bytes"),
    "odd_pairs_stored": (1, "a misaligned access: the address of 8 bytes"),
    "odd_pairs_by_member": (1, "a misaligned access: the address of 8 bytes"),
    "unwritten_sum": (1, "an uninitialised read: it stores .* a local variable"),
    "unwritten_array": (1, "an uninitialised read: it stores .* a local variable"),
    "unwritten_on_one_path": (1, r"thread \(9, 0, 0\).*an uninitialised read: it branches on .* a local variable"),
    "unwritten_index": (1, "an uninitialised read: it makes an address of .* `s`"),
    "unwritten_through_calls": (1, "an uninitialised read: it makes an atomic change with .* a local variable"),
    "lanes_have_left": (1, r"thread \(0, 0, 0\).*an undefined shuffle: it stores .* which read lane"),
    "lanes_outside_the_mask": (1, "an undefined shuffle: it stores .* which read lane 20"),
    "across_a_vote": (1, SHARED_RACE),
    "across_a_shuffle": (1, SHARED_RACE),
    "across_an_active_mask": (1, SHARED_RACE),
    "shifted": (1, "a misaligned access: it reads 16 bytes at offset 4"),
}
CORRECT = [
    "shuffles", "synced_warps", "volatile_warp", "locked", "last_block_finishes", "same_value", "compare_and_swap",
    "neighbouring_bytes", "arrives_and_waits", "copies_padding", "rebased", "acquires_and_releases",
    "scalar_pairs", "reads_a_spare_slot", "shuffles_in_part_of_a_warp", "stores_part_of_a_struct", "last_warp_finishes",
]  # fmt: skip


@pytest.fixture(scope="module")
def bridge():
    with CheckedBridge(sanitize=True, validate=True) as bridge:
        yield bridge


@pytest.fixture(scope="module")
def module(bridge):
    return bridge.module(SOURCE)


def finding(bridge, module, name, grid, *args, block=64):
    """The report, which must have the line that the source marks."""
    with pytest.raises(gpu.KernelError) as caught:
        run(bridge, module.function(name), grid, block, *args, shared_bytes=100)
    line = 1 + [text.endswith(f"// {name}") for text in SOURCE.read_text().splitlines()].index(True)
    assert re.search(rf"sanitized\.cu:{line}\b", str(caught.value)), caught.value
    return str(caught.value)


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_reported_alike_on_every_run(bridge, module, name):
    grid, expected = FAULTY[name]
    runs = ((bridge.array(X, label="x"), bridge.zeros(64, "f4", label="y")) for _ in range(3))
    (report,) = {finding(bridge, module, name, grid, x, y, 64) for x, y in runs}
    assert re.search(expected, report), report


@pytest.mark.parametrize("name", CORRECT)
def test_synchronized_kernels_pass(bridge, module, name):
    for grid in (1, 5):
        y = bridge.zeros(64, "f4")
        run(bridge, module.function(name), grid, 64, bridge.array(X), y, 64)
        assert y.numpy()[0] == grid * X.sum()


def test_a_slice_is_the_bound(bridge, module):
    x, y = bridge.array(X, label="x"), bridge.zeros(64, "f4")
    run(bridge, module.function("copy"), 1, 64, x[8:40], y, 32)
    report = finding(bridge, module, "copy", 1, x[8:40], y, 33)
    assert "at offset 128, outside the slice from byte 32 of Buffer 'x'" in report


def test_overlapping_slices_race(bridge, module):
    y = bridge.array(X)
    run(bridge, module.function("copy"), 1, 64, y[:32], y[32:], 32)
    assert "a race" in finding(bridge, module, "copy", 1, y[:32], y[1:33], 32)


@pytest.mark.parametrize("writer", ["kernel", "host", "copy"])
@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_an_empty_buffer_may_be_read_only_where_it_was_written(bridge, module, dtype, writer):
    x, y = bridge.empty(64, dtype, label="x").view("f4"), bridge.zeros(64, "f4")
    if writer == "kernel":
        run(bridge, module.function("copy"), 1, 64, bridge.array(X), x, 40)
    else:
        x[:40].write(X[:40] if writer == "host" else bridge.array(X[:40]))
    run(bridge, module.function("copy"), 1, 64, x, y, 40)
    report = finding(bridge, module, "copy", 1, x, y, 41)
    assert "an uninitialised read: it reads 4 bytes at offset 160 of Buffer 'x'" in report


def test_a_stored_address_is_followed(bridge, module):
    target = bridge.zeros(4, "f4", label="target")
    table = bridge.pointers([target])
    run(bridge, module.function("follow"), 1, 1, table, 3)
    assert target.numpy().tolist() == [0, 0, 0, 1]
    assert "at offset 16, outside Buffer 'target'" in finding(bridge, module, "follow", 1, table, 4, block=1)


def test_a_buffer_that_the_launch_does_not_name_is_out_of_bounds(bridge):
    target = bridge.zeros(4, "f4")
    function = bridge.module(source="__global__ void k(size_t* table) { *(float*)*table = 1; }").function()
    table = bridge.array([target.address()], "u8")
    with pytest.raises(gpu.KernelError, match=r"out of bounds.* name that in uses="):
        run(bridge, function, 1, 1, table)
    with bridge.record() as work:
        work.launch(function, 1, 1, table, uses=[target], route="cpu")
    work.submit()
    assert target.numpy()[0] == 1


def test_it_is_switched_between_submits(bridge, module):
    x, y = bridge.array(X), bridge.zeros(64, "f4")
    with bridge.record() as work:
        work.launch(module.function("broadcast"), 1, 64, x, y, 64)
    bridge.sanitize = False
    work.submit()
    bridge.sanitize = True
    with pytest.raises(gpu.KernelError, match="a race"):
        work.submit()


def test_it_needs_the_cpu_route(device, route):
    with pytest.raises(gpu.ArgumentError, match="cpu route only"):
        CheckedBridge(route="stream", sanitize=True)
    if route != "cpu":
        with CheckedBridge(device, route=route) as bridge, pytest.raises(gpu.ArgumentError, match="cpu route only"):
            bridge.sanitize = True


def test_code_with_no_debug_build_is_refused_and_its_ptx_is_checked(bridge):
    source = "#ifdef __CUDACC_DEBUG__\n#error\n#endif\n__global__ void k(int* x) { *x = threadIdx.x; }"
    with pytest.raises(gpu.UnsupportedError, match=r"does not compile with -G \(<source>:2.*load the PTX"):
        run(bridge, bridge.module(source=source).function(), 1, 2, bridge.zeros(1, "i4"))
    ptx = Host(source).binary.ptx
    with pytest.raises(gpu.KernelError, match="a race"):
        run(bridge, bridge.module(source=ptx).function(), 1, 2, bridge.zeros(1, "i4"))


def test_the_heap_has_bounds(bridge):
    source = """__global__ void k(int* x, int n) {
        int* own = (int*)__nv_aligned_device_malloc(16, 512);
        own[n] = size_t(own) % 512 + 7, *x = own[n];
        free(own);
    }"""
    function, x = bridge.module(source=source).function(), bridge.zeros(1, "i4")
    run(bridge, function, 1, 1, x, 3)
    assert x.numpy() == 7
    with pytest.raises(gpu.KernelError, match="offset 16, outside an allocation from malloc"):
        run(bridge, function, 1, 1, x, 4)
