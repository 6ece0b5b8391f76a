#include <stdint.h>

__constant__ float weights[3][3] = {{1, 2, 1}, {2, 4, 2}, {1, 2, 1}};

// Blocks of 16 by 16, each with a halo. The edge repeats.
__global__ void blur(const float* in, float* out, int width, int height) {
    __shared__ float tile[18][18];
    for (int i = threadIdx.y * 16 + threadIdx.x; i < 18 * 18; i += 256) {
        int x = min(max(int(blockIdx.x) * 16 + i % 18 - 1, 0), width - 1);
        int y = min(max(int(blockIdx.y) * 16 + i / 18 - 1, 0), height - 1);
        tile[i / 18][i % 18] = in[y * width + x];
    }
    __syncthreads();
    int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
    if (x >= width || y >= height) return;
    float sum = 0;
    for (int i = 0; i < 9; ++i) sum += weights[i / 3][i % 3] * tile[threadIdx.y + i / 3][threadIdx.x + i % 3];
    out[y * width + x] = sum / 16;
}

// Conway's game on a torus.
__global__ void life(const uint8_t* in, uint8_t* out, int size) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, alive = 0;
    for (int dy : {size - 1, 0, 1})
        for (int dx : {size - 1, 0, 1}) alive += in[(y + dy) % size * size + (x + dx) % size];
    out[y * size + x] = alive == 3 || (alive == 4 && in[y * size + x]);
}

__global__ void histogram(const uint8_t* data, uint32_t* bins, size_t n) {
    __shared__ uint32_t local[256];
    for (int i = threadIdx.x; i < 256; i += blockDim.x) local[i] = 0;
    __syncthreads();
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&local[data[i]], 1);
    __syncthreads();
    for (int i = threadIdx.x; i < 256; i += blockDim.x) atomicAdd(&bins[i], local[i]);
}

__global__ void to_grey(uchar4* pixels) {
    uchar4& pixel = pixels[blockIdx.x * blockDim.x + threadIdx.x];
    unsigned char grey = (77 * pixel.x + 150 * pixel.y + 29 * pixel.z) >> 8;
    pixel = make_uchar4(grey, grey, grey, pixel.w);
}

// The rounded forms keep a GPU from fusing, so that the counts are exact.
__global__ void mandelbrot(const float2* points, int* counts, int limit) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, count = 0;
    for (float x = 0, y = 0; count < limit; ++count) {
        float xx = __fmul_rn(x, x), yy = __fmul_rn(y, y);
        if (__fadd_rn(xx, yy) > 4) break;
        y = __fadd_rn(__fmul_rn(2 * x, y), points[i].y);
        x = __fadd_rn(__fsub_rn(xx, yy), points[i].x);
    }
    counts[i] = count;
}
