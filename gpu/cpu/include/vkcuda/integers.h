// Integer functions and intrinsics.
#pragma once

#define VKCUDA_MIN_MAX(Result, low, high, A, B)                                           \
    inline Result low(A a, B b) { return (Result)a < (Result)b ? (Result)a : (Result)b; } \
    inline Result high(A a, B b) { return (Result)a > (Result)b ? (Result)a : (Result)b; }

// A signed and an unsigned operand compare as unsigned.
#define VKCUDA_MIN_MAX_OVERLOADS(T)                              \
    VKCUDA_MIN_MAX(T, min, max, T, T)                            \
    VKCUDA_MIN_MAX(unsigned T, min, max, unsigned T, unsigned T) \
    VKCUDA_MIN_MAX(unsigned T, min, max, T, unsigned T)          \
    VKCUDA_MIN_MAX(unsigned T, min, max, unsigned T, T)          \
    inline T abs(T x) { return x < 0 ? -x : x; }

VKCUDA_MIN_MAX_OVERLOADS(int)
VKCUDA_MIN_MAX_OVERLOADS(long)
VKCUDA_MIN_MAX_OVERLOADS(long long)
VKCUDA_MIN_MAX(unsigned, umin, umax, unsigned, unsigned)
VKCUDA_MIN_MAX(long long, llmin, llmax, long long, long long)
VKCUDA_MIN_MAX(unsigned long long, ullmin, ullmax, unsigned long long, unsigned long long)
inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned long long __brevll(unsigned long long x) {
    x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
    x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
    x = (x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f);
    return __builtin_bswap64(x);
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

inline int __mul24(int a, int b) { return (int(unsigned(a) << 8) >> 8) * (int(unsigned(b) << 8) >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __mulhi(int a, int b) { return __vkcuda::i64(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return __vkcuda::u64(a) * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128_t(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }

inline int __hadd(int a, int b) { return (__vkcuda::i64(a) + b) >> 1; }
inline int __rhadd(int a, int b) { return (__vkcuda::i64(a) + b + 1) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return (__vkcuda::u64(a) + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return (__vkcuda::u64(a) + b + 1) >> 1; }
inline unsigned __sad(int a, int b, unsigned c) { return unsigned(max(a, b)) - unsigned(min(a, b)) + c; }
inline unsigned __usad(unsigned a, unsigned b, unsigned c) { return max(a, b) - min(a, b) + c; }

namespace __vkcuda {

inline u64 join(u32 low, u32 high) { return u64(high) << 32 | low; }

// Element `i` of a word that holds several of type T.
template <class T> int element(u32 word, u32 i) { return T(word >> i * 8 * sizeof(T)); }

template <class A, class B> u32 dot(u32 a, u32 b, u32 total) {
    for (u32 i = 0; i < 4 / sizeof(A); ++i) total += element<A>(a, i) * element<B>(b, i);
    return total;
}

template <class T, class Op> u32 each_element(u32 a, u32 b, Op op) {
    u32 result = 0;
    for (u32 i = 0; i < 4 / sizeof(T); ++i)
        result |= u32(Bits<T>(op(element<T>(a, i), element<T>(b, i)))) << i * 8 * sizeof(T);
    return result;
}

template <class T> constexpr T highest = T(-1) < 0 ? T(Bits<T>(-1) >> 1) : T(-1);
template <class T> constexpr T lowest = T(~highest<T>);
template <class T> int saturated(int x) { return max(int(lowest<T>), min(x, int(highest<T>))); }

}  // namespace __vkcuda

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) {
    return __vkcuda::join(low, high) << n % 32 >> 32;
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned n) {
    return __vkcuda::join(low, high) << min(n, 32u) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) { return __vkcuda::join(low, high) >> n % 32; }
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned n) {
    return __vkcuda::join(low, high) >> min(n, 32u);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned result = 0;
    for (int i = 0; i < 4; ++i) result |= (__vkcuda::join(low, high) >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
    return result;
}

inline unsigned __fns(unsigned mask, unsigned base, int offset) {
    if (offset == 0) return base < 32 && mask >> base & 1 ? base : 0xffffffff;
    for (int left = abs(offset); base<32; base += offset> 0 ? 1 : -1)
        if (mask >> base & 1 && --left == 0) return base;
    return 0xffffffff;
}

inline int __dp4a(int a, int b, int c) { return __vkcuda::dot<signed char, signed char>(a, b, c); }
inline int __dp2a_lo(int a, int b, int c) { return __vkcuda::dot<short, signed char>(a, b, c); }
inline int __dp2a_hi(int a, int b, int c) { return __dp2a_lo(a, b >> 16, c); }
inline unsigned __dp4a(unsigned a, unsigned b, unsigned c) {
    return __vkcuda::dot<unsigned char, unsigned char>(a, b, c);
}
inline unsigned __dp2a_lo(unsigned a, unsigned b, unsigned c) {
    return __vkcuda::dot<unsigned short, unsigned char>(a, b, c);
}
inline unsigned __dp2a_hi(unsigned a, unsigned b, unsigned c) { return __dp2a_lo(a, b >> 16, c); }

// Intrinsics on the two halves or four bytes of a word. `result` is worked out for each pair `a`, `b` of type T.
#define VKCUDA_PACKED_AS(name, Element, result)                                      \
    inline unsigned name(unsigned x, unsigned y) {                                   \
        using T = Element;                                                           \
        return __vkcuda::each_element<T>(x, y, [](int a, int b) { return result; }); \
    }
#define VKCUDA_PACKED_SIGNED(name, result) \
    VKCUDA_PACKED_AS(name##2, short, result) VKCUDA_PACKED_AS(name##4, signed char, result)
#define VKCUDA_PACKED_UNSIGNED(name, result) \
    VKCUDA_PACKED_AS(name##2, unsigned short, result) VKCUDA_PACKED_AS(name##4, unsigned char, result)
#define VKCUDA_PACKED(name, result) VKCUDA_PACKED_SIGNED(name##s, result) VKCUDA_PACKED_UNSIGNED(name##u, result)

VKCUDA_PACKED_UNSIGNED(__vadd, a + b)
VKCUDA_PACKED_UNSIGNED(__vsub, a - b)
VKCUDA_PACKED_SIGNED(__vaddss, __vkcuda::saturated<T>(a + b))
VKCUDA_PACKED_SIGNED(__vsubss, __vkcuda::saturated<T>(a - b))
VKCUDA_PACKED_UNSIGNED(__vaddus, __vkcuda::saturated<T>(a + b))
VKCUDA_PACKED_UNSIGNED(__vsubus, __vkcuda::saturated<T>(a - b))
VKCUDA_PACKED_UNSIGNED(__vavgu, (a + b + 1) >> 1)
VKCUDA_PACKED_UNSIGNED(__vcmpeq, -(a == b))
VKCUDA_PACKED_UNSIGNED(__vcmpne, -(a != b))
VKCUDA_PACKED(__vcmplt, -(a < b))
VKCUDA_PACKED(__vcmple, -(a <= b))
VKCUDA_PACKED(__vcmpgt, -(a > b))
VKCUDA_PACKED(__vcmpge, -(a >= b))
VKCUDA_PACKED(__vmin, min(a, b))
VKCUDA_PACKED(__vmax, max(a, b))
VKCUDA_PACKED(__vabsdiff, abs(a - b))
