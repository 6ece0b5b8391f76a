#version 450
// One instance for each ball, drawn on a square of four vertices.
layout(location = 0) in vec3 ball;  // x, y and radius
layout(location = 1) in vec3 paint;
layout(location = 0) out vec2 place;
layout(location = 1) flat out vec3 tint;

void main() {
    place = 2 * vec2(gl_VertexIndex & 1, gl_VertexIndex >> 1) - 1;
    gl_Position = vec4(ball.xy + ball.z * place, 0, 1);
    tint = paint;
}
