// What NVRTC declares without any #include, for the host compiler. It comes before the user's macros, and includes no
// header of the system: those are slow to compile, and declare names that are free in device code.
#pragma once

#define __global__
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __forceinline__ inline
#define __inline_hint__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
#define __builtin_assume(condition) ((void)0)
#define __assume(condition) ((void)0)
#define NULL __null

// The host compiler would take these to mean that nothing else writes the memory, not even across a barrier.
#define __restrict__
#define __restrict

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;
using clock_t = long;

#include "abi.h"
#include "traits.h"

#include "atomics.h"
#include "conversions.h"
#include "entry.h"
#include "integers.h"
#include "maths.h"
#include "threads.h"
#include "vectors.h"

#include "narrow.h"

extern "C" {
void* malloc(size_t);
void free(void*);

__attribute__((visibility("hidden"))) inline int printf(const char* format, ...) {
    __builtin_va_list arguments;
    __builtin_va_start(arguments, format);
    const int result = __vkcuda::print(format, arguments);
    __builtin_va_end(arguments);
    return result;
}
}

inline void* memcpy(void* to, const void* from, size_t size) { return __builtin_memcpy(to, from, size); }
inline void* memset(void* to, int value, size_t size) { return __builtin_memset(to, value, size); }
inline void* operator new(size_t, void* place) noexcept { return place; }
inline void* operator new[](size_t, void* place) noexcept { return place; }
inline long long clock64() { return __vkcuda::nanoseconds(); }
inline clock_t clock() { return __vkcuda::nanoseconds(); }
[[noreturn]] inline void __trap() { __vkcuda::trap(); }

namespace std {

using ::ptrdiff_t;
using ::size_t;

template <class T> constexpr __vkcuda::Unreferenced<T>&& move(T&& value) noexcept {
    return static_cast<__vkcuda::Unreferenced<T>&&>(value);
}

template <class T> constexpr T&& forward(__vkcuda::Unreferenced<T>& value) noexcept { return static_cast<T&&>(value); }

// The compiler fills in these two members itself.
template <class T> class initializer_list {
    const T* first = nullptr;
    size_t count = 0;
    constexpr initializer_list(const T* first, size_t count) : first(first), count(count) {}

public:
    constexpr initializer_list() = default;
    constexpr size_t size() const { return count; }
    constexpr const T* begin() const { return first; }
    constexpr const T* end() const { return first + count; }
};

}  // namespace std
