"""Every kind of step, with what it does to a NumPy model, in exact uint32 arithmetic.

Kernels and shaders first spin for `slow` turns, so that a missing barrier lets the next step come too early. They read
their source backwards, so that a word is seldom read by the multiprocessor that wrote it.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

SIDE = 32
TEXELS = SIDE * SIDE

_CUDA = f"""
#define KERNEL(name, ...) __global__ void name(__VA_ARGS__, unsigned n, unsigned k, unsigned slow)
#define START \\
    unsigned i = blockIdx.x * 64 + threadIdx.x, z = i + k; \\
    if (i >= n) return; \\
    for (unsigned j = 0; j < slow; j++) z = z * z + j; \\
    i += z & (slow >> 31); \\
    unsigned x = i % {SIDE}, y = i / {SIDE}, back = n - 1 - i;
KERNEL(load, unsigned *d, const unsigned *s) {{ START d[i] = d[i] * 5 + s[back] + k; }}
KERNEL(ldg, unsigned *__restrict__ d, const unsigned *__restrict__ s) {{ START d[i] = d[i] * 5 + __ldg(s + back) + k; }}
KERNEL(atomic, unsigned *d, const unsigned *s) {{ START atomicAdd(d + i, s[back] + k); }}
KERNEL(table, unsigned *const *p) {{ START p[0][i] = p[0][i] * 5 + p[1][back] + k; }}
KERNEL(count, unsigned *d, const unsigned *s) {{ START d[i] = 1 + (s[0] + k) % 4; }}
KERNEL(paint, cudaSurfaceObject_t d, const unsigned *s) {{ START surf2Dwrite(s[back] + k, d, 4 * x, y); }}
KERNEL(surface, unsigned *d, cudaSurfaceObject_t s) {{ START d[i] = d[i] * 5 + surf2Dread<unsigned>(s, 4 * x, y) + k; }}
KERNEL(texture, unsigned *d, cudaTextureObject_t s) {{
    START d[i] = d[i] * 5 + tex2D<unsigned>(s, (x + 0.5f) / {SIDE}, (y + 0.5f) / {SIDE}) + k;
}}
"""
_GLSL = """#version 460
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 64) in;
{declarations}
layout(push_constant) uniform Push {{ {pointers} uint n, k, slow; }};
void main() {{
    uint i = gl_GlobalInvocationID.x, z = i + k;
    if (i >= n) return;
    for (uint j = 0; j < slow; j++) z = z * z + j;
    i += z & (slow >> 31);
    uint back = n - 1 - i;
    ivec2 xy = ivec2(i % {side}, i / {side});
    {body};
}}"""
_TARGET = "layout(binding = 0) buffer Target { uint d[]; };"
_SOURCE = "layout(binding = 1) readonly buffer Source { uint s[]; };"
_REFERENCE = "layout(buffer_reference, buffer_reference_align = 4)"
_MIX = "d[i] = d[i] * 5 + k + "
_SHADERS = {
    "storage": (_TARGET + _SOURCE, _MIX + "s[back]"),
    "texel": (_TARGET + "layout(binding = 1) uniform usamplerBuffer s;", _MIX + "texelFetch(s, int(back)).x"),
    "uniform": (_TARGET + "layout(binding = 1) uniform Source { uvec4 s[16]; };", _MIX + "s[i / 4 % 16][i % 4]"),
    "value": (_TARGET + "layout(binding = 1) uniform Source { uint value; };", _MIX + "value"),
    "image": (_TARGET + "layout(binding = 1, r32ui) readonly uniform uimage2D s;", _MIX + "imageLoad(s, xy).x"),
    "sampled": (_TARGET + "layout(binding = 1) uniform usampler2D s;", _MIX + "texelFetch(s, xy, 0).x"),
    "store": ("layout(binding = 0, r32ui) uniform uimage2D d;" + _SOURCE, "imageStore(d, xy, uvec4(s[back] + k))"),
    "pointer": (
        f"{_REFERENCE} buffer Target {{ uint v[]; }}; {_REFERENCE} readonly buffer Source {{ uint v[]; }};",
        "d.v[i] = d.v[i] * 5 + k + s.v[back]",
    ),
}
_VERTEX = f"""#version 460
layout(location = 0) in uint word;
layout(location = 0) flat out uint texel;
layout(push_constant) uniform Push {{ uint k; }};
void main() {{
    gl_Position = vec4((vec2(gl_VertexIndex % {SIDE}, gl_VertexIndex / {SIDE}) + 0.5) / {SIDE / 2} - 1, 0.5, 1);
    gl_PointSize = 1;
    texel = word + k;
}}"""
_FRAGMENT = """#version 460
layout(location = 0) flat in uint texel;
layout(location = 0) out uint result;
void main() { result = texel; }"""


class Code:
    """The kernels, shaders and pipeline of one bridge."""

    def __init__(self, bridge):
        self.bridge = bridge
        self.kernel, self.shader = functools.cache(bridge.module(source=_CUDA).function), functools.cache(self._shader)
        self.points = bridge.pipeline(vertex_source=_VERTEX, fragment_source=_FRAGMENT, topology="points")

    def _shader(self, name):
        declarations, body = _SHADERS[name]
        pointers = "Target d; Source s;" * (name == "pointer")
        source = _GLSL.format(declarations=declarations, pointers=pointers, body=body, side=SIDE)
        return self.bridge.shader(source=source)


class Pair(NamedTuple):
    """A buffer or an image, and the flat array that it should equal."""

    real: Any
    model: np.ndarray

    def __getitem__(self, part):
        return Pair(self.real[part], self.model[part])

    def bytes(self):
        return Pair(self.real.view("u1"), self.model.view("u1"))


class Choice(NamedTuple):
    """What was drawn for one step. `d` and `s` have the same size and do not overlap, and `k` may be a `gpu.param`."""

    code: Code
    work: Any
    d: Pair
    s: Pair
    image: Pair
    k: Any
    slow: int

    def launch(self, name, *operands, **options):
        n = len(self.d.model)
        self.work.launch(self.code.kernel(name), -(-n // 64), 64, *operands, n, self.k, self.slow, **options)

    def dispatch(self, name, *operands, groups=None, pointers=()):
        n = len(self.d.model)
        groups = -(-n // 64) if groups is None else groups
        self.work.dispatch(self.code.shader(name), groups, *operands, push=(*pointers, n, self.k, self.slow))

    def mix(self, source):
        """The model of most steps."""
        return lambda k: np.copyto(self.d.model, self.d.model * 5 + source + k)


KINDS = {}
"""For each name, a function that records a step and returns its model, and the words that its operands must have."""


def kind(words=None):
    def register(function):
        KINDS[function.__name__] = function, words
        return function

    return register


@kind()
def load(c):
    c.launch("load", c.d.real, c.s.real)
    return c.mix(c.s.model[::-1])


@kind()
def ldg(c):
    c.launch("ldg", c.d.real, c.s.real)
    return c.mix(c.s.model[::-1])


@kind()
def on_stream(c):
    c.launch("load", c.d.real, c.s.real, route="stream")
    return c.mix(c.s.model[::-1])


@kind()
def atomic(c):
    c.launch("atomic", c.d.real, c.s.real)
    return lambda k: np.copyto(c.d.model, c.d.model + c.s.model[::-1] + k)


@kind()
def stored_addresses(c):
    route, operands = c.code.bridge.route, [c.d.real, c.s.real]
    table = c.code.bridge.array([each.address(route) for each in operands], "u8")
    c.launch("table", table, uses=operands, route=route)
    return c.mix(c.s.model[::-1])


@kind()
def storage(c):
    c.dispatch("storage", c.d.real, c.s.real)
    return c.mix(c.s.model[::-1])


@kind()
def pointer(c):
    c.dispatch("pointer", pointers=(c.d.real, c.s.real))
    return c.mix(c.s.model[::-1])


@kind(1024)
def texel_buffer(c):
    c.dispatch("texel", c.d.real, c.s.real)
    return c.mix(c.s.model[::-1])


@kind(256)
def uniform_buffer(c):
    c.dispatch("uniform", c.d.real, c.s.real[:64])
    return lambda k: c.mix(np.tile(c.s.model[:64], 4))(k)


@kind()
def uniform_value(c):
    c.dispatch("value", c.d.real, {"value": c.k})
    return lambda k: c.mix(np.uint32([k]))(k)


@kind(256)
def indirect(c):
    groups = c.code.bridge.array([1], "u4")
    c.work.launch(c.code.kernel("count"), 1, 64, groups, c.s.real, 1, c.k, c.slow)
    c.dispatch("storage", c.d.real, c.s.real, groups=groups)

    def model(k):
        reached = 64 * (1 + (int(c.s.model[0]) + k) % 4)
        c.d.model[:reached] = (c.d.model * 5 + c.s.model[::-1] + k)[:reached]

    return model


@kind()
def copy(c):
    c.work.copy(src=c.s.real, dst=c.d.real)
    return lambda k: np.copyto(c.d.model, c.s.model)


@kind()
def copy_bytes(c):
    return copy(c._replace(s=c.s.bytes()[1:], d=c.d.bytes()[:-1]))


@kind()
def fill(c):
    c.work.fill(c.d.real, c.k)
    return c.d.model.fill


@kind()
def fill_bytes(c):
    target = c.d.bytes()[1:]
    c.work.fill(target.real, 7)
    return lambda k: target.model.fill(7)


@kind(TEXELS)
def surface_write(c):
    c.launch("paint", c.image.real, c.s.real)
    return lambda k: np.copyto(c.image.model, c.s.model[::-1] + k)


@kind(TEXELS)
def surface_read(c):
    c.launch("surface", c.d.real, c.image.real)
    return c.mix(c.image.model)


@kind(TEXELS)
def texture(c):
    c.launch("texture", c.d.real, c.image.real.texture(filter="nearest"))
    return c.mix(c.image.model)


@kind(TEXELS)
def image_store(c):
    c.dispatch("store", c.image.real, c.s.real)
    return lambda k: np.copyto(c.image.model, c.s.model[::-1] + k)


@kind(TEXELS)
def image_load(c):
    c.dispatch("image", c.d.real, c.image.real)
    return c.mix(c.image.model)


@kind(TEXELS)
def sampled(c):
    c.dispatch("sampled", c.d.real, c.image.real.texture(filter="nearest"))
    return c.mix(c.image.model)


@kind(TEXELS)
def draw(c):
    c.work.draw(c.code.points, target=c.image.real, vertices=c.s.real, push=(c.k,))
    return lambda k: np.copyto(c.image.model, c.s.model + k)


@kind(TEXELS)
def copy_to_image(c):
    c.work.copy(src=c.s.real.reshape(SIDE, SIDE, 1), dst=c.image.real)
    return lambda k: np.copyto(c.image.model, c.s.model)


@kind(TEXELS)
def copy_from_image(c):
    c.work.copy(src=c.image.real, dst=c.d.real.reshape(SIDE, SIDE, 1))
    return lambda k: np.copyto(c.d.model, c.image.model)


@kind()
def fill_image(c):
    c.work.fill(c.image.real, 9)
    return lambda k: c.image.model.fill(9)
