"""Runs the stand-in driver's launches on the package's host executor, where this process built them from source.

The driver calls without its lock: "prepare" and "unload" on the caller's thread, and "launch" on a stream's. Whoever
waits for a stream must therefore release the GIL, as cuda.bindings, cffi and ctypes all do.
"""

import ctypes
import functools
import importlib
import json
import os
import sys
import threading
import traceback

_LAUNCH_FAILED = 719

_sources = {}
_modules = {}
_preparing = threading.Lock()
_process = os.getpid()


class _Module:
    """A host module, whose globals follow the copies in the driver's memory."""

    def __init__(self, package, code, variables):
        cpu = importlib.import_module(f"{package}.cpu")
        self.error = importlib.import_module(package).Error
        self.host = cpu.HostModule(code)
        self.functions = {}
        self.variables = {}
        for name, address, size, initial in variables:
            try:
                self.variables[name] = _Variable(self.host, name, address, ctypes.string_at(initial, size))
            except self.error:  # the compiler's own data, such as a format string
                continue

    def launch(self, name, geometry, data):
        for variable in self.variables.values():
            variable.to_host()
        self.functions[name].launch(geometry, data)
        for variable in self.variables.values():
            variable.to_driver()


class _Variable:
    """Copied only when it has changed, since a pointer among its initial values is right on the host alone."""

    def __init__(self, host, name, address, initial):
        self.host, self.name, self.address, self.size = host, name, address, len(initial)
        self.agreed = host.read_symbol(name)[: self.size]
        self.in_driver = initial

    def to_host(self):
        now = ctypes.string_at(self.address, self.size)
        if now != self.in_driver:
            self.host.write_symbol(self.name, now)
            self.agreed = self.in_driver = now

    def to_driver(self):
        now = self.host.read_symbol(self.name)[: self.size]
        if now != self.agreed:
            ctypes.memmove(self.address, now, len(now))
            self.agreed = self.in_driver = now


def remember(package, code, binary):
    """Note which source a binary came from."""
    _sources[binary.data.rstrip(b"\0")] = package, code, binary
    _driver()


def disconnect():
    """Stop the driver from calling into an interpreter that is shutting down."""
    if os.getpid() == _process:
        _driver().standin_set_hook(None)


@functools.cache
def _driver():
    library = ctypes.CDLL(os.environ["VKCUDA_STANDIN_LIBRARY"])
    library.standin_set_hook(_hook)
    return library


def _prepare(module, name, image, size, variables):
    source = _sources.get(ctypes.string_at(image, size).rstrip(b"\0"))
    if source is None:
        return
    package, code, binary = source
    try:
        with _preparing:
            if module not in _modules:
                _modules[module] = _Module(package, code, variables)
            loaded = _modules[module]
            loaded.functions[name] = loaded.host.function(binary.kernel(name))
    except Exception as error:
        print(f"the stand-in driver only logs launches of {name}: {error!r}", file=sys.stderr)


def _launch(module, name, stream, geometry, parameters):
    if module in _modules and name in _modules[module].functions:
        _modules[module].launch(name, tuple(geometry), bytes.fromhex(parameters))


def _unload(module):
    if loaded := _modules.pop(module, None):
        loaded.host.close()


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)
def _hook(text):
    request = json.loads(text)
    try:
        {"prepare": _prepare, "launch": _launch, "unload": _unload}[request.pop("do")](**request)
    except Exception:
        traceback.print_exc()
        return _LAUNCH_FAILED
    return 0
