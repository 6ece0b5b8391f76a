"""Barriers, waits and failures, with each build of the runtime."""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu
from gpu.cpu import _runtime

from .host import Host


@pytest.fixture
def host(any_compiler):
    return Host(path=Path(__file__).with_name("scheduling.cu"))


@pytest.fixture
def lock_step(any_compiler):
    return Host(path=Path(__file__).with_name("lock_step.cu"))


def test_barriers_do_not_wait_for_threads_that_returned(host):
    assert_array_equal(host.ints("early_returns", 3, 99), np.tile([0, 0, 66_033], 99))


def test_a_block_that_splits_late_runs_each_thread_once(host):
    assert_array_equal(host.ints("late_split", 1, (4, 3, 2)), [-1] * 20 + [4, 104, 204, 304])


def test_divergent_groups_of_a_warp_synchronize_apart(host):
    t = np.arange(64)
    assert_array_equal(host.ints("divergent_halves", 1, 64), t & ~15 | t + np.where(t & 16, 5, 2) & 15)


def test_a_mask_may_name_lanes_that_returned_or_never_were(host):
    assert_array_equal(host.ints("mask_with_returned_lanes", 1, 40)[::2], [0x55555555] * 16 + [0x55] * 4)


def test_threads_wait_for_later_threads(host):
    assert_array_equal(host.ints("relay", 2, 70), np.tile(np.arange(70), 2))


def test_blocks_wait_for_earlier_blocks(host):
    assert_array_equal(host.ints("chain", 2000, 1), np.arange(1, 2001))


def test_each_thread_has_room_for_large_arrays(host):
    assert_array_equal(host.ints("large_frames", 1, 8, 10_000), np.arange(8) * 10_001)


def test_active_lanes_follow_branches_and_meet_again(lock_step):
    after = np.zeros(40, "i4")
    inside = lock_step.ints("masks", 1, 40, after)
    assert_array_equal(inside, [0x11111111, 0x22222222, 0, 0] * 8 + [0x11, 0x22, 0, 0] * 2)
    assert_array_equal(after, [-1] * 32 + [0xFF] * 8)


def test_warp_synchronous_code(lock_step):
    data = np.random.default_rng(0).permutation(32).astype("i4")
    lock_step.launch("sort", 1, 32, data)
    assert_array_equal(data, np.arange(32))
    assert_array_equal(lock_step.ints("scan", 1, 64), np.arange(64).reshape(2, 32).cumsum(1)[:, ::-1].ravel())


def test_spinning_lanes_let_their_warp_go_on(lock_step):
    assert lock_step.ints("locked_count", 2, 48, np.zeros(1, "i4"))[0] == 96
    assert_array_equal(lock_step.ints("wait_for_last", 1, 70), 9)


@pytest.mark.parametrize(
    ("name", "grid", "args", "message"),
    [
        ("stuck_barrier", 1, (), r"can never complete.* mask 0xffffffff, while lanes 0xaaaaaaaa"),
        ("stuck_masks", 1, (), "can never complete"),
        ("left_out", 1, (), "lane 1 called a warp function with mask 0x00000001"),
        ("stuck_flag", 2, (), "a wait can never complete"),
        ("trap", 2, (), r"kernel trap .*block \(1, 0, 0\), thread \(6, 0, 0\): it called __trap"),
        ("check", 1, (63,), r"thread \(63, 0, 0\): .*scheduling.cu:\d+: assertion `.* < limit` failed"),
        ("store", 2000, (64,), r"block \(1093, 0, 0\), thread \(48, 0, 0\): an illegal access to address 0x40 "),
        ("dynamic", 1, (), "outside the 0 bytes of dynamic shared memory"),
        ("overrun", 1, (1000,), "wrote outside its __shared__ variables"),
        ("overrun", 1, (-1000,), "wrote outside its __shared__ variables"),
        ("recurse", 1, (1 << 20,), "stack overflowed"),
    ],
)
def test_a_failure_is_reported_and_the_module_goes_on(host, monkeypatch, name, grid, args, message):
    monkeypatch.setattr(_runtime, "STALL_SECONDS", 0.05)
    with pytest.raises(gpu.KernelError, match=message):
        host.ints(name, grid, 64, *args)
    assert_array_equal(host.ints("dynamic", 2, 64, shared_bytes=64 * 400), 7)
    assert_array_equal(host.ints("overrun", 2, 64, 0), 1)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="other processors divide by zero without a fault")
def test_division_by_zero_is_reported(host):
    with pytest.raises(gpu.KernelError, match="division by zero"):
        host.ints("divide", 1, 1, 0)


def test_what_cpp_leaves_undefined_has_the_answer_of_a_gpu(host):
    assert [host.ints("cast", 1, 1, x)[0] for x in (-2.5, 3e9, -3e9, np.nan)] == [-2, 2**31 - 1, -(2**31), 0]
    assert [host.ints("shift", 1, 1, count)[0] for count in (4, 32)] == [16, 0]


def test_a_block_never_sees_the_shared_memory_of_an_earlier_one():
    host = Host("""__global__ void peek(int* out) {
        extern __shared__ int dynamic[];
        __shared__ int fixed[2];
        int t = threadIdx.x;
        out[2 * blockIdx.x + t] = fixed[t] & dynamic[t];
        __syncthreads();
        fixed[t] = dynamic[t] = 5;
    }""")
    for _ in range(2):
        assert_array_equal(host.ints("peek", 3, 2, shared_bytes=8), -1)
