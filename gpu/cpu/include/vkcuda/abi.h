// What the runtime library offers to a compiled module. Both sides include this file.
#pragma once

struct uint3 {
    unsigned x, y, z;
};

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};

// One load reads such a variable. The loader has little room for them, so only the runtime defines any.
#define VKCUDA_FAST_TLS __thread __attribute__((tls_model("initial-exec")))

#pragma GCC visibility push(default)

extern VKCUDA_FAST_TLS uint3 threadIdx;

// These stay the same throughout any call into a module. Told so, its compiler reads them once and not for each thread,
// though only if their type has no constructor.
#ifdef __CUDACC__
extern VKCUDA_FAST_TLS const uint3 blockIdx, blockDim, gridDim;
#else
extern VKCUDA_FAST_TLS uint3 blockIdx, blockDim, gridDim;
#endif

namespace __vkcuda {

using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

// A kernel's entry runs the threads from threadIdx.x up to here in a plain loop, and always the first of them.
extern VKCUDA_FAST_TLS u32 row_end;

inline u32 lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

// Constant for each thread of the host.
char* dynamic_shared();

struct Votes {
    u32 yes, no;
};

// Both wait for every thread of the block that has not returned.
void barrier();
Votes vote(bool predicate);

enum class WarpOp : u32 { sync, shuffle, ballot, match, all_equal, add, min, max, bit_and, bit_or, bit_xor };

// Waits for every lane in `mask` that has not returned, and combines their values. `source` is a shuffle's lane.
u64 exchange(WarpOp op, u32 mask, u64 value, u32 source = 0);

// The lanes that are at this point together. Needs a module that was built for lock-step.
u32 active_lanes();

// Notes that the thread saw `value` at `address`. If it seems to be waiting for a change, others get a turn.
void poll(const void* address, u64 value);

[[noreturn]] void trap();
[[noreturn]] void fail_assertion(const char* condition, const char* file, int line);
int print(const char* format, __builtin_va_list arguments);
i64 nanoseconds();

// Named after the suffixes of CUDA's intrinsics: to nearest even, toward zero, up and down.
enum class Rounding { rn, rz, ru, rd };
enum class Operation { add, multiply, divide, root, fma };

float rounded(Rounding mode, Operation op, float a, float b = 0, float c = 0);
double rounded(Rounding mode, Operation op, double a, double b = 0, double c = 0);

// The bits of a 16-bit float with `fraction` stored bits: 10 for half, 7 for bfloat16.
unsigned short narrow(long double value, int fraction, Rounding mode);
unsigned short narrow_fma(double a, double b, double c, int fraction);

double inverse_erf(double x);
double inverse_erfc(double x);
double scaled_erfc(double x);

}  // namespace __vkcuda

#pragma GCC visibility pop
