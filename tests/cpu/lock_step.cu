// Kernels whose results depend on the lanes of a warp moving together. Each writes one int for each thread.

__device__ unsigned company() { return __activemask(); }

__global__ void masks(int* out, int* after) {
    int t = threadIdx.x;
    if (t % 4 == 0)
        out[t] = company();
    else if (t % 4 == 1)
        out[t] = company();
    after[t] = company();
}

// Lanes that skip the branch must not run ahead into the next round.
__global__ void sort(int* data) {
    volatile int* s = data;
    int t = threadIdx.x;
    for (int size = 2; size <= 32; size *= 2) {
        for (int stride = size / 2; stride > 0; stride /= 2) {
            int other = t ^ stride;
            if (other > t && (s[t] > s[other]) == ((t & size) == 0)) {
                int kept = s[t];
                s[t] = s[other], s[other] = kept;
            }
        }
    }
}

__global__ void scan(int* out) {
    __shared__ volatile int s[64];
    int t = threadIdx.x, lane = t % 32;
    s[t] = t;
    for (int offset = 1; offset < 32; offset *= 2)
        if (lane >= offset) s[t] += s[t - offset];
    out[t] = s[t ^ 31];
}

// One int: the number of threads.
__global__ void locked_count(volatile int* out, int* lock) {
    while (atomicCAS(lock, 0, 1) != 0) {
    }
    *out = *out + 1;
    __threadfence();
    atomicExch(lock, 0);
}

__global__ void wait_for_last(int* out) {
    volatile int* flag = &out[blockDim.x - 1];
    if (threadIdx.x == blockDim.x - 1) *flag = 9;
    while (*flag == 0) {
    }
    out[threadIdx.x] = *flag;
}
