// The sanitizer's first look at a load or store.
//
// Most are in bounds and to one cell, which no other thread has written since it could matter. That case is dealt with
// in the kernel itself, and every doubt goes to runtime/races.cpp.
#pragma once

#include "integers.h"

namespace __vkcuda {

VKCUDA_INLINE bool is_within(const Window& window, u64 address, u32 size) {
    return window.holds(address, size) && !(address & (size - 1));
}

// Whether an access is over, or was this thread's alone.
VKCUDA_INLINE bool is_harmless(const Window& window, Stamp stamp, u32 thread) {
    constexpr Stamp who = (1ull << time_shift) - (1ull << thread_shift) | has_company;
    return stamp < *window.horizon || (stamp >= *window.turn_start && (stamp & who) == u64(thread) << thread_shift);
}

VKCUDA_INLINE Stamp stamp_for(const Window& window, u32 thread, Site site) {
    return *window.now | u64(thread) << thread_shift | u64(site.place) << place_shift;
}

VKCUDA_INLINE void check_read(const Window* view, u32 thread, const char* pointer, Site site) {
    const Window& window = *view;
    const u64 address = u64(pointer);
    if (is_within(window, address, site.size) && (!window.written || window.written[address - window.start])) {
        if (window.is_only_read) return;
        if (const Cells& cells = *window.cells; cells.bytes == site.size && cells.readers) {
            const Stamp writer = cells.writers ? cells.writers[address / site.size] : 0;
            if (is_harmless(window, writer, thread)) {
                Stamp& reader = cells.readers[address / site.size];
                if (reader < *window.horizon) return void(reader = stamp_for(window, thread, site));
                return add_reader(pointer, site.origin, stamp_for(window, thread, site));
            }
        }
    }
    check_any_read(pointer, site);
}

VKCUDA_INLINE void check_write(const Window* view, u32 thread, const char* pointer, Site site, const void* value) {
    const Window& window = *view;
    const u64 address = u64(pointer);
    if (is_within(window, address, site.size)) {
        if (const Cells& cells = *window.cells; cells.bytes == site.size && cells.writers) {
            Stamp& writer = cells.writers[address / site.size];
            if (is_harmless(window, writer, thread) && (!cells.readers || is_harmless(window, cells.readers[address / site.size], thread))) {
                if (window.written) __builtin_memset(window.written + (address - window.start), true, site.size);
                return void(writer = stamp_for(window, thread, site));
            }
        }
    }
    check_any_write(pointer, site, value);
}

}  // namespace __vkcuda
