"""Checks that a block leaves nothing behind, and breaks no rule of the layer's or the stand-in's."""

import contextlib
import gc
import os
import re

from gpu import _lifetime, _live_objects

from . import layer, standin

_DRIVER_CACHE = re.compile("mesa_shader_cache|GLCache|ComputeCache")
_inherited = [set()]


def controls():
    return [layer.Control(), *([standin.Control()] if standin.active() else [])]


def descriptors():
    """Each open descriptor with its file. Call `settle` before the first look, or ask only what is new.

    Drivers' caches are left out. While its cache is cold, Mesa writes an earlier test's shaders there from idle
    threads, which on a busy machine hold their files open well into the next test.
    """
    found = set()
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # the listing's own
            found.add((int(number), os.readlink(f"/proc/self/fd/{number}")))
    return {(number, path) for number, path in found if not _DRIVER_CACHE.search(path)}


def live_objects():
    """`gpu.live_objects()`, less whatever was alive when the innermost `checked` block began."""
    _lifetime.collect()
    return _live_objects.describe([record for record in _lifetime.records() if record not in _inherited[-1]])


def settle():
    gc.collect()
    _lifetime.trim()


@contextlib.contextmanager
def checked():
    _lifetime.trim()
    before = set(_lifetime.records())
    for control in controls():
        control.clear()
    _inherited.append(before)
    try:
        yield
    finally:
        _inherited.pop()
    _lifetime.trim()
    if set(_lifetime.records()) - before:
        settle()
    problems = [str(each) for each in _live_objects.describe(set(_lifetime.records()) - before)]
    problems += [violation for control in controls() for violation in control.take_violations()]
    assert not problems, "\n".join(problems)
