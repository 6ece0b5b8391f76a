"""Lets Inductor write kernels for a GPU that is not there, also with a CPU-only PyTorch."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

from ._source import Machine

_DEVICE_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"
"""c10::impl::device_guard_impl_registry, whose first two entries are for the CPU and for CUDA."""


@contextmanager
def pretending(machine: Machine) -> Iterator[None]:
    """Answer what PyTorch and Triton ask about the GPU as `machine` would. This holds for the whole process."""
    import triton
    from torch._dynamo.device_interface import CudaInterface
    from torch._inductor import scheduler
    from torch._inductor.fx_passes import joint_graph, post_grad
    from torch._inductor.runtime import hints, triton_helpers, triton_heuristics
    from torch.utils import _triton

    major, minor = divmod(machine.target, 10)
    properties = SimpleNamespace(
        name=f"sm_{machine.target}", gcnArchName="", major=major, minor=minor, warp_size=32, total_memory=8 << 30,
        multi_processor_count=machine.multiprocessors, regs_per_multiprocessor=1 << 16, L2_cache_size=4 << 20,
        max_threads_per_multi_processor=1024, max_threads_per_block=1024, shared_memory_per_block=machine.shared,
        shared_memory_per_block_optin=machine.shared, shared_memory_per_multiprocessor=machine.shared,
    )  # fmt: skip
    driver = SimpleNamespace(
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", machine.target, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda *_: 0,
        get_active_torch_device=lambda: torch.device("cuda", 0),
    )
    device = {"get_device_properties": properties, "current_device": 0}
    answers: dict[Any, dict[str, object]] = {
        torch.cuda: device | {"get_device_capability": (major, minor), "is_bf16_supported": True, "_lazy_init": None}
        | {"_exchange_device": 0, "_maybe_exchange_device": 0},
        torch._C: {"_cuda_getCurrentRawStream": 0},
        CudaInterface: device | {"get_compute_capability": machine.target, "is_bf16_supported": True}
        | {"exchange_device": 0, "maybe_exchange_device": 0},
        CudaInterface.Worker: device,
        _triton: {"has_triton": True},
        scheduler: {"has_triton": True},
        joint_graph: {"lazy_init": None},
        post_grad: {"lazy_init": None},
        triton_helpers: {"set_driver_to_gpu": None},
    }  # fmt: skip
    with ExitStack() as stack:
        for owner, values in answers.items():
            for name, value in values.items():
                stack.enter_context(patch.object(owner, name, _Answer(value), create=True))
        stack.enter_context(patch.object(triton.runtime.driver, "_active", driver))
        stack.enter_context(patch.object(triton_heuristics.CachingAutotuner, "precompile", _keep_first_config))
        stack.enter_context(_switching_to_no_device())
        hints.DeviceProperties.create.cache_clear()
        stack.callback(hints.DeviceProperties.create.cache_clear)
        yield


@contextmanager
def _switching_to_no_device() -> Iterator[None]:
    """Indexing even a fake tensor switches to its device. CUDA borrows the CPU's switch, which does nothing."""
    switches = (ctypes.c_void_p * 2).in_dll(ctypes.CDLL(torch._C.__file__), _DEVICE_GUARDS)
    cuda, switches[1] = switches[1], switches[1] if torch.cuda.is_available() else switches[0]
    try:
        yield
    finally:
        switches[1] = cuda


class _Answer:
    """A function of any arguments that gives one value, and that a class does not bind."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __call__(self, *_: object, **__: object) -> object:
        return self._value


def _keep_first_config(tuner: Any, *_: object, **__: object) -> None:
    tuner.compile_results = [SimpleNamespace(config=tuner.configs[0])]
