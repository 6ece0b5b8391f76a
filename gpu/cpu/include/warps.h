// The lane that each shuffle reads. `bounds` has a lane in its low byte, and in the next the bits that pick a segment.
#pragma once

#include "integers.h"

namespace __vkcuda {

// A lane whose source lies beyond its segment reads itself.
struct Lane {
    u32 index;
    bool in_range;
};

VKCUDA_INLINE u32 segment_bits(u32 bounds) { return bounds >> 8 & 31; }
VKCUDA_INLINE i32 last_lane(u32 bounds) { return (lane() & segment_bits(bounds)) | (bounds & 31 & ~segment_bits(bounds)); }
VKCUDA_INLINE Lane lane_if(bool in_range, u32 index) { return {in_range ? index : lane(), in_range}; }
VKCUDA_INLINE Lane lane_up_to(i32 index, u32 bounds) { return lane_if(index <= last_lane(bounds), index); }

inline Lane lane_up(u32 by, u32 bounds) { return lane_if(i32(lane() - by % 32) >= last_lane(bounds), lane() - by % 32); }
inline Lane lane_down(u32 by, u32 bounds) { return lane_up_to(lane() + by % 32, bounds); }
inline Lane lane_bfly(u32 bits, u32 bounds) { return lane_up_to(lane() ^ bits % 32, bounds); }
inline Lane lane_idx(u32 index, u32 bounds) {
    return lane_up_to((lane() & segment_bits(bounds)) | (index % 32 & ~segment_bits(bounds)), bounds);
}

}  // namespace __vkcuda
