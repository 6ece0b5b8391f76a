#version 450
// A contact sheet with a column for each picture: noisy, then the network's answer, then clean.
layout(local_size_x = 16, local_size_y = 16) in;
layout(binding = 0, rgba32f) readonly uniform image2DArray noisy;
layout(binding = 1) readonly buffer Denoised { float denoised[]; };  // batch × 3 × side × side, as PyTorch has it
layout(binding = 2, rgba32f) readonly uniform image2DArray clean;
layout(binding = 3, rgba8) writeonly uniform image2D sheet;
layout(push_constant) uniform Push { int zoom; };

void main() {
    int side = imageSize(noisy).x, plane = side * side;
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy), cell = pixel / zoom / side;
    ivec3 texel = ivec3(pixel / zoom % side, cell.x);
    int i = 3 * plane * texel.z + side * texel.y + texel.x;

    vec4 colour = vec4(denoised[i], denoised[i + plane], denoised[i + 2 * plane], 1);
    if (cell.y == 0) colour = imageLoad(noisy, texel);
    if (cell.y == 2) colour = imageLoad(clean, texel);
    imageStore(sheet, pixel, colour);
}
