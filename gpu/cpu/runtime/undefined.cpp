// For the sanitizer: why a value is undefined, and the report once it matters.
#include <stdio.h>

#include "sanitizer.h"

namespace __vkcuda {

// Stands for every cause that comes after the other marks have been given out.
constexpr Mark last_mark = never_written - 1;

static Mark mark_for(Cause cause) {
    Sanitizer& sanitizer = block->watch->sanitizer;
    const size_t key = cause.place * 8 + cause.kind;
    if (key >= sanitizer.marks.size()) sanitizer.marks.resize(key + 1);
    Mark& mark = sanitizer.marks[key];
    cause.thread = thread_rank();
    if (!mark) {
        if (sanitizer.causes.size() + 1 == last_mark) return last_mark;
        sanitizer.causes.push_back(cause);
        mark = sanitizer.causes.size();
    }
    if (Cause& known = sanitizer.causes[mark - 1]; known.thread != cause.thread) known = cause;
    return mark;
}

static const Cause* cause_of(Mark mark) { return mark < last_mark ? &block->watch->sanitizer.causes[mark - 1] : nullptr; }

Marks block_marks() { return block->marks; }
Mark mark_of_unwritten_local(u32 place) { return mark_for({Cause::local, place}); }
Mark mark_of_absent_lane(u32 lane, u32 place) { return mark_for({Cause::absent_lane, place, lane}); }
Mark mark_of_copy(u32 place) { return mark_for({Cause::copy, place}); }

Mark mark_of_read(const char* address, u32 size, u32 place) {
    const Marks& marks = block->marks;
    const Mark* found = marks.of(address);
    // A part is enough: a struct is read together with its padding.
    for (u32 i = 0; i < size; ++i)
        if (!found[i]) return 0;
    const u32 offset = u64(address) - marks.start;
    if (*found == never_written)
        return marks.is_local(address) ? mark_of_unwritten_local(place) : mark_for({Cause::shared, place, 0, offset, size});
    const Cause* cause = cause_of(*found);
    return cause && cause->kind == Cause::copy ? mark_for({Cause::unfinished_copy, place, cause->place, offset, size}) : *found;
}

static void describe_read(char* text, size_t room, const Cause& cause) {
    const u64 address = block->marks.start + cause.offset;
    snprintf(text, room, "%u bytes of shared memory", cause.size);
    for (const Bound& bound : block->watch->bounds)
        if (bound.holds(address, 1)) snprintf(text, room, "%u bytes at offset %llu of %s", cause.size, address - bound.start, bound.name);
}

// If another thread writes there before the next barrier, the fault is a race, and is better reported as one.
void defer_undefined(Mark mark, Use use, u32 place) {
    static const char* const verbs[] = {"stores", "makes an atomic change with", "makes an address of", "branches on"};
    const char *line = line_at(place), *verb = verbs[u32(use)];
    const Cause* cause = cause_of(mark);
    if (block->launch->has_deferred) return;
    if (!cause) return defer_failure("%s: an uninitialised read: it %s a value that is undefined", line, verb);
    const char* source = line_at(cause->place);
    char what[1024];
    describe_read(what, sizeof what, *cause);
    switch (cause->kind) {
        case Cause::local:
            return defer_failure("%s: an uninitialised read: it %s a value from %s, which read a local variable that was never written",
                                 line, verb, source);
        case Cause::shared:
            return defer_failure("%s: an uninitialised read: it %s a value from %s, which read %s that were never written", line,
                                 verb, source, what);
        case Cause::absent_lane:
            // The upper lanes of a reduction compare such values, and nobody uses their results.
            if (use == Use::branch) return;
            return defer_failure("%s: an undefined shuffle: it %s a value from %s, which read lane %u. That lane had returned, "
                                 "or was not in the mask", line, verb, source, cause->detail);
        default:
            return defer_failure("%s: an unfinished copy: it %s a value from %s, which read %s before any wait for the "
                                 "asynchronous copy at %s", line, verb, source, what, line_at(cause->detail));
    }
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
        defer_failure("%s: an uninitialised read: it %s %u bytes at offset %llu of %s, which were never written",
                      line_at(event.site.place), event.verb, event.site.size, event.address - bound.start, bound.name);
}

}  // namespace __vkcuda
