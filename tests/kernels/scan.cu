// Blelloch's exclusive scan of 2 * blockDim.x elements for each block.
__global__ void scan_blocks(const int* x, int* y, int* totals) {
    extern __shared__ int s[];
    int t = threadIdx.x, n = 2 * blockDim.x, base = blockIdx.x * n, stride = 1;
    s[2 * t] = x[base + 2 * t], s[2 * t + 1] = x[base + 2 * t + 1];
    for (int active = n / 2; active > 0; active /= 2, stride *= 2) {
        __syncthreads();
        if (t < active) s[stride * (2 * t + 2) - 1] += s[stride * (2 * t + 1) - 1];
    }
    if (t == 0) totals[blockIdx.x] = s[n - 1], s[n - 1] = 0;
    for (int active = 1; active < n; active *= 2) {
        stride /= 2;
        __syncthreads();
        if (t < active) {
            int left = stride * (2 * t + 1) - 1, right = left + stride, carried = s[left];
            s[left] = s[right];
            s[right] += carried;
        }
    }
    __syncthreads();
    y[base + 2 * t] = s[2 * t], y[base + 2 * t + 1] = s[2 * t + 1];
}

// An inclusive scan by one warp.
__global__ void scan_totals(int* totals) {
    int value = totals[threadIdx.x];
    for (int offset = 1; offset < 32; offset *= 2) {
        int below = __shfl_up_sync(0xffffffff, value, offset);
        if (threadIdx.x >= offset) value += below;
    }
    totals[threadIdx.x] = value;
}

__global__ void add_totals(int* y, const int* totals) {
    if (blockIdx.x > 0) y[blockIdx.x * blockDim.x + threadIdx.x] += totals[blockIdx.x - 1];
}
