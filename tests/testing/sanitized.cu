// Kernels for the sanitizer. A comment that names a kernel marks the line at which it must be reported.
#include <cuda/atomic>
#include <cuda/barrier>

#define T threadIdx.x
#define KERNEL(name) __global__ void name(const float* x, float* y, int n)

// Faulty

KERNEL(reads_ahead) {
    __shared__ float s[64];
    s[T] = x[T];  // reads_ahead
    y[T] = s[63 - T];
}

KERNEL(reads_behind) {
    __shared__ float s[64];
    s[T] = x[T];
    y[T] = T ? s[T - 1] : 0;  // reads_behind
}

KERNEL(broadcast) {
    __shared__ float gain;
    if (T == 0) gain = x[1];
    y[T] = gain;  // broadcast
}

KERNEL(reused_tile) {
    __shared__ float s[64];
    s[T] = x[T];
    __syncthreads();
    y[T] = s[(T + 1) % 64];
    s[T] = 0;  // reused_tile
}

KERNEL(plain_count) {
    __shared__ int count;
    if (T == 0) count = 0;
    __syncthreads();
    ++count;  // plain_count
}

KERNEL(syncs_only_its_warp) {
    __shared__ float s[64];
    s[T] = x[T];
    __syncwarp();
    if (T >= 32) y[T] = s[T - 32];  // syncs_only_its_warp
}

KERNEL(in_place) { if (T) y[T] = y[T - 1] + 1; }  // in_place
KERNEL(between_blocks) { if (T == 0) *y += x[blockIdx.x]; }  // between_blocks
KERNEL(last_one_wins) { if (T == 0) *y = blockIdx.x; }  // last_one_wins

KERNEL(cleared_while_counting) {
    if (T == 0 && blockIdx.x == 0) *y = 5;
    __syncthreads();
    atomicAdd(y, 1);  // cleared_while_counting
}

KERNEL(loads_before_checking) {
    float value = x[T + 1];  // loads_before_checking
    if (T + 1 < n) y[T] = value;
}

KERNEL(one_too_many) { if (T == 0) for (int i = 0; i <= n; ++i) *y = fmaxf(*y, x[i]); }  // one_too_many
KERNEL(before_the_start) { y[int(T) - 1] = 1; }  // before_the_start

KERNEL(into_the_next_array) {
    __shared__ float a[64], b[64];
    a[T + 1] = b[T] = 1;  // into_the_next_array
}

KERNEL(beyond_dynamic) {
    extern __shared__ float dynamic[];
    dynamic[T] = 1;  // beyond_dynamic
}

KERNEL(beyond_local) {
    float own[4] = {};
    y[T] = own[T];  // beyond_local
}

KERNEL(never_cleared) {
    __shared__ float total;
    atomicAdd(&total, x[T]);  // never_cleared
}

KERNEL(unwritten_tail) {
    __shared__ float s[64];
    if (T < 50) s[T] = x[T];
    __syncthreads();
    y[T] = s[T];  // unwritten_tail
}

KERNEL(unwritten_struct) {
    __shared__ float3 s[2];
    if (T == 0) *(float3*)y = s[1];  // unwritten_struct
}

KERNEL(left_by_another_block) {
    __shared__ float s[64];
    if (blockIdx.x == 0) s[T] = x[T];
    else y[T] = s[T];  // left_by_another_block
}

KERNEL(odd_rows) { if (T < 8) ((float4*)y)[T] = *(const float4*)(x + 5 * T); }  // odd_rows
KERNEL(shifted) { if (T < 8) ((float4*)y)[T] = ((const float4*)(x + 1))[T]; }  // shifted

// Correct. Each leaves the sum of x, times the number of blocks, in y[0].

__device__ float warp_sum(float value) {
    for (int offset = 16; offset; offset /= 2) value += __shfl_down_sync(~0u, value, offset);
    return value;
}

KERNEL(shuffles) { if (float sum = warp_sum(x[T]); T % 32 == 0) atomicAdd(y, sum); }

KERNEL(synced_warps) {
    __shared__ float s[64];
    s[T] = x[T];
    for (int offset = 16; offset; offset /= 2) {
        __syncwarp();
        if (T % 32 < offset) s[T] += s[T + offset];
    }
    if (T % 32 == 0) atomicAdd(y, s[T]);
}

KERNEL(volatile_warp) {
    __shared__ float s[64];
    s[T] = x[T];
    __syncthreads();
    volatile float* v = s;
    if (T < 32)
        for (int offset = 32; offset; offset /= 2) v[T] += v[T + offset];
    if (T == 0) atomicAdd(y, s[0]);
}

__device__ unsigned lock, finished;

KERNEL(locked) {
    while (atomicCAS(&lock, 0, 1)) {}
    __threadfence();
    *y += x[T];
    __threadfence();
    atomicExch(&lock, 0);
}

KERNEL(last_block_finishes) {
    __shared__ bool is_last;
    if (float sum = warp_sum(x[T]); T % 32 == 0) y[1 + 2 * blockIdx.x + T / 32] = sum;
    __threadfence();
    __syncthreads();
    if (T == 0) is_last = atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1;
    __syncthreads();
    if (!is_last) return;
    if (float sum = warp_sum(T < 2 * gridDim.x ? y[1 + T] : 0); T == 0) *y = sum;
}

KERNEL(same_value) {
    __shared__ float gain;
    gain = 1;
    y[1] = 7;
    atomicAdd(y, gain * x[T]);
}

KERNEL(compare_and_swap) {
    int *bits = (int*)y, seen = *bits, expected;
    do {
        expected = seen;
        seen = atomicCAS(bits, expected, __float_as_int(__int_as_float(expected) + x[T]));
    } while (seen != expected);
}

KERNEL(neighbouring_bytes) {
    __shared__ unsigned char s[64];
    s[T] = x[T];
    __syncthreads();
    if (T < 16) atomicAdd(y, float(__dp4a(((unsigned*)s)[T], 0x01010101u, 0u)));
}

KERNEL(arrives_and_waits) {
    __shared__ float s[64];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (T % 16 == 0) init(&barrier, 64);
    __syncthreads();
    s[T] = x[T];
    barrier.arrive_and_wait();
    atomicAdd(y, s[63 - T]);
}

KERNEL(copies_padding) {
    struct Padded { char tag; double value; };
    __shared__ Padded s[64];
    s[T].tag = 1, s[T].value = x[T];
    __syncthreads();
    Padded copy = s[63 - T];
    atomicAdd(y, copy.tag * copy.value);
}

KERNEL(rebased) { atomicAdd(y, ((const float*)((char*)y + ((char*)x - (char*)y)))[T]); }

KERNEL(acquires_and_releases) {
    cuda::atomic_ref<int, cuda::thread_scope_device> turn(*(int*)&y[1]);
    int me = blockIdx.x * 64 + T;
    while (turn.load(cuda::memory_order_acquire) != me) {}
    *y += x[T];
    turn.store(me + 1, cuda::memory_order_release);
}

// Either, as their arguments have it

KERNEL(copy) { if (T < n) y[T] = x[T]; }  // copy
__global__ void follow(float** table, int n) { table[0][n] = 1; }  // follow
