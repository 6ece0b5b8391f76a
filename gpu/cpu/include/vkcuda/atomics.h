// Atomics, fences, and loads and stores with cache hints. Each that could be the body of a spin loop calls `poll`.
#pragma once

// In a module built for lock-step the sanitizer would turn atomics into calls to its own library.
#define VKCUDA_UNHOOKED __attribute__((no_sanitize("thread")))

namespace __vkcuda {

constexpr int seq_cst = 5;  // The compiler's own macros are not defined here.

template <class B> VKCUDA_UNHOOKED B load(const B* address) { return __atomic_load_n(address, seq_cst); }

template <class B> VKCUDA_UNHOOKED bool replace(B* address, B& expected, B desired) {
    return __atomic_compare_exchange_n(address, &expected, desired, false, seq_cst, seq_cst);
}

VKCUDA_UNHOOKED inline void fence() {
    __atomic_thread_fence(seq_cst);
    poll(nullptr, 0);
}

// Replaces the value at `address` with `change` of it, and returns the old one.
template <class T, class Change> T update(T* address, Change change) {
    auto* bits = reinterpret_cast<Bits<T>*>(address);
    Bits<T> old = load(bits);
    while (!replace(bits, old, to_bits<T>(change(from_bits<T>(old))))) {
    }
    poll(address, old);
    return from_bits<T>(old);
}

template <class T> T load_afresh(const T* address) {
    u64 value = 0;
    __builtin_memcpy(&value, address, sizeof(T) < sizeof value ? sizeof(T) : sizeof value);
    poll(address, value);
    return *address;
}

}  // namespace __vkcuda

// There is one scope here, so the _block and _system forms are the same function.
#define VKCUDA_ATOMIC_AS(name, T, result)                                     \
    inline T name(T* address, T value) {                                      \
        return __vkcuda::update(address, [=](T old) -> T { return result; }); \
    }
#define VKCUDA_ATOMIC(name, T, result) \
    VKCUDA_ATOMIC_AS(name, T, result)  \
    VKCUDA_ATOMIC_AS(name##_block, T, result) VKCUDA_ATOMIC_AS(name##_system, T, result)

#define VKCUDA_CAS_AS(name, T)                                                                 \
    inline T name(T* address, T compare, T value) {                                            \
        return __vkcuda::update(address, [=](T old) { return old == compare ? value : old; }); \
    }
#define VKCUDA_CAS(T) VKCUDA_CAS_AS(atomicCAS, T) VKCUDA_CAS_AS(atomicCAS_block, T) VKCUDA_CAS_AS(atomicCAS_system, T)

#define VKCUDA_COMMON_ATOMICS(T)                           \
    VKCUDA_ATOMIC(atomicMin, T, value < old ? value : old) \
    VKCUDA_ATOMIC(atomicMax, T, value > old ? value : old) \
    VKCUDA_ATOMIC(atomicAnd, T, old& value)                \
    VKCUDA_ATOMIC(atomicOr, T, old | value)                \
    VKCUDA_ATOMIC(atomicXor, T, old ^ value)

#define VKCUDA_INTEGER_ATOMICS(T)            \
    VKCUDA_COMMON_ATOMICS(T)                 \
    VKCUDA_ATOMIC(atomicAdd, T, old + value) \
    VKCUDA_ATOMIC(atomicExch, T, value)      \
    VKCUDA_CAS(T)

VKCUDA_INTEGER_ATOMICS(int)
VKCUDA_INTEGER_ATOMICS(unsigned)
VKCUDA_INTEGER_ATOMICS(unsigned long long)
VKCUDA_COMMON_ATOMICS(long long)
VKCUDA_CAS(unsigned short)
VKCUDA_ATOMIC(atomicSub, int, old - value)
VKCUDA_ATOMIC(atomicSub, unsigned, old - value)
VKCUDA_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
VKCUDA_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
VKCUDA_ATOMIC(atomicAdd, float, old + value)
VKCUDA_ATOMIC(atomicAdd, double, old + value)
VKCUDA_ATOMIC(atomicExch, float, value)

inline void __threadfence_block() { __vkcuda::poll(nullptr, 0); }
inline void __threadfence() { __vkcuda::fence(); }
inline void __threadfence_system() { __vkcuda::fence(); }

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldca(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> T __ldlu(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return __vkcuda::load_afresh(address); }
template <class T> T __ldcv(const T* address) { return __vkcuda::load_afresh(address); }
template <class T> void __stwb(T* address, __vkcuda::Unreferenced<T> value) { *address = value; }
template <class T> void __stcg(T* address, __vkcuda::Unreferenced<T> value) { *address = value; }
template <class T> void __stcs(T* address, __vkcuda::Unreferenced<T> value) { *address = value; }
template <class T> void __stwt(T* address, __vkcuda::Unreferenced<T> value) { *address = value; }
