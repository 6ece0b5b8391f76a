// Signal handlers that are in place only while kernels run.
#pragma once

#include <signal.h>

namespace __vkcuda {

// Turns a fault in a kernel into its launch's error. Any other goes to the handler that was there before.
struct FaultTrap {
    FaultTrap();
    ~FaultTrap();
};

// Lets this thread handle a fault when a fibre's stack is unusable.
class SignalStack {
public:
    SignalStack();
    ~SignalStack();

private:
    stack_t previous;
    bool installed;
    alignas(16) char memory[64 << 10];
};

// Notes a Ctrl-C and passes it on. For Python's main thread only.
class InterruptWatch {
public:
    explicit InterruptWatch(bool wanted);
    ~InterruptWatch();
    static bool fired();

private:
    bool wanted;
};

}  // namespace __vkcuda
