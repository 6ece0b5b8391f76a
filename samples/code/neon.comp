#version 450
// Thin curves, far brighter than white, in the dark.
layout(local_size_x = 16, local_size_y = 16) in;
layout(binding = 0, rgba16f) writeonly uniform image2D scene;

void main() {
    vec2 size = imageSize(scene), p = (2 * (gl_GlobalInvocationID.xy + 0.5) - size) / size.y;
    float r = length(p), angle = atan(p.y, p.x);
    vec3 light = vec3(0.008, 0.008, 0.02);
    for (int ring = 0; ring < 4; ring++) {
        float radius = 0.14 + 0.19 * ring + (0.02 + 0.015 * ring) * cos((3 + 2 * ring) * angle + ring);
        vec3 tint = pow(0.55 + 0.45 * cos(1.25 * ring + vec3(0.5, 2.2, 4.0) + 0.5 * p.x), vec3(2));
        light += 9 * tint * (1 - smoothstep(0, 0.007, abs(r - radius)));
    }
    imageStore(scene, ivec2(gl_GlobalInvocationID.xy), vec4(light, 1));
}
