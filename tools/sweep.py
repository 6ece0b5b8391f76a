"""Cut into the public calls at every point at which Python can, and check what is left afterwards.

    python -m tools.sweep                                 the cpu route, or a GPU
    python -m tests.support.standin -m tools.sweep        the stand-in driver

A finalizer closes the call's objects or the bridge; so does a signal handler; or KeyboardInterrupt is raised. The call
must end, or raise ClosedError or that interrupt. Then no handle of either driver may be alive: at once if the bridge
was closed, and otherwise after `close()`, while the traceback is still held. The tests run a sample of the points.
"""

import argparse
import faulthandler
import random
import sys
import traceback
import warnings
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import numpy as np

import gpu
from gpu import _lifetime, _live_objects
from tests.interop.helpers import ADD
from tests.support import layer, leaks, standin
from tests.support.interruptions import AtCollection, AtSignal

KERNEL = "__global__ void add(int *x, int n) { x[threadIdx.x] += n; }"
POINT = "#version 460\nvoid main() { gl_Position = vec4(0, 0, 0, 1); gl_PointSize = 1; }"
SHADE = """#version 460
layout(binding = 0) uniform itexture2D picture;
layout(binding = 1) uniform sampler how;
layout(binding = 2) uniform Look { float gain; };
layout(location = 0) out vec4 colour;
void main() { colour = gain * textureLod(isampler2D(picture, how), vec2(0), 0); }"""
WORDS, MANY = np.arange(64, dtype="i4"), np.arange(2048, dtype="i4")


def has_gpu():
    return not standin.active() and bool(gpu.cuda.devices())


def scene(device, route):
    """A bridge in use. Without a device, it opens its own."""
    s = SimpleNamespace(bridge=(bridge := gpu.Bridge(device, route=route)))
    s.x, s.large, s.semaphore = bridge.array(WORDS), bridge.array(MANY), bridge.semaphore()
    s.add, s.shader = bridge.module(source=KERNEL).function(), bridge.shader(source=ADD)
    s.image = bridge.image(width=8, height=8, format="r32i")
    with bridge.record() as s.queued:
        s.queued.dispatch(s.shader, 1, s.x, push=(gpu.param("n"),))
    with bridge.record() as s.mixed:
        s.mixed.fill(s.x, gpu.param("n"))
        s.mixed.launch(s.add, 1, 64, s.x, 1)
        s.mixed.call(id, s.x)
    s.queued.submit(n=1)
    return s


def record(s):
    with s.bridge.record(timed=True) as work:
        work.launch(s.add, 1, 64, s.x, 1)
        work.dispatch(s.shader, 1, s.x, push=(1,))
    work.submit()


def lend(s):
    with s.bridge.on_cuda(s.x):
        s.x.__dlpack__()


def hand_off(s):
    with s.bridge.on_vulkan(s.x):
        pass


def signal(s):
    s.bridge.signal(s.semaphore, s.x, value=1)
    s.bridge.wait(s.semaphore, s.large, value=1)


def small_write(s):
    for _ in range(3):  # the last is a replay
        s.x.write(WORDS)
        s.queued.submit(n=1)


def draw(s):
    pipeline = s.bridge.pipeline(vertex_source=POINT, fragment_source=SHADE, topology="points")
    target, how = s.bridge.image(width=1, height=1), s.bridge.sampler(filter="nearest")
    with s.bridge.record() as work:
        work.draw(pipeline, s.image, how, {"gain": gpu.param("gain")}, target=target, count=s.x[1])
    work.submit(gain=1)


def close_parts(s):
    for each in (s.x, s.queued, s.mixed, s.shader, s.add, s.image):
        each.close()


CALLS = {
    "submit": lambda s: s.queued.submit(n=2).wait(),
    "submit again": lambda s: [s.queued.submit(n=n) for n in range(4)],
    "mixed submit": lambda s: s.mixed.submit(n=2),
    "record": record,
    "write": lambda s: (s.large.write(MANY), s.image.write(WORDS)),
    "small write": small_write,
    "numpy": lambda s: (s.x.numpy(), s.image.numpy()),
    "signal": signal,
    "on_cuda": lend,
    "on_vulkan": hand_off,
    "synchronize": lambda s: (s.bridge.synchronize(), s.x.wait(), s.bridge.trim()),
    "buffers": lambda s: [s.bridge.zeros(1 << 16, "i4", memory=kind) for kind in ("vulkan", "cuda", "host")],
    "image": lambda s: s.bridge.image(width=2, height=2),
    "shader": lambda s: s.bridge.shader(source=ADD),
    "draw": draw,
    "module": lambda s: s.bridge.module(source=KERNEL).function(),
    "close parts": close_parts,
    "close": lambda s: s.bridge.close(),
    "open": lambda s: setattr(s, "second", gpu.Bridge(route=s.bridge.route)),
}
OWN_DEVICE = ("close",)


def interrupt(_):
    raise KeyboardInterrupt


def close_bridge(s):
    s.bridge.close()
    assert s.bridge.closed and s.x.closed


KINDS = {
    "interrupt": (AtSignal, interrupt),
    "handler": (AtSignal, close_bridge),
    "finalizer": (AtCollection, close_bridge),
    "finalizer of parts": (AtCollection, close_parts),
}


def attempt(device, route, name, kind, nth):
    """Make one call with one interruption. Returns the countdown, and what is wrong."""
    before, native = set(_lifetime.records()), [control.live() for control in leaks.controls()]
    s = scene(None if name in OWN_DEVICE else device, route)
    when, action = KINDS[kind]
    countdown, problems, caught = when(nth, partial(action, s)), [], None
    try:
        countdown.run(partial(CALLS[name], s))
    except (KeyboardInterrupt, gpu.ClosedError) as error:
        caught = error  # and with it every frame of the call
    except Exception:
        problems.append(traceback.format_exc())
    if isinstance(caught, KeyboardInterrupt) != (kind == "interrupt" and countdown.where is not None):
        problems.append("the interrupt was swallowed")
    if "second" in vars(s):
        s.second.close()
    if not s.bridge.closed:
        with suppress(gpu.ClosedError):  # a bridge that is still open must still work
            s.queued.submit(n=0, timeout=20)
            s.x.write(WORDS + 5, timeout=20)
            problems += ["a wrong value"] * (not np.array_equal(s.x.numpy(timeout=20), WORDS + 5))
    if action is not close_bridge or countdown.where is None or name == "on_cuda":  # a tensor outlives its bridge
        s.bridge.close()
    problems += map(str, _live_objects.describe([each for each in _lifetime.records() if each not in before]))
    if not problems and (now := [control.live() for control in leaks.controls()]) != native:
        problems.append(f"the drivers' objects went from {native} to {now}")
    problems += [violation for control in leaks.controls() for violation in control.take_violations()]
    return countdown, problems


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--route", default="stream" if standin.active() else "cpu")
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--sample", type=int, help="try only this many points of each call, for each kind")
    parser.add_argument("--once", action="store_true", help="try each instruction only once for each of its callers")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    layer.enable()
    warnings.simplefilter("error", ResourceWarning)
    chance, tried, failed = random.Random(options.seed), 0, 0
    seen = set()
    with gpu.Bridge(route=options.route, validate=True) as anchor:
        run = partial(attempt, anchor.device, options.route)
        for name in options.calls:
            for kind in options.kinds:
                places = min((run(name, kind, None)[0].places for _ in range(2)), key=len)
                points = [nth for nth, place in enumerate(places, 1) if not options.once or (kind, place) not in seen]
                points = list({places[nth - 1]: nth for nth in points}.values()) if options.once else points
                seen.update((kind, place) for place in places)
                for nth in chance.sample(points, min(options.sample, len(points))) if options.sample else points:
                    faulthandler.dump_traceback_later(100, exit=True)
                    countdown, problems = run(name, kind, nth)
                    tried, failed = tried + bool(countdown.where), failed + bool(problems)
                    if problems:
                        print(f"FAILED {name}, {kind}, point {nth} at {countdown.where}", *problems[:4], sep="\n  ")
                        leaks.settle()
                print(f"{name}, {kind}: {len(points)} points", flush=True)
    print(f"{tried} interruptions, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
