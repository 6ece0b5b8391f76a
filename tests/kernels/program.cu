// A whole program, as people have them. Only its kernels may ever run.
#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <cstdlib>
#include <iostream>
#include <vector>

static const int never = (std::abort(), 0);
const float half_turn = M_PI, back = -half_turn;

struct Bounds {
    float low, high;
};

template <class T, int N> __global__ void scale(T* x, Bounds bounds) {
    uint i = blockIdx.x * blockDim.x + threadIdx.x;
    x[i] = fminf(fmaxf(x[i] * N, bounds.low), bounds.high);
}

__global__ void constants(float* x) { x[0] = -INFINITY, x[1] = back; }

static void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) std::exit(1);
}

int main() {
    std::vector<float> host(64);
    float* x;
    cudaMalloc(&x, host.size() * sizeof(float));
    cublasHandle_t handle;
    check(cublasCreate(&handle));
    scale<float, 3><<<2, 32>>>(x, Bounds{0, 1});
    std::cout << cudaGetErrorString(cudaDeviceSynchronize()) << '\n';
}
