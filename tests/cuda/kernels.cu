__constant__ float gains[2] = {1.0f, 2.0f};
__device__ int launches = 0;

extern "C" __global__ void scale(const float *in, float *out, float gain, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = in[i] * gain;
}

extern "C" __global__ void use_symbols(float *out) {
    out[0] = gains[0] + gains[1];
    launches += 1;
}

extern "C" __global__ void publish(int *flag, int value) {
    __threadfence_system();
    *(volatile int *)flag = value;
}

extern "C" __global__ void through_shared(int *out, int last) {
    extern __shared__ int words[];
    if (threadIdx.x == 0) words[last] = 7;
    __syncthreads();
    if (threadIdx.x == 1) out[0] = words[last];
}
