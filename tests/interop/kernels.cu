#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

extern "C" __global__ void scale(float *x, float gain, int n) {
    if (INDEX < n) x[INDEX] *= gain;
}

__global__ void add(int *x, int amount, int n) {
    if (INDEX < n) x[INDEX] += amount;
}

__global__ void sum_into(const int *a, const int *b, int *out, int n) {
    if (INDEX < n) out[INDEX] = a[INDEX] + b[INDEX];
}

// Writes `value` only after a delay that the compiler cannot remove, since `zero` is not known to be zero.
__global__ void slow_set(int *x, int value, int n, int spins, unsigned zero) {
    unsigned h = INDEX;
    for (int i = 0; i < spins; i++) h = h * 1664525u + 1013904223u + (h >> 7);
    if (INDEX < n) x[INDEX] = value + (h & zero);
}

__global__ void through_shared(int *x, int words) {
    extern __shared__ int s[];
    for (int i = threadIdx.x; i < words; i += blockDim.x) s[i] = i;
    __syncthreads();
    if (threadIdx.x == 0) x[0] = s[words - 1];
}

__global__ void follow(const unsigned long long *table, int *out) {
    out[threadIdx.x] = *(const int *)table[threadIdx.x];
}

struct Affine { float gain; int offset; };

__global__ void affine(float *x, Affine by) { x[INDEX] = x[INDEX] * by.gain + by.offset; }
