#version 460
// A tilted torus of 96 × 48 squares, made from the vertex's number alone.
layout(location = 0) out vec2 uv;
layout(location = 1) out vec3 normal;

const ivec2 SQUARES = ivec2(96, 48);
const ivec2 CORNERS[6] = {{0, 0}, {1, 0}, {0, 1}, {1, 0}, {1, 1}, {0, 1}};
const mat3 TILT = mat3(0.94, -0.34, 0, 0.21, 0.58, -0.79, 0.27, 0.74, 0.62);

void main() {
    int square = gl_VertexIndex / 6;
    uv = vec2(ivec2(square % SQUARES.x, square / SQUARES.x) + CORNERS[gl_VertexIndex % 6]) / SQUARES;
    vec2 angle = 6.2831853 * uv;
    vec3 ring = vec3(cos(angle.x), sin(angle.x), 0);
    normal = TILT * (ring * cos(angle.y) + vec3(0, 0, sin(angle.y)));
    vec3 position = 0.64 * TILT * ring + 0.29 * normal;
    gl_Position = vec4(position.xy, 0.5 + 0.5 * position.z, 1);
}
