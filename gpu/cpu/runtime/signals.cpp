#include "signals.h"

#include "worker.h"

namespace __vkcuda {

using Handler = void (*)(int, siginfo_t*, void*);

static constexpr int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
static struct sigaction earlier[NSIG];
static pthread_mutex_t traps_lock = PTHREAD_MUTEX_INITIALIZER;
static u32 traps;
static bool interrupt_seen;

static bool is_handler(const struct sigaction& action, Handler handler) {
    return action.sa_flags & SA_SIGINFO && action.sa_sigaction == handler;
}

static void install(int number, Handler handler) {
    struct sigaction ours = {}, found;
    ours.sa_sigaction = handler;
    // The handler may leave by a jump, which would not unblock the signal.
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    sigaction(number, nullptr, &found);
    if (!is_handler(found, handler)) earlier[number] = found;
    sigaction(number, &ours, nullptr);
}

// A handler that someone installed in the meantime stays.
static void restore(int number, Handler handler) {
    struct sigaction found;
    sigaction(number, nullptr, &found);
    if (is_handler(found, handler)) sigaction(number, &earlier[number], nullptr);
}

static void pass_on(int number, siginfo_t* info, void* context) {
    const struct sigaction& action = earlier[number];
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
        sigaction(number, &action, nullptr);
        raise(number);
    } else if (action.sa_flags & SA_SIGINFO) {
        action.sa_sigaction(number, info, context);
    } else {
        action.sa_handler(number);
    }
}

static void on_fault(int number, siginfo_t* info, void* context) {
    const bool was_sent = info->si_code <= 0;
    if (!worker || was_sent) return pass_on(number, info, context);
    const void* address = info->si_addr;
    const u64 shown = reinterpret_cast<u64>(address);
    if (number == SIGFPE) fail(kernel_error, "an integer division by zero or overflow (SIGFPE at 0x%llx)", shown);
    if (number == SIGILL || number == SIGTRAP) fail(kernel_error, "an illegal instruction at 0x%llx", shown);
    if (info->si_code == SI_KERNEL) fail(kernel_error, "an access to a misaligned or impossible address (SIGSEGV)");
    fail(kernel_error, "an illegal access to address 0x%llx (%s)", shown, number == SIGBUS ? "SIGBUS" : "SIGSEGV");
}

static void on_interrupt(int number, siginfo_t* info, void* context) {
    __atomic_store_n(&interrupt_seen, true, __ATOMIC_RELAXED);
    pass_on(number, info, context);
}

static void lock_traps() { pthread_mutex_lock(&traps_lock); }
static void unlock_traps() { pthread_mutex_unlock(&traps_lock); }

static void restore_all() {
    for (int number : faults) restore(number, on_fault);
}

// The launches of other threads do not exist in a forked child.
static void forget_traps() {
    if (traps) restore_all();
    traps = 0;
    unlock_traps();
}

__attribute__((constructor)) static void survive_forks() { pthread_atfork(lock_traps, unlock_traps, forget_traps); }

FaultTrap::FaultTrap() {
    lock_traps();
    if (traps++ == 0)
        for (int number : faults) install(number, on_fault);
    unlock_traps();
}

FaultTrap::~FaultTrap() {
    lock_traps();
    if (--traps == 0) restore_all();
    unlock_traps();
}

SignalStack::SignalStack() {
    stack_t ours = {};
    ours.ss_sp = memory;
    ours.ss_size = sizeof memory;
    installed = sigaltstack(&ours, &previous) == 0;
}

SignalStack::~SignalStack() {
    if (installed) sigaltstack(&previous, nullptr);
}

InterruptWatch::InterruptWatch(bool wanted) : wanted(wanted) {
    if (!wanted) return;
    __atomic_store_n(&interrupt_seen, false, __ATOMIC_RELAXED);
    install(SIGINT, on_interrupt);
}

InterruptWatch::~InterruptWatch() {
    if (wanted) restore(SIGINT, on_interrupt);
}

bool InterruptWatch::fired() { return __atomic_load_n(&interrupt_seen, __ATOMIC_RELAXED); }

}  // namespace __vkcuda
