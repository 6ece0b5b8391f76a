template <class T> __global__ void bitonic(T* data) {
    __shared__ T s[1024];
    int t = threadIdx.x;
    s[t] = data[blockIdx.x * blockDim.x + t];
    for (int size = 2; size <= blockDim.x; size *= 2) {
        for (int stride = size / 2; stride > 0; stride /= 2) {
            __syncthreads();
            int other = t ^ stride;
            if (other > t && (s[t] > s[other]) == ((t & size) == 0)) {
                T kept = s[t];
                s[t] = s[other], s[other] = kept;
            }
        }
    }
    __syncthreads();
    data[blockIdx.x * blockDim.x + t] = s[t];
}

// Swaps neighbours until a whole round changes nothing, which n rounds always achieve.
__global__ void odd_even(int* data, int n) {
    bool changed = true;
    for (int round = 0; round < n && __syncthreads_or(changed); ++round) {
        changed = false;
        for (int i = 2 * threadIdx.x; i < 2 * threadIdx.x + 2; ++i) {
            if (i + 1 < n && data[i] > data[i + 1]) {
                int kept = data[i];
                data[i] = data[i + 1], data[i + 1] = kept, changed = true;
            }
            __syncthreads();
        }
    }
}
