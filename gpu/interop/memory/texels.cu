// Copies between a 2D surface and a height x width x channels tensor with any strides. TEXEL has a texel's size.

__global__ void copy(cudaSurfaceObject_t surface, unsigned long long tensor, int width, int height, long long row,
                     long long column, long long channel, int itemsize, int into_tensor) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    char *at = (char *)tensor + y * row + x * column;
    union { TEXEL whole; char bytes[sizeof(TEXEL)]; } texel;
    if (into_tensor) texel.whole = surf2Dread<TEXEL>(surface, x * sizeof(TEXEL), y);

    if (channel == itemsize && (unsigned long long)at % sizeof(TEXEL) == 0) {
        if (into_tensor) *(TEXEL *)at = texel.whole;
        else texel.whole = *(const TEXEL *)at;
    } else {
#pragma unroll
        for (int i = 0; i < sizeof(TEXEL); i++) {
            char *byte = at + i / itemsize * channel + i % itemsize;
            if (into_tensor) *byte = texel.bytes[i];
            else texel.bytes[i] = *byte;
        }
    }
    if (!into_tensor) surf2Dwrite(texel.whole, surface, x * sizeof(TEXEL), y);
}
