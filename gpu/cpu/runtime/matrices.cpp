// Tensor cores. A sum of products is worked out in double precision and rounded once.
#include <string.h>

#include "../include/floats.h"
#include "../include/marks.h"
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
    static constexpr u32 sizes[] = {2, 2, 4, 4, 8, 1, 1, 4, 1, 1};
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
        case Element::e4m3: return widen_byte(item<u8>(fragment, i), 3);
        case Element::e5m2: return widen_byte(item<u8>(fragment, i), 2);
        default: return item<i32>(fragment, i);
    }
}

static Mark& mark_of(Fragment fragment, u32 index) { return fragment.marks[size_of(fragment) < 8 ? index * size_of(fragment) / 4 : index]; }
static Matrices& own_matrices() { return block->matrices[thread_rank() / 32]; }
static void meet() { exchange(WarpOp::sync, ~0u, 0); }

// Puts this lane's part of factor 'a' or 'b' where the others find it, in lines of `shape.k` elements.
static void share(char matrix, MatrixShape shape, Fragment factor, double* lines, Mark (*marks)[4]) {
    const u32 count = matrix == 'a' ? shape.m : shape.n;
    for (u32 line = lane() / 4; factor.marks && line < count; line += 8) marks[line][lane() % 4] = 0;
    for (u32 i = 0; i < count * shape.k / 32; ++i) {
        const Cell cell = cell_of(matrix, shape, size_of(factor), i);
        const u32 line = matrix == 'a' ? cell.row : cell.column;
        lines[line * shape.k + (matrix == 'a' ? cell.column : cell.row)] = value_of(factor, i);
        if (factor.marks) marks[line][lane() % 4] = any_of(marks[line][lane() % 4], mark_of(factor, i));
    }
}

void multiply(MatrixShape shape, Fragment d, Fragment a, Fragment b, Fragment c, bool saturates) {
    Matrices& own = own_matrices();
    share('a', shape, a, own.left, own.left_marks);
    share('b', shape, b, own.right, own.right_marks);
    meet();
    for (u32 i = 0; i < shape.m * shape.n / 32; ++i) {
        const Cell cell = cell_of('d', shape, size_of(d), i);
        const double *row = own.left + cell.row * shape.k, *column = own.right + cell.column * shape.k;
        double sum = value_of(c, i);
        // The product of two narrower numbers is exact in a double.
        for (u32 k = 0; k < shape.k; ++k) sum = d.type == Element::f64 ? fused(row[k], column[k], sum) : row[k] * column[k] + sum;
        switch (d.type) {
            case Element::f16: item<u16>(d, i) = narrow(sum, 10, Rounding::rn); break;
            case Element::f32: item<float>(d, i) = sum; break;
            case Element::f64: item<double>(d, i) = sum; break;
            default: item<i32>(d, i) = saturates ? saturated<i32>(i64(sum)) : i64(sum);
        }
        if (!d.marks) continue;
        // An undefined row or column of a factor, as at the edge of a matrix, spoils only its own part of the product.
        Mark mark = mark_of(c, i);
        for (u32 k = 0; k < 4; ++k) mark = any_of(mark, any_of(own.left_marks[cell.row][k], own.right_marks[cell.column][k]));
        mark_of(d, i) = d.type == Element::f16 && i % 2 ? all_of(mark_of(d, i), mark) : mark;
    }
    meet();
}

// Where this lane's 16-bit element of that index lies among the rows of 8 by 8 matrices.
static Cell cell_in_rows(u32 index, bool transposes) {
    const u32 line = lane() / 4, along = lane() % 4 * 2 + index % 2;
    return {index / 2 * 8 + (transposes ? along : line), transposes ? line : along};
}

static void take_from_rows(u32 count, bool transposes, u32* registers, Mark* marks) {
    const Matrices& own = own_matrices();
    for (u32 i = 0; i < count; ++i) {
        const Cell low = cell_in_rows(2 * i, transposes), high = cell_in_rows(2 * i + 1, transposes);
        registers[i] = own.rows[low.row][low.column] | u32(own.rows[high.row][high.column]) << 16;
        if (marks) marks[i] = all_of(own.row_marks[low.row][low.column], own.row_marks[high.row][high.column]);
    }
}

// The first meeting waits for the lanes that still read the rows of an earlier move.
static void put_in_rows(u32 count, bool transposes, const u32* registers, const Mark* marks) {
    Matrices& own = own_matrices();
    meet();
    for (u32 i = 0; i < 2 * count; ++i) {
        const Cell cell = cell_in_rows(i, transposes);
        own.rows[cell.row][cell.column] = registers[i / 2] >> i % 2 * 16;
        if (marks) own.row_marks[cell.row][cell.column] = marks[i / 2];
    }
    meet();
}

void load_matrices(const char* row, Site site, u32 count, bool transposes, u32* registers, Mark* marks) {
    Matrices& own = own_matrices();
    meet();
    if (row && marks) check_any_read(row, site);
    if (row) memcpy(own.rows[lane()], row, 16);
    for (u32 i = 0; row && marks && i < 8; ++i) own.row_marks[lane()][i] = mark_at(block->marks, row + 2 * i, 2, site.place);
    meet();
    take_from_rows(count, transposes, registers, marks);
}

void store_matrices(char* row, Site site, u32 count, bool transposes, const u32* registers, const Mark* marks) {
    const Matrices& own = own_matrices();
    put_in_rows(count, transposes, registers, marks);
    if (row && marks) check_any_write(row, site, own.rows[lane()]);
    if (row) memcpy(row, own.rows[lane()], 16);
    for (u32 i = 0; row && marks && i < 8; ++i) set_marks(block->marks, row + 2 * i, 2, own.row_marks[lane()][i]);
    meet();
}

void transpose_matrix(u32* value, Mark* mark) {
    put_in_rows(1, false, value, mark);
    take_from_rows(1, true, value, mark);
}

}  // namespace __vkcuda
