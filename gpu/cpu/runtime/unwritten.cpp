// For the sanitizer: reads of memory that nobody wrote.
#include "sanitizer.h"

namespace __vkcuda {

// If another thread writes there before the next barrier, the fault is a race, and is better reported as one.
void defer_unwritten(const Bound& bound, const Event& event) {
    defer_failure("%s: an uninitialised read: it %s %u bytes at offset %llu of %s, which were never written",
                  line_at(event.site.place), event.verb, event.site.size, event.address - bound.start, bound.name);
}

// The host, copies and shaders write without the sanitizer's seeing it, but they do not write the poison.
void check_against_poison(const Bound& bound, const Event& event) {
    const Memory& memory = *bound.shadow->memory;
    const auto is_poison = [&](u64 offset) {
        return !memory.written[offset] && *reinterpret_cast<char*>(memory.start + offset) == memory.poison[offset % memory.poison_bytes];
    };
    u64 first = event.address - memory.start, end = first;
    // A part is enough: a struct is read together with its padding.
    for (; end < first + event.site.size; ++end)
        if (!is_poison(end)) return;
    while (end - first < memory.telling_run && end < memory.size && is_poison(end)) ++end;
    while (end - first < memory.telling_run && first > 0 && is_poison(first - 1)) --first;
    // A short run still tells if it has a kernel's writes or the buffer's ends on both sides, and is not a lone byte.
    const bool is_enclosed = (first == 0 || memory.written[first - 1]) && (end == memory.size || memory.written[end]);
    if (end - first >= memory.telling_run || (is_enclosed && (end - first >= 4 || end - first < memory.size)))
        defer_unwritten(bound, event);
}

}  // namespace __vkcuda
