// The sanitizer: every load and store of a kernel is checked for its bounds, its alignment, races and missing writes.
#pragma once

#include "shadow.h"

namespace __vkcuda {

// A `View` at its address in one block. One that has no shadow holds nothing.
struct Bound : Window {
    Shadow* shadow = nullptr;
    const char* name = nullptr;
};

// A launch has one to itself, and hands it on to the next.
class Sanitizer {
public:
    History history;
    Planes planes;
    std::vector<Shadow> shadows;  // One for each `Memory`. Those of shared memory are only patterns for a block's.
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

// unwritten.cpp
void check_against_poison(const Bound& bound, const Event& event);
void defer_unwritten(const Bound& bound, const Event& event);

}  // namespace __vkcuda
