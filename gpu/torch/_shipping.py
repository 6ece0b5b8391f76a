"""`gpu.torch.export`: a saved network for GPUs that this machine need not have."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib.util import find_spec

import torch

from .._errors import CompileError, Error, UnavailableError, UnsupportedError
from .._host import as_host_array
from ..code.cuda._report import QUEUE_SHARED_BYTES
from ..interop._bridge import Bridge, bridge_pool
from ..networks import _file
from ..networks._code import NetworkCode, in_words
from ..networks._targets import TARGETS, target_numbers
from ._job import Inference, Job, Subject
from ._model import Model, headline
from ._progress import Progress
from ._settings import compiling, machine_for

_MULTIPROCESSORS = 64
"""Those of a middling card. They only decide how large tiles are."""
_CHECKED = 80
"""The newest target whose code the cpu route runs."""


def export(
    path: str | os.PathLike[str],
    model: object,
    /,
    *examples: object,
    dynamic_shapes: object = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    targets: Sequence[str] = TARGETS,
) -> None:
    """Write a file for `Bridge.network`, with no GPU and with any build of PyTorch. It needs Triton.

    The model and the other arguments are those of `compile`. The kernels are not tuned. They are checked against eager
    PyTorch on the cpu route, at the smallest sizes that the network takes, which is slow for large fixed shapes.

    Args:
        targets: Architectures such as "sm_86". Kernels for one before sm_90 also run on every later GPU.

    Raises:
        UnsupportedError: The model cannot run in a queue. The message names the op.
    """
    given = Model(model, examples, torch.device("cpu"), dynamic_shapes, input_names, output_names)
    write_network(path, Inference(given), targets)


def write_network(path: str | os.PathLike[str], subject: Subject, targets: Sequence[str]) -> None:
    """Trace it, lower and check it for each target, and save it."""
    name, numbers, host = _file.as_path(path), target_numbers(targets), torch.device("cpu")
    if find_spec("triton") is None:
        raise UnavailableError("gpu.torch.export needs Triton: pip install 'vkcuda[torch]'")
    with Bridge(route="cpu") as bridge, Progress(subject.name) as progress, compiling(host):
        job = Job(subject, bridge_pool(bridge), host, progress)
        # Later targets differ only in Triton's instructions, so an older form of the same kernels stands in for them.
        builds = {each: _build(job, each) for each in sorted({*numbers, min(numbers[-1], _CHECKED)})}
    code = builds[numbers[0]]
    weights = {each.name: as_host_array(x.cpu()) for each, x in zip(code.weights, job.values, strict=True)}
    _file.save(name, [builds[each] for each in numbers], weights)


def _build(job: Job, target: int) -> NetworkCode:
    machine, obstacle = machine_for(target, _MULTIPROCESSORS, QUEUE_SHARED_BYTES), job.trials.obstacle
    try:
        code = job.without_kernels(obstacle) if obstacle else job.lowered(machine, timed=False)
        code = job.checked(code, machine) if target < 90 else code
    except Error:
        raise
    except Exception as error:
        raise CompileError(
            f"the lowering of {job.traced.code.name} for sm_{target} failed with PyTorch {torch.__version__} "
            f"({headline(error)})",
            log=str(error),
        ) from error
    if not code.launches:
        raise UnsupportedError(f"{code.name} cannot run in a queue on sm_{target}, since {in_words(code.obstacles)}")
    return code
