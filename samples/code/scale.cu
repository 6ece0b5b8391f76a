__global__ void scale(float* x, float gain, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) x[i] *= gain;
}
