// PTX's instructions on floats, where C++ has no operator that means the same.
#pragma once

#include "integers.h"

namespace __vkcuda {

#define VKCUDA_BUILTINS(T, suffix)                                                    \
    VKCUDA_INLINE T fused(T a, T b, T c) { return __builtin_fma##suffix(a, b, c); }   \
    VKCUDA_INLINE T root(T x) { return __builtin_sqrt##suffix(x); }                   \
    VKCUDA_INLINE T magnitude(T x) { return __builtin_fabs##suffix(x); }              \
    VKCUDA_INLINE T with_sign(T x, T of) { return __builtin_copysign##suffix(x, of); } \
    inline T next_after(T x, T toward) { return __builtin_nextafter##suffix(x, toward); } \
    VKCUDA_INLINE T whole(T x, Rounding mode) {                                       \
        if (mode == Rounding::rn) return __builtin_rint##suffix(x);                   \
        if (mode == Rounding::rz) return __builtin_trunc##suffix(x);                  \
        return mode == Rounding::ru ? __builtin_ceil##suffix(x) : __builtin_floor##suffix(x); \
    }
VKCUDA_BUILTINS(float, f)
VKCUDA_BUILTINS(double, )

// A fused multiply-add with a directed rounding. CUDA's expf uses one, so this avoids the slow change of the processor's mode.
VKCUDA_INLINE float fused(Rounding mode, float a, float b, float c) {
    const double product = double(a) * b, sum = product + c;
    const u64 bits = __builtin_bit_cast(u64, sum), spare = (1 << 29) - 1;
    if (__builtin_expect(!(magnitude(sum) > __FLT_MIN__ && magnitude(sum) < __FLT_MAX__), 0))
        return rounded(mode, Operation::fma, a, b, c);
    // The product is exact. A sum that lies between two floats has the true one between them too.
    if (bits & spare) {
        const bool away = mode == (sum > 0 ? Rounding::ru : Rounding::rd);
        return __builtin_bit_cast(double, (bits & ~spare) + (away ? spare + 1 : 0));
    }
    return sum - product == c && sum - c == product ? sum : rounded(mode, Operation::fma, a, b, c);
}

// CUDA's exponentials and powers all end in this. The series is quicker than a call, and within 0.6 of the last bit.
VKCUDA_INLINE float power_of_two(float x) {
    if (__builtin_expect(!(magnitude(x) < 126), 0)) return __builtin_exp2f(x);
    const double shifted = x + 0x1.8p52, t = (x - (shifted - 0x1.8p52)) * 0.6931471805599453, square = t * t;
    const double low = (1 + t) + square * (1. / 2 + t * (1. / 6));
    const double high = (1. / 24 + t * (1. / 120)) + square * (1. / 720 + t * (1. / 5040));
    return __builtin_bit_cast(double, __builtin_bit_cast(u64, low + square * square * high) + (__builtin_bit_cast(u64, shifted) << 52));
}

// A GPU multiplies by the reciprocal, which is zero if it would be a denormal.
VKCUDA_INLINE float quick_quotient(float a, float b) { return magnitude(b) > 0x1p126f ? a * with_sign(0.f, b) : a / b; }

// A NaN loses to any number, and -0 is less than +0.
template <class T> inline T lesser(T x, T y) { return x < y || y != y ? x : x == y && __builtin_signbit(x) ? x : y; }
template <class T> inline T greater(T x, T y) { return x > y || y != y ? x : x == y && __builtin_signbit(y) ? x : y; }

template <class T> VKCUDA_INLINE T with_sign_of_product(T x, T a, T b) { return x * with_sign(T(1), a) * with_sign(T(1), b); }
template <class T> VKCUDA_INLINE T clamped_to_unit(T x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
template <class T> VKCUDA_INLINE T rectified(T x) { return x <= 0 ? 0 : x; }

// With a zero in place of a denormal.
VKCUDA_INLINE float flushed(float x) { return __builtin_expect(magnitude(x) < __FLT_MIN__, 0) ? with_sign(0.f, x) : x; }
VKCUDA_INLINE double flushed(double x) { return magnitude(x) < __DBL_MIN__ ? with_sign(0., x) : x; }
template <class T, class F> VKCUDA_INLINE T unless_tiny(T x, float least, F doubled) {
    return __builtin_expect(magnitude(x) <= least, 0) && magnitude(doubled()) < 2 * least ? with_sign(T(0), x) : x;
}
template <int fraction> VKCUDA_INLINE u16 flushed(u16 x) { return (x & 0x7fff) >> fraction ? x : x & 0x8000; }

template <int fraction> inline float widen(u16 bits) {
    if (fraction == 7) return __builtin_bit_cast(float, u32(bits) << 16);
    const u32 sign = u32(bits) >> 15 << 31, rest = (bits & 0x7fffu) << 13;
    const float finite = __builtin_bit_cast(float, sign | rest) * 0x1p112f;  // Moves the exponent's bias.
    return __builtin_bit_cast(float, __builtin_bit_cast(u32, finite) | (rest >= 0x7c00u << 13 ? 0x7f800000 : 0));
}

// With the largest number in place of an infinity.
template <int fraction> VKCUDA_INLINE u16 finite(u16 x) { return x - ((x & 0x7fff) == 0x7fff >> fraction << fraction); }

// An 8-bit float. e5m2 is the upper byte of a half, and e4m3 has one NaN of each sign and no infinity.
inline float widen_byte(u8 bits, int fraction) {
    if (fraction == 2) return widen<10>(bits << 8);
    return (bits & 0x7f) == 0x7f ? __builtin_nanf("") : widen<10>((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256;
}

inline u32 to_tf32(float x, Rounding mode, bool ties_away, bool is_finite) {
    if (x != x) return 0x7fffe000;
    const u32 bits = __builtin_bit_cast(u32, x), half = mode == Rounding::rz ? 0 : 0xfff + (ties_away | (bits >> 13 & 1));
    const u32 result = (bits + half) & ~0x1fffu;
    return is_finite && result << 1 == 0xff000000 ? result - 0x2000 : result;
}

// A GPU saturates. It turns NaN into zero, or into the top bit alone where either type has 64 bits.
template <class To, class From> VKCUDA_INLINE To to_integer(From x, Rounding mode) {
    if (x != x) return sizeof(To) == 8 || sizeof(From) == 8 ? To(1ull << (width<To> - 1)) : 0;
    if (mode != Rounding::rz) x = whole(x, mode);
    return x <= From(lowest<To>) ? lowest<To> : x >= From(highest<To>) ? highest<To> : To(x);
}

// A long double holds any 64-bit integer exactly.
template <class To> To to_real(long double x, Rounding mode) {
    const To nearest = x, infinity = __builtin_inf();
    const bool down = mode == Rounding::rd || (mode == Rounding::rz && x > 0);
    return (down ? nearest > x : nearest < x) ? next_after(nearest, down ? -infinity : infinity) : nearest;
}

}  // namespace __vkcuda
