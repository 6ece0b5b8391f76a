// Fibres: stacks that take turns on one thread of the host.
#pragma once

#include <stddef.h>
#include <sys/mman.h>

#if !defined(__x86_64__) || defined(VKCUDA_PORTABLE_FIBRES)
#define VKCUDA_UCONTEXT
#include <ucontext.h>
#endif

namespace __vkcuda {

#ifdef VKCUDA_UCONTEXT

// Works on any processor, but makes a system call at each switch.
class Context {
public:
    void prepare(char* stack, size_t size, void (*entry)()) {
        getcontext(&state);
        state.uc_stack.ss_sp = stack;
        state.uc_stack.ss_size = size;
        state.uc_link = nullptr;
        makecontext(&state, entry, 0);
    }

    void switch_to(Context& next) { swapcontext(&state, &next.state); }
    void prefetch() const {}

private:
    ucontext_t state;
};

#else

extern "C" __attribute__((visibility("hidden"))) void vkcuda_switch(void** save, void* resume);

// Saves the six registers that a System V callee must preserve, and takes them from the other stack. It leaves by a
// jump because the processor would expect a return to go back to this fibre's caller.
asm(R"(
    .pushsection .text
    .p2align 4
    .type vkcuda_switch, @function
vkcuda_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
    .size vkcuda_switch, . - vkcuda_switch
    .popsection
)");

class Context {
public:
    // `entry` must never return.
    void prepare(char* stack, size_t size, void (*entry)()) {
        void** top = reinterpret_cast<void**>(stack + size);
        top[-1] = nullptr;
        top[-2] = reinterpret_cast<void*>(entry);
        pointer = top - 8;
    }

    void switch_to(Context& next) { vkcuda_switch(&pointer, next.pointer); }

    void prefetch() const {
        __builtin_prefetch(pointer);
        __builtin_prefetch(static_cast<char*>(pointer) + 64);
    }

private:
    void* pointer;
};

#endif

}  // namespace __vkcuda
