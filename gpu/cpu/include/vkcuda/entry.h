// How the runtime calls a kernel.
#pragma once

namespace __vkcuda {

// Where a parameter lies in the block of bytes that a GPU would be given.
template <size_t offset, size_t size> struct Slot {
    template <class T> static const T& in(const char* parameters) {
        static_assert(sizeof(T) == size, "a parameter has one size on the host and another on a GPU");
        return *reinterpret_cast<const T*>(parameters + offset);
    }
};

template <auto kernel, class... Slots> struct Entry {
    static void run(const char* parameters) { unpack(kernel, parameters); }

    template <class... T> static void unpack(void (*)(T...), const char* parameters) {
        run_row<T...>(Slots::template in<T>(parameters)...);
    }

    // The kernel is a constant and the arguments are copies, so that all of this can become one tight loop.
    template <class... T> static void run_row(T... arguments) {
        for (u32 x = threadIdx.x;;) {
            kernel(arguments...);
            if (++x >= row_end) return;
            threadIdx.x = x;
        }
    }
};

// A `__device__` or `__constant__` variable. _module.py declares this as well.
struct Variable {
    const volatile void* address;
    size_t size;
    bool writable;

    template <class T>
    constexpr Variable(T* variable) : address(variable), size(sizeof(T)), writable(!__is_same(T, const T)) {}
};

}  // namespace __vkcuda
