// What imports of memory and of semaphores have in common.
#pragma once
#include "driver.h"

template <class T, size_t count> void expect_zeroed(const T (&reserved)[count]) {
    for (T word : reserved)
        if (word) REJECT(CUDA_ERROR_INVALID_VALUE, "reserved fields are not zero");
}

// Checks and describes the handle of an import: a descriptor, or exactly one of a Win32 handle and a name.
template <class Handle> std::string describe_handle(const Handle &handle, bool descriptor, bool kmt) {
    if (descriptor) return R"("fd":)" + std::to_string(handle.fd);
    if (!handle.win32.handle == !handle.win32.name || (kmt && handle.win32.name))
        REJECT(CUDA_ERROR_INVALID_VALUE, "a Win32 import takes a handle or, unless it is KMT, a name");
    return R"("handle":)" + std::to_string((uintptr_t)handle.win32.handle) + R"(,"named":)" +
           (handle.win32.name ? "true" : "false");
}
