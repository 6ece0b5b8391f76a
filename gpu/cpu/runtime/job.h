// What Python asks of a launch. _abi.py declares all of this as well.
#pragma once

#include "../include/abi.h"

namespace __vkcuda {

enum Outcome : int { done, kernel_error, unsupported, out_of_memory, interrupted };

// A texture or a surface. Its levels follow one another, each with all its layers.
struct Image {
    u64 handle;
    char* texels;
    Shape shape;
    u32 width, height, depth, layers, levels;
    u32 channels, channel_bytes, kind;  // NumPy's letter: 'u', 'i' or 'f'
    u32 is_texture, normalized, srgb, linear;
    enum : u32 { wrap, clamp, mirror, border } address;
};

// For the sanitizer: a whole buffer or variable. A shared variable's start is its offset.
struct Memory {
    u64 start, size;
    const char* name;
    u32 is_shared;
    u32 is_only_read;  // The kernel cannot write it, so nothing races on it.

    // Of a buffer that was made empty: the pattern that fills it, how many bytes of that in a row are no coincidence,
    // and for each byte whether a kernel has written it.
    u32 poison_bytes, telling_run;
    const char* poison;
    bool* written;
};

// For the sanitizer: a part of a `Memory` that the kernel was given. `memory` is negative where it was given none.
struct View {
    u64 start, size;
    const char* name;
    i32 memory;
};

// A launch that a kernel asked for.
struct alignas(256) Child {
    Child* earlier;
    u64 kernel, stream;
    u32 geometry[7];
    alignas(256) char parameters[4096];
};

struct Job {
    void (*entry)(const char* parameters);
    const char* const* places;
    const char* parameters;
    const u64* variables;
    const Image* images;
    const Memory* memories;  // The shared variables come first.
    const View* views;
    u32 parameter_bytes, image_count, memory_count, view_count;
    u32 grid[3], block[3], shared_bytes;
    u32 static_end, dynamic_start, stack_bytes, is_recursive, lock_step, has_volatile, acquires;
    u32 cooperative, sanitize, cores, interruptible;
    double stall_seconds;

    Child* last_child;
    char message[4096];
};

}  // namespace __vkcuda
