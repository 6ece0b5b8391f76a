#version 460
layout(location = 0) in vec2 uv;
layout(location = 1) in vec3 normal;
layout(location = 0) out vec4 surface;

void main() {
    vec3 n = normalize(normal), sun = normalize(vec3(-0.5, -0.7, -0.6));
    float diffuse = 0.12 + max(dot(n, sun), 0);
    surface = vec4(uv, diffuse, pow(max(dot(n, normalize(sun - vec3(0, 0, 1))), 0), 80));
}
