// Kernels that launch kernels, beside one that does not.
__global__ void fill(int* x, int value) { x[threadIdx.x] = value + threadIdx.x; }

__global__ void total(int* x, int n) {
    for (int i = 0; i < n; ++i) x[n] += x[i];
}

__global__ void parent(int* x) {
    if (threadIdx.x == 0) total<<<1, 1, 0, cudaStreamTailLaunch>>>(x, 8 * blockDim.x);
    fill<<<1, 8>>>(x + 8 * threadIdx.x, 100 * threadIdx.x);
}
