"""`gpu.torch.compile`: traces a model, and gives it the fastest way to run on a bridge that agrees with eager."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import cuda
from .._callers import warn
from .._errors import ArgumentError, CompileError, Error, UnavailableError, UnsupportedError
from .._lifetime import creation
from ..interop._bridge import Bridge, bridge_pool
from ..interop._routes import QUEUE_ROUTES
from ..interop.networks._network import Network, check_lender
from ..networks._code import NetworkCode, Obstacle, in_words
from ._caching import cached_code
from ._job import Inference, Job, Subject
from ._model import Model, headline
from ._progress import Progress
from ._settings import compiling, machine_for

_RESERVED_SHARED = 1024
_BROKEN = "the lowering"


def compile(
    bridge: Bridge,
    model: object,
    /,
    *examples: object,
    dynamic_shapes: object = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    weights: Network | None = None,
    label: str | None = None,
) -> Network:
    """Make a `gpu.Network` of a model, and check it against eager PyTorch. The lowering is provisional.

    The weights are copied, and the model is left as it is. The first call for a model can take a minute, and its result
    is cached on disk.

    Args:
        model: A module in eval mode, a function of tensors, an exported program, TorchScript, or the path of a file of
            `torch.export.save` or `torch.jit.save`.
        examples: A buffer, tensor or array for each argument, or a tuple, dict or dataclass of them. An exported
            program needs none.
        dynamic_shapes: The axes whose lengths may change, as `torch.export.export` takes them. A string also names one.
        input_names: A name for each input, in place of those of the model's parameters and keys.
        output_names: The same for each output.
        weights: A training step of this model. The network then reads the weights that it trains, with no copy.

    Raises:
        ArgumentError: The model is in training mode, or keeps state.
        CompileError: It does not take these examples, its control flow or shapes depend on values, or its trace gives
            other values than it does.
        UnsupportedError: It needs the stream, and the bridge has `cuda=False`.
    """
    if not isinstance(bridge, Bridge):
        raise ArgumentError(f"gpu.torch.compile takes a bridge and then the model, not a {type(bridge).__name__}")
    check_lender(bridge_pool(bridge), weights)
    given = Model(model, examples, device_of(bridge), dynamic_shapes, input_names, output_names)
    return build_network(bridge, Inference(given, plain_weights=weights is not None), label, weights)


def build_network(bridge: Bridge, subject: Subject, label: str | None, lender: Network | None = None) -> Network:
    """Trace, lower and check it for this bridge."""
    pool, device = bridge_pool(bridge), device_of(bridge)
    pool.tracker.check()
    with Progress(subject.name) as progress, compiling(device):
        job = Job(subject, pool, device, progress)
        code = _lowered(job, bridge, device) if bridge.route in QUEUE_ROUTES else job.without_kernels()
        if not code.launches and bridge.routes[-1] in QUEUE_ROUTES:
            raise UnsupportedError(
                f"{code.name} cannot run in a queue, since {in_words(code.obstacles)}, and a bridge with cuda=False "
                "has no stream: open it without that"
            )
        needs_pytorch = bridge.routes[-1] not in QUEUE_ROUTES and (code.obstacles or not code.launches)
        fallback = job.fallback if needs_pytorch else None
    if any(op == _BROKEN for op, _ in code.obstacles):
        warn(f"{code.name} takes the stream, since {in_words(code.obstacles)}", RuntimeWarning)
    return creation(Network)(pool, code, dict(enumerate(job.values)), fallback, label, subject.source, lender)


def device_of(bridge: Bridge) -> Any:
    """PyTorch's name for where a bridge's tensors are."""
    if bridge.route == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UnavailableError(
            f"PyTorch {torch.__version__} cannot use this GPU: install a build with CUDA, or open the bridge with "
            "route='cpu'"
        )
    return torch.device("cuda", next(each.ordinal for each in cuda.devices() if each.uuid == bridge.device.info.uuid))


def _lowered(job: Job, bridge: Bridge, device: Any) -> NetworkCode:
    """The network with its launches, or its obstacles, or both if the stream is faster."""
    gpu, limits = torch.cuda.get_device_properties(device), bridge_pool(bridge).tracker.core.limits
    shared = limits.maxComputeSharedMemorySize - _RESERVED_SHARED
    machine = machine_for(gpu.major * 10 + gpu.minor, gpu.multi_processor_count, shared)

    def build() -> NetworkCode:
        if obstacle := job.trials.obstacle:
            raise _Unchecked(obstacle)
        code = job.checked(job.lowered(machine), machine)
        return job.weighed(code) if "stream" in bridge.routes and not machine.deterministic else code

    try:
        return cached_code(job.traced, device, repr((gpu.name, machine, bridge.routes)), build)
    except _Unchecked as unchecked:
        return job.without_kernels(*unchecked.args)
    except Exception as error:
        if isinstance(error, Error | torch.OutOfMemoryError) and not isinstance(error, CompileError | ArgumentError):
            raise
        # If the fault is the model's, and not the lowering's, this raises it again.
        return job.without_kernels(Obstacle(_BROKEN, f"failed with PyTorch {torch.__version__} ({headline(error)})"))


class _Unchecked(Exception):
    """Keeps out of the cache an obstacle that other examples would lift."""
