// Cooperative groups. Each kernel has one int for each thread in `x`.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

namespace cg = cooperative_groups;

// `out` has four rows.
template <int size> __global__ void tiles(const int* x, int* out) {
    auto tile = cg::tiled_partition<size>(cg::this_thread_block());
    int t = threadIdx.x, n = blockDim.x;
    out[t] = cg::reduce(tile, x[t], cg::plus<int>());
    out[n + t] = cg::inclusive_scan(tile, x[t]);
    out[2 * n + t] = cg::reduce(tile, float(x[t]), cg::greater<float>());
    out[3 * n + t] = tile.shfl(x[t], 1);
}

// The lanes that hold an odd number add them up, in order.
__global__ void coalesced(const int* x, int* out) {
    int t = threadIdx.x;
    if (x[t] & 1) {
        auto odd = cg::coalesced_threads();
        out[t] = 100 * cg::exclusive_scan(odd, x[t]) + odd.size();
    }
}

__global__ void labelled(const int* x, int* out) {
    auto same = cg::labeled_partition(cg::tiled_partition<32>(cg::this_thread_block()), x[threadIdx.x] % 3);
    out[threadIdx.x] = cg::reduce(same, x[threadIdx.x], cg::plus<int>());
}

__global__ void mirrored(const int* x, int* out) {
    __shared__ int s[128];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, s, x, sizeof s);
    cg::wait(block);
    out[threadIdx.x] = s[127 - threadIdx.x];
}

// In each round, every thread takes the number of a thread in another block.
__global__ void rotate(int* x, int rounds) {
    auto grid = cg::this_grid();
    int t = grid.thread_rank(), n = grid.size();
    while (rounds--) {
        int value = x[(t + 100) % n];
        grid.sync();
        x[t] = value + 1;
        grid.sync();
    }
}
