// The 16-bit floats, as templates over the bits of fraction. cuda_fp16.h and cuda_bf16.h give them CUDA's names.
//
// Their functions are friends, which cost nothing to compile until a type is used and, unlike templates, convert their
// arguments. A result is worked out in double precision and rounded once.
#pragma once

// A namespace of their own, so that a user's call with such an argument finds none of our helpers.
namespace __vkcuda::floats {

template <int fraction> struct Raw { unsigned short x; };
template <int fraction> struct alignas(4) RawPair { unsigned short x, y; };

// Which conversion the casts of a 16-bit float make: one to an integer truncates and saturates.
#define VKCUDA_NARROW_CAST(T) \
    operator T() const { return to_integer<T>(value(), Rounding::rz); }
#define VKCUDA_NARROW_NUMBER(T)                              \
    Narrow(T x) : bits(narrow(x, fraction, Rounding::rn)) {} \
    VKCUDA_NARROW_CAST(T)

#define VKCUDA_NARROW_ARITHMETIC(op, name)                                                   \
    friend Narrow operator op(Narrow a, Narrow b) { return double(a.value()) op b.value(); } \
    friend Narrow& operator op##=(Narrow& a, Narrow b) { return a = a op b; }                \
    friend Narrow name(Narrow a, Narrow b) { return a op b; }                                \
    friend Narrow name##_rn(Narrow a, Narrow b) { return a op b; }                           \
    friend Narrow name##_sat(Narrow a, Narrow b) { return __saturatef(a op b); }

// The forms that end in u are true if either side is NaN.
#define VKCUDA_NARROW_COMPARISON(op, name)                                                  \
    friend bool operator op(Narrow a, Narrow b) { return a.value() op b.value(); }          \
    friend bool name(Narrow a, Narrow b) { return !__hisnan(a) && !__hisnan(b) && a op b; } \
    friend bool name##u(Narrow a, Narrow b) { return __hisnan(a) || __hisnan(b) || a op b; }

#define VKCUDA_NARROW_FUNCTIONS(X) \
    X(sqrt)                        \
    X(rsqrt) X(sin) X(cos) X(tanh) X(exp) X(exp2) X(exp10) X(log) X(log2) X(log10) X(floor) X(ceil) X(trunc) X(rint)
#define VKCUDA_NARROW_FUNCTION(name) \
    friend Narrow h##name(Narrow a) { return ::name(double(a.value())); }

template <int fraction> struct Narrow {
    unsigned short bits;

    Narrow() = default;
    constexpr Narrow(Raw<fraction> raw) : bits(raw.x) {}
    Narrow(float x) : bits(narrow(x, fraction, Rounding::rn)) {}
    Narrow(double x) : bits(narrow(x, fraction, Rounding::rn)) {}
    VKCUDA_NARROW_NUMBER(short)
    VKCUDA_NARROW_NUMBER(unsigned short)
    VKCUDA_NARROW_NUMBER(int)
    VKCUDA_NARROW_NUMBER(unsigned)
    VKCUDA_NARROW_NUMBER(long)
    VKCUDA_NARROW_NUMBER(unsigned long)
    VKCUDA_NARROW_NUMBER(long long)
    VKCUDA_NARROW_NUMBER(unsigned long long)
    VKCUDA_NARROW_CAST(char)
    VKCUDA_NARROW_CAST(signed char)
    VKCUDA_NARROW_CAST(unsigned char)
    explicit Narrow(Narrow<17 - fraction> other) : Narrow(other.value()) {}

    operator Raw<fraction>() const { return {bits}; }
    operator float() const { return value(); }
    operator bool() const { return bits & 0x7fff; }

    float value() const {
        if (fraction == 7) return from_bits<float>(u32(bits) << 16);
        const u32 sign = u32(bits) >> 15 << 31, rest = (bits & 0x7fffu) << 13;
        if (rest >= 0x7c00u << 13) return from_bits<float>(sign | 0x7f800000 | rest);
        return from_bits<float>(sign | rest) * from_bits<float>((127 + 127 - 15) << 23);  // Moves the exponent's bias.
    }

    VKCUDA_NARROW_ARITHMETIC(+, __hadd)
    VKCUDA_NARROW_ARITHMETIC(-, __hsub)
    VKCUDA_NARROW_ARITHMETIC(*, __hmul)
    VKCUDA_NARROW_ARITHMETIC(/, __hdiv)
    VKCUDA_NARROW_COMPARISON(==, __heq)
    VKCUDA_NARROW_COMPARISON(!=, __hne)
    VKCUDA_NARROW_COMPARISON(<, __hlt)
    VKCUDA_NARROW_COMPARISON(<=, __hle)
    VKCUDA_NARROW_COMPARISON(>, __hgt)
    VKCUDA_NARROW_COMPARISON(>=, __hge)
    VKCUDA_NARROW_FUNCTIONS(VKCUDA_NARROW_FUNCTION)

    friend Narrow operator+(Narrow a) { return a; }
    friend Narrow operator-(Narrow a) { return -a.value(); }
    friend Narrow& operator++(Narrow& a) { return a += Narrow(1); }
    friend Narrow& operator--(Narrow& a) { return a -= Narrow(1); }
    friend Narrow operator++(Narrow& a, int) {
        const Narrow old = a;
        return ++a, old;
    }
    friend Narrow operator--(Narrow& a, int) {
        const Narrow old = a;
        return --a, old;
    }

    friend Narrow __hneg(Narrow a) { return -a; }
    friend Narrow __habs(Narrow a) { return fabsf(a.value()); }
    friend Narrow hrcp(Narrow a) { return 1.0 / a.value(); }
    friend bool __hisnan(Narrow a) { return isnan(a.value()); }
    friend int __hisinf(Narrow a) { return isinf(a.value()) ? (a.value() < 0 ? -1 : 1) : 0; }
    friend Narrow __hmin(Narrow a, Narrow b) { return lesser(a.value(), b.value()); }
    friend Narrow __hmax(Narrow a, Narrow b) { return greater(a.value(), b.value()); }
    friend Narrow __hmin_nan(Narrow a, Narrow b) { return __hisnan(a) || __hisnan(b) ? a + b : __hmin(a, b); }
    friend Narrow __hmax_nan(Narrow a, Narrow b) { return __hisnan(a) || __hisnan(b) ? a + b : __hmax(a, b); }
    friend Narrow __hfma(Narrow a, Narrow b, Narrow c) {
        return Raw<fraction>{narrow_fma(a.value(), b.value(), c.value(), fraction)};
    }
    friend Narrow __hfma_sat(Narrow a, Narrow b, Narrow c) { return __saturatef(__hfma(a, b, c)); }
    friend Narrow __hfma_relu(Narrow a, Narrow b, Narrow c) { return __hmax_nan(__hfma(a, b, c), Narrow(0)); }
    friend Narrow atomicAdd(Narrow* address, Narrow a) {
        return update(address, [=](Narrow old) { return old + a; });
    }
};

#define VKCUDA_PAIR1(name, each) \
    friend Pair name(Pair a) { return {each(a.x), each(a.y)}; }
#define VKCUDA_PAIR2(name, each) \
    friend Pair name(Pair a, Pair b) { return {each(a.x, b.x), each(a.y, b.y)}; }
#define VKCUDA_PAIR3(name, each) \
    friend Pair name(Pair a, Pair b, Pair c) { return {each(a.x, b.x, c.x), each(a.y, b.y, c.y)}; }
#define VKCUDA_PAIR_FUNCTION(name) VKCUDA_PAIR1(h2##name, h##name)

#define VKCUDA_PAIR_ARITHMETIC(op, name)  \
    VKCUDA_PAIR2(operator op, name)       \
    VKCUDA_PAIR2(name##2, name)           \
    VKCUDA_PAIR2(name##2_rn, name)        \
    VKCUDA_PAIR2(name##2_sat, name##_sat) \
    friend Pair& operator op##=(Pair& a, Pair b) { return a = a op b; }

#define VKCUDA_PAIR_TEST(name)                                                                                \
    friend Pair __h##name##2(Pair a, Pair b) { return {int(__h##name(a.x, b.x)), int(__h##name(a.y, b.y))}; } \
    friend bool __hb##name##2(Pair a, Pair b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }          \
    friend u32 __h##name##2_mask(Pair a, Pair b) {                                                            \
        return __h##name(a.x, b.x) * 0xffffu | __h##name(a.y, b.y) * 0xffff0000u;                             \
    }

#define VKCUDA_PAIR_COMPARISON(op, name)                                                       \
    VKCUDA_PAIR_TEST(name) VKCUDA_PAIR_TEST(name##u) friend bool operator op(Pair a, Pair b) { \
        return a.x op b.x && a.y op b.y;                                                       \
    }

template <int fraction> struct alignas(4) Pair {
    using Element = Narrow<fraction>;
    Element x, y;

    Pair() = default;
    constexpr Pair(Element x, Element y) : x(x), y(y) {}
    constexpr Pair(RawPair<fraction> raw) : x(Raw<fraction>{raw.x}), y(Raw<fraction>{raw.y}) {}
    operator RawPair<fraction>() const { return {x.bits, y.bits}; }

    VKCUDA_PAIR_ARITHMETIC(+, __hadd)
    VKCUDA_PAIR_ARITHMETIC(-, __hsub)
    VKCUDA_PAIR_ARITHMETIC(*, __hmul)
    VKCUDA_PAIR_ARITHMETIC(/, __hdiv)
    VKCUDA_PAIR_COMPARISON(==, eq)
    VKCUDA_PAIR_COMPARISON(!=, ne)
    VKCUDA_PAIR_COMPARISON(<, lt)
    VKCUDA_PAIR_COMPARISON(<=, le)
    VKCUDA_PAIR_COMPARISON(>, gt)
    VKCUDA_PAIR_COMPARISON(>=, ge)
    VKCUDA_NARROW_FUNCTIONS(VKCUDA_PAIR_FUNCTION)
    VKCUDA_PAIR_FUNCTION(rcp)
    VKCUDA_PAIR1(operator+, +)
    VKCUDA_PAIR1(operator-, -)
    VKCUDA_PAIR1(__hneg2, __hneg)
    VKCUDA_PAIR1(__habs2, __habs)
    VKCUDA_PAIR1(__hisnan2, (int)__hisnan)
    VKCUDA_PAIR2(__h2div, __hdiv)
    VKCUDA_PAIR2(__hmin2, __hmin)
    VKCUDA_PAIR2(__hmax2, __hmax)
    VKCUDA_PAIR2(__hmin2_nan, __hmin_nan)
    VKCUDA_PAIR2(__hmax2_nan, __hmax_nan)
    VKCUDA_PAIR3(__hfma2, __hfma)
    VKCUDA_PAIR3(__hfma2_sat, __hfma_sat)
    VKCUDA_PAIR3(__hfma2_relu, __hfma_relu)

    friend float __low2float(Pair a) { return a.x; }
    friend float __high2float(Pair a) { return a.y; }
    friend Pair __lowhigh2highlow(Pair a) { return {a.y, a.x}; }
    friend Pair atomicAdd(Pair* address, Pair a) {
        return update(address, [=](Pair old) { return old + a; });
    }
};

}  // namespace __vkcuda::floats

namespace __vkcuda {

using namespace floats;

template <class To> To to_narrow(long double x, Rounding mode);
template <> inline Narrow<10> to_narrow(long double x, Rounding mode) { return Raw<10>{narrow(x, 10, mode)}; }
template <> inline Narrow<7> to_narrow(long double x, Rounding mode) { return Raw<7>{narrow(x, 7, mode)}; }

template <class To, int fraction> To from_narrow(Narrow<fraction> x, Rounding mode) {
    return to_integer<To>(x.value(), mode);
}

}  // namespace __vkcuda

// The rest expands after the user's macros, so its parameters have reserved names.
#define VKCUDA_NARROW_INTEGER(word, Type, short_name, Integer)             \
    VKCUDA_CONVERSION(__##word##2##short_name, Integer, Type, from_narrow) \
    VKCUDA_CONVERSION(__##short_name##2##word, Type, Integer, to_narrow)

// The functions that have `word` (half or bfloat16) in their names.
#define VKCUDA_NARROW_NAMES(word, Type, Type2)                                                    \
    VKCUDA_NARROW_INTEGER(word, Type, short, short)                                               \
    VKCUDA_NARROW_INTEGER(word, Type, ushort, unsigned short)                                     \
    VKCUDA_NARROW_INTEGER(word, Type, int, int)                                                   \
    VKCUDA_NARROW_INTEGER(word, Type, uint, unsigned)                                             \
    VKCUDA_NARROW_INTEGER(word, Type, ll, long long)                                              \
    VKCUDA_NARROW_INTEGER(word, Type, ull, unsigned long long)                                    \
    VKCUDA_CONVERSION(__float2##word, Type, float, to_narrow)                                     \
    VKCUDA_SHUFFLES(Type)                                                                         \
    VKCUDA_SHUFFLES(Type2)                                                                        \
    inline Type __float2##word(float __x) { return __x; }                                         \
    inline Type __double2##word(double __x) { return __x; }                                       \
    inline float __##word##2float(Type __x) { return __x; }                                       \
    inline signed char __##word##2char_rz(Type __x) { return __x; }                               \
    inline unsigned char __##word##2uchar_rz(Type __x) { return __x; }                            \
    inline short __##word##_as_short(Type __x) { return __vkcuda::to_bits(__x); }                 \
    inline unsigned short __##word##_as_ushort(Type __x) { return __vkcuda::to_bits(__x); }       \
    inline Type __short_as_##word(short __x) { return __vkcuda::from_bits<Type>(__x); }           \
    inline Type __ushort_as_##word(unsigned short __x) { return __vkcuda::from_bits<Type>(__x); } \
    inline Type2 make_##word##2(Type __x, Type __y) { return {__x, __y}; }                        \
    inline Type2 __halves2##word##2(Type __x, Type __y) { return {__x, __y}; }                    \
    inline Type2 __##word##2##word##2(Type __x) { return {__x, __x}; }                            \
    inline Type2 __float2##word##2_rn(float __x) { return {__x, __x}; }                           \
    inline Type2 __floats2##word##2_rn(float __x, float __y) { return {__x, __y}; }               \
    inline Type2 __float22##word##2_rn(float2 __v) { return {__v.x, __v.y}; }                     \
    inline float2 __##word##22float2(Type2 __v) { return {__v.x, __v.y}; }                        \
    inline Type __low2##word(Type2 __v) { return __v.x; }                                         \
    inline Type __high2##word(Type2 __v) { return __v.y; }                                        \
    inline Type2 __low2##word##2(Type2 __v) { return {__v.x, __v.x}; }                            \
    inline Type2 __high2##word##2(Type2 __v) { return {__v.y, __v.y}; }                           \
    inline Type2 __lows2##word##2(Type2 __u, Type2 __v) { return {__u.x, __v.x}; }                \
    inline Type2 __highs2##word##2(Type2 __u, Type2 __v) { return {__u.y, __v.y}; }
