__device__ unsigned char to_byte(float light) { return 255 * powf(1 - expf(-light), 1 / 2.2f) + 0.5f; }

// Adds a blurred copy of every coarser mip level to the finest, so that bright things glow.
__global__ void bloom(cudaTextureObject_t scene, cudaSurfaceObject_t picture, int side, int levels) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    float u = (x + 0.5f) / side, v = (y + 0.5f) / side;

    float4 light = tex2DLod<float4>(scene, u, v, 0);
    for (int level = 1; level < levels; level++) {
        float texel = float(1 << level) / side, weight = 0.06f / level;
        for (int tap = 0; tap < 9; tap++) {
            float du = 0.67f * texel * (tap % 3 - 1), dv = 0.67f * texel * (tap / 3 - 1);
            float4 glow = tex2DLod<float4>(scene, u + du, v + dv, level);
            light.x += weight * glow.x, light.y += weight * glow.y, light.z += weight * glow.z;
        }
    }
    surf2Dwrite(make_uchar4(to_byte(light.x), to_byte(light.y), to_byte(light.z), 255), picture, 4 * x, y);
}
