"""`gpu.export_c`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from .._errors import ArgumentError, show
from .._files import replacing
from .._lifetime import holding
from ..interop.memory._buffer import Buffer
from ..interop.memory._image import Image
from ..interop.networks._network import Network, lowered_code, weights_of
from ..interop.recording._recording import Recording
from ..interop.recording._verbs import builder_of
from ..networks import _file
from ..networks._targets import TARGETS, target_numbers
from ._data import Data
from ._interface import Interface
from ._names import identifier
from ._networks import plan_network
from ._plan import Plan
from ._recordings import plan_recording
from ._source import source

_RUNTIME = ("vkcuda_runtime.h", "vkcuda_runtime.c")


def export_c(
    program: Network | Recording | str | os.PathLike[str],
    path: str | os.PathLike[str],
    /,
    *,
    operands: Mapping[str, Buffer | Image] | None = None,
    targets: Sequence[str] | None = None,
) -> list[Path]:
    """Write a program as C that needs only Vulkan and NVIDIA's driver, and return the files' paths.

    Args:
        program: A network, a training step, the path of a saved one, or a recording of launches, networks, and fills
            and copies of buffers.
        path: "engine/blur" gives `blur.h`, `blur.c` and `blur.bin` in that folder, beside the two files of the runtime.
            The name becomes a C identifier first.
        operands: For a recording, the buffers and images that the engine gives, by name. Its other buffers become the
            export's own memory, with the bytes that they have now.
        targets: For a recording, the architectures that its source is compiled for, beside its own GPU's. The default
            is ("sm_75", "sm_80"), whose PTX also runs on every later GPU.

    Raises:
        UnsupportedError: A step or a kernel cannot be exported. The message names it.
    """
    given = Path(_file.as_path(path))
    if given.suffix in (".c", ".h"):
        given = given.with_suffix("")
    plan, name = plan_of(program, operands, targets), identifier(given.name, set()).rstrip("_")
    interface, data = Interface(plan, name), Data(plan)
    files = {f"{name}.h": interface.header().encode(), f"{name}.c": source(plan, interface, data).encode()}
    files |= {f"{name}.bin": data.content} | {each: Path(__file__).with_name(each).read_bytes() for each in _RUNTIME}
    try:
        given.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentError(f"cannot make the folder {str(given.parent)!r} ({error.strerror})") from None
    with ExitStack() as stack:  # no file is replaced until all of them are written
        for file, content in files.items():
            stack.enter_context(replacing(given.parent / file)).write(content)
    return [given.parent / file for file in files]


def plan_of(program: object, operands: object = None, targets: object = None) -> Plan:
    """Raises as `export_c` does."""
    if isinstance(program, Recording):
        if not isinstance(operands, Mapping | None):
            raise ArgumentError(f"operands is a dict from names to buffers and images, not {show(operands)}")
        with holding(program):
            (builder := builder_of(program)).check_finished()
            return plan_recording(builder, operands or {}, target_numbers(TARGETS if targets is None else targets))
    if operands is not None or targets is not None:
        raise ArgumentError(
            "operands= and targets= are for a recording. A network's operands are its inputs and outputs, and "
            "gpu.torch.export chooses its targets"
        )
    if isinstance(program, Network):
        return plan_network([lowered_code(program)], weights_of(program, None))
    if isinstance(program, str | os.PathLike):
        return plan_network(*_file.load(program))
    raise ArgumentError(f"export_c takes a network, a saved one's path or a recording, not {show(program)}")
