// The built-in vector types, with the GPU's sizes and alignments.
#pragma once

#define VKCUDA_VECTOR4(name, T, alignment) \
    struct alignas(alignment) name {       \
        T x, y, z, w;                      \
    };                                     \
    inline name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }

#define VKCUDA_VECTOR3(name, T) \
    struct name {               \
        T x, y, z;              \
    };                          \
    inline name make_##name(T x, T y, T z) { return {x, y, z}; }

#define VKCUDA_VECTORS_BUT_3(name, T)                          \
    struct name##1 {                                           \
        T x;                                                   \
    };                                                         \
    struct alignas(2 * sizeof(T)) name##2 {                    \
        T x, y;                                                \
    };                                                         \
    inline name##1 make_##name##1(T x) { return {x}; }         \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
    VKCUDA_VECTOR4(name##4, T, sizeof(T) < 4 ? 4 * sizeof(T) : 16)

#define VKCUDA_VECTORS(name, T) VKCUDA_VECTORS_BUT_3(name, T) VKCUDA_VECTOR3(name##3, T)
#define VKCUDA_WIDE_VECTORS(name, T) \
    VKCUDA_VECTORS(name, T) VKCUDA_VECTOR4(name##4_16a, T, 16) VKCUDA_VECTOR4(name##4_32a, T, 32)

VKCUDA_VECTORS(char, signed char)
VKCUDA_VECTORS(uchar, unsigned char)
VKCUDA_VECTORS(short, short)
VKCUDA_VECTORS(ushort, unsigned short)
VKCUDA_VECTORS(int, int)
VKCUDA_VECTORS(float, float)
VKCUDA_WIDE_VECTORS(long, long)
VKCUDA_WIDE_VECTORS(ulong, unsigned long)
VKCUDA_WIDE_VECTORS(longlong, long long)
VKCUDA_WIDE_VECTORS(ulonglong, unsigned long long)
VKCUDA_WIDE_VECTORS(double, double)

// uint3 is the runtime's too, so abi.h has it.
VKCUDA_VECTORS_BUT_3(uint, unsigned)
inline uint3 make_uint3(unsigned x, unsigned y, unsigned z) { return {x, y, z}; }
