// Each kernel writes one row of blockDim.x results after another.
#define PUT(value) (out[threadIdx.x] = (value), out += blockDim.x)

constexpr unsigned everyone = 0xffffffff;

__global__ void shuffles(const long long* x, long long* out, int width) {
    long long value = x[threadIdx.x];
    for (int operand = 0; operand < 32; ++operand) {
        PUT(__shfl_sync(everyone, value, operand + threadIdx.x, width));
        PUT(__shfl_up_sync(everyone, int(value), operand, width));
        PUT(__shfl_down_sync(everyone, double(int(value)), operand, width));
        PUT(__shfl_xor_sync(everyone, value, operand, width));
    }
}

// The lanes of a warp fall into two groups by the lowest bit of their values, and each group votes by itself.
__global__ void votes(const int* x, int* out) {
    int value = x[threadIdx.x], same;
    unsigned present = blockDim.x - threadIdx.x / 32 * 32 >= 32 ? everyone : (1u << blockDim.x % 32) - 1;
    unsigned odd = __ballot_sync(present, value & 1), group = value & 1 ? odd : present & ~odd;
    PUT(__ballot_sync(group, value > 0));
    PUT(__any_sync(group, value > 6));
    PUT(__all_sync(group, value > -8));
    PUT(__match_any_sync(group, value));
    PUT(__match_all_sync(group, value & 1, &same));
    PUT(same);
    PUT(__reduce_add_sync(group, value));
    PUT(__reduce_min_sync(group, value));
    PUT(__reduce_max_sync(group, unsigned(value)));
    PUT(__reduce_xor_sync(group, unsigned(value)));
    PUT(__syncthreads_count(value > 0));
    PUT(__syncthreads_and(value > -100) != 0);
    PUT(__syncthreads_or(value > 100) != 0);
}

// Reverses the first n elements. The other threads leave before the barrier.
__global__ void reverse(int* data, int n) {
    __shared__ int s[256];
    if (threadIdx.x >= n) return;
    s[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = s[n - 1 - threadIdx.x];
}
