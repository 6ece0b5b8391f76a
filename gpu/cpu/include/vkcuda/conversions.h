// Conversions between numbers, and arithmetic with a stated rounding.
#pragma once

#include "integers.h"

inline int __float_as_int(float x) { return __vkcuda::to_bits(x); }
inline unsigned __float_as_uint(float x) { return __vkcuda::to_bits(x); }
inline float __int_as_float(int x) { return __vkcuda::from_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return __vkcuda::from_bits<float>(x); }
inline long long __double_as_longlong(double x) { return __vkcuda::to_bits(x); }
inline double __longlong_as_double(long long x) { return __vkcuda::from_bits<double>(x); }
inline int __double2hiint(double x) { return __vkcuda::to_bits(x) >> 32; }
inline int __double2loint(double x) { return __vkcuda::to_bits(x); }
inline double __hiloint2double(int high, int low) { return __vkcuda::from_bits<double>(__vkcuda::join(low, high)); }
inline double __int2double_rn(int x) { return x; }
inline double __uint2double_rn(unsigned x) { return x; }

namespace __vkcuda {

inline double whole(double x, Rounding mode) {
    switch (mode) {
        case Rounding::rn: return __builtin_rint(x);
        case Rounding::rz: return __builtin_trunc(x);
        case Rounding::ru: return __builtin_ceil(x);
        default: return __builtin_floor(x);
    }
}

// A GPU saturates. It turns NaN into zero, or into the top bit alone where either type has 64 bits.
template <class To, class From> To to_integer(From x, Rounding mode) {
    if (x != x) return sizeof(To) == 8 || sizeof(From) == 8 ? To(1ull << (8 * sizeof(To) - 1)) : 0;
    const double value = whole(x, mode);
    return value <= double(lowest<To>) ? lowest<To> : value >= double(highest<To>) ? highest<To> : To(value);
}

// A long double holds any 64-bit integer exactly.
template <class To> To to_real(long double x, Rounding mode) {
    const To nearest = x;
    if (mode == Rounding::rn || nearest == x || x != x) return nearest;
    const bool too_large = x > 0 ? nearest > x : nearest < x;
    const bool away = mode == (x > 0 ? Rounding::ru : Rounding::rd);
    return too_large == away ? nearest : from_bits<To>(to_bits(nearest) + (away ? 1 : -1));
}

}  // namespace __vkcuda

#define VKCUDA_CONVERSION_AS(name, To, From, how, mode) \
    inline To name##_##mode(From __x) { return __vkcuda::how<To>(__x, __vkcuda::Rounding::mode); }
#define VKCUDA_CONVERSION(...)            \
    VKCUDA_CONVERSION_AS(__VA_ARGS__, rn) \
    VKCUDA_CONVERSION_AS(__VA_ARGS__, rz) VKCUDA_CONVERSION_AS(__VA_ARGS__, ru) VKCUDA_CONVERSION_AS(__VA_ARGS__, rd)

VKCUDA_CONVERSION(__float2int, int, float, to_integer)
VKCUDA_CONVERSION(__float2uint, unsigned, float, to_integer)
VKCUDA_CONVERSION(__float2ll, long long, float, to_integer)
VKCUDA_CONVERSION(__float2ull, unsigned long long, float, to_integer)
VKCUDA_CONVERSION(__double2int, int, double, to_integer)
VKCUDA_CONVERSION(__double2uint, unsigned, double, to_integer)
VKCUDA_CONVERSION(__double2ll, long long, double, to_integer)
VKCUDA_CONVERSION(__double2ull, unsigned long long, double, to_integer)
VKCUDA_CONVERSION(__int2float, float, int, to_real)
VKCUDA_CONVERSION(__uint2float, float, unsigned, to_real)
VKCUDA_CONVERSION(__ll2float, float, long long, to_real)
VKCUDA_CONVERSION(__ull2float, float, unsigned long long, to_real)
VKCUDA_CONVERSION(__double2float, float, double, to_real)
VKCUDA_CONVERSION(__ll2double, double, long long, to_real)
VKCUDA_CONVERSION(__ull2double, double, unsigned long long, to_real)

#define VKCUDA_DIRECTED(T, prefix, fused, mode)                                                                   \
    inline T fused##_##mode(T a, T b, T c) {                                                                      \
        return rounded(__vkcuda::Rounding::mode, __vkcuda::Operation::fma, a, b, c);                              \
    }                                                                                                             \
    inline T prefix##add_##mode(T a, T b) {                                                                       \
        return rounded(__vkcuda::Rounding::mode, __vkcuda::Operation::add, a, b);                                 \
    }                                                                                                             \
    inline T prefix##mul_##mode(T a, T b) {                                                                       \
        return rounded(__vkcuda::Rounding::mode, __vkcuda::Operation::multiply, a, b);                            \
    }                                                                                                             \
    inline T prefix##div_##mode(T a, T b) {                                                                       \
        return rounded(__vkcuda::Rounding::mode, __vkcuda::Operation::divide, a, b);                              \
    }                                                                                                             \
    inline T prefix##sqrt_##mode(T a) { return rounded(__vkcuda::Rounding::mode, __vkcuda::Operation::root, a); } \
    inline T prefix##sub_##mode(T a, T b) { return prefix##add_##mode(a, -b); }                                   \
    inline T prefix##rcp_##mode(T a) { return prefix##div_##mode(1, a); }

#define VKCUDA_ROUNDED(T, prefix, fused, suffix)                                  \
    inline T fused##_rn(T a, T b, T c) { return __builtin_fma##suffix(a, b, c); } \
    inline T prefix##add_rn(T a, T b) { return a + b; }                           \
    inline T prefix##sub_rn(T a, T b) { return a - b; }                           \
    inline T prefix##mul_rn(T a, T b) { return a * b; }                           \
    inline T prefix##div_rn(T a, T b) { return a / b; }                           \
    inline T prefix##sqrt_rn(T a) { return __builtin_sqrt##suffix(a); }           \
    inline T prefix##rcp_rn(T a) { return 1 / a; }                                \
    VKCUDA_DIRECTED(T, prefix, fused, rz) VKCUDA_DIRECTED(T, prefix, fused, ru) VKCUDA_DIRECTED(T, prefix, fused, rd)

VKCUDA_ROUNDED(float, __f, __fmaf, f)
VKCUDA_ROUNDED(double, __d, __fma, )
