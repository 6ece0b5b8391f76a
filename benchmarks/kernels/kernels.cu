// Every contender that takes CUDA C++ runs these.

static __device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Constant data would be compressed in Vulkan memory, and then copy faster than the memory bus allows.
static __device__ unsigned noise(unsigned i, unsigned seed) {
    unsigned h = (i + seed) * 2654435761u;
    h = (h ^ h >> 15) * 2246822519u;
    h = (h ^ h >> 13) * 3266489917u;
    return h ^ h >> 16;
}

extern "C" __global__ void add(int *x, int amount, unsigned n) {
    if (thread_index() < n) x[thread_index()] += amount;
}

extern "C" __global__ void copy(const unsigned *source, unsigned *target, unsigned quads) {
    unsigned i = thread_index();
    if (i < quads) reinterpret_cast<uint4 *>(target)[i] = reinterpret_cast<const uint4 *>(source)[i];
}

extern "C" __global__ void write_noise(unsigned *x, unsigned seed) { x[thread_index()] = noise(thread_index(), seed); }

// Adds one to `count` for each block whose words are all as write_noise left them.
extern "C" __global__ void count_intact_blocks(const unsigned *x, unsigned seed, int *count) {
    int intact = __syncthreads_and(x[thread_index()] == noise(thread_index(), seed));
    if (threadIdx.x == 0 && intact) atomicAdd(count, 1);
}

extern "C" __global__ void publish(int *flag, int value) {
    __threadfence_system();
    *flag = value;
}
