"""Running a command, and turning its outcome or its error into output and an exit status."""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from .._errors import ArgumentError, CompileError, Error, UnavailableError, UnsupportedError
from ._options import parse
from ._outcome import Exit, Outcome


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    as_json = "--json" in words
    try:
        options = parse(words)
        # Only the chosen command is imported, so that the doctor works where the others cannot load.
        command = import_module(f"._{options.command}", __package__)
        with _stdout_reserved() if as_json else nullcontext():
            outcome: Outcome = command.execute(options)
    except SystemExit as answered:  # --help and --version
        return int(answered.code or 0)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except (Error, MemoryError) as error:
        print(f"vkcuda: {str(error) or 'out of memory'}", file=sys.stderr)
        outcome = _failure(error)
    facts = {"ok": outcome.exit is Exit.OK, **outcome.facts}
    _show([json.dumps(facts, indent=2)] if as_json else outcome.lines)
    return outcome.exit


def _failure(error: Exception) -> Outcome:
    facts: dict[str, object] = {"type": type(error).__name__, "message": str(error)}
    if isinstance(error, CompileError):
        facts |= {"file": error.file, "line": error.line}
    if isinstance(error, ArgumentError | CompileError):
        status = Exit.BAD_INPUT
    else:
        status = Exit.UNAVAILABLE if isinstance(error, UnavailableError | UnsupportedError) else Exit.FAULT
    return Outcome(status, {"error": facts}, [])


@contextmanager
def _stdout_reserved() -> Iterator[None]:
    """Send what kernels and drivers print to standard error, where it cannot spoil the JSON."""
    import ctypes

    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(original, 1)
        os.close(original)


def _show(lines: list[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may hold what the terminal's encoding lacks
    try:
        print(*lines, sep="\n", end="\n" * bool(lines), flush=True)
    except BrokenPipeError:  # as in `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
