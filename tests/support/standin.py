"""A strict stand-in for the CUDA driver: a native `libcuda.so.1` that the real `cuda.bindings` loads.

`python -m tests.support.standin ARGS` runs `python ARGS` on it, and `environment()` sets up a child process. There,
`active()` is true and `Control()` steers and inspects the driver:

    control = Control()
    with control.fail("cuMemAlloc", 2) as failure:  # or fail(nth=3), the third call of any function
        ...
    assert failure.fired and not control.violations() and control.live() == before

| `Control`                                   | |
|---------------------------------------------|---|
| `live()`, `calls()`, `log(event)`           | objects by kind, calls by unversioned name, logged events |
| `violations()`, `take_violations()`         | broken rules, even where the real driver lets them pass |
| `expect(words)`                             | assert that a block breaks just that rule |
| `clear()`                                   | forget all but the live objects, and undo the settings below |
| `fail(call, code, nth=, times=)`            | make a call fail |
| `sticky(code)`                              | fail everything that needs a context, as after a kernel's fault |
| `reset(ordinal)`                            | somebody else's `cudaDeviceReset` |
| `hold(stream)`, `delay(seconds)`            | stop a stream for a block; slow every operation |
| `stack_depth()`                             | of this thread's contexts |
| `memory_descriptor(nbytes)`, `semaphore_descriptor()` | something to import, with no Vulkan |
| `semaphore_value(fd)`, `signal(fd, value)`  | the other side of such a semaphore |
| `allow_early_waits()`                       | accept a timeline wait whose signal is not yet submitted |

Logged events are "context", "module", "launch", "copy", "event", "physical memory", "import memory", "map buffer",
"map image", "surface", "texture", "import semaphore", "signal", "wait" and "d3d11 device".

Streams run on threads, and calls return as early as CUDA's rules allow. A kernel that this process built from CUDA C++
or Python runs on the package's host executor; any other is checked and logged. Arrays hold no texels, captured work is
dropped, PTX is checked for its header and instruction names only, and a fatbin is taken on trust.

The test layer is on too, and completes a simulated NVIDIA machine: lavapipe has the UUID of device 0, an H100's three
queue families, and timeline semaphores that can be shared, also between processes. Each side imports the other's
memory, at a different address. There is no in-queue extension until `layer.Control().advertise()` adds one, so a bridge
takes the stream route. The families share one real queue: a submission that waits holds up every later one.
"""

import contextlib
import ctypes
import functools
import os
import sys
import uuid
from pathlib import Path

from . import layer, native

_LIBRARY = "libcuda.so.1"
_MARK = "VKCUDA_STANDIN_LIBRARY"


def device_uuid(index):
    """The UUID of an installed device. They are in no sorted order, and each holds zero bytes."""
    return uuid.UUID(f"{(0xB7 + 0x95 * index) % 256:02x}00c0de-5741-4e44-8000-{index:012x}")


@functools.cache
def library_dir(include_dir=None):
    """Build the driver against the `cuda.h` in `include_dir`, or the installed one, and return its folder."""
    if include_dir is None:
        from cuda.pathfinder import find_nvidia_header_directory

        include_dir = find_nvidia_header_directory("cudart")
    return native.build(_LIBRARY, native.HERE / "standin_driver", flags=["-isystem", str(include_dir)])


def environment(devices=3, *, driver_version=13000):
    """A whole environment for a child process that uses the stand-in.

    `devices` is a number of sm_90 devices, or lists their targets, such as `[90, 80]`. The driver honours a
    `CUDA_VISIBLE_DEVICES` that is added to the result.
    """
    targets = [90] * devices if isinstance(devices, int) else devices
    folder = Path(os.environ[_MARK]).parent if active() else library_dir()
    result = dict(os.environ)
    result.pop("CUDA_VISIBLE_DEVICES", None)
    result[_MARK] = str(folder / _LIBRARY)
    result["VKCUDA_STANDIN_DEVICES"] = ",".join(f"{device_uuid(i)}:{target}" for i, target in enumerate(targets))
    result["VKCUDA_STANDIN_VERSION"] = str(driver_version)
    result["LD_LIBRARY_PATH"] = native.prepend(folder, result.get("LD_LIBRARY_PATH"))
    result["PYTHONPATH"] = native.prepend(native.HERE / "standin_site", result.get("PYTHONPATH"))
    return layer.environment(result, simulate=device_uuid(0))


def active():
    """Whether this process's CUDA driver is the stand-in."""
    return _MARK in os.environ


class Control(native.Journal):
    """Steers and inspects this process's stand-in. All instances share its state."""

    def __init__(self):
        if not active():
            raise RuntimeError("this process does not use the stand-in; start it with python -m tests.support.standin")
        super().__init__(os.environ[_MARK])
        self._library.standin_hold.restype = ctypes.POINTER(ctypes.c_bool)
        self._library.standin_semaphore_raise.restype = ctypes.c_int64

    def fail(self, call=None, code=2, *, nth=1, times=1):
        """Make the `nth` call from now of `call` return `code`, `times` times running (None is for ever).

        With no name, every function counts except those that clean up. This replaces any earlier failure. The result's
        `fired` names the call that failed; as a context manager, it disarms the failure on exit.
        """
        return self._fail(call, code, nth, times)

    def sticky(self, code=700):
        """Fail all work with `code` from now on; 0 ends it, as does leaving the result as a context manager."""
        self._library.standin_set_sticky(int(code))
        undo = contextlib.ExitStack()
        undo.callback(self._library.standin_set_sticky, 0)
        return undo

    def reset(self, ordinal=0):
        """Reset a device's primary context. Retain counts stay, and the next retain gives it a new id."""
        if code := self._library.cuDevicePrimaryCtxReset_v2(ordinal):
            raise RuntimeError(f"the reset failed with {code}")

    @contextlib.contextmanager
    def hold(self, stream=0, *, ordinal=0):
        """Keep what is put in a stream (a handle; 0 is the primary context's legacy stream) from running."""
        latch = self._library.standin_hold(ctypes.c_void_p(int(stream)), ordinal)
        if not latch:
            raise ValueError(f"there is no stream {stream}")
        try:
            yield
        finally:
            latch[0] = True

    def delay(self, seconds):
        """Make every stream operation start late, so that a missing wait shows."""
        self._library.standin_set_delay(round(seconds * 1e6))

    def stack_depth(self):
        """How many contexts are on this thread's stack."""
        return self._library.standin_stack_depth()

    def memory_descriptor(self, nbytes):
        """A new descriptor, the caller's, of zeroed memory that CUDA and lavapipe can import."""
        return self._library.standin_memory_descriptor(ctypes.c_size_t(nbytes))

    def semaphore_descriptor(self, value=0, *, timeline=True):
        """A new descriptor, the caller's, of a semaphore."""
        return self._library.standin_semaphore_descriptor(ctypes.c_uint64(value), not timeline)

    def semaphore_value(self, descriptor):
        """Where a semaphore stands. A binary one counts its signals."""
        return self.signal(descriptor, 0)

    def signal(self, descriptor, value):
        """Raise a semaphore to at least `value`, as its other user would, and return where it stands."""
        now = self._library.standin_semaphore_raise(descriptor, ctypes.c_uint64(value))
        if now < 0:
            raise ValueError(f"descriptor {descriptor} is not a semaphore")
        return now

    def allow_early_waits(self, allowed=True):
        """Say whether a stream may wait for a timeline value that nobody has submitted yet."""
        self._library.standin_allow_early_waits(allowed)

    def clear(self):
        """Forget calls, the log and violations, and undo `fail`, `sticky`, `delay` and `allow_early_waits`."""
        super().clear()
        self.sticky(0)
        self.delay(0)
        self.allow_early_waits(False)


if __name__ == "__main__":
    os.execve(sys.executable, [sys.executable, *sys.argv[1:]], environment())
