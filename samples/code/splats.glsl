#version 460
// A quad for each sorted key, three standard deviations wide.
#ifdef GL_VERTEX_SHADER
struct Ellipse { float x, y, a, b, c, red, green, blue, alpha; };
layout(binding = 0) readonly buffer Ellipses { Ellipse ellipses[]; };
layout(push_constant) uniform Push { vec2 size; };
layout(location = 0) in uvec2 key;
layout(location = 0) out vec2 offset;
layout(location = 1) flat out vec4 colour;

void main() {
    Ellipse e = ellipses[key.x];
    offset = 6 * vec2(gl_VertexIndex & 1, gl_VertexIndex >> 1) - 3;
    colour = vec4(e.red, e.green, e.blue, e.alpha);
    gl_Position = vec4(2 * (vec2(e.x, e.y) + mat2(e.a, e.b, 0, e.c) * offset) / size, 0, 1);
}
#else
layout(location = 0) in vec2 offset;
layout(location = 1) flat in vec4 colour;
layout(location = 0) out vec4 blended;

void main() { blended = vec4(colour.rgb, 1) * colour.a * exp(-dot(offset, offset) / 2); }
#endif
