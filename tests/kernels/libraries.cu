// CUB's warp and block primitives, and tensor cores.
#include <mma.h>

#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_merge_sort.cuh>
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

struct Less {
    __device__ bool operator()(int a, int b) const { return a < b; }
};

struct Larger {
    __device__ int operator()(int a, int b) const { return a > b ? a : b; }
};

// 48 threads, with room for four numbers each, of which `count` are there. CUB reads slots that nobody wrote, and lanes
// that do not exist. `out` gets a copy of them, then the largest of the first 40, then the first 128 in order.
__global__ void partial_tiles(const int* x, int* out, int count) {
    using Load = cub::BlockLoad<int, 48, 4, cub::BLOCK_LOAD_TRANSPOSE>;
    using Store = cub::BlockStore<int, 48, 4, cub::BLOCK_STORE_TRANSPOSE>;
    using Reduce = cub::BlockReduce<int, 48>;
    using WarpSort = cub::WarpMergeSort<int, 4>;
    __shared__ Load::TempStorage load;
    __shared__ Store::TempStorage store;
    __shared__ Reduce::TempStorage reduce;
    __shared__ WarpSort::TempStorage sort;
    int t = threadIdx.x, keys[4], own;
    Load(load).Load(x, keys, count);
    int sorted[4];
    for (int i = 0; i < 4 && t < 32; ++i) sorted[i] = keys[i];
    Store(store).Store(out, keys, count);  // which rearranges the keys
    if (t < 40) own = x[t];
    int largest = Reduce(reduce).Reduce(own, Larger(), 40);
    if (t == 0) out[count] = largest;
    if (t >= 32) return;
    WarpSort(sort).Sort(sorted, Less());
    for (int i = 0; i < 4; ++i) out[count + 1 + 4 * t + i] = sorted[i];
}

// 64 threads sort up to 192 numbers, and the places that they came from.
__global__ void merge_sort(int* x, int* places, int count) {
    using Sort = cub::BlockMergeSort<int, 64, 3, int>;
    __shared__ Sort::TempStorage room;
    int first = 3 * threadIdx.x, keys[3], values[3];
    for (int i = 0; i < 3 && first + i < count; ++i) keys[i] = x[first + i], values[i] = first + i;
    Sort(room).StableSort(keys, values, Less(), count, 1 << 30);
    for (int i = 0; i < 3 && first + i < count; ++i) x[first + i] = keys[i], places[first + i] = values[i];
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
