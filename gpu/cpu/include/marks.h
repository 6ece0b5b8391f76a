// For the sanitizer: the marks that follow undefined values through loads and stores. translate/_marks.py has the rules.
#pragma once

#include "integers.h"

namespace __vkcuda {

VKCUDA_INLINE Mark any_of(Mark a, Mark b) { return a > b ? a : b; }
VKCUDA_INLINE Mark all_of(Mark a, Mark b) { return a < b ? a : b; }

VKCUDA_INLINE void require_defined(Mark mark, Use use, u32 place) {
    if (__builtin_expect(mark, 0)) defer_undefined(mark, use, place);
}

VKCUDA_INLINE Mark mark_at(const Marks& marks, const char* address, u32 size, u32 place) {
    return marks.cover(address) && __builtin_expect(*marks.of(address), 0) ? mark_of_read(address, size, place) : 0;
}

VKCUDA_INLINE void set_marks(const Marks& marks, const char* address, u32 size, Mark mark) {
    if (marks.cover(address)) __builtin_memset(marks.of(address), mark, size);
}

// Global memory has no marks, so an undefined value must not be stored there.
VKCUDA_INLINE void require_storable(const Marks& marks, const char* address, Mark mark, u32 place) {
    if (__builtin_expect(mark, 0) && !marks.cover(address)) defer_undefined(mark, Use::store, place);
}

// A shuffle carries its value's mark in the byte above the value.
VKCUDA_INLINE Mark mark_of_shuffle(u64 result, u32 source, u32 place) {
    return __builtin_expect(result == absent_lane, 0) ? mark_of_absent_lane(source, place) : result >> 32;
}

}  // namespace __vkcuda
