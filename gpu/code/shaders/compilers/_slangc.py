"""A stand-alone slangc, made of the compiler library that the slangpy package carries: `_slangc.py LIBRARY ARGUMENTS`.

It runs as a child process, as slangc would, so that a compiler that crashes or hangs does not take the program along.
"""

import ctypes
import sys
from pathlib import Path


def main(library: str, arguments: list[str]) -> int:
    """Compile as slangc does with those arguments, for one entry point."""
    slang, pointer = ctypes.CDLL(library), ctypes.c_void_p
    slang.spCreateSession.restype = slang.spCreateCompileRequest.restype = slang.spGetEntryPointCode.restype = pointer
    request = pointer(slang.spCreateCompileRequest(pointer(slang.spCreateSession(None))))

    def report(message: bytes, _: object) -> None:
        sys.stderr.buffer.write(message)
        sys.stderr.flush()

    callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p, pointer)(report)
    slang.spSetDiagnosticCallback(request, callback, None)
    words = (ctypes.c_char_p * len(arguments))(*(each.encode(errors="surrogateescape") for each in arguments))
    if slang.spProcessCommandLineArguments(request, words, len(words)) < 0 or slang.spCompile(request) < 0:
        return 1
    if "-o" in arguments:
        size = ctypes.c_size_t()
        code = slang.spGetEntryPointCode(request, 0, ctypes.byref(size))
        Path(arguments[arguments.index("-o") + 1]).write_bytes(ctypes.string_at(code, size.value))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
