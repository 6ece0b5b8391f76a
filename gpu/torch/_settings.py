"""PyTorch's and Triton's settings during our own work. Each is put back afterwards."""

from __future__ import annotations

import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch._decomp import decompositions

from ._coincidences import no_coincidences
from .lowering._source import Machine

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
        stack.enter_context(patch("torch.export._trace._ignore_backend_decomps", without_backends))
        stack.enter_context(no_coincidences())
        layer = partial(_lstm_layer, decompositions.one_layer_lstm)
        stack.enter_context(patch.object(decompositions, "one_layer_lstm", layer))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.callback(_forget_variables, set(os.environ))
        yield


@contextmanager
def cudnn_tuning() -> Iterator[None]:
    """cuDNN times its algorithms, unless the user wants it to be deterministic."""
    cudnn, before = torch.backends.cudnn, torch.backends.cudnn.benchmark
    torch._C._set_cudnn_benchmark(before or not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled()))
    try:
        yield
    finally:
        torch._C._set_cudnn_benchmark(before)


def allows_tf32() -> tuple[bool, bool]:
    """For float32 matrix products, and for float32 convolutions."""
    backends = torch.backends

    def allows(*levels: Any) -> bool:
        return bool(next((each.fp32_precision for each in levels if each.fp32_precision != "none"), "") == "tf32")

    return allows(backends.cuda.matmul, backends), allows(backends.cudnn.conv, backends.cudnn, backends)


def exact_options() -> dict[str, object]:
    """Options for Inductor under which it rounds where eager PyTorch does. A PyTorch that lacks one does without."""
    from torch._inductor import config

    options = {"emulate_precision_casts": True, "eager_numerics.division_rounding": True, "compile_threads": 1}
    return {name: value for name, value in options.items() if name in config._config}


def machine_for(target: int, multiprocessors: int, shared: int) -> Machine:
    """A GPU, with those of PyTorch's present settings that decide what its kernels compute."""
    return Machine(target, multiprocessors, shared, *allows_tf32(), torch.are_deterministic_algorithms_enabled())


@contextmanager
def without_backends() -> Iterator[None]:
    """Ops take their plain forms. Export's own version of this also resets precision flags, which can fail."""
    with ExitStack() as stack:
        for backend in ("mkldnn", "nnpack", "cudnn"):
            enable = getattr(torch._C, f"_set_{backend}_enabled")
            stack.callback(enable, getattr(torch._C, f"_get_{backend}_enabled")())
            enable(False)
        yield


def _lstm_layer(layer: Any, x: Any, state: Any, *more: Any, **options: Any) -> Any:
    """PyTorch 2.11's decomposition gives the state an extra axis."""
    output, last = layer(x, state, *more, **options)
    return output, tuple(new.reshape(old.shape) for new, old in zip(last, state, strict=True))


def _drop(_: logging.LogRecord) -> bool:
    return False


def _forget_variables(before: set[str]) -> None:
    """Inductor points Triton at its own cache and assembler, the latter only once unless it is told to forget."""
    for name in os.environ.keys() - before:
        if name.startswith("TRITON_"):
            del os.environ[name]
    with suppress(KeyError, AttributeError):
        sys.modules["torch._inductor.runtime.compile_tasks"]._set_triton_ptxas_path.cache_clear()
