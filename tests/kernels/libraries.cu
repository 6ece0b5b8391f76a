// CUB's warp and block primitives, and tensor cores.
#include <mma.h>

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_scan.cuh>

// 128 threads, with one number each. `out` has four rows.
__global__ void primitives(const int* x, int* out) {
    using Reduce = cub::BlockReduce<int, 128>;
    using Scan = cub::BlockScan<int, 128>;
    using Sort = cub::BlockRadixSort<int, 128, 1>;
    using WarpScan = cub::WarpScan<int>;
    __shared__ union {
        Reduce::TempStorage reduce;
        Scan::TempStorage scan;
        Sort::TempStorage sort;
        WarpScan::TempStorage warps[4];
    } room;
    int t = threadIdx.x, keys[] = {x[t]};
    int total = Reduce(room.reduce).Sum(x[t]);
    out[t] = t ? 0 : total;
    __syncthreads();
    Scan(room.scan).ExclusiveSum(x[t], out[128 + t]);
    __syncthreads();
    WarpScan(room.warps[t / 32]).InclusiveSum(x[t], out[256 + t]);
    __syncthreads();
    Sort(room.sort).Sort(keys);
    out[384 + t] = keys[0];
}

// One warp: c = a @ b.T + 1, all 16 x 16.
__global__ void tensor_cores(const half* a, const half* b, float* c) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, col_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 1);
    load_matrix_sync(left, a, 16);
    load_matrix_sync(right, b, 16);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c, sum, 16, mem_row_major);
}
