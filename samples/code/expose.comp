#version 450
// Turns any amount of light into a colour between 0 and 1, in place.
layout(local_size_x = 16, local_size_y = 16) in;
layout(binding = 0, rgba16f) uniform image2D picture;

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    if (any(greaterThanEqual(pixel, imageSize(picture)))) return;
    vec3 light = imageLoad(picture, pixel).rgb;
    imageStore(picture, pixel, vec4(pow(light / (light + 1), vec3(0.7)), 1));
}
