// Kernels with the faults that the checks must catch. Tests keep their stray writes inside the guard bands.
extern "C" __global__ void poke(unsigned char* x, int at) { x[at] = 7; }

extern "C" __global__ void iota(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = i;
}

extern "C" __global__ void copy_unchecked(const float* from, float* to) { to[threadIdx.x] = from[threadIdx.x]; }

extern "C" __global__ void increment_unchecked(float* x) { x[threadIdx.x] += 1.0f; }

extern "C" __global__ void every(unsigned char* x, int step, int n) {
    int i = (blockIdx.x * blockDim.x + threadIdx.x) * step;
    if (i < n) x[i] = 1;
}
