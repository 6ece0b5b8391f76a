// Places where host and device C++ differ.
#include <cuComplex.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <math_constants.h>
#include <stdint.h>
#include <stdio.h>

#include <algorithm>
#include <cuda/std/limits>
#include <type_traits>
#include <utility>

static_assert(__CUDA_ARCH__ == 800 && sizeof(long) == 8);
static_assert(alignof(float2) == 8 && alignof(float3) == 4 && alignof(float4) == 16 && alignof(double2) == 16);
static_assert(alignof(char2) == 2 && alignof(uchar4) == 4 && alignof(short4) == 8 && sizeof(short3) == 6);
static_assert(sizeof(half) == 2 && alignof(half2) == 4 && sizeof(dim3) == 12);
static_assert(std::is_same_v<decltype(sqrt(1.f)), float> && std::is_same_v<decltype(min(1, 2u)), unsigned>);
static_assert(std::is_same_v<decltype(max(1.f, 2.)), double> && std::is_same_v<decltype(abs(1ll)), long long>);
static_assert(std::is_same_v<uint64_t, unsigned long long> && std::is_same_v<decltype(pow(1.f, 2)), float>);
static_assert(cuda::std::numeric_limits<float>::max() == FLT_MAX && cuda::std::numeric_limits<int>::min() == INT_MIN);
static_assert(std::is_signed_v<float> && std::is_unsigned_v<uint8_t> && !std::is_integral_v<float2>);
#if defined(__GNUC__) || defined(linux)
#error The host shows through.
#endif

// Names that the host's C library has taken.
__device__ int index = 3, time = 4;
extern "C" __global__ void select(int* out) { out[0] = index + time; }

struct alignas(32) Wide {
    char tag;
    double2 pair;
};

__global__ void layout(int* out, char a, Wide wide, short b, float4 vector, bool flag, half h, double d) {
    int values[] = {a, wide.tag, int(wide.pair.y), b, int(vector.w), flag, int(h), int(d)};
    memcpy(out, values, sizeof values);
    wide.tag = 0;  // Each thread has its own copy.
}

extern __shared__ int everywhere[];
extern __shared__ int everywhere[];
#define SHARED_ARRAY(type, name) extern __shared__ type name[]

template <class T> struct Dynamic {
    __device__ operator T*() {
        SHARED_ARRAY(unsigned char, bytes);
        return reinterpret_cast<T*>(bytes);
    }
};

template <int N> __device__ int& slot() {
    __shared__ int value;
    return value;
}

__global__ void shared_forms(int* out) {
    __shared__ extern int rows[][2], flat[];
    __shared__ alignas(64) char aligned[3];
    int __shared__ first, second[2];
    const char* text = "extern __shared__ asm volatile";
    if (threadIdx.x == 1) everywhere[3] = 5, slot<0>() = 6, slot<1>() = 7, first = 8, second[1] = 9;
    __syncthreads();
    int* typed = Dynamic<int>();
    int values[] = {rows[1][1], flat[3], typed[3], slot<0>(), slot<1>(), first, second[1], int(size_t(aligned) % 64),
                    text[7]};
    if (threadIdx.x == 0) memcpy(out, values, sizeof values);
}

__global__ void liberties(int* out, float* same, int big) {
    out[0] = 1;
    same[0] = 2;
    out[1] = out[0];
    out[2] = big + big / 2;
    out[3] = std::clamp(int(cuCabsf(make_cuFloatComplex(3, 4)) * CUDART_PI_F + M_SQRT1_2), 0, 99);
    asm volatile("" ::: "memory");
}

template <class T> __device__ T load(const T* address) { return address[1]; }

__global__ void halves(int* out, half* h, half2* pair) {
    atomicAdd(h, half(threadIdx.x));
    atomicAdd(pair, __floats2half2_rn(1, 2));
    __syncthreads();
    half next = load(h);
    ++next;
    out[0] = h[0], out[1] = __high2float(*pair), out[2] = hsqrt(next) + hrcp(next), out[3] = __hisinf(hlog(half(0)));
}

__global__ void restricted(int* __restrict__ out) {
    out[threadIdx.x] = 1;
    __syncthreads();
    if (threadIdx.x == 1) out[0] = 2;
    __syncthreads();
    out[2 + threadIdx.x] = out[threadIdx.x];
}

__global__ void greet(double x) { printf("thread %u of %d: %.1f %s\n", threadIdx.x, blockDim.x, x, "ok"); }

namespace outer {
__constant__ int table[3] = {1, 2, 3};
static __device__ int counter;
__device__ const int fixed[2] = {4, 5};

namespace {
__global__ void count(int* out, int i) { out[0] = counter += table[i] * fixed[i % 2]; }
}  // namespace
}  // namespace outer

__global__ void overloaded(int* out, int x) { out[0] = x; }
__global__ void overloaded(int* out, float x) { out[0] = -x; }
