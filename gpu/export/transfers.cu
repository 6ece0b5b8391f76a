// Fills and copies as kernels, since an export is given addresses and Vulkan's own commands take buffers.

extern "C" __global__ void vkcuda_fill(unsigned* to, unsigned word, size_t words) {
    for (size_t at = blockIdx.x * size_t(blockDim.x) + threadIdx.x; at < words; at += gridDim.x * size_t(blockDim.x))
        to[at] = word;
}

template <class T> __device__ void repeat(T* to, const T* from, size_t count, size_t period) {
    for (size_t at = blockIdx.x * size_t(blockDim.x) + threadIdx.x; at < count; at += gridDim.x * size_t(blockDim.x))
        to[at] = from[at < period ? at : at % period];
}

// Repeats `period` bytes until `bytes` are written.
extern "C" __global__ void vkcuda_copy(char* to, const char* from, size_t bytes, size_t period) {
    size_t misalignment = size_t(to) | size_t(from) | bytes | period;
    if (misalignment % 16 == 0) repeat((uint4*)to, (const uint4*)from, bytes / 16, period / 16);
    else if (misalignment % 4 == 0) repeat((unsigned*)to, (const unsigned*)from, bytes / 4, period / 4);
    else repeat(to, from, bytes, period);
}
