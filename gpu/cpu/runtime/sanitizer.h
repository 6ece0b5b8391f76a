// The sanitizer: every load and store of a kernel is checked for its bounds, its alignment, races and missing writes.
#pragma once

#include "../include/marks.h"
#include "shadow.h"

namespace __vkcuda {

// A `View` at its address in one block. One that has no shadow holds nothing.
struct Bound : Window {
    Shadow* shadow = nullptr;
    const char* name = nullptr;
};

// Why a value is undefined. The accesses of one kind on one line share a mark, and the latest thread's is described.
struct Cause {
    enum Kind : u32 { local, shared, absent_lane, copy, unfinished_copy } kind;
    u32 place;
    u32 detail = 0;  // The lane, or the place of the copy.
    u32 offset = 0, size = 0, thread = 0;  // The offset is into the block's shared memory.
};

// A launch has one to itself, and hands it on to the next.
class Sanitizer {
public:
    History history;
    Planes planes;
    std::vector<Shadow> shadows;  // One for each `Memory`. Those of shared memory are only patterns for a block's.
    std::vector<Cause> causes;  // That of mark 1 comes first.
    std::vector<Mark> marks;    // By a cause's place and kind, or zero if it has none yet.
    std::vector<std::unique_ptr<Watch>> watches;
};

// The sanitizer's part of a `Block`.
class Watch : public Ordering {
public:
    Watch(Sanitizer& sanitizer, Block& b);

    Sanitizer& sanitizer;
    Block& block;
    std::vector<Shadow> shared;
    std::vector<Bound> bounds;  // By `Site::origin`. The first is where an address of no known origin was last found.
    bool has_begun = false;

    Bound bound(u64 start, u64 size, Shadow& shadow, const char* name) const;
};

// One access, as it is checked and reported.
struct Event {
    u64 address;
    Site site;
    const char* verb;
};

// bounds.cpp: what holds an access that is not where it was first looked for. Null if there is nothing more to check.
const Bound* find_bound(Watch& watch, const Event& event);
[[noreturn]] void fail_misaligned(const Bound& bound, const Event& event);

// undefined.cpp
Mark mark_of_copy(u32 place);
void check_against_poison(const Bound& bound, const Event& event);

}  // namespace __vkcuda
