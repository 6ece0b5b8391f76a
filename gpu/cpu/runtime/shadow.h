// For the sanitizer: who last touched each part of a buffer or variable.
#pragma once

#include <map>

#include "ordering.h"

namespace __vkcuda {

// Arrays of stamps, kept from launch to launch. The clock goes on with them, so old stamps need no clearing.
class Planes {
public:
    ~Planes();
    Stamp* take(u64 count);
    void take_all_back();

private:
    std::multimap<u64, Stamp*> idle, taken;
};

// Two of the threads that have accessed a cell, chosen so that whoever races with any of them races with one of these.
struct Pair {
    Stamp *first = nullptr, *second = nullptr;
};

// A cell is as large as the smallest access so far. Each array appears when it is first needed.
struct Shadow {
    const Memory* memory;
    u64 start;
    const Stamp* horizon;  // Accesses before this cannot race.
    u32 shift = 4;
    Stamp* writers = nullptr;
    Pair readers, atomics;
    Cells for_kernel;

    u64 cell_at(u64 address) const { return (address >> shift) - (start >> shift); }
    u64 cells() const { return cell_at(start + memory->size) + 1; }
    void refine(u32 finer, Planes& planes);

    // After any change to the arrays.
    void publish() {
        const auto by_address = [&](Stamp* plane) { return plane ? plane - (start >> shift) : nullptr; };
        for_kernel = {by_address(writers), by_address(readers.first), atomics.first ? 0 : 1u << shift};
    }
};

}  // namespace __vkcuda
