// The maths library. Each function has a double form, a float form that ends in f, a float overload, and takes integers
// and mixed arguments as doubles.
#pragma once

#include "conversions.h"

#define VKCUDA_MATH1_AS(name, for_double, for_float)   \
    inline auto name(double x) { return for_double; }  \
    inline auto name##f(float x) { return for_float; } \
    inline auto name(float x) { return name##f(x); }   \
    template <class T, class = __vkcuda::If<__vkcuda::is_integer<T>>> auto name(T x) { return name(double(x)); }

#define VKCUDA_MATH2_AS(name, for_double, for_float)                                        \
    inline double name(double x, double y) { return for_double; }                           \
    inline float name##f(float x, float y) { return for_float; }                            \
    inline float name(float x, float y) { return name##f(x, y); }                           \
    template <class A, class B>                                                             \
    __vkcuda::If<__vkcuda::is_number<A> && __vkcuda::is_number<B>, double> name(A x, B y) { \
        return name(double(x), double(y));                                                  \
    }

// The host has these, and the others are worked out in double precision.
#define VKCUDA_MATH1(name) VKCUDA_MATH1_AS(name, __builtin_##name(x), __builtin_##name##f(x))
#define VKCUDA_MATH2(name) VKCUDA_MATH2_AS(name, __builtin_##name(x, y), __builtin_##name##f(x, y))
#define VKCUDA_DERIVED(name, result) VKCUDA_MATH1_AS(name, result, float(name(double(x))))

VKCUDA_MATH1(sin)
VKCUDA_MATH1(cos)
VKCUDA_MATH1(tan)
VKCUDA_MATH1(asin)
VKCUDA_MATH1(acos)
VKCUDA_MATH1(atan)
VKCUDA_MATH1(sinh)
VKCUDA_MATH1(cosh)
VKCUDA_MATH1(tanh)
VKCUDA_MATH1(asinh)
VKCUDA_MATH1(acosh)
VKCUDA_MATH1(atanh)
VKCUDA_MATH1(exp)
VKCUDA_MATH1(exp2)
VKCUDA_MATH1(expm1)
VKCUDA_MATH1(log)
VKCUDA_MATH1(log2)
VKCUDA_MATH1(log10)
VKCUDA_MATH1(log1p)
VKCUDA_MATH1(logb)
VKCUDA_MATH1(sqrt)
VKCUDA_MATH1(cbrt)
VKCUDA_MATH1(erf)
VKCUDA_MATH1(erfc)
VKCUDA_MATH1(tgamma)
VKCUDA_MATH1(lgamma)
VKCUDA_MATH1(fabs)
VKCUDA_MATH1(floor)
VKCUDA_MATH1(ceil)
VKCUDA_MATH1(trunc)
VKCUDA_MATH1(round)
VKCUDA_MATH1(rint)
VKCUDA_MATH1(nearbyint)
VKCUDA_MATH2(pow)
VKCUDA_MATH2(atan2)
VKCUDA_MATH2(hypot)
VKCUDA_MATH2(fmod)
VKCUDA_MATH2(remainder)
VKCUDA_MATH2(fdim)
VKCUDA_MATH2(copysign)
VKCUDA_MATH2(nextafter)

namespace __vkcuda {

constexpr double pi = 3.14159265358979323846, root_two = 1.41421356237309504880;

// As on a GPU, a NaN loses to any number, and -0 is less than +0.
template <class T> T lesser(T x, T y) { return x < y || y != y ? x : x == y && __builtin_signbit(x) ? x : y; }
template <class T> T greater(T x, T y) { return x > y || y != y ? x : x == y && __builtin_signbit(y) ? x : y; }

// The argument is reduced before it meets pi, so that whole and half turns are exact.
inline double sin_of_turn(double x) {
    const double turn = remainder(x, 2.0), size = fabs(turn);
    return size == 0 || size == 1 ? copysign(0.0, x) : copysign(sin(pi * (size > 0.5 ? 1 - size : size)), turn);
}

}  // namespace __vkcuda

VKCUDA_MATH2_AS(fmin, __vkcuda::lesser(x, y), __vkcuda::lesser(x, y))
VKCUDA_MATH2_AS(fmax, __vkcuda::greater(x, y), __vkcuda::greater(x, y))
VKCUDA_MATH2_AS(rhypot, 1 / hypot(x, y), rhypot(double(x), double(y)))
VKCUDA_DERIVED(rsqrt, 1 / sqrt(x))
VKCUDA_DERIVED(rcbrt, 1 / cbrt(x))
VKCUDA_DERIVED(exp10, pow(10.0, x))
VKCUDA_DERIVED(sinpi, __vkcuda::sin_of_turn(x))
VKCUDA_DERIVED(cospi, sin(__vkcuda::pi*(0.5 - fabs(remainder(x, 2.0)))))
VKCUDA_DERIVED(erfinv, __vkcuda::inverse_erf(x))
VKCUDA_DERIVED(erfcinv, __vkcuda::inverse_erfc(x))
VKCUDA_DERIVED(erfcx, __vkcuda::scaled_erfc(x))
VKCUDA_DERIVED(normcdf, erfc(-x / __vkcuda::root_two) / 2)
VKCUDA_DERIVED(normcdfinv, 0 - erfcinv(2 * x) * __vkcuda::root_two)
VKCUDA_MATH1_AS(llrint, __double2ll_rn(x), __float2ll_rn(x))
VKCUDA_MATH1_AS(llround, llrint(round(x)), llrint(round(x)))
VKCUDA_MATH1_AS(lrint, long(llrint(x)), long(llrint(x)))
VKCUDA_MATH1_AS(lround, long(llround(x)), long(llround(x)))
VKCUDA_MATH1_AS(ilogb, x == 0 || x != x ? __vkcuda::lowest<int> : __builtin_ilogb(x), ilogb(double(x)))

// Functions with other kinds of parameter: `name##suffix` for a type T.
#define VKCUDA_MATH_OTHERS(T, suffix, host)                                                             \
    inline T fma##suffix(T a, T b, T c) { return __builtin_fma##host(a, b, c); }                        \
    inline T ldexp##suffix(T x, int n) { return __builtin_ldexp##host(x, n); }                          \
    inline T scalbn##suffix(T x, int n) { return __builtin_scalbn##host(x, n); }                        \
    inline T scalbln##suffix(T x, long n) { return __builtin_scalbln##host(x, n); }                     \
    inline T frexp##suffix(T x, int* exponent) { return __builtin_frexp##host(x, exponent); }           \
    inline T modf##suffix(T x, T* whole) { return __builtin_modf##host(x, whole); }                     \
    inline T remquo##suffix(T x, T y, int* quotient) { return __builtin_remquo##host(x, y, quotient); } \
    inline void sincos##suffix(T x, T* s, T* c) { *s = sin(x), *c = cos(x); }                           \
    inline void sincospi##suffix(T x, T* s, T* c) { *s = sinpi(x), *c = cospi(x); }

VKCUDA_MATH_OTHERS(double, , )
VKCUDA_MATH_OTHERS(float, , f)
VKCUDA_MATH_OTHERS(float, f, f)

#define VKCUDA_MATH_OVERLOADS(T)                                   \
    inline T abs(T x) { return fabs(x); }                          \
    inline T pow(T x, int n) { return pow(double(x), double(n)); } \
    inline T min(T x, T y) { return fmin(x, y); }                  \
    inline T max(T x, T y) { return fmax(x, y); }                  \
    inline bool isnan(T x) { return __builtin_isnan(x); }          \
    inline bool isinf(T x) { return __builtin_isinf(x); }          \
    inline bool isfinite(T x) { return __builtin_isfinite(x); }    \
    inline bool signbit(T x) { return __builtin_signbit(x); }

VKCUDA_MATH_OVERLOADS(float)
VKCUDA_MATH_OVERLOADS(double)
inline double min(float x, double y) { return fmin(x, y); }
inline double min(double x, float y) { return fmin(x, y); }
inline double max(float x, double y) { return fmax(x, y); }
inline double max(double x, float y) { return fmax(x, y); }

inline double nan(const char*) { return __builtin_nan(""); }
inline float nanf(const char*) { return __builtin_nanf(""); }
inline double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
inline double norm4d(double x, double y, double z, double w) { return hypot(hypot(x, y), hypot(z, w)); }
inline double rnorm3d(double x, double y, double z) { return 1 / norm3d(x, y, z); }
inline double rnorm4d(double x, double y, double z, double w) { return 1 / norm4d(x, y, z, w); }
inline float norm3df(float x, float y, float z) { return norm3d(x, y, z); }
inline float norm4df(float x, float y, float z, float w) { return norm4d(x, y, z, w); }
inline float rnorm3df(float x, float y, float z) { return rnorm3d(x, y, z); }
inline float rnorm4df(float x, float y, float z, float w) { return rnorm4d(x, y, z, w); }

// The fast intrinsics are as exact as the ordinary functions here.
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanf(float x) { return tanf(x); }
inline float __tanhf(float x) { return tanhf(x); }
inline void __sincosf(float x, float* s, float* c) { sincosf(x, s, c); }
inline float __expf(float x) { return expf(x); }
inline float __exp10f(float x) { return exp10f(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __log10f(float x) { return log10f(x); }
inline float __powf(float x, float y) { return exp2(y * log2(double(x))); }
inline float __fdividef(float x, float y) { return x / y; }
inline float fdividef(float x, float y) { return x / y; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
