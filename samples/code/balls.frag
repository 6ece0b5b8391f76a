#version 450
layout(location = 0) in vec2 place;
layout(location = 1) flat in vec3 tint;
layout(location = 0) out vec4 noisy;
layout(location = 1) out vec4 clean;

vec3 noise(uvec3 v) {
    for (int i = 0; i < 3; i++) {
        v = v * 1664525u + 1013904223u;
        v += v.yzx * v.zxy;
        v ^= v >> 16;
    }
    return vec3(v >> 8) / 16777216.0 - 0.5;
}

void main() {
    if (dot(place, place) > 1) discard;
    vec3 normal = vec3(place, sqrt(1 - dot(place, place)));
    clean = vec4(tint * (0.3 + 0.7 * max(dot(normal, vec3(-0.48, -0.6, 0.64)), 0)), 1);
    noisy = vec4(clean.rgb + 0.5 * noise(uvec3(gl_FragCoord.xy, floatBitsToUint(tint.r))), 1);
}
