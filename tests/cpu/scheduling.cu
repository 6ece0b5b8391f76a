// Kernels that wait in unusual ways. Each writes one int for each thread unless it says otherwise.
#define ME (blockIdx.x * blockDim.x + threadIdx.x)

// Threads return before the first barrier, and between the two.
__global__ void early_returns(int* out) {
    if (threadIdx.x % 3 == 0) return;
    int first = __syncthreads_count(1);
    if (threadIdx.x % 3 == 1) return;
    out[ME] = 1000 * first + __syncthreads_count(1);
}

// Only the last row waits, so the block splits after most of it has run.
__global__ void late_split(int* out) {
    int id = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    out[id] += id < 20 ? -1 : __syncthreads_count(1) + 100 * threadIdx.x;
}

// The halves of a warp pass values round, each at its own pace.
__global__ void divergent_halves(int* out) {
    __shared__ int s[64];
    int t = threadIdx.x, value = t;
    unsigned half = t & 16 ? 0xffff0000 : 0x0000ffff;
    for (int turn = 0; turn < (t & 16 ? 5 : 2); ++turn) {
        s[t] = value;
        __syncwarp(half);
        value = s[(t & ~15) | ((t + 1) & 15)];
        __syncwarp(half);
    }
    out[t] = value;
}

__global__ void mask_with_returned_lanes(int* out) {
    if (threadIdx.x % 2) return;
    out[ME] = __ballot_sync(0xffffffff, 1);
}

// Each thread waits for the one after it.
__global__ void relay(int* out) {
    __shared__ int turn;
    turn = blockDim.x - 1;
    __syncthreads();
    while (atomicAdd(&turn, 0) != threadIdx.x) {
    }
    out[ME] = atomicSub(&turn, 1);
}

// Each block waits for the one before it. One int for each block.
__global__ void chain(int* out) {
    int before = 0;
    while (blockIdx.x > 0 && (before = atomicOr(&out[blockIdx.x - 1], 0)) == 0) __nanosleep(10);
    atomicExch(&out[blockIdx.x], before + 1);
}

__global__ void large_frames(int* out, int stride) {
    int table[100000];
    for (int i = 0; i < 100000; ++i) table[i] = i + threadIdx.x;
    __syncthreads();
    out[ME] = table[threadIdx.x * stride];
}

__global__ void stuck_barrier(int* out) {
    if (threadIdx.x % 2)
        __syncthreads();
    else
        __syncwarp();
}

__global__ void stuck_masks(int* out) {
    if (threadIdx.x < 3) __syncwarp(threadIdx.x == 0 ? 0b011 : 0b111);
}

__global__ void left_out(int* out) { out[ME] = __shfl_sync(1, 1, 0); }

__global__ void stuck_flag(int* out) {
    while (atomicAdd(out, 0) == 0) {
    }
}

__global__ void trap(int* out) {
    __syncthreads();
    if (ME == 70) __trap();
}

__global__ void check(int* out, int limit) { assert(ME < limit); }
__global__ void store(int* out, size_t address) { *(ME == 70000 ? (int*)address : out) = 1; }
__global__ void divide(int* out, int n) { out[ME] = 100 / n; }

__global__ void dynamic(int* out) {
    extern __shared__ int s[];
    s[threadIdx.x * 100] = 7;
    __syncthreads();
    out[ME] = s[0];
}

__global__ void overrun(int* out, int offset) {
    __shared__ int s[64];
    s[int(threadIdx.x) + offset] = 1;
    __syncthreads();
    out[ME] = s[0];
}

__device__ int descend(int* out, int depth) {
    int here[64];
    for (int i = 0; i < 64; ++i) here[i] = out[i];
    return depth == 0 ? 0 : here[descend(here, depth - 1) & 63];
}

__global__ void recurse(int* out, int depth) { out[0] = descend(out, depth); }

__global__ void cast(int* out, float x) { out[0] = x; }
__global__ void shift(int* out, int n) { out[0] = 1u << n; }
