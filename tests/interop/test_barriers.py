"""Barriers, proven on a GPU for each producer and consumer.

The specification gives kernel launches no access flags, and validation cannot see into them. So each pair runs for
several rounds on the same 64 KiB, which every consumer has in its caches from the round before, and then once more
without the barrier between the two. That run must go wrong, or the test is skipped as proving nothing. Such a pair
gets a wide barrier if it has a kernel in it (`needs_wide_barrier`); the specification vouches for the others.
"""

import functools

import numpy as np
import pytest

import gpu
from gpu.work._hazards import Batch

pytestmark = pytest.mark.needs("cuda")

SIDE, ROUNDS, READERS, LIT = 128, 6, 8, 1024
WORDS = SIDE * SIDE
SPINS = 20_000
"""Producers dawdle, so that a consumer which is not held back comes first."""

# Words 0 to 3 are a draw command, and 4 to 6 a dispatch's groups. The rest are valid indices.
COMMON = f"""
#define VALUE(r, i) ((i) == 0u || (i) == 4u ? 17u * (r) : (i) < 8u ? ((i) == 2u || (i) == 3u ? 0u : 1u) \\
    : ((i) + 17u * (r)) % {WORDS}u)
#define DAWDLE(h) for (int k = 0; k < {SPINS}; k++) h = h * 1664525u + 1013904223u + (h >> 7);
#define SCATTERED(i) ((i) * 7919u % {WORDS}u)
#define XY(i) (i) % {SIDE}u, (i) / {SIDE}u
"""
KERNELS = f"""{COMMON}
#define I (blockIdx.x * 256 + threadIdx.x)
#define J SCATTERED(I)
__device__ unsigned slowly(unsigned r, unsigned zero) {{ unsigned h = I; DAWDLE(h) return VALUE(r, I) + (h & zero); }}
__global__ void store(unsigned *x, unsigned r, unsigned zero) {{ x[I] = slowly(r, zero); }}
__global__ void exchange(unsigned *x, unsigned r, unsigned zero) {{ atomicExch(x + I, slowly(r, zero)); }}
__global__ void paint(cudaSurfaceObject_t x, unsigned r, unsigned zero) {{
    surf2Dwrite(slowly(r, zero), x, I % {SIDE} * 4, I / {SIDE});
}}
__global__ void load(const unsigned *x, unsigned *out) {{ out[I] = __ldca(x + J); }}
__global__ void ldg(const unsigned *x, unsigned *out) {{ out[I] = __ldg(x + J); }}
__global__ void atomic(unsigned *x, unsigned *out) {{ out[I] = atomicAdd(x + J, 0); }}
__global__ void surface(cudaSurfaceObject_t x, unsigned *out) {{
    out[I] = surf2Dread<unsigned>(x, J % {SIDE} * 4, J / {SIDE});
}}
__global__ void texture(cudaTextureObject_t x, unsigned *out) {{
    out[I] = tex2DLod<unsigned>(x, (J % {SIDE} + 0.5f) / {SIDE}, (J / {SIDE} + 0.5f) / {SIDE}, 0);
}}
"""
PUSH = "layout(push_constant) uniform Push { uint r; uint zero; };"
OUT = "layout(binding = 1) writeonly buffer Out { uint result[]; };"
SLOWLY = "uint h = i; DAWDLE(h) uint value = VALUE(r, i) + (h & zero);"
AT = f"gl_PointSize = 1; gl_Position = vec4((vec2(XY(uint(gl_VertexIndex))) + 0.5) / {SIDE / 2} - 1, 0, 1);"
SHADERS = {
    "store": (f"layout(binding = 0) writeonly buffer X {{ uint x[]; }}; {PUSH}", f"{SLOWLY} x[i] = value;"),
    "paint": (
        f"layout(binding = 0, r32ui) writeonly uniform uimage2D x; {PUSH}",
        f"{SLOWLY} imageStore(x, ivec2(XY(i)), uvec4(value));",
    ),
    "storage": (f"layout(binding = 0) readonly buffer X {{ uint x[]; }}; {OUT}", "result[i] = x[j];"),
    "uniform": (f"layout(binding = 0) uniform X {{ uvec4 x[{WORDS // 4}]; }}; {OUT}", "result[i] = x[j / 4][j % 4];"),
    "image": (
        f"layout(binding = 0, r32ui) readonly uniform uimage2D x; {OUT}",
        "result[i] = imageLoad(x, ivec2(XY(j))).x;",
    ),
    "sampled": (f"layout(binding = 0) uniform usampler2D x; {OUT}", "result[i] = texelFetch(x, ivec2(XY(j)), 0).x;"),
    "groups": (OUT, "result[gl_WorkGroupID.x] = 1;"),
}
POINTS = {
    "paint": (PUSH, f"uint i = gl_VertexIndex; {SLOWLY} v = value;"),
    "vertex": ("layout(location = 0) in uint word;", "v = word;"),
    "one": ("", "v = 1;"),
}
FRAGMENT = """#version 460
layout(location = 0) flat in uint v;
layout(location = 0) out uint texel;
void main() { texel = v; }"""


def values(r):
    words = (np.arange(WORDS, dtype="u4") + 17 * r) % WORDS
    words[:8] = 17 * r, 1, 0, 0, 17 * r, 1, 1, 1
    return words


def scattered(r):
    return values(r)[np.arange(READERS * WORDS, dtype="u4") * 7919 % WORDS]


def lit(places):
    return np.isin(np.arange(WORDS), places).astype("u4")


class Scene:
    """The code of every producer and consumer, on one bridge."""

    def __init__(self, bridge):
        self.bridge, self.module = bridge, bridge.module(source=KERNELS)
        self.kernel, self.shader, self.points = map(functools.cache, (self.module.function, self._shader, self._points))

    def _shader(self, name):
        inputs, body = SHADERS[name]
        main = f"void main() {{ uint i = gl_GlobalInvocationID.x, j = SCATTERED(i); {body} }}"
        return self.bridge.shader(source=f"#version 460\n{COMMON}\nlayout(local_size_x = 256) in;\n{inputs}\n{main}")

    def _points(self, name):
        inputs, body = POINTS[name]
        main = f"layout(location = 0) flat out uint v;\nvoid main() {{ {AT} {body} }}"
        vertex = f"#version 460\n{COMMON}\n{inputs}\n{main}"
        return self.bridge.pipeline(vertex_source=vertex, fragment_source=FRAGMENT, topology="points")

    def make(self, kind):
        if kind == "image":
            return self.bridge.image(width=SIDE, height=SIDE, format="r32ui")
        return self.bridge.zeros(READERS * WORDS if kind == "readers" else WORDS, "u4")

    def source(self, x, r):
        return self.bridge.array(values(r).reshape(x.shape))


def by_kernel(name):
    return lambda s, work, x, r: work.launch(s.kernel(name), WORDS // 256, 256, x, r, 0)


def by_shader(name):
    return lambda s, work, x, r: work.dispatch(s.shader(name), WORDS // 256, x, push=(r, 0))


def by_draw(s, work, x, r):
    work.draw(s.points("paint"), target=x, count=WORDS, push=(r, 0))


def by_copy(s, work, x, r):
    work.copy(src=s.source(x, r), dst=x)


def in_kernel(name, view=lambda x: x):
    def consume(s, work, x, out):
        work.launch(s.kernel(name), out.size // 256, 256, view(x), out, label="consume")

    return consume, "readers", scattered


def in_shader(name, view=lambda x: x):
    def consume(s, work, x, out):
        work.dispatch(s.shader(name), out.size // 256, view(x), out, label="consume")

    return consume, "readers", scattered


def in_draw(name, options, expected):
    def consume(s, work, x, out):
        work.draw(s.points(name), target=out, label="consume", **options(x))

    return consume, "image", expected


def in_copy(s, work, x, out):
    work.copy(src=x, dst=out.reshape(x.shape), label="consume")


def in_groups(s, work, x, out):
    work.dispatch(s.shader("groups"), x[4:7], out, label="consume")


def under_a_draw(s, work, x, out):
    work.draw(s.points("one"), target=x, count=LIT, label="consume")
    work.copy(src=x, dst=out.reshape(x.shape))


PRODUCERS = {
    "buffer": {
        "kernel": by_kernel("store"),
        "kernel atomic": by_kernel("exchange"),
        "shader": by_shader("store"),
        "copy": by_copy,
    },
    "image": {"kernel surface": by_kernel("paint"), "shader": by_shader("paint"), "draw": by_draw, "copy": by_copy},
}
CONSUMERS = {
    "buffer": {
        "kernel": in_kernel("load"),
        "kernel ldg": in_kernel("ldg"),
        "kernel atomic": in_kernel("atomic"),
        "shader storage": in_shader("storage"),
        "shader uniform": in_shader("uniform"),
        "vertices": in_draw("vertex", lambda x: {"vertices": x.reshape((WORDS, 1))}, values),
        "indices": in_draw("one", lambda x: {"indices": x[8 : 8 + LIT]}, lambda r: lit(values(r)[8 : 8 + LIT])),
        "draw commands": in_draw("one", lambda x: {"commands": x[:4].reshape((1, 4))}, lambda r: lit(range(17 * r))),
        "groups": (in_groups, "buffer", lambda r: lit(range(17 * r))),
        "copy": (in_copy, "buffer", values),
    },
    "image": {
        "kernel surface": in_kernel("surface"),
        "kernel texture": in_kernel("texture", lambda x: x.texture()),
        "shader storage": in_shader("image"),
        "shader sampled": in_shader("sampled", lambda x: x.texture()),
        "draw": (under_a_draw, "buffer", lambda r: np.where(lit(range(LIT)), 1, values(r))),
        "copy": (in_copy, "buffer", values),
    },
}
PAIRS = [(kind, first, second) for kind in PRODUCERS for first in PRODUCERS[kind] for second in CONSUMERS[kind]]


@pytest.fixture(scope="module")
def scene():
    """Without validation, which would object to the runs that lack a barrier."""
    with gpu.Bridge(route="nvx") as bridge:
        yield Scene(bridge)


def wrong_words(s, kind, producer, consumer, *, graphics=False, apart=False):
    """Run a pair's rounds: as one submit, or `apart` with one for each step."""
    consume, out_kind, expected = CONSUMERS[kind][consumer]
    x, outs = s.make(kind), [s.make(out_kind) for _ in range(ROUNDS)]
    steps = []
    for r, out in enumerate(outs, 1):
        steps += [functools.partial(PRODUCERS[kind][producer], r=r), functools.partial(consume, out=out)]
    works = []
    for batch in [[step] for step in steps] if apart else [steps]:
        with s.bridge.record() as work:
            if graphics:  # which takes the whole recording to that queue
                work.blit(src=s.bridge.image(width=1, height=1), dst=s.bridge.image(width=1, height=1))
            for step in batch:
                step(s, work, x)
        works.append(work)
    s.bridge.synchronize(60)
    for work in works:
        work.submit()
    return sum(np.count_nonzero(out.numpy(timeout=60).ravel() != expected(r)) for r, out in enumerate(outs, 1))


@pytest.mark.parametrize(("kind", "producer", "consumer"), PAIRS)
def test_its_barrier_orders_the_pair(scene, monkeypatch, kind, producer, consumer):
    for graphics in (False, True):
        for apart in (False, True):
            assert not wrong_words(scene, kind, producer, consumer, graphics=graphics, apart=apart)
    add = Batch.add
    monkeypatch.setattr(Batch, "add", lambda batch, step: add(batch, step) and step.label != "consume")
    if not any(wrong_words(scene, kind, producer, consumer, graphics=graphics) for graphics in (False, True)):
        pytest.skip(f"{kind}: {producer} to {consumer} is right, but also without its barrier, so this proves nothing")


@pytest.mark.parametrize("producer", PRODUCERS["buffer"])
def test_the_host_sees_what_a_step_wrote(scene, producer):
    """Whether the closing barrier is needed cannot be shown here, so after a kernel it is a wide one."""
    x = scene.bridge.zeros(WORDS, "u4", memory="host")
    for r in range(1, ROUNDS):
        with scene.bridge.record() as work:
            PRODUCERS["buffer"][producer](scene, work, x, r)
        work.submit()
        np.testing.assert_array_equal(x.mapped(), values(r))


@pytest.mark.parametrize("memory", ["host", "vulkan"])
@pytest.mark.parametrize("consumer", CONSUMERS["buffer"])
def test_a_step_sees_what_the_host_wrote(scene, consumer, memory):
    """In mapped memory, which needs no barrier; and in small writes, which travel with the submit."""
    consume, out_kind, expected = CONSUMERS["buffer"][consumer]
    x, out = scene.bridge.zeros(WORDS, "u4", memory=memory), scene.make(out_kind)
    with scene.bridge.record() as work:
        consume(scene, work, x, out)
    for r in range(1, ROUNDS):
        for start in range(0, WORDS, 1024):
            x[start : start + 1024].write(values(r)[start : start + 1024])
        work.submit()
        np.testing.assert_array_equal(out.numpy().ravel(), expected(r))
        if out_kind == "image":
            out.write(np.zeros(out.shape, "u4"))
