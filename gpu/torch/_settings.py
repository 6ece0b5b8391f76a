"""PyTorch's and Triton's settings during our own work. Each is put back afterwards."""

from __future__ import annotations

import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_one_compile = threading.RLock()
"""Most of the settings belong to the process."""


@contextmanager
def inferring(device: Any) -> Iterator[None]:
    """This thread computes as the graph says, whatever mode its caller is in."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


@contextmanager
def compiling(device: Any) -> Iterator[None]:
    """Quiet, since what PyTorch warns of here is about graphs that the user never sees."""
    with ExitStack() as stack:
        stack.enter_context(_one_compile)
        stack.enter_context(inferring(device))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        if not os.environ.get("TORCH_LOGS"):
            loggers = (logging.getLogger(name) for name in [*logging.root.manager.loggerDict] if name[:5] == "torch")
            for handler in {handler for logger in loggers for handler in logger.handlers}:
                handler.addFilter(_drop)
                stack.callback(handler.removeFilter, _drop)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(torch.random.fork_rng([device]))  # trial runs must not use up the user's numbers
            stack.callback(_forget_variables, set(os.environ))
        yield


@contextmanager
def cudnn_tuning() -> Iterator[None]:
    """cuDNN times its algorithms, unless the user wants it to be deterministic."""
    cudnn, before = torch.backends.cudnn, torch.backends.cudnn.benchmark
    cudnn.benchmark = before or not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled())
    try:
        yield
    finally:
        cudnn.benchmark = before


def allows_tf32() -> tuple[bool, bool]:
    """For float32 matrix products, and for float32 convolutions."""
    backends = torch.backends
    return backends.cuda.matmul.fp32_precision == "tf32", backends.cudnn.conv.fp32_precision == "tf32"


def _drop(_: logging.LogRecord) -> bool:
    return False


def _forget_variables(before: set[str]) -> None:
    """Inductor points Triton at its own cache and assembler, the latter only once unless it is told to forget."""
    for name in os.environ.keys() - before:
        if name.startswith("TRITON_"):
            del os.environ[name]
    with suppress(KeyError, AttributeError):
        sys.modules["torch._inductor.runtime.compile_tasks"]._set_triton_ptxas_path.cache_clear()
