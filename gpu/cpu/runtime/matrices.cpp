// Tensor cores. A sum of products is worked out in double precision and rounded once.
#include "../include/floats.h"
#include "worker.h"

namespace __vkcuda {

// A matrix is made of tiles. A tile has 8 lines, each shared among 4 lanes, and gives each lane one register of a or b,
// or two elements of c or d. A fragment that has more registers than that repeats itself.
Cell cell_of(char matrix, MatrixShape shape, u32 size, u32 index) {
    const u32 run = matrix > 'b' ? 2 : size < 4 ? 4 / size : 1, line = lane() / 4, along = lane() % 4 * run + index % run;
    const u32 tile = index / run, down = matrix == 'b' ? shape.k / (4 * run) : shape.m / 8;
    if (matrix == 'b') return {tile % down * 4 * run + along, (tile / down * 8 + line) % shape.n};
    return {tile % down * 8 + line, (tile / down * 4 * run + along) % (matrix == 'a' ? shape.k : shape.n)};
}

static u32 size_of(Fragment fragment) {
    static constexpr u32 sizes[] = {2, 2, 4, 4, 8, 1, 1, 4};
    return sizes[u32(fragment.type)];
}

template <class T> static T& item(Fragment fragment, u32 index) { return static_cast<T*>(fragment.elements)[index]; }

static double value_of(Fragment fragment, u32 i) {
    switch (fragment.type) {
        case Element::f16: return widen<10>(item<u16>(fragment, i));
        case Element::bf16: return widen<7>(item<u16>(fragment, i));
        case Element::tf32: return __builtin_bit_cast(float, item<u32>(fragment, i) & ~0x1fffu);
        case Element::f32: return item<float>(fragment, i);
        case Element::f64: return item<double>(fragment, i);
        case Element::s8: return item<i8>(fragment, i);
        case Element::u8: return item<u8>(fragment, i);
        default: return item<i32>(fragment, i);
    }
}

void multiply(MatrixShape shape, Fragment d, Fragment a, Fragment b, Fragment c, bool saturates) {
    auto& [left, right] = block->matrices[thread_rank() / 32];
    for (u32 i = 0; i < shape.m * shape.k / 32; ++i) {
        const Cell cell = cell_of('a', shape, size_of(a), i);
        left[cell.row * shape.k + cell.column] = value_of(a, i);
    }
    for (u32 i = 0; i < shape.k * shape.n / 32; ++i) {
        const Cell cell = cell_of('b', shape, size_of(b), i);
        right[cell.column * shape.k + cell.row] = value_of(b, i);
    }
    exchange(WarpOp::sync, ~0u, 0);
    for (u32 i = 0; i < shape.m * shape.n / 32; ++i) {
        const Cell cell = cell_of('d', shape, size_of(d), i);
        double sum = value_of(c, i);
        for (u32 k = 0; k < shape.k; ++k) sum = fused(left[cell.row * shape.k + k], right[cell.column * shape.k + k], sum);
        switch (d.type) {
            case Element::f16: item<u16>(d, i) = narrow(sum, 10, Rounding::rn); break;
            case Element::f32: item<float>(d, i) = sum; break;
            case Element::f64: item<double>(d, i) = sum; break;
            default: item<i32>(d, i) = saturates ? saturated<i32>(i64(sum)) : i64(sum);
        }
    }
    exchange(WarpOp::sync, ~0u, 0);
}

}  // namespace __vkcuda
