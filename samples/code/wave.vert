#version 450
layout(location = 0) in vec3 position;
layout(location = 1) in vec3 normal;
layout(location = 0) out vec3 place;
layout(location = 1) out vec3 facing;
layout(push_constant) uniform Push { mat4 camera; };

void main() {
    gl_Position = camera * vec4(position, 1);
    place = position;
    facing = normal;
}
