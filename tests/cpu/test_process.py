"""The executor as a guest in a process: its files, threads, signals and compiler."""

import os
import shlex
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu
from gpu.cpu import find_compiler

from .host import Host

SOURCE = """
__global__ void mirror(int* out, int add) {
    __shared__ int s[256];
    s[threadIdx.x] = threadIdx.x + blockIdx.x + add;
    __syncthreads();
    out[blockIdx.x * 256 + threadIdx.x] = s[255 - threadIdx.x];
}

// Says that it has begun, and waits to be let go.
__global__ void hold(int* flags) {
    atomicExch(&flags[0], 1);
    while (atomicAdd(&flags[1], 0) == 0) {}
}

__global__ void store(int* target) { *target = 1; }
"""
PREAMBLE = f"""
import ctypes, faulthandler, os, signal, threading
import numpy as np
import gpu
from tests.cpu.host import Host

host = Host({SOURCE!r})
flags = np.zeros(2, "i4")

def hold_in_background():
    threading.Thread(target=host.launch, args=("hold", 1, 1, flags), daemon=True).start()
    while not flags[0]:
        pass
"""


def mirrored(grid, add):
    return (np.arange(grid)[:, None] + np.arange(255, -1, -1) + add).ravel()


def loaded_modules():
    return {line.split(maxsplit=5)[5] for line in Path("/proc/self/maps").read_text().splitlines() if "vkcuda-" in line}


def run_child(script):
    command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(script)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)


def test_launches_from_many_threads_keep_their_shared_memory_apart():
    host = Host(SOURCE)
    with ThreadPoolExecutor(6) as pool:
        for add, out in enumerate(pool.map(lambda add: host.ints("mirror", 300, 256, add), range(24))):
            assert_array_equal(out, mirrored(300, add))


def test_closing_waits_for_no_launch_and_unloads_after_it():
    Host(SOURCE).module.close()
    before = loaded_modules()
    host, flags = Host(SOURCE), np.zeros(2, "i4")
    host.module.function(host.binary.kernel("hold"))
    (ours,) = loaded_modules() - before
    with ThreadPoolExecutor(1) as pool:
        launch = pool.submit(host.launch, "hold", 1, 1, flags)
        while not flags[0] and not launch.done():
            pass
        host.module.close()
        held = loaded_modules()
        flags[1] = 1
        launch.result()
    assert ours in held - loaded_modules()
    host.module.close()
    with pytest.raises(gpu.ClosedError):
        host.launch("hold", 1, 1, flags)


def test_too_much_shared_memory_is_refused():
    with pytest.raises(gpu.ArgumentError, match="1,024 static and 232,000 dynamic"):
        Host(SOURCE).ints("mirror", 1, 256, 0, shared_bytes=232_000)


def test_fork_and_exit_during_a_launch():
    child = run_child("""
        expected = host.ints("mirror", 1000, 256, 0)
        hold_in_background()
        if os.fork() == 0:
            os._exit(int((host.ints("mirror", 1000, 256, 0) != expected).any()))
        print(os.wait()[1])
    """)
    assert (child.returncode, child.stdout) == (0, "0\n"), child.stderr


@pytest.mark.parametrize("meanwhile", ["", "hold_in_background()"])
def test_faults_outside_kernels_reach_the_earlier_handler(meanwhile):
    child = run_child(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable()
        try:
            host.launch("store", 1, 1, None)
        except gpu.KernelError:
            print("survived", flush=True)
        {meanwhile}
        ctypes.string_at(8)
    """)
    assert (child.returncode, child.stdout) == (-signal.SIGSEGV, "survived\n")
    assert child.stderr.count("Fatal Python error: Segmentation fault") == 1


def test_ctrl_c_stops_a_launch():
    child = run_child("""
        def interrupt():
            while not flags[0]:
                pass
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            host.launch("hold", 1 << 20, 64, flags)
        except KeyboardInterrupt as error:
            print("stopped", error.__context__)
    """)
    assert (child.returncode, child.stdout) == (0, "stopped None\n"), child.stderr


def test_a_full_disk_is_explained_and_spoils_nothing():
    child = run_child("""
        import resource
        unique = int.from_bytes(os.urandom(3), "little")  # so that the cache cannot have the kernel
        host = Host("__global__ void k(int* out) { *out = N; }", defines={"N": unique})
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))
        try:
            host.ints("k", 1, 1)
        except gpu.UnavailableError as error:
            print("free some space" in str(error))
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        print(host.ints("k", 1, 1)[0] == unique)
    """)
    assert child.stdout == "True\nTrue\n", child.stderr


def test_a_second_load_runs_no_compiler(tmp_path, monkeypatch):
    log, wrapper = tmp_path / "log", tmp_path / "my compiler"
    wrapper.write_text(f'#!/bin/sh\necho >> {shlex.quote(str(log))}\nexec {find_compiler()} "$@"\n')
    wrapper.chmod(0o700)
    monkeypatch.setenv("CXX", shlex.quote(str(wrapper)))
    Host(SOURCE).ints("mirror", 1, 256, 0)
    log.unlink()
    assert_array_equal(Host(SOURCE).ints("mirror", 2, 256, 5), mirrored(2, 5))
    assert not log.exists()


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("PATH", os.devnull, "needs a C\\+\\+ compiler: install g\\+\\+"),
        ("CXX", "no-such-compiler", "'no-such-compiler', which is not a program"),
        ("CXX", "'open", "not a command"),
        ("CXX", "false", "cannot build the cpu route's runtime"),
    ],
)
def test_a_missing_or_broken_compiler_is_explained(monkeypatch, variable, value, message):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(gpu.UnavailableError, match=message):
        Host(SOURCE)
