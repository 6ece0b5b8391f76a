// Kernels that can tell whether the lanes of a warp move together.

// The classic reduction, whose last warp needs no barrier. Blocks of 128.
__global__ void unrolled_sum(const int* x, int* partial) {
    __shared__ int s[128];
    int t = threadIdx.x;
    s[t] = x[blockIdx.x * 128 + t];
    __syncthreads();
    if (t < 64) s[t] += s[t + 64];
    __syncthreads();
    if (t < 32) {
        volatile int* v = s;
        v[t] += v[t + 32], v[t] += v[t + 16], v[t] += v[t + 8], v[t] += v[t + 4], v[t] += v[t + 2], v[t] += v[t + 1];
    }
    if (t == 0) partial[blockIdx.x] = s[0];
}

// The block that finishes last adds up what the others found.
__global__ void last_block_sum(const int* x, int* partial, unsigned* finished, int* total) {
    __shared__ int sum;
    if (threadIdx.x == 0) sum = 0;
    __syncthreads();
    atomicAdd(&sum, x[blockIdx.x * blockDim.x + threadIdx.x]);
    __syncthreads();
    if (threadIdx.x != 0) return;
    volatile int* results = partial;
    results[blockIdx.x] = sum;
    __threadfence();
    if (atomicInc(finished, gridDim.x) != gridDim.x - 1) return;
    for (int block = 0; block < gridDim.x; ++block) *total += results[block];
}

// Keeps the positive elements, with one atomic for each group of lanes.
__global__ void compact(const int* x, int* kept, int* count, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n || x[i] <= 0) return;
    unsigned group = __activemask(), lane = threadIdx.x % 32;
    int leader = __ffs(group) - 1, start = 0;
    if (lane == leader) start = atomicAdd(count, __popc(group));
    start = __shfl_sync(group, start, leader);
    kept[start + __popc(group & ((1u << lane) - 1))] = x[i];
}
