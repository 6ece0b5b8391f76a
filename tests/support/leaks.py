"""Checks that a block leaves nothing behind, and breaks no rule of the layer's or the stand-in's."""

import contextlib
import gc
import os

from gpu import _lifetime, _live_objects

from . import layer, standin


def controls():
    return [layer.Control(), *([standin.Control()] if standin.active() else [])]


def descriptor_count():
    return len(os.listdir("/proc/self/fd"))


def settle():
    gc.collect()
    _lifetime.trim()


@contextlib.contextmanager
def checked():
    _lifetime.trim()
    before = set(_lifetime.records())
    for control in controls():
        control.clear()
    yield
    _lifetime.trim()
    if set(_lifetime.records()) - before:
        settle()
    problems = [str(each) for each in _live_objects.describe(set(_lifetime.records()) - before)]
    problems += [violation for control in controls() for violation in control.take_violations()]
    assert not problems, "\n".join(problems)
