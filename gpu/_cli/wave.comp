#version 450
// Adds this frame's light to a long exposure, and draws that with the wave's crests and the glass on top.
layout(local_size_x = 16, local_size_y = 16) in;
layout(binding = 0) readonly buffer Now { float now[]; };
layout(binding = 1) readonly buffer Before { float before[]; };
layout(binding = 2) readonly buffer Glass { float glass[]; };  // how deep a cell lies inside a bead; negative outside
layout(binding = 3) buffer Exposure { float exposure[]; };
layout(binding = 4, rgba8) writeonly uniform image2D picture;
layout(push_constant) uniform Push { ivec2 size; vec2 lamp; int margin; float omega; float fade; };

void main() {
    ivec2 cell = ivec2(gl_GlobalInvocationID.xy);
    if (any(greaterThanEqual(cell, size))) return;
    int i = cell.y * size.x + cell.x;

    // Height and speed are a quarter of a period apart, so their squares add up to a steady brightness.
    vec2 phasor = vec2(0.5 * (now[i] + before[i]), (now[i] - before[i]) / omega);
    float light = exposure[i] * fade + dot(phasor, phasor) * (1.0 - fade);
    exposure[i] = light;

    ivec2 pixel = cell - margin;
    if (any(lessThan(pixel, ivec2(0))) || any(greaterThanEqual(pixel, size - 2 * margin))) return;

    // Light thins out with distance. Undoing most of that keeps the far beams in view.
    float away = distance(vec2(cell), lamp);
    float level = light * (away + 40.0) * 0.62;
    float crest = phasor.x * inversesqrt(dot(phasor, phasor) + 1e-9);
    level *= 1.0 + 0.45 * crest;

    vec3 colour = vec3(0.001, 0.002, 0.006) + vec3(0.004, 0.05, 0.16) * level * level / (0.25 + level * level)
                + vec3(0.075, 0.016, 0.002) * level * level * level;
    float rim = exp(-0.6 * glass[i] * glass[i]);
    float body = clamp(glass[i], 0.0, 1.0) * (0.2 + exp(-0.15 * abs(glass[i])));
    colour += vec3(0.16, 0.32, 0.42) * rim + vec3(0.005, 0.04, 0.06) * body;
    imageStore(picture, pixel, vec4(sqrt(1.0 - exp(-colour)), 1.0));
}
