#version 450
layout(location = 0) in vec3 position;
layout(location = 1) in vec3 normal;
layout(location = 0) out vec3 facing;
layout(location = 1) out vec2 weave;
layout(push_constant) uniform Push { mat4 camera; int side; };

void main() {
    gl_Position = camera * vec4(position, 1);
    facing = normal;
    weave = vec2(gl_VertexIndex / side, gl_VertexIndex % side) / (side - 1);
}
