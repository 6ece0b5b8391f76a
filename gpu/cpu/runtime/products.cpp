// Tensor cores. A sum of products is worked out in double precision and rounded once.
//
// The lane that comes last multiplies for the whole warp, in loops that the compiler can vectorise.
#include <string.h>

#include <type_traits>

#include "../include/floats.h"
#include "../include/marks.h"
#include "worker.h"

namespace __vkcuda {

// A matrix is made of tiles. A tile has 8 lines, each shared among 4 lanes, and gives each lane a run of elements: one
// register of a or b, or two elements of c or d. A fragment that has more registers than that repeats itself.
static u32 run_of(char matrix, u32 size) { return matrix > 'b' ? 2 : size < 4 ? 4 / size : 1; }

Cell cell_of(char matrix, MatrixShape shape, u32 size, u32 index) {
    const u32 run = run_of(matrix, size), line = lane() / 4, along = lane() % 4 * run + index % run;
    const u32 tile = index / run, down = matrix == 'b' ? shape.k / (4 * run) : shape.m / 8;
    if (matrix == 'b') return {tile % down * 4 * run + along, (tile / down * 8 + line) % shape.n};
    return {tile % down * 8 + line, (tile / down * 4 * run + along) % (matrix == 'a' ? shape.k : shape.n)};
}

static u32 size_of(Element type) {
    static constexpr u32 sizes[] = {2, 2, 4, 4, 8, 1, 1, 4, 1, 1};
    return sizes[u32(type)];
}

// One matrix of a product, as the lanes of a warp hold it. Those outside `group` have returned, and count for zeros.
struct Spread {
    const Share* const* lanes;
    u32 group;
    char matrix;
    Element type;
    u32 count;  // Of its elements.

    u32 run() const { return run_of(matrix, size_of(type)); }
    u32 tiles() const { return count / (32 * run()); }
    const Fragment& of(u32 lane) const { return lanes[lane]->fragments[matrix - 'a']; }
    Mark& mark(u32 lane, u32 index) const { return of(lane).marks[size_of(type) < 8 ? index * size_of(type) / 4 : index]; }

    // Calls `move` for each run, with its place in its lane and that among tiles which lie whole, one after another.
    template <class Move> void each_run(char* whole, Move move) const {
        const auto of_size = [&](auto bytes) {
            const u32 end = tiles();
            for (u32 lane : Lanes{group}) {
                char* own = static_cast<char*>(of(lane).elements);
                for (u32 tile = 0; tile < end; ++tile)
                    move(own + tile * bytes, whole + (tile * 32 + lane) * bytes, bytes);
            }
        };
        switch (run() * size_of(type)) {
            case 4: return of_size(std::integral_constant<u32, 4>{});
            case 8: return of_size(std::integral_constant<u32, 8>{});
            default: return of_size(std::integral_constant<u32, 16>{});
        }
    }
};

template <class From, class To, class Convert> static void convert_all(const void* from, void* to, u32 count, Convert convert) {
    const From* __restrict given = static_cast<const From*>(from);
    To* __restrict result = static_cast<To*>(to);
    // The count is a multiple of 32 already. Saying so spares the loop a tail.
    for (size_t i = 0; i < count / 32 * 32; ++i) result[i] = convert(given[i]);
}

// Gives the elements tile by tile, and within a tile line by line.
static void gather_values(const Spread& spread, char* raw, double* values) {
    if (~spread.group) memset(raw, 0, spread.count * size_of(spread.type));
    spread.each_run(raw, [](char* own, char* whole, auto bytes) { memcpy(whole, own, bytes); });
    const auto from = [&](auto bits, auto convert) { convert_all<decltype(bits), double>(raw, values, spread.count, convert); };
    const auto same = [](auto x) { return x; };
    switch (spread.type) {
        case Element::f16: return from(u16(), [](u16 x) { return widen<10>(x); });
        case Element::bf16: return from(u16(), [](u16 x) { return widen<7>(x); });
        case Element::tf32: return from(u32(), [](u32 x) { return __builtin_bit_cast(float, x & ~0x1fffu); });
        case Element::f32: return from(float(), same);
        case Element::f64: return from(double(), same);
        case Element::s8: return from(i8(), same);
        case Element::u8: return from(u8(), same);
        case Element::s32: return from(i32(), same);
        case Element::e4m3: return from(u8(), [](u8 x) { return widen_byte(x, 3); });
        case Element::e5m2: return from(u8(), [](u8 x) { return widen_byte(x, 2); });
    }
}

static void scatter_values(const Spread& spread, char* raw, const double* values, bool saturates) {
    const auto to = [&](auto convert) { convert_all<double, decltype(convert(0.))>(values, raw, spread.count, convert); };
    switch (spread.type) {
        case Element::f16: to([](double x) { return narrow(x, 10, Rounding::rn); }); break;
        case Element::f32: to([](double x) { return float(x); }); break;
        case Element::f64: to([](double x) { return x; }); break;
        default: to([=](double x) { return i32(saturates ? saturated<i32>(i64(x)) : i64(x)); });
    }
    spread.each_run(raw, [](char* own, char* whole, auto bytes) { memcpy(own, whole, bytes); });
}

// Adds the product of a tile of a and one of b to a tile of the sums. The lines of b are its columns.
template <u32 depth, bool fuses> static void add_product(double* __restrict sums, const double* left, const double* right) {
    using Line = double __attribute__((vector_size(32), aligned(8)));
    for (u32 half = 0; half < 2; ++half) {
        Line total[8];
#pragma GCC unroll 8
        for (u32 row = 0; row < 8; ++row) total[row] = *reinterpret_cast<Line*>(sums + row * 8 + half * 4);
        for (u32 k = 0; k < depth; ++k) {
            const double* top = right + half * 4 * depth + k;
            const Line factors = {top[0], top[depth], top[2 * depth], top[3 * depth]};
#pragma GCC unroll 8
            for (u32 row = 0; row < 8; ++row) {
                // The product of two narrower numbers is exact in a double.
                if (!fuses) total[row] += left[row * depth + k] * factors;
                for (u32 i = 0; fuses && i < 4; ++i) total[row][i] = fused(left[row * depth + k], factors[i], total[row][i]);
            }
        }
#pragma GCC unroll 8
        for (u32 row = 0; row < 8; ++row) *reinterpret_cast<Line*>(sums + row * 8 + half * 4) = total[row];
    }
}

// An undefined row or column of a factor, as at the edge of a matrix, spoils only its own part of the product.
static void mark_product(MatrixShape shape, const Spread& a, const Spread& b, const Spread& c, const Spread& d) {
    const u32 down = shape.m / 8, steps = shape.k / (4 * b.run());
    Mark rows[32] = {}, columns[32] = {};
    const auto spoil = [](Mark& line, Mark mark) { line = any_of(line, mark); };
    for (u32 lane : Lanes{d.group}) {
        for (u32 tile = 0; tile < a.tiles(); ++tile) spoil(rows[tile % down * 8 + lane / 4], a.of(lane).marks[tile]);
        for (u32 tile = 0; tile < b.tiles(); ++tile) spoil(columns[tile / steps * 8 + lane / 4], b.of(lane).marks[tile]);
    }
    for (u32 lane : Lanes{d.group}) {
        for (u32 i = 0; i < d.count / 32; ++i) {
            const Mark row = rows[i / 2 % down * 8 + lane / 4], column = columns[i / 2 / down * 8 + lane % 4 * 2 + i % 2];
            const Mark mark = any_of(c.mark(lane, i), any_of(row, column));
            d.mark(lane, i) = d.type == Element::f16 && i % 2 ? all_of(d.mark(lane, i), mark) : mark;
        }
    }
}

void multiply_for_warp(Block& block, const Thread& member, u32 group) {
    const Product& product = reinterpret_cast<const Share*>(member.value)->product;
    const Share* lanes[32];
    for (u32 lane : Lanes{group}) {
        lanes[lane] = reinterpret_cast<const Share*>(block.neighbour(member, lane).value);
        if (&lanes[lane]->product != &product) fail(kernel_error, "the lanes of a warp are at different mma instructions");
    }
    const auto [m, n, k] = product.shape;
    const Spread a{lanes, group, 'a', product.a, m * k}, b{lanes, group, 'b', product.b, k * n};
    const Spread c{lanes, group, 'c', product.c, m * n}, d{lanes, group, 'd', product.d, m * n};
    auto& [raw, left, right, sums] = block.products;
    gather_values(a, raw, left);
    gather_values(b, raw, right);
    gather_values(c, raw, sums);
    const u32 depth = 4 * a.run(), down = m / 8, steps = k / depth;
    const auto add = product.d == Element::f64 ? add_product<4, true>
                     : depth == 4              ? add_product<4, false>
                     : depth == 8              ? add_product<8, false>
                                               : add_product<16, false>;
    for (u32 across = 0; across < n / 8; ++across)
        for (u32 step = 0; step < steps; ++step)
            for (u32 tile = 0; tile < down; ++tile)
                add(sums + (across * down + tile) * 64, left + (step * down + tile) * 8 * depth,
                    right + (across * steps + step) * 8 * depth);
    scatter_values(d, raw, sums, product.saturates);
    if (d.of(member.id % 32).marks) mark_product(product.shape, a, b, c, d);
}

}  // namespace __vkcuda
