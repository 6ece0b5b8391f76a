// Loads, stores and atomics.
#pragma once

#include "integers.h"

namespace __vkcuda {

// The host loads or stores a vector of up to 16 bytes in a single step, as a GPU does.
template <class T, u32 count> struct VectorOf {
    typedef T Type __attribute__((vector_size(count * sizeof(T))));
};
template <class T, u32 count> using Vector = typename VectorOf<T, count>::Type;

template <class T> struct __attribute__((packed)) Unaligned {
    T value;
};

template <class T, u32 count> struct Elements {
    T items[count];
    VKCUDA_INLINE T operator[](u32 i) const { return items[i]; }
};

VKCUDA_INLINE char* aligned(char* address, u32 size, u32 place) {
    if (__builtin_expect(u64(address) % size, 0)) fail_alignment(size, place);
    return address;
}

template <class T, u32 count> VKCUDA_INLINE Elements<T, count> load(const char* address) {
    Elements<T, count> x;
#pragma GCC unroll 4
    for (u32 i = 0; i < count; ++i) x.items[i] = reinterpret_cast<const Unaligned<T>*>(address)[i].value;
    return x;
}

template <class T, u32 count> VKCUDA_INLINE void store(char* address, const Elements<T, count>& x) {
#pragma GCC unroll 4
    for (u32 i = 0; i < count; ++i) reinterpret_cast<Unaligned<T>*>(address)[i].value = x[i];
}

template <class T, u32 count> VKCUDA_INLINE Elements<T, count> load_afresh(const char* address) {
    const Vector<T, count> x = reinterpret_cast<const volatile Unaligned<Vector<T, count>>*>(address)->value;
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return __builtin_bit_cast(Elements<T, count>, x);
}

template <class T, u32 count> VKCUDA_INLINE void store_at_once(char* address, const Elements<T, count>& x) {
    using Whole = Vector<T, count>;
    __atomic_thread_fence(__ATOMIC_RELEASE);
    reinterpret_cast<volatile Unaligned<Whole>*>(address)->value = __builtin_bit_cast(Whole, x);
}

// Replaces the value at `address` with `change` of it, and returns the old one. A block runs on one thread of the
// host, so its shared memory needs no real atomic.
template <class T, bool within_block, class Change> VKCUDA_INLINE T update(char* address, Change change) {
    T *target = reinterpret_cast<T*>(address), old, changed;
    __atomic_load(target, &old, __ATOMIC_RELAXED);
    do {
        changed = change(old);
        if (within_block) return *target = changed, old;
    } while (!__atomic_compare_exchange(target, &old, &changed, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    return old;
}

// As much of a value as `poll` takes.
template <class T> VKCUDA_INLINE u64 digest(const T& x) {
    u64 bits = 0;
    __builtin_memcpy(&bits, &x, sizeof x < 8 ? sizeof x : 8);
    return bits;
}

VKCUDA_INLINE void check_local(const char* address, u32 size, u32 place, u64 start, u64 bytes) {
    if (u64(address) - start > bytes - size || size > bytes) fail_local(place);
}

// An mbarrier object. Its last bit, which an arrival hands back, is that of the phase.
struct MemoryBarrier {
    u64 pending : 32, expected : 31, phase : 1;
};

inline bool has_passed(const char* address, u32 phase) {
    return reinterpret_cast<const MemoryBarrier*>(address)->phase != phase % 2;
}

inline u64 arrive_at(char* address, u32 count, bool drops) {
    MemoryBarrier& barrier = *reinterpret_cast<MemoryBarrier*>(address);
    const u64 state = u64(barrier.phase) << 63;
    barrier.expected -= drops * count;
    if ((barrier.pending -= count) == 0) barrier = {barrier.expected, barrier.expected, !barrier.phase};
    return state;
}

}  // namespace __vkcuda
