"""`vkcuda run`: one kernel or shader, from NumPy's files to NumPy's files."""

from __future__ import annotations

import os
import re
import statistics
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._errors import ArgumentError, UnsupportedError
from ..code._text import decode, read_input
from ..code.cuda._module import ModuleCode, load
from ..code.shaders.arguments._bindings import Binding
from ..code.shaders.spirv._module import is_spirv
from ..interop._bridge import Bridge
from ..interop.memory._buffer import Buffer
from ..interop.recording._recording import Recording
from ..testing._checked import CheckedBridge
from ..vk.pipelines._linking import interface_of
from ._arguments import Argument, as_elements, read_argument, read_number, read_value
from ._files import check_writable, is_archive, read_array, same_file, split_key, write_arrays
from ._machine import describe_route, open_bridge
from ._options import compiler_settings, macros
from ._outcome import Exit, Outcome, duration, table

_CUDA_SUFFIXES = (".cu", ".cuh", ".cpp", ".ptx", ".cubin", ".fatbin")
_SHADER_SUFFIXES = (".comp", ".glsl", ".spv", ".vert", ".frag", ".slang", ".hlsl")
_ONLY_FOR = {
    "cuda": ("block", "shared_bytes", "template", "option", "compiler", "sanitize"),
    "shader": ("push", "constant"),
}
_STEP = "step"


class Measured(NamedTuple):
    """What ran, where, the seconds of each run, and the buffers that were asked for."""

    name: str
    device: str
    route: str
    seconds: list[float]
    results: dict[str, NDArray[Any]]


def execute(options: Namespace) -> Outcome:
    """Check the whole command and read its files, then run, save and compare."""
    is_kernel = _language(options) == "cuda"
    if options.sanitize and options.route not in ("auto", "cpu"):
        raise ArgumentError(f"--sanitize runs on the cpu route: leave out --route {options.route}")
    arguments = [read_argument(word, position) for position, word in enumerate(options.arguments, 1)]
    pushed = [Argument(read_value(text, name), name, True) for name, text in _once(options.push, "--push").items()]
    wanted = {name: _find([*arguments, *pushed], name) for name, _ in (*options.save, *options.expect)}
    files = _destinations(options)
    expectations = [(name, file, read_array(file, name)) for name, file in options.expect]

    run = _measure(options, _load_kernels(options) if is_kernel else None, arguments, pushed, wanted)
    for path, names in files:
        write_arrays(path, {key: run.results[name] for key, name in names.items()})
    comparisons = [
        {"name": name, "file": file, "difference": _difference(run.results[name], expected, options)}
        for name, file, expected in expectations
    ]

    seconds = statistics.median(run.seconds)
    on_processor = is_kernel and run.route == "cpu"
    among = f", the median of {len(run.seconds)}" if len(run.seconds) > 1 else ""
    rows = [("kernel" if is_kernel else "shader", run.name), ("device", run.device)]
    rows += [("route", describe_route(run.route))] * is_kernel
    rows += [("time", f"{duration(seconds)} on the {'processor' if on_processor else 'device'}{among}")]
    rows += [("checked", "the sanitizer found nothing")] * bool(options.sanitize)
    rows += [("saved", f"{name} to {path}") for name, path in options.save]
    for each in comparisons:
        subject = f"{each['name']} and {each['file']}"
        rows.append(("DIFFER", f"{subject}\n{each['difference']}") if each["difference"] else ("agree", subject))
    facts = {
        "name": run.name,
        "device": run.device,
        "route": run.route,
        "seconds": seconds,
        "all_seconds": run.seconds,
        "saved": [{"name": name, "file": path} for name, path in options.save],
        "compared": comparisons,
    }
    return Outcome(Exit.WRONG if any(each["difference"] for each in comparisons) else Exit.OK, facts, table(rows))


def _destinations(options: Namespace) -> list[tuple[Path, dict[str, str]]]:
    """Each file that --save names, with the buffer for each of its keys. Refuses to lose a result or a reference."""
    files: dict[str, tuple[Path, dict[str, str]]] = {}
    for name, text in options.save:
        file, key = split_key(text)
        key = key or name
        check_writable(Path(file))
        path, names = files.setdefault(real := os.path.realpath(file), (Path(file), {}))
        if names and not is_archive(path):
            raise ArgumentError(f"--save names {real!r} twice, and only a .npz file holds several buffers")
        if names.setdefault(key, name) != name:
            raise ArgumentError(f"--save names the array {key!r} of {real!r} twice")
        if same_file(path, options.file):
            raise ArgumentError(f"--save would overwrite {options.file} itself: name another file")
        for expected, its_key in (split_key(each) for _, each in options.expect):
            if same_file(path, expected) and its_key in (None, key):
                raise ArgumentError(
                    f"--save would change {expected!r}, which --expect reads, so that the next run compares the "
                    "result with itself: save to another file"
                )
    return list(files.values())


def _language(options: Namespace) -> str:
    """Whether the file holds "cuda" or a "shader". Refuses the options of the other."""
    language: str = options.language or _tell_language(options.file)
    other = "shader" if language == "cuda" else "cuda"
    for name in _ONLY_FOR[other]:
        if getattr(options, name) not in (None, []):
            kind = "shaders" if other == "shader" else "CUDA kernels"
            raise ArgumentError(f"--{name.replace('_', '-')} is for {kind}, and {options.file.name} is not one")
    return language


def _tell_language(path: Path) -> str:
    if path.suffix.lower() in _CUDA_SUFFIXES:
        return "cuda"
    if path.suffix.lower() in _SHADER_SUFFIXES:
        return "shader"
    if path.suffix.lower() in (".npy", ".npz"):
        raise ArgumentError(f"the kernel or shader comes first, before arguments such as {path.name}")
    data = read_input(path)
    return "shader" if is_spirv(data) or re.search(r"^[ \t]*#[ \t]*version\b", decode(data), re.MULTILINE) else "cuda"


def _once(pairs: Sequence[tuple[str, str]], option: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in pairs:
        if key in found:
            raise ArgumentError(f"{option} names {key!r} twice")
        found[key] = value
    return found


def _find(arguments: list[Argument], name: str) -> int:
    """The index of the buffer with that name, or else at that position."""
    buffers = {index: each.name for index, each in enumerate(arguments) if each.is_buffer}
    found = [index for index in buffers if buffers[index] == name] or [i for i in buffers if str(i + 1) == name]
    if not found:
        raise ArgumentError(f"there is no buffer {name!r}; the buffers are: {', '.join(buffers.values()) or 'none'}")
    if len(found) > 1:
        raise ArgumentError(f"{len(found)} buffers are called {name!r}: name them, as in a=x.npy b=x.npy")
    return found[0]


def _load_kernels(options: Namespace) -> ModuleCode:
    if options.block is None:
        raise ArgumentError("a kernel needs --block, the threads in a block, such as --block 256")
    return load(options.file, **compiler_settings(options))


def _measure(
    options: Namespace,
    kernels: ModuleCode | None,
    arguments: list[Argument],
    pushed: list[Argument],
    wanted: dict[str, int],
) -> Measured:
    timeout, everything = options.timeout, [*arguments, *pushed]
    checked = partial(CheckedBridge, poison=False, sanitize=bool(options.sanitize))
    with ExitStack() as cleanup:
        bridge = open_bridge(options, allow_cpu=options.allow_cpu, kind=checked)
        assert isinstance(bridge, CheckedBridge)
        cleanup.callback(bridge.close, timeout)
        values = [bridge.array(each.value, label=each.name) if each.is_buffer else each.value for each in everything]
        with _advice_for_files(), bridge.record(timed=True) as work:
            if kernels:
                name, route = _launch(bridge, work, kernels, options, values)
            else:
                name, route = _dispatch(bridge, work, options, arguments, pushed, values), bridge.route

        seconds: list[float] = []
        for _ in range(options.repeat):
            for value, argument in zip(values, everything, strict=True):
                if seconds and isinstance(value, Buffer):
                    value.write(argument.value)
            work.submit(timeout=timeout)
            seconds.append(work.timings(timeout)[_STEP])
        bridge.check(timeout)
        results = {name: values[index].numpy(timeout=timeout) for name, index in wanted.items()}
        return Measured(name, bridge.device.info.name, route, seconds, results)


@contextmanager
def _advice_for_files() -> Iterator[None]:
    """The library's remedy for a wrong dtype, the commonest mistake here, is Python code."""
    try:
        yield
    except ArgumentError as error:
        if "view(" not in str(error):
            raise
        raise ArgumentError(f"{error}\nOn the command line, a dtype before a file converts it: f4:x.npy") from None


def _launch(
    bridge: Bridge, work: Recording, kernels: ModuleCode, options: Namespace, values: list[Any]
) -> tuple[str, str]:
    """Record the kernel. Returns its name and its route, which under "auto" need not be the bridge's."""
    function = bridge.module(kernels).function(options.entry)
    work.launch(function, options.grid, options.block, *values, shared_bytes=options.shared_bytes, label=_STEP)
    geometry = function._kernel.geometry(options.grid, options.block, options.shared_bytes)
    program, _ = function._module._choose(function._kernel.symbol, geometry, None)
    return function.name, program.route


def _dispatch(
    bridge: Bridge,
    work: Recording,
    options: Namespace,
    arguments: list[Argument],
    pushed: list[Argument],
    values: list[Any],
) -> str:
    """Record the shader, and return its name."""
    constants = {
        int(key) if key.isdecimal() else key: read_number(text, f"--constant {key}")
        for key, text in _once(options.constant, "--constant").items()
    }
    shader = bridge.shader(
        options.file,
        constants=constants,
        entry=options.entry or "main",
        defines=macros(options),
        include_dirs=options.include_dirs,
    )
    code = interface_of(shader).stages["compute"]
    resources = _in_binding_order(code.bindings, arguments, values)
    push = {each.name: value for each, value in zip(pushed, values[len(arguments) :], strict=True)}
    work.dispatch(shader, options.grid, *resources, push=push, label=_STEP)
    return code.name


def _in_binding_order(bindings: Sequence[Binding], arguments: list[Argument], values: list[Any]) -> list[Any]:
    """A buffer that the user named after a binding goes there, and the others fill the rest in order."""
    if any(not each.is_buffer for each in arguments):
        raise ArgumentError("a shader's arguments are buffers: give numbers as --push NAME=NUMBER")
    if len(arguments) < sum(binding.count for binding in bindings):  # --push gives Slang's global uniforms
        bindings = [binding for binding in bindings if binding.used and binding.loose is None]
    if images := [binding.name for binding in bindings if not binding.blocks]:
        raise UnsupportedError(f"the shader binds an image ({images[0]}), and this command passes only buffers")
    if len(arguments) != (count := sum(binding.count for binding in bindings)):
        names = ", ".join(binding.name for binding in bindings) or "none"
        raise ArgumentError(f"the shader takes {count} buffers ({names}), not {len(arguments)}")
    groups: list[list[Any]] = [[] for _ in bindings]
    others: list[Any] = []
    for argument, value in zip(arguments, values, strict=False):
        homes = [i for i, binding in enumerate(bindings) if argument.named and argument.name in binding.names]
        if homes and len(groups[homes[0]]) == bindings[homes[0]].count:
            raise ArgumentError(f"binding {bindings[homes[0]].name!r} was given twice")
        (groups[homes[0]] if homes else others).append(value)
    for binding, group in zip(bindings, groups, strict=True):
        group += [others.pop(0) for _ in range(binding.count - len(group))]
    return groups


def _difference(actual: NDArray[Any], expected: NDArray[Any], options: Namespace) -> str | None:
    """A report, or None if they agree."""
    from ..testing import assert_close

    tolerances = {name: getattr(options, name) for name in ("rtol", "atol", "ulps", "equal_nan")}
    try:
        assert_close(actual, as_elements(expected, actual.dtype), **tolerances)
    except AssertionError as report:
        return str(report)
    return None
