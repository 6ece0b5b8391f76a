#version 460
// Overlapping discs with sharp rings, as three planes of colour.
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0) writeonly buffer Planes { float planes[]; };
layout(push_constant) uniform Push { ivec2 size; float seconds; int samples; };

vec3 colour(vec2 at) {
    vec3 found = vec3(0.05, 0.07, 0.12);
    for (int disc = 0; disc < 14; ++disc) {
        vec2 centre = vec2(0.75 * sin(2.4 * disc + 0.21 * seconds), 0.36 * cos(3.7 * disc + 0.33 * seconds));
        float distance = length(at - centre) / (0.12 + 0.06 * (disc % 3));
        vec3 hue = 0.55 + 0.4 * cos(0.9 * disc + vec3(0, 1.6, 3.4));
        if (distance < 1) found = fract(3.5 * distance) < 0.5 ? hue : 0.3 * hue;
    }
    return found;
}

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    if (any(greaterThanEqual(pixel, size))) return;
    vec3 sum = vec3(0);
    for (int i = 0; i < samples * samples; ++i)
        sum += colour((pixel + (vec2(i % samples, i / samples) + 0.5) / samples - 0.5 * size) / size.y);
    for (int plane = 0; plane < 3; ++plane)
        planes[(plane * size.y + pixel.y) * size.x + pixel.x] = sum[plane] / (samples * samples);
}
