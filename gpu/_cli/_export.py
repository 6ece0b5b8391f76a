"""`vkcuda export`: turn a model into a saved network, and that into C, with no GPU."""

from __future__ import annotations

import tempfile
from argparse import Namespace
from importlib import import_module
from pathlib import Path

from .._errors import ArgumentError
from ..export._export import export_c
from ..networks._targets import TARGETS
from ._files import check_writable, same_file
from ._outcome import Exit, Outcome, table


def execute(options: Namespace) -> Outcome:
    """Lower, check and write."""
    is_model = options.file.suffix.lower() in (".onnx", ".pt2")
    if not (options.output or options.c):
        raise ArgumentError("say what to write: -o FILE.vkn for a saved network, or --c FOLDER/NAME for C")
    if not is_model and (options.output or options.target or options.dtype or options.shape):
        raise ArgumentError(f"{options.file} is no .onnx or .pt2 file, so it is read as a saved network: give only --c")
    if options.output:
        check_writable(options.output)
        if same_file(options.output, options.file):
            raise ArgumentError(f"--output would overwrite {options.file} itself: name another file")
    with tempfile.TemporaryDirectory(prefix="vkcuda-") as folder:
        saved = (options.output or Path(folder, "network.vkn")) if is_model else options.file
        if is_model:
            _lower(options, saved)
        written = [*[options.output] * bool(options.output), *(export_c(saved, options.c) if options.c else ())]
    return Outcome(Exit.OK, {"saved": [*map(str, written)]}, table([("saved", str(each)) for each in written]))


def _lower(options: Namespace, saved: Path) -> None:
    package, targets = import_module("..", __package__), options.target or TARGETS
    if options.file.suffix.lower() == ".onnx":
        package.onnx.export(saved, options.file, shapes=dict(options.shape), dtype=options.dtype, targets=targets)
    elif options.dtype or options.shape:
        raise ArgumentError(
            "--dtype and --shape are for ONNX files: an exported program has its own types and examples"
        )
    else:
        package.torch.export(saved, options.file, targets=targets)
