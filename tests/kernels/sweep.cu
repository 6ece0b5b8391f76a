// Works out each of RESULTS, a list of PUT(expression) in a, b and c, for arrays of the type IN.
#if NARROW
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#define PUT(...) out[i] = (__VA_ARGS__), out += gridDim.x * blockDim.x;

extern "C" __global__ void sweep(const IN* first, const IN* second, const IN* third, OUT* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    IN a = first[i], b = second[i], c = third[i];
    RESULTS
}
