// An ordinary tiled matrix product. A block of 16×16 threads makes a 64×64 tile of c, and stages `depth` columns of a
// and rows of b at a time in 512 × depth bytes of shared memory. With a depth of 0 it stages nothing.
template <int depth> __global__ void product(const float *a, const float *b, float *c, int n) {
    extern __shared__ float staged[];
    float *left = staged, *right = staged + 64 * depth, sum[4][4] = {};
    const int top = blockIdx.y * 64, side = blockIdx.x * 64, x = threadIdx.x, y = threadIdx.y;
    constexpr int step = depth ? depth : 8;
    for (int start = 0; start < n; start += step) {
        for (int i = y * 16 + x; i < 64 * depth; i += 256) {
            left[i] = start + i % step < n ? a[(top + i / step) * n + start + i % step] : 0;
            right[i] = start + i / 64 < n ? b[(start + i / 64) * n + side + i % 64] : 0;
        }
        if (depth) __syncthreads();
#pragma unroll 2
        for (int k = 0; k < step; k++)
            for (int i = 0; i < 4; i++)
                for (int j = 0; j < 4; j++)
                    sum[i][j] += depth ? left[(y * 4 + i) * step + k] * right[k * 64 + j * 16 + x]
                                       : a[(top + y * 4 + i) * n + start + k] * b[(start + k) * n + side + j * 16 + x];
        if (depth) __syncthreads();
    }
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) c[(top + y * 4 + i) * n + side + j * 16 + x] = sum[i][j];
}
