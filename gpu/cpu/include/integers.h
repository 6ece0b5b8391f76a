// PTX's instructions on integers and bits, where C++ has no operator that means the same.
#pragma once

#include "abi.h"

#define VKCUDA_INLINE __attribute__((always_inline)) inline

namespace __vkcuda {

template <class T> constexpr u32 width = 8 * sizeof(T);
template <class T> constexpr bool is_signed = T(-1) < 0;
template <class T> constexpr T highest = T(~0ull >> (64 - width<T> + is_signed<T>));
template <class T> constexpr T lowest = T(~highest<T>);

template <class T> VKCUDA_INLINE T saturated(i128 x) {
    return x < lowest<T> ? lowest<T> : x > highest<T> ? highest<T> : T(x);
}

// The low bits of the nearest number that has so many.
VKCUDA_INLINE u32 clamped_to_bits(i32 x, u32 bits, bool has_sign) {
    const i32 most = (1 << (bits - has_sign)) - 1, least = has_sign ? ~most : 0;
    return (x < least ? least : x > most ? most : x) & ((1 << bits) - 1);
}

// A count of the width or more shifts everything out.
template <class T> VKCUDA_INLINE T shift_left(T x, u32 count) { return count < width<T> ? T(u64(x) << count) : 0; }
template <class T> VKCUDA_INLINE T shift_right(T x, u32 count) { return count < width<T> ? x >> count : x < 0 ? -1 : 0; }

template <class T> VKCUDA_INLINE u32 leading_zeros(T x) { return x ? __builtin_clzll(x) - (64 - width<T>) : width<T>; }

// Of a negative number, the highest bit that is clear.
template <class T> u32 highest_bit(T x, bool as_shift) {
    const u32 zeros = leading_zeros(x < 0 ? ~x : x);
    return zeros == width<T> ? ~0u : as_shift ? zeros : width<T> - 1 - zeros;
}

template <class T> T reversed(T value) {
    u64 x = value;
    x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
    x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
    x = (x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f);
    return __builtin_bswap64(x) >> (64 - width<T>);
}

inline u32 nth_set_bit(u32 mask, u32 base, i32 offset) {
    if (offset == 0) return base < 32 && mask >> base & 1 ? base : ~0u;
    for (i32 left = offset < 0 ? -offset : offset; base < 32; base += offset > 0 ? 1 : -1)
        if (mask >> base & 1 && --left == 0) return base;
    return ~0u;
}

template <class T> VKCUDA_INLINE T extract_bits(T x, u32 start, u32 length) {
    start &= 0xff, length &= 0xff;
    const u32 excess = length < width<T> ? width<T> - length : 0;
    return length ? shift_right(shift_left(shift_right(x, start), excess), excess) : 0;
}

template <class T> VKCUDA_INLINE T insert_bits(T bits, T into, u32 start, u32 length) {
    const T mask = shift_left(T(~shift_left(T(-1), length & 0xff)), start & 0xff);
    return (into & ~mask) | (shift_left(bits, start & 0xff) & mask);
}

// The top bit of a selector's digit spreads the byte's sign.
VKCUDA_INLINE u32 permute(u32 low, u32 high, u32 selector) {
    u32 result = 0;
#pragma GCC unroll 4
    for (u32 i = 0; i < 4; ++i) {
        const i8 byte = (u64(high) << 32 | low) >> (selector >> 4 * i & 7) * 8;
        result |= u32(u8(selector >> 4 * i & 8 ? byte >> 7 : byte)) << 8 * i;
    }
    return result;
}

VKCUDA_INLINE u32 look_up(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
#pragma GCC unroll 8
    for (u32 row = 0; row < 8; ++row)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

// Element `i` of a word that holds several of type T.
template <class T> int element(u32 word, u32 i) { return T(word >> i * width<T>); }

template <class A, class B> u32 dot(u32 a, u32 b, u32 total) {
    for (u32 i = 0; i < 4 / sizeof(A); ++i) total += element<A>(a, i) * element<B>(b, i);
    return total;
}

template <class A, class B, bool sums, class Op> u32 each_element(u32 a, u32 b, u32 total, Op op) {
    u32 packed = 0;
    for (u32 i = 0; i < 4 / sizeof(A); ++i) {
        const u32 result = op(element<A>(a, i), element<B>(b, i));
        packed = insert_bits(result, packed, i * width<A>, width<A>);
        total += result;
    }
    return sums ? total : packed;
}

}  // namespace __vkcuda
