"""Exports run on a GPU, or else on the test layer, whose launches the cpu route then carries out."""

import os

import pytest

import gpu
from benchmarks.engine import Export
from gpu.code.cuda._module import load
from gpu.cpu import HostModule
from gpu.export._export import plan_of
from tests.support import layer, leaks

WARNINGS = ["-Wall", "-Wextra", "-Werror"]
SANITIZING = ["-fsanitize=address,undefined", "-fno-sanitize-recover"] * ("asan" in os.environ.get("LD_PRELOAD", ""))
COUNTING = """#include <stdlib.h>
int blocks, failing;
static void *counted(size_t count, size_t size) { return --failing ? (blocks++, calloc(count, size)) : NULL; }
static void uncounted(void *block) { blocks -= !!block, free(block); }
#define calloc counted
#define free uncounted
"""


class Emulated(Export):
    """A buffer's address on lavapipe is its memory on the host, so a launch's arguments hold there as they are."""

    def run(self, count=1, /, **arguments):
        (control := layer.Control()).clear()
        super().run(count, **arguments)
        launches = control.log("launch")
        steps = self.plan.builds[0].steps[-len(launches) :]  # the first is left out if it sets no learning rate
        for step, launch in [*zip(steps, launches, strict=True)] * count:
            code = step.action.kernel
            assert launch["name"] == code.symbol
            if (ptx := code.images[-1].data) not in self.modules:
                self.modules[ptx] = HostModule(load(source=ptx.rstrip(b"\0").decode()))
            module = self.modules[ptx]
            function = module.function(module.binary.kernel(code.symbol))
            function.launch(tuple(launch["geometry"]), bytes.fromhex(launch["parameters"]))


@pytest.fixture
def target(route):
    return 80 if route == "cpu" else int("{}{}".format(*gpu.cuda.devices()[0].compute_capability))


@pytest.fixture
def bridge(device, route):
    if route != "cpu":
        with gpu.Bridge(device, route=route, cuda=False) as bridge:
            yield bridge
        return
    with layer.Control().advertise(nvx=True, target=80):
        own = gpu.vk.Device(validate=True)
    with own, leaks.checked(), gpu.Bridge(own, route="cpu") as bridge:
        yield bridge


@pytest.fixture
def export(bridge, route, tmp_path):
    """Exports a program and builds it. `create` is still to be called."""

    def make(program, name="net", device=None, **options):
        gpu.export_c(program, tmp_path / name, **options)
        kind = Emulated if route == "cpu" else Export
        made = kind(tmp_path / name, device or bridge.device, WARNINGS + SANITIZING, COUNTING)
        made.plan, made.modules = plan_of(program, **options), {}
        bridge.synchronize()
        return made

    return make
