#version 460
layout(binding = 0) readonly buffer Surface { vec4 surface[]; };
layout(binding = 1) readonly buffer Colours { float colours[]; };
layout(push_constant) uniform Arguments { int side; };
layout(location = 0) out vec4 colour;

void main() {
    int pixel = int(gl_FragCoord.y) * side + int(gl_FragCoord.x);
    vec3 albedo = vec3(colours[3 * pixel], colours[3 * pixel + 1], colours[3 * pixel + 2]);
    vec3 light = albedo * albedo * surface[pixel].z + 0.5 * surface[pixel].w;
    colour = vec4(pow(surface[pixel].z > 0 ? light : vec3(0.004, 0.005, 0.012), vec3(1 / 2.2)), 1);
}
