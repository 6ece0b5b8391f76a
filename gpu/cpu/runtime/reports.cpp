// What a kernel says to the outside: printf, assertions, traps, and the compiler's checks for undefined behaviour.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "worker.h"

namespace __vkcuda {

void trap() { fail(kernel_error, "it called __trap"); }

void fail_assertion(const char* condition, const char* file, int line) {
    fail(kernel_error, "%s:%d: assertion `%s` failed", file, line, condition);
}

// One write a call keeps lines whole, and a bad %s cannot fault while the lock of stdout is held.
int print(const char* format, __builtin_va_list arguments) {
    char* text;
    const int size = vasprintf(&text, format, arguments);
    if (size < 0) return -1;
    for (int written = 0; written < size;) {
        const ssize_t more = write(STDOUT_FILENO, text + written, size - written);
        if (more < 0 && errno != EINTR) break;
        if (more > 0) written += more;
    }
    free(text);
    return size;
}

i64 nanoseconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1'000'000'000ll + now.tv_nsec;
}

// C++ leaves these cases undefined, and a GPU and a CPU answer differently. The compiler inserts the calls.
struct Site {
    const char* file;
    u32 line;
};

#pragma GCC visibility push(default)
extern "C" {

void __ubsan_handle_float_cast_overflow_abort(void* data, void*) {
    const Site& site = *static_cast<Site*>(data);
    fail(unsupported,
         "%s:%u: a cast of a NaN or an out-of-range value to an integer, which a GPU saturates and the cpu route "
         "cannot: "
         "clamp the value first, or use __float2int_rz or its kin",
         site.file, site.line);
}

void __ubsan_handle_shift_out_of_bounds_abort(void* data, void*, void*) {
    const Site& site = *static_cast<Site*>(data);
    fail(unsupported,
         "%s:%u: a shift by a negative count or by the type's width or more, which a GPU clamps and the cpu route "
         "cannot: limit the count, or use __funnelshift_lc or its kin",
         site.file, site.line);
}

void __ubsan_handle_missing_return(void* data) {
    const Site& site = *static_cast<Site*>(data);
    fail(unsupported, "%s:%u: a function ended without returning its value", site.file, site.line);
}
}
#pragma GCC visibility pop

}  // namespace __vkcuda
