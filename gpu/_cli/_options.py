"""The commands' options and help. Imports nothing heavy, so that --help is quick."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from .._errors import ArgumentError

_EXIT_STATUS = """\
exit status:
  0  success
  1  a result differs from what was expected
  2  a mistake in the command, a file or the code
  3  the machine or the route lacks something
  4  the work faulted, failed in a driver or ran out of time
"""

_DEMO = """\
Simulate light among glass beads. A CUDA kernel steps the wave equation and a
Vulkan shader draws it, frame after frame on shared memory. The result is checked
against NumPy, and the last frame is saved. Takes an NVIDIA GPU where there is
one, and otherwise says that it is on the cpu route.
"""

_DOCTOR = """\
Check each piece that sharing a GPU needs, name the first that is missing and its
fix, then try a round trip on each route. Drivers load only in child processes, so
one that crashes or hangs is reported. Exits with 0 if a GPU route works and none
fails, and otherwise with 3.
"""

_COMPILE = """\
Build CUDA code for a named architecture, with no GPU and no driver. Report each
kernel's signature, registers and shared memory, and whether a Vulkan queue takes it.
"""

_COMPILE_EXAMPLES = """\
examples:
  vkcuda compile blur.cu --target sm_90 -o blur.cubin
  vkcuda compile blur.cu --target sm_86 --require-queue --json

"""

_EXPORT = """\
Lower an ONNX model or an exported program for GPUs that this machine need not have, check it against PyTorch, and
write it as a saved network or as C. By default the result runs on Turing and every later GPU."""
_EXPORT_EXAMPLES = """\
examples:
  vkcuda export upscaler.onnx --shape low=1,3,540,960 --dtype float16 -o upscaler.vkn
  vkcuda export upscaler.vkn --c engine/upscaler

"""
_RUN = """\
Run one CUDA kernel or compute shader on .npy files and numbers. Give a kernel's
arguments in order, and a shader's buffers in binding order or by name.

arguments:
  x.npy              a buffer with that file's data
  data.npz:x         the array x of an archive; so is x=data.npz
  f4:x.npy           a file, converted to that dtype
  zeros:480x640:f4   a new buffer of that shape and dtype
  2.5  7  true       a number
  1,2,3,4            a vector, such as a float4
  f2:0.5             a number of that dtype, for a binary that does not tell it
  value:range.npy    the one number or record in a file, passed by value
  null               a null pointer
  NAME=ARGUMENT      names a buffer for --save and --expect; by default, x.npy is
                     "x" and a new buffer has its position, from 1
"""

_RUN_EXAMPLES = """\
examples:
  vkcuda run axpy.cu 2.0 x.npy y.npy 1000 --grid 4 --block 256 --expect y=z.npy
  vkcuda run mul.comp x.npy y=zeros:1000:f4 --grid 16 --push k=2 --save y=y.npy

"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, epilog: str = _EXIT_STATUS) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, None, description, epilog, formatter_class=formatter, allow_abbrev=False)
        # Before Python 3.14, -1e-3 and -1,2 would be taken for options.
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf\b|nan\b)")

    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"{message} (see {self.prog} --help)")


def parse(words: list[str]) -> argparse.Namespace:
    """The options, with the command's name in `command`. Raises `SystemExit` after printing help or the version."""
    listing = "".join(f"\n  {name:9}{summary}" for name, (summary, _) in _COMMANDS.items())
    top = _Parser("vkcuda", f"Vulkan and CUDA on the same memory.\n\ncommands:{listing}")
    top.add_argument("--version", action="version", version=f"vkcuda {__version__}")
    top.add_argument("--json", action="store_true", help="print one JSON object in place of text")
    top.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="each has a --help of its own")
    # Subparsers would not let arguments and options alternate.
    split = next((index + 1 for index, word in enumerate(words) if not word.startswith("-")), len(words))
    options = top.parse_args(words[:split] or ["--help"])
    return _COMMANDS[options.command][1]().parse_intermixed_args(words[split:], options)


def _demo() -> _Parser:
    parser = _Parser("vkcuda demo", _DEMO)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("vkcuda-demo.png"),
        metavar="FILE",
        help="the picture (default: %(default)s)",
    )
    parser.add_argument("--frames", type=_count, default=60, metavar="N", help="frames to run (default: %(default)s)")
    parser.add_argument("--window", action="store_true", help="then play it in a window, until that is closed")
    _add_machine(parser)
    return parser


def _doctor() -> _Parser:
    parser = _Parser("vkcuda doctor", _DOCTOR, "")
    add = parser.add_argument
    add("--allow-cpu", action="store_true", help="without a usable GPU, count a working cpu route as success")
    add("--device", type=_device, help="the CUDA ordinal or UUID to try (default: 0)")
    add("--timeout", type=_seconds, default=60, metavar="SECONDS", help="for each child (default: %(default)s)")
    add("--root", type=Path, default=Path("/"), metavar="FOLDER", help="read /etc, /usr, /proc and /dev under this")
    add("--json", action="store_true", help="print one JSON object in place of text")
    return parser


def _run() -> _Parser:
    parser = _Parser("vkcuda run", _RUN, _RUN_EXAMPLES + _EXIT_STATUS)
    parser.add_argument("file", type=Path, metavar="FILE", help="CUDA C++, PTX, a cubin, a fatbin, or a compute shader")
    parser.add_argument("arguments", nargs="*", default=[], metavar="ARGUMENT", help="as above")
    pairs: dict[str, Any] = {"action": "append", "default": [], "type": _pair}

    add = parser.add_argument_group("launch").add_argument
    add("--grid", "--groups", type=_sizes, required=True, metavar="X[,Y,Z]", help="blocks, or work groups")
    add("--entry", "--kernel", metavar="NAME", help="the kernel or entry point (default: the only kernel, or main)")
    _add_preprocessor(add)
    add("--language", choices=("cuda", "shader"), help="where neither the file's name nor its content tells")

    add = parser.add_argument_group("kernels only").add_argument
    add("--block", type=_sizes, metavar="X[,Y,Z]", help="threads in a block")
    add("--shared-bytes", type=int, metavar="N", help="dynamic shared memory")
    add(
        "--sanitize",
        action="store_true",
        default=None,
        help="take the cpu route, and look for races and stray accesses",
    )
    _add_compiler(add)

    add = parser.add_argument_group("shaders only").add_argument
    add("--push", **pairs, metavar="NAME=ARGUMENT", help="a push constant")
    add("--constant", **pairs, metavar="NAME=NUMBER", help="a specialization constant, by name or id")

    add = parser.add_argument_group("results").add_argument
    add("--save", **pairs, metavar="NAME=FILE", help="write a buffer to a .npy file, or into a .npz")
    add("--expect", **pairs, metavar="NAME=FILE", help="compare a buffer with a .npy or .npz file")
    add("--rtol", type=_tolerance, help="relative tolerance (default: by dtype, and exact for integers)")
    add("--atol", type=_tolerance, help="absolute tolerance (likewise)")
    add("--ulps", type=_count, metavar="N", help="tolerance in steps between neighbouring numbers")
    add("--equal-nan", action="store_true", help="let a NaN agree with a NaN")
    add("--repeat", type=_count, default=1, metavar="N", help="time N runs on the same input, and give the median")
    add("--timeout", type=_seconds, default=60, metavar="SECONDS", help="for each wait (default: %(default)s)")
    _add_machine(parser)
    parser.add_argument("--allow-cpu", action="store_true", help="take the cpu route if there is no usable GPU")
    return parser


def _compile() -> _Parser:
    parser = _Parser("vkcuda compile", _COMPILE, _COMPILE_EXAMPLES + _EXIT_STATUS)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="CUDA C++, PTX, a cubin or a fatbin")
    add("--target", "--arch", required=True, metavar="sm_NN", help="the GPU's architecture, such as sm_90")
    add("-o", "--output", type=Path, metavar="FILE", help="write the binary here")
    add("--require-queue", action="store_true", help="exit with 1 if a Vulkan queue does not take every kernel")
    _add_preprocessor(add)
    _add_compiler(add)
    add("--json", action="store_true", help="print one JSON object in place of text")
    return parser


def _export() -> _Parser:
    parser = _Parser("vkcuda export", _EXPORT, _EXPORT_EXAMPLES + _EXIT_STATUS)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="an .onnx file, a .pt2 file of torch.export's, or a saved network")
    add("-o", "--output", type=Path, metavar="FILE", help="write a saved network here")
    add("--c", type=Path, metavar="FOLDER/NAME", help="write NAME.h, NAME.c, NAME.bin and the runtime into FOLDER")
    add("--target", action="append", metavar="sm_NN", help="an architecture; may be repeated (sm_75 and sm_80)")
    add("--dtype", choices=["float16", "f2", "bfloat16"], help="convert a float32 ONNX model, and its inputs")
    shape = _checked(_named_shape, lambda each: min(each[1]) > 0, "a name and its sizes, as in picture=1,3,540,960")
    add("--shape", action="append", default=[], type=shape, metavar="NAME=N,N", help="a typical shape of an ONNX input")
    add("--json", action="store_true", help="print one JSON object in place of text")
    return parser


def _named_shape(word: str) -> tuple[str, tuple[int, ...]]:
    name, sizes = word.rsplit("=", 1)
    return name, tuple(map(int, sizes.split(",")))


def _add_preprocessor(add: Callable[..., object]) -> None:
    add("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro")
    add("-I", dest="include_dirs", action="append", default=[], metavar="FOLDER", help="look for includes here")


def _add_compiler(add: Callable[..., object]) -> None:
    add("--template", action="append", default=[], metavar="NAME<...>", help="compile this instance of a template")
    add("--option", action="append", default=[], help="for the compiler, as in --option=--use_fast_math")
    add("--compiler", choices=("auto", "nvrtc", "nvcc"), help="by default NVRTC, and nvcc for what that cannot take")


def macros(options: argparse.Namespace) -> dict[str, str | None]:
    """The -D options, as `defines=` takes them."""
    parts = (word.partition("=") for word in options.defines)
    return {name: value if equals else None for name, equals, value in parts}


def compiler_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `Bridge.module` that the options stand for."""
    return {
        "options": options.option,
        "defines": macros(options),
        "include_dirs": options.include_dirs,
        "templates": options.template,
        "compiler": options.compiler or "auto",
    }


def _add_machine(parser: _Parser) -> None:
    add = parser.add_argument
    add("--route", choices=("auto", "nv", "nvx", "stream", "cpu"), default="auto", help="where kernels run")
    add("--device", type=_device, help="a CUDA ordinal or a UUID; on the cpu route, a Vulkan index")
    add("--validate", action="store_true", help="use the Vulkan validation layer")
    add("--json", action="store_true", help="print one JSON object in place of text")


def _checked(convert: Callable[[str], Any], accept: Callable[[Any], bool], wanted: str) -> Callable[[str], Any]:
    def read(word: str) -> Any:
        try:
            if accept(value := convert(word)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"takes {wanted}, not {word!r}")

    return read


def _ordinal_or_uuid(word: str) -> int | str:
    from uuid import UUID

    return int(word) if word.isdecimal() else str(UUID(word.removeprefix("GPU-").removeprefix("MIG-")))


_count = _checked(int, lambda count: count > 0, "a whole number from 1 up")
_seconds = _checked(float, lambda seconds: 0 < seconds <= 1e6, "a number of seconds above 0, up to a million")
_tolerance = _checked(float, lambda tolerance: 0 <= tolerance < float("inf"), "a number from 0 up")
_device = _checked(_ordinal_or_uuid, lambda _: True, "an ordinal or a UUID")
_pair = _checked(lambda word: word.partition("=")[::2], all, "NAME=VALUE")
_sizes = _checked(
    lambda word: tuple(map(int, re.split("[,x]", word))),
    lambda sizes: len(sizes) <= 3 and min(sizes) > 0,
    "one to three sizes from 1 up, such as 16,16",
)

_COMMANDS = {
    "compile": ("build CUDA code with no GPU, and report on its kernels", _compile),
    "demo": ("step a simulation in CUDA, draw it in Vulkan, and check it", _demo),
    "doctor": ("say whether this machine can share a GPU, and what it lacks", _doctor),
    "export": ("lower a model with no GPU, and write it as a saved network or as C", _export),
    "run": ("run one kernel or shader on .npy files", _run),
}
