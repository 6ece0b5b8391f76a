// `ldmatrix`, `stmatrix` and `movmatrix`: matrices of 8 by 8, between rows in memory and the lanes' registers.
#include <string.h>

#include "../include/marks.h"
#include "worker.h"

namespace __vkcuda {

static Matrices& own_matrices() { return block->matrices[thread_rank() / 32]; }
static void meet() { exchange(WarpOp::sync, ~0u, 0); }

// Where a lane's 16-bit element of that index lies among the rows of 8 by 8 matrices.
static Cell cell_in_rows(u32 lane, u32 index, bool transposes) {
    const u32 line = lane / 4, along = lane % 4 * 2 + index % 2;
    return {index / 2 * 8 + (transposes ? along : line), transposes ? line : along};
}

static void take_from_rows(u32 count, bool transposes, u32* registers, Mark* marks) {
    const Matrices& own = own_matrices();
    const Cell low = cell_in_rows(lane(), 0, transposes), high = cell_in_rows(lane(), 1, transposes);
    for (u32 i = 0; i < count; ++i) {
        registers[i] = own.rows[8 * i + low.row][low.column] | u32(own.rows[8 * i + high.row][high.column]) << 16;
        if (marks) marks[i] = all_of(own.row_marks[8 * i + low.row][low.column], own.row_marks[8 * i + high.row][high.column]);
    }
}

// The first meeting waits for the lanes that still read the rows of an earlier move.
static void put_in_rows(u32 count, bool transposes, const u32* registers, const Mark* marks) {
    Matrices& own = own_matrices();
    meet();
    for (u32 i = 0; i < 2 * count; ++i) {
        const Cell cell = cell_in_rows(lane(), i, transposes);
        own.rows[cell.row][cell.column] = registers[i / 2] >> i % 2 * 16;
        if (marks) own.row_marks[cell.row][cell.column] = marks[i / 2];
    }
    meet();
}

void load_matrices(const char* row, Site site, u32 count, bool transposes, u32* registers, Mark* marks) {
    if (marks) meet();  // so that the check sees what the other lanes have written
    if (row && marks) check_any_read(row, site);
    for (u32 i = 0; row && marks && i < 8; ++i) own_matrices().row_marks[lane()][i] = mark_at(block->marks, row + 2 * i, 2, site.place);
    exchange(WarpOp::rows, ~0u, u64(row));
    take_from_rows(count, transposes, registers, marks);
}

void load_rows_for_warp(Block& b, const Thread& member, u32 group) {
    for (u32 lane : Lanes{group})
        if (const u64 row = b.neighbour(member, lane).value) memcpy(b.matrices[member.id / 32].rows[lane], (const char*)row, 16);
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
