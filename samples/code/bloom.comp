#version 450
// bloom.cu as a shader, to check it against.
layout(local_size_x = 16, local_size_y = 16) in;
layout(binding = 0) uniform sampler2D scene;
layout(binding = 1, rgba8) writeonly uniform image2D picture;
layout(push_constant) uniform Push { int side, levels; };

void main() {
    vec2 uv = (gl_GlobalInvocationID.xy + 0.5) / side;
    vec3 light = textureLod(scene, uv, 0).rgb;
    for (int level = 1; level < levels; level++) {
        float texel = float(1 << level) / side, weight = 0.06 / level;
        for (int tap = 0; tap < 9; tap++)
            light += weight * textureLod(scene, uv + 0.67 * texel * vec2(tap % 3 - 1, tap / 3 - 1), level).rgb;
    }
    imageStore(picture, ivec2(gl_GlobalInvocationID.xy), vec4(pow(max(1 - exp(-light), 0), vec3(1 / 2.2)), 1));
}
