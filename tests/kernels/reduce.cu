template <class T> __global__ void tree_sum(const T* x, T* partial, int n) {
    extern __shared__ __align__(8) unsigned char memory[];
    T* s = reinterpret_cast<T*>(memory);
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    s[t] = i < n ? x[i] : T(0);
    __syncthreads();
    for (int step = blockDim.x / 2; step > 0; step >>= 1) {
        if (t < step) s[t] += s[t + step];
        __syncthreads();
    }
    if (t == 0) partial[blockIdx.x] = s[0];
}

__device__ int warp_sum(int value) {
#pragma unroll
    for (int offset = warpSize / 2; offset > 0; offset /= 2) value += __shfl_down_sync(0xffffffff, value, offset);
    return value;
}

__device__ int block_sum(int value) {
    static __shared__ int sums[32];
    int lane = threadIdx.x % warpSize, warp = threadIdx.x / warpSize;
    value = warp_sum(value);
    if (lane == 0) sums[warp] = value;
    __syncthreads();
    return warp == 0 ? warp_sum(lane < blockDim.x / warpSize ? sums[lane] : 0) : 0;
}

__global__ void shuffle_sum(const int* x, int* total, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    int sum = block_sum(i < n ? x[i] : 0);
    if (threadIdx.x == 0) atomicAdd(total, sum);
}

// One block for each row.
__global__ void softmax(const float* x, float* y, int columns) {
    __shared__ float scratch[128];
    x += blockIdx.x * columns, y += blockIdx.x * columns;
    auto across_block = [&](float value, auto combine) {
        __syncthreads();
        scratch[threadIdx.x] = value;
        for (int step = 64; step > 0; step >>= 1) {
            __syncthreads();
            if (threadIdx.x < step) scratch[threadIdx.x] = combine(scratch[threadIdx.x], scratch[threadIdx.x + step]);
        }
        __syncthreads();
        return scratch[0];
    };
    float top = -3e38f, sum = 0;
    for (int i = threadIdx.x; i < columns; i += blockDim.x) top = max(top, x[i]);
    top = across_block(top, [](float a, float b) { return fmaxf(a, b); });
    for (int i = threadIdx.x; i < columns; i += blockDim.x) sum += y[i] = __expf(x[i] - top);
    sum = across_block(sum, [](float a, float b) { return a + b; });
    for (int i = threadIdx.x; i < columns; i += blockDim.x) y[i] /= sum;
}
