template <int Tile>
__global__ void product(const float* a, const float* b, float* c, int rows, int inner, int columns) {
    __shared__ float left[Tile][Tile], right[Tile][Tile];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * Tile + y, column = blockIdx.x * Tile + x;
    float sum = 0;
    for (int start = 0; start < inner; start += Tile) {
        left[y][x] = row < rows && start + x < inner ? a[row * inner + start + x] : 0;
        right[y][x] = column < columns && start + y < inner ? b[(start + y) * columns + column] : 0;
        __syncthreads();
#pragma unroll Tile
        for (int k = 0; k < Tile; ++k) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    if (row < rows && column < columns) c[row * columns + column] = sum;
}

// Blocks of 32 by 8.
__global__ void __launch_bounds__(256) transpose(const double* in, double* out, int rows, int columns) {
    __shared__ double tile[32][33];
    int left = blockIdx.x * 32, top = blockIdx.y * 32, x = threadIdx.x;
    for (int y = threadIdx.y; y < 32; y += 8)
        if (top + y < rows && left + x < columns) tile[y][x] = in[(top + y) * columns + left + x];
    __syncthreads();
    for (int y = threadIdx.y; y < 32; y += 8)
        if (left + y < columns && top + x < rows) out[(left + y) * rows + top + x] = tile[x][y];
}

// A matrix in compressed rows times a vector, a warp for each row.
__global__ void sparse_product(const int* starts, const int* columns, const float* values, const float* x, float* y,
                               int rows) {
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    float sum = 0;
    for (int i = starts[row] + lane; i < starts[row + 1]; i += 32) sum += values[i] * __ldg(&x[columns[i]]);
    for (int bit = 16; bit > 0; bit /= 2) sum += __shfl_xor_sync(0xffffffff, sum, bit);
    if (lane == 0) y[row] = sum;
}
