// Barriers and warp functions.
#pragma once

constexpr int warpSize = 32;

inline void __syncthreads() { __vkcuda::barrier(); }
inline int __syncthreads_count(int predicate) { return __vkcuda::vote(predicate).yes; }
inline int __syncthreads_and(int predicate) { return __vkcuda::vote(predicate).no == 0; }
inline int __syncthreads_or(int predicate) { return __vkcuda::vote(predicate).yes != 0; }
inline void __nanosleep(unsigned) { __vkcuda::poll(nullptr, 0); }

inline void __syncwarp(unsigned mask = 0xffffffff) { __vkcuda::exchange(__vkcuda::WarpOp::sync, mask, 0); }
inline unsigned __activemask() { return __vkcuda::active_lanes(); }

inline unsigned __ballot_sync(unsigned mask, int predicate) {
    return __vkcuda::exchange(__vkcuda::WarpOp::ballot, mask, predicate != 0);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
inline int __uni_sync(unsigned mask, int predicate) {
    return __vkcuda::exchange(__vkcuda::WarpOp::all_equal, mask, predicate != 0) != 0;
}

namespace __vkcuda {

// The lane that each shuffle reads. The hardware takes five bits of the operand, and a lane whose source lies beyond
// its segment of `width` lanes keeps its own value.
inline u32 lane_at(u32 index, u32 width) { return (lane() & -width) | (index & (width - 1)); }
inline u32 lane_up(u32 delta, u32 width) { return (lane() & (width - 1)) < delta % 32 ? lane() : lane() - delta % 32; }
inline u32 lane_within(u32 source, u32 width) { return source > (lane() | (width - 1)) ? lane() : source; }
inline u32 lane_down(u32 delta, u32 width) { return lane_within(lane() + delta % 32, width); }
inline u32 lane_xor(u32 bits, u32 width) { return lane_within(lane() ^ bits % 32, width); }

template <class T> T shuffle(u32 mask, T value, u32 source) {
    return from_bits<T>(exchange(WarpOp::shuffle, mask, to_bits(value), source % 32));
}

}  // namespace __vkcuda

#define VKCUDA_SHUFFLE(T, name, Operand, source)                                         \
    inline T name(unsigned __mask, T __value, Operand __operand, int __width = 32) {     \
        return __vkcuda::shuffle(__mask, __value, __vkcuda::source(__operand, __width)); \
    }

#define VKCUDA_SHUFFLES(T)                                   \
    VKCUDA_SHUFFLE(T, __shfl_sync, int, lane_at)             \
    VKCUDA_SHUFFLE(T, __shfl_up_sync, unsigned, lane_up)     \
    VKCUDA_SHUFFLE(T, __shfl_down_sync, unsigned, lane_down) \
    VKCUDA_SHUFFLE(T, __shfl_xor_sync, int, lane_xor)

#define VKCUDA_WARP_FUNCTIONS(T)                                                                                \
    VKCUDA_SHUFFLES(T)                                                                                          \
    inline unsigned __match_any_sync(unsigned mask, T value) {                                                  \
        return __vkcuda::exchange(__vkcuda::WarpOp::match, mask, __vkcuda::to_bits(value));                     \
    }                                                                                                           \
    inline unsigned __match_all_sync(unsigned mask, T value, int* same) {                                       \
        const unsigned lanes = __vkcuda::exchange(__vkcuda::WarpOp::all_equal, mask, __vkcuda::to_bits(value)); \
        *same = lanes != 0;                                                                                     \
        return lanes;                                                                                           \
    }

VKCUDA_WARP_FUNCTIONS(int)
VKCUDA_WARP_FUNCTIONS(unsigned)
VKCUDA_WARP_FUNCTIONS(long)
VKCUDA_WARP_FUNCTIONS(unsigned long)
VKCUDA_WARP_FUNCTIONS(long long)
VKCUDA_WARP_FUNCTIONS(unsigned long long)
VKCUDA_WARP_FUNCTIONS(float)
VKCUDA_WARP_FUNCTIONS(double)

#define VKCUDA_REDUCE(T, name, op)                                                   \
    inline T __reduce_##name##_sync(unsigned mask, T value) {                        \
        return __vkcuda::exchange(__vkcuda::WarpOp::op, mask, __vkcuda::i64(value)); \
    }

VKCUDA_REDUCE(int, add, add)
VKCUDA_REDUCE(int, min, min)
VKCUDA_REDUCE(int, max, max)
VKCUDA_REDUCE(unsigned, add, add)
VKCUDA_REDUCE(unsigned, min, min)
VKCUDA_REDUCE(unsigned, max, max)
VKCUDA_REDUCE(unsigned, and, bit_and)
VKCUDA_REDUCE(unsigned, or, bit_or)
VKCUDA_REDUCE(unsigned, xor, bit_xor)
