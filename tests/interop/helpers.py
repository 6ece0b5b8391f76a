import contextlib
import subprocess
import sys
import textwrap
from pathlib import Path

KERNELS = Path(__file__).with_name("kernels.cu")
ROOT = Path(__file__).parents[2]

ADD = """#version 460
layout(local_size_x = 64) in;
layout(binding = 0) buffer Words { int words[]; };
layout(push_constant) uniform Push { int amount; };
void main() { if (gl_GlobalInvocationID.x < words.length()) words[gl_GlobalInvocationID.x] += amount; }
"""

ADD_FLOAT = """#version 460
layout(local_size_x = 256) in;
layout(binding = 0) buffer Values { float x[]; };
layout(push_constant) uniform Push { uint n; };
void main() { if (gl_GlobalInvocationID.x < n) x[gl_GlobalInvocationID.x] += 1.0; }
"""


def recorded(bridge, step, *arguments, **options):
    """A recording of one step."""
    with bridge.record() as work:
        getattr(work, step)(*arguments, **options)
    return work


def run(bridge, step, *arguments, **options):
    return recorded(bridge, step, *arguments, **options).submit()


@contextlib.contextmanager
def latched(bridge, *resources):
    """Keep later GPU work on the resources from starting until the block ends."""
    with bridge.semaphore(label="latch") as semaphore:
        assert semaphore.handle  # now outside code may signal it
        bridge.wait(semaphore, *resources, value=1, trusted=True)
        try:
            yield
        finally:
            semaphore.signal(1)


def child(script, route, timeout=120):
    """Run a script in a new process, with `bridge` open on the route as far as a child can have it."""
    route = "nvx" if route == "nv" else route
    prelude = f"import gpu, numpy as np\nfrom tests.interop.helpers import *\nROUTE = {route!r}\n"
    command = [sys.executable, "-X", "faulthandler", "-c", prelude + textwrap.dedent(script)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=timeout)
    assert result.returncode == 0, result.stdout + result.stderr
    return result
