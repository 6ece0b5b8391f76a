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
KERNEL(odd_pairs) { float2 v = ((const float2*)(x + n % 63))[T / 4]; y[T] = v.x + v.y; }  // odd_pairs
KERNEL(odd_pairs_stored) { if (T < 8) ((int2*)(y + n % 63))[T] = make_int2(T, n); }  // odd_pairs_stored

KERNEL(odd_pairs_by_member) {
    const float2* pairs = (const float2*)(x + n % 63);
    y[T] = pairs[T / 4].x * pairs[T / 4].y;  // odd_pairs_by_member
}

KERNEL(unwritten_sum) {
    float sum;
    for (int i = 0; i < n; ++i) sum += x[i];
    y[T] = sum;  // unwritten_sum
}

KERNEL(unwritten_array) {
    float sums[4];
    for (int i = 0; i < n; ++i) sums[i % 4] += x[i];  // unwritten_array
    y[T] = sums[T % 4];
}

KERNEL(unwritten_on_one_path) {
    float limit;
    if (T != 9) limit = x[T];
    if (limit > 3) y[T] = 1;  // unwritten_on_one_path
}

KERNEL(unwritten_index) {
    __shared__ unsigned char s[64];
    y[T] = x[s[T] % 64];  // unwritten_index
}

__device__ float halved(float value, int times) { return times ? halved(value / 2, times - 1) : value; }

KERNEL(unwritten_through_calls) {
    float own[2];
    own[0] = 1;
    atomicAdd(y, halved(own[T / 63], 3));  // unwritten_through_calls
}

KERNEL(lanes_have_left) {
    if (T >= 20) return;
    float value = x[T];
    for (int offset = 16; offset; offset /= 2) value += __shfl_down_sync(~0u, value, offset);  // lanes_have_left
    if (T == 0) *y = value;
}

KERNEL(lanes_outside_the_mask) {
    if (T < 16) y[T] = __shfl_sync(0xffff, x[T], 20);  // lanes_outside_the_mask
    __syncthreads();
}

#define NEIGHBOURS(between) \
    __shared__ float s[64]; \
    s[T] = x[T];            \
    between;                \
    y[T] = s[T ^ 1]

KERNEL(across_a_vote) { NEIGHBOURS(__ballot_sync(~0u, n)); }  // across_a_vote
KERNEL(across_a_shuffle) { NEIGHBOURS(__shfl_sync(~0u, n, 0)); }  // across_a_shuffle
KERNEL(across_an_active_mask) { NEIGHBOURS(__any_sync(__activemask(), n)); }  // across_an_active_mask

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

KERNEL(scalar_pairs) {
    struct Pair { float a, b; };
    if (T >= 31) return;
    float2 ends = ((const float2*)x)[T ? 31 : 0]; Pair pair = ((const Pair*)(x + 1))[T];
    atomicAdd(y, pair.a + pair.b + (T == 0 ? ends.x : T == 1 ? ends.y : 0));
}

KERNEL(reads_a_spare_slot) {
    __shared__ float s[65];
    s[T] = x[T];
    __syncthreads();
    float next = 2 * s[T + 1];
    atomicAdd(y, T < 63 ? next / 2 : s[0]);
}

KERNEL(shuffles_in_part_of_a_warp) {
    if (T % 32 >= 16) return;
    float sum = x[T] + x[T + 16], most = sum;
    for (int offset = 8; offset; offset /= 2) {
        sum += __shfl_down_sync(0xffff, sum, offset);
        if (float other = __shfl_down_sync(0xffff, most, offset); other > most) most = other;
    }
    if (T % 32 == 0 && most > 0) atomicAdd(y, sum);
}

struct Hit { int unused; char tag; double value; };
struct Large { char tag; double values[40]; };
__device__ Hit hits[5 * 64];
__device__ Large larges[5 * 64];

KERNEL(stores_part_of_a_struct) {
    Hit hit;
    Large large;
    int me = blockIdx.x * 64 + T;
    hit.value = x[T], large.tag = 1;
    hits[me] = hit, larges[me] = large;
    atomicAdd(y, hits[me].value * larges[me].tag);
}

__device__ float parts[5 * 64];

KERNEL(last_warp_finishes) {
    parts[blockIdx.x * 64 + T] = x[T];
    __threadfence();
    __ballot_sync(~0u, true);
    unsigned ticket = T % 32 ? 0 : atomicInc(&finished, 2 * gridDim.x - 1);
    if (__shfl_sync(~0u, ticket, 0) != 2 * gridDim.x - 1) return;
    for (int i = T % 32; i < 64 * gridDim.x; i += 32) atomicAdd(y, parts[i]);
}

// Either, as their arguments have it

KERNEL(copy) { if (T < n) y[T] = x[T]; }  // copy
__global__ void follow(float** table, int n) { table[0][n] = 1; }  // follow
