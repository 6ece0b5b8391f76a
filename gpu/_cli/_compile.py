"""`vkcuda compile`: build CUDA code with no GPU, and report on its kernels."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict

from .._errors import ArgumentError
from .._files import replacing
from ..code.cuda._report import KernelInfo, compile
from ._files import check_writable, same_file
from ._options import compiler_settings
from ._outcome import Exit, Outcome, table


def execute(options: Namespace) -> Outcome:
    """Build, save and report."""
    if options.output:
        check_writable(options.output)
        if same_file(options.output, options.file):
            raise ArgumentError(f"--output would overwrite {options.file} itself: name another file")
    built = compile(options.file, target=options.target, **compiler_settings(options))
    if options.output:
        if options.output.suffix.lower() in {".cubin", ".ptx", ".fatbin"} - {f".{built.format}"}:
            advice = "for PTX, add --option=-arch=compute_" + built.target.removeprefix("sm_")
            raise ArgumentError(
                f"the result is a .{built.format} file, not {options.output.suffix}: rename it, or {advice}"
            )
        with replacing(options.output) as file:
            file.write(built.binary)

    maker = f", by {built.compiler}" if built.compiler else ""
    rows = [("module", f"{built.name} for {built.target}: {built.format} of {len(built.binary):,} bytes{maker}")]
    rows += [("kernel", _describe(kernel)) for kernel in built.kernels] or [("kernel", "none")]
    rows += [("saved", str(options.output))] * bool(options.output)
    refused = [kernel.name for kernel in built.kernels if options.require_queue and not kernel.in_queue]
    rows += [("FAILED", f"a queue does not take {', '.join(refused)}")] * bool(refused)
    facts = {
        "name": built.name,
        "target": built.target,
        "compiler": built.compiler,
        "format": built.format,
        "saved": options.output and str(options.output),
        "kernels": [asdict(kernel) for kernel in built.kernels],
    }
    return Outcome(Exit.WRONG if refused else Exit.OK, facts, table(rows))


def _describe(kernel: KernelInfo) -> str:
    registers = f"{kernel.registers} registers" if kernel.registers else "registers as the driver chooses"
    needs = f"{registers}, {kernel.shared_bytes:,} bytes of shared memory, up to {kernel.max_threads} threads a block"
    return (
        f"{kernel.signature}\n{needs}\n{'runs in a queue' if kernel.in_queue else f'needs the stream: {kernel.reason}'}"
    )
