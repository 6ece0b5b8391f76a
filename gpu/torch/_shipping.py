"""`gpu.torch.export`: a saved network for GPUs that this machine need not have."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec

import torch

from .._errors import CompileError, Error, UnavailableError, UnsupportedError
from .._host import as_host_array
from ..code.cuda._report import QUEUE_SHARED_BYTES
from ..interop._bridge import Bridge, bridge_pool
from ..networks import _file
from ..networks._code import NetworkCode, in_words
from ..networks._shapes import Sizes
from ..networks._targets import TARGETS, target_numbers
from ._job import Inference, Job, Subject
from ._model import Model, headline
from ._progress import Progress
from ._settings import compiling, machine_for
from ._trial_sizes import elements, reduced

_MULTIPROCESSORS = 64
"""Those of a middling card. They only decide how large tiles are."""
_CHECKED = 80
"""The newest target whose code the cpu route runs."""
_MANY = 1 << 24
"""Values in a run at the smallest sizes. With more, a typical network's check takes half a minute or longer."""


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
    PyTorch on the cpu route, at small sizes. So a large model of fixed shapes gets kernels that would take any
    size, if it allows those, and else is slow to export.

    Args:
        targets: Architectures such as "sm_86". Kernels for one before sm_90 also run on every later GPU.

    Raises:
        UnsupportedError: The model cannot run in a queue. The message names the op.
    """
    given = Model(model, examples, torch.device("cpu"), dynamic_shapes, input_names, output_names)
    write_network(path, Inference(given), targets, lambda: Inference(given.loosened()))


def write_network(
    path: str | os.PathLike[str], subject: Subject, targets: Sequence[str], loose: Callable[[], Subject] | None = None
) -> None:
    """Trace it, lower and check it for each target, and save it.

    `loose` gives the same model with more sizes free. Its kernels can be checked on small inputs, so they are taken if
    the cpu route would need too long for the others.
    """
    name, numbers, host = _file.as_path(path), target_numbers(targets), torch.device("cpu")
    if find_spec("triton") is None:
        raise UnavailableError("gpu.torch.export needs Triton: pip install 'vkcuda[torch]'")
    with Bridge(route="cpu") as bridge, Progress(subject.name) as progress, compiling(host):
        start = partial(Job, pool=bridge_pool(bridge), device=host, progress=progress, sparing=True)
        job = start(subject)
        if loose and elements(job.traced.shapes(), reduced(job.traced.code.sizes, 1)) > _MANY:
            # The model as it was given may do better, or will say why not.
            with suppress(CompileError, UnsupportedError):
                return _write(name, start(loose()), numbers, job.traced.code.sizes)
        return _write(name, job, numbers, job.traced.code.sizes)


def _write(path: str, job: Job, targets: Sequence[int], asked: Sizes) -> None:
    """Of the job's named sizes, only those that were `asked` for stay free."""
    # Later targets differ only in Triton's instructions, so an older form of the same kernels stands in for them.
    builds = {each: _build(job, each) for each in sorted({*targets, min(targets[-1], _CHECKED)})}
    code = job.traced.code
    others = {name: value for name, value in code.sizes.example.items() if name not in asked.example}
    weights = {each.name: as_host_array(x.cpu()) for each, x in zip(code.weights, job.values, strict=True)}
    _file.save(path, [builds[each].pinned(others) for each in targets], weights)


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
