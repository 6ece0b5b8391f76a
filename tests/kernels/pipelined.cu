// Asynchronous copies. Each kernel takes 64 threads, and adds up the rows of x, which have 256 numbers, back to front.
// `fault` is 1 to leave out the wait, 2 to wait for too few copies, and 3 to wait after the barrier.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cuda_pipeline.h>

#include <cuda/barrier>
#include <cuda/pipeline>

#pragma nv_diag_suppress static_var_with_dynamic_init
namespace cg = cooperative_groups;

#define KERNEL(name) __global__ void name(const float4* x, float4* y, int rows, int fault)
#define T threadIdx.x

__device__ void add(float4* total, float4 more) {
    *total = make_float4(total->x + more.x, total->y + more.y, total->z + more.z, total->w + more.w);
}

KERNEL(primitives) {
    __shared__ float4 stages[2][64];
    __pipeline_memcpy_async(&stages[0][T], x + T, 16);
    __pipeline_commit();
    for (int row = 0; row < rows; ++row) {
        if (row + 1 < rows) __pipeline_memcpy_async(&stages[(row + 1) % 2][T], x + 64 * (row + 1) + T, 16);
        __pipeline_commit();
        if (fault == 0) __pipeline_wait_prior(1);
        if (fault == 2) __pipeline_wait_prior(2);
        __syncthreads();
        if (fault == 3) __pipeline_wait_prior(1);
        add(y + T, stages[row % 2][63 - T]);
        __syncthreads();
    }
}

KERNEL(group) {
    __shared__ float4 stage[64];
    auto block = cg::this_thread_block();
    for (int row = 0; row < rows; ++row) {
        cg::memcpy_async(block, stage, x + 64 * row, sizeof stage);
        if (fault == 0) cg::wait(block);
        block.sync();
        add(y + T, stage[63 - T]);
        block.sync();
    }
}

KERNEL(with_barrier) {
    __shared__ float4 stage[64];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (T == 0) init(&barrier, 64);
    for (int row = 0; row < rows; ++row) {
        __syncthreads();
        cuda::memcpy_async(stage + T, x + 64 * row + T, cuda::aligned_size_t<16>(16), barrier);
        if (fault == 0) barrier.arrive_and_wait();
        if (fault == 1) __syncthreads();
        add(y + T, stage[63 - T]);
    }
}

KERNEL(block_pipeline) {
    __shared__ float4 stages[2][64];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto block = cg::this_thread_block();
    auto pipeline = cuda::make_pipeline(block, &state);
    for (int row = 0, fetched = 0; row < rows; ++row) {
        for (; fetched < rows && fetched < row + 2; ++fetched) {
            pipeline.producer_acquire();
            cuda::memcpy_async(block, stages[fetched % 2], x + 64 * fetched, cuda::aligned_size_t<16>(1024), pipeline);
            pipeline.producer_commit();
        }
        if (fault == 0) pipeline.consumer_wait();
        if (fault == 1) block.sync();
        add(y + T, stages[row % 2][63 - T]);
        pipeline.consumer_release();
    }
}

// Threads may copy the same bytes, and may load what is still on its way if they do not use it.
KERNEL(redundant) {
    __shared__ float4 stages[2][64];
    for (int row = 0; row < rows; ++row) {
        for (int at : {T, T ^ 33}) __pipeline_memcpy_async(&stages[0][at], x + 64 * row + at, 16);
        __pipeline_commit();
        __pipeline_memcpy_async(&stages[1][T], x + T, 16);
        __pipeline_commit();
        if (fault == 0) __pipeline_wait_prior(1);
        __syncthreads();
        float4 early = stages[1][T];
        add(y + T, row < 0 ? early : stages[0][63 - T]);
        __syncthreads();
    }
}
