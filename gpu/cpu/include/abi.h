// What the runtime library offers to a translated kernel. Both sides include this file.
#pragma once

// One load reads such a variable. The loader has little room for them, so only the runtime defines any.
#define VKCUDA_FAST_TLS __thread __attribute__((tls_model("initial-exec")))
#define VKCUDA_EXPORT extern "C" __attribute__((visibility("default")))

#pragma GCC visibility push(default)

namespace __vkcuda {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using i128 = __int128;
using u128 = unsigned __int128;

// A `place` is an index into the kernel's table of source lines.

// Threads

struct uint3 {
    u32 x, y, z;
};

extern VKCUDA_FAST_TLS uint3 threadIdx, blockIdx, blockDim, gridDim;

// A kernel's entry runs the threads from threadIdx.x up to here in a plain loop, and always the first of them.
extern VKCUDA_FAST_TLS u32 row_end;

inline u32 thread_rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
inline u32 lane() { return thread_rank() % 32; }

struct Votes {
    u32 yes, no;
};

// Waits for every thread of the block that has not returned.
void barrier();

// One of a block's 16 barriers, for so many threads in whole warps, or with 0 for all of them.
Votes named_barrier(u32 number, u32 threads, bool waits, bool predicate);

enum class WarpOp : u32 { product, rows, sync, shuffle, ballot, match, all_equal, add, min, max, bit_and, bit_or, bit_xor };

// Waits for every lane in `mask` that has not returned, and combines their values. `source` is a shuffle's lane.
// Only those up to `sync` order memory. The first two are for the tensor cores.
u64 exchange(WarpOp op, u32 mask, u64 value, u32 source = 0);

// What a shuffle reads from a lane that takes no part. CUDA leaves that undefined.
constexpr u64 absent_lane = 1ull << 63;

// Notes that the thread saw `value` at `address`. If it seems to be waiting for a change, others get a turn.
// A fence has no address.
void poll(const void* address, u64 value);

// For a kernel in lock-step: waits until no lane is behind `rank`, and returns those that go on together.
u32 park(u32 rank);
void enter_call(u32 rank);
void leave_call();

// Memory

constexpr u32 reserved_shared = 1024;

[[noreturn]] void fail_alignment(u32 size, u32 place);
[[noreturn]] void fail_shared(u32 offset, bool writes, u32 place);

// A block's shared memory, and the offsets at which reading and writing end.
struct SharedWindow {
    char* start;
    u32 readable, writable;

    __attribute__((always_inline)) char* for_reading(u32 offset, u32 size, u32 place) const {
        if (__builtin_expect(offset > readable - size, 0)) fail_shared(offset, false, place);
        return start + offset;
    }

    __attribute__((always_inline)) char* for_writing(u32 offset, u32 size, u32 place) const {
        if (__builtin_expect(offset > writable - size || offset < reserved_shared, 0)) fail_shared(offset, true, place);
        return start + offset;
    }
};

extern VKCUDA_FAST_TLS SharedWindow shared_window;

enum class Space { global, shared, local, param };

Space space_of(u64 address);
u32 dynamic_shared_bytes();
u64 variable_address(u32 index);
u64 grid_workspace();
u64 allocate(u64 size, u64 alignment);
int deallocate(u64 address, u32 place);
void check_stack();

// Kernels that this one launches

u64 new_child(u64 kernel, uint3 grid, uint3 block, u32 shared_bytes);
int launch_child(u64 parameters, u64 stream);

// Reports

[[noreturn]] void trap(u32 place);
[[noreturn]] void fail_call(u32 place);
[[noreturn]] void fail_assertion(u64 condition, u64 file, u32 line);
int print(u64 format, u64 arguments);
i64 nanoseconds();

// The sanitizer

// `origin` counts from 1 through the launch's views, and is 0 if the address could be in any.
struct Site {
    u16 size, origin, place, may_be_padding;
};

// Accesses that never race with each other. A peek reads, and learns nothing from it.
enum class Access { peek, acquire, release, update, update_and_acquire };

// From the top: the time, the thread's rank, the place, and flags. Stamps compare as their times do.
using Stamp = u64;
constexpr u32 place_shift = 3, thread_shift = 18, time_shift = 28;
constexpr Stamp is_atomic = 1;
constexpr Stamp has_company = 2;  // A `Pair` has its second, or another thread wrote the same value.
constexpr Stamp is_settled = 4;   // A `Pair` is from two blocks, or in shared memory from two warps.

// Who last wrote and first read each cell of a buffer or variable, indexed by address / `bytes`. Either may be null.
struct Cells {
    Stamp *writers = nullptr, *readers = nullptr;
    u32 bytes = 0;  // Zero once there are atomics to consider too.
};

// One of the launch's views, as far as checks.h needs it.
struct Window {
    u64 start = 0, size = 0;
    bool is_only_read = false;
    bool* written = nullptr;  // For poisoned memory, a flag for each byte from `start`.
    const Cells* cells = nullptr;
    const Stamp *now = nullptr, *turn_start = nullptr;
    const Stamp* horizon = nullptr;  // Accesses before this cannot race.

    __attribute__((always_inline)) bool holds(u64 address, u32 bytes) const {
        return address - start < size && address - start + bytes <= size;
    }
};

const Window* window(u32 origin);
void check_any_read(const char* address, Site site);
void check_unused_read(const char* address, Site site);
void check_any_write(const char* address, Site site, const void* value);
void add_reader(const char* address, u32 origin, Stamp stamp);
void check_atomic(const char* address, Site site, Access access, const void* value);
[[noreturn]] void fail_local(u32 place);

// Zero for a value that is defined. Any other mark stands for the reason why its value is not.
using Mark = u8;
constexpr Mark never_written = 255;

// A block's shared memory and stacks are followed by a mark for each of their bytes.
struct Marks {
    u64 start, stacks, size;
    Mark* first;

    __attribute__((always_inline)) bool cover(const char* address) const { return u64(address) - start < size; }
    __attribute__((always_inline)) bool is_local(const char* address) const { return cover(address) && u64(address) >= stacks; }
    __attribute__((always_inline)) Mark* of(const char* address) const { return first + (u64(address) - start); }
};

enum class Use { store, atomic, address, branch };

Marks block_marks();
Mark mark_of_read(const char* address, u32 size, u32 place);
Mark mark_of_unwritten_local(u32 place);
Mark mark_of_absent_lane(u32 lane, u32 place);
void defer_undefined(Mark mark, Use use, u32 place);

// Asynchronous copies

// Copies `count` bytes, and fills the rest of the site's size with zeros.
void begin_copy(char* to, Site site, const char* from, u32 count);
void commit_copies();
void wait_for_copies(u32 groups_left, u32 place);

// The thread's copies so far end with an mbarrier's present phase, once some thread has seen that phase pass.
void tie_copies_to(const char* barrier);
void finish_copies_of(const char* barrier);

// Numbers

// To nearest even, toward zero, up and down.
enum class Rounding { rn, rz, ru, rd };
enum class Operation { add, multiply, divide, root, fma };

float rounded(Rounding mode, Operation op, float a, float b = 0, float c = 0);
double rounded(Rounding mode, Operation op, double a, double b = 0, double c = 0);

// The bits of a 16-bit float with `fraction` stored bits: 10 for half, 7 for bfloat16.
u16 narrow(double value, int fraction, Rounding mode);

// The same of the nearest finite 8-bit float: 3 for e4m3, 2 for e5m2.
u8 narrow_to_byte(double value, int fraction);

// A double that rounds to fewer bits just as the exact value would.
double to_odd(long double value);
double fused_to_odd(double a, double b, double c);

// Images

enum class Shape : u32 { line, plane, volume, lines, planes, cube, cubes };
enum class Beyond { trap, clamp, zero };

template <class T> struct Point {
    T x, y, z;
};

struct Texel {
    u32 bits[4];
};

Texel sample(u64 handle, Shape shape, u32 place, u32 layer, Point<float> at, float level);
Texel gather(u64 handle, Shape shape, u32 place, u32 layer, Point<float> at, u32 channel);
float level_for(u64 handle, Shape shape, u32 place, Point<float> along_x, Point<float> along_y);

// Null for a place beyond the surface that reads as zero. `at.x` counts bytes.
char* surface_bytes(u64 handle, Shape shape, u32 place, u32 layer, Point<i32> at, u32 size, Beyond beyond);

// Tensor cores

enum class Element { f16, bf16, tf32, f32, f64, s8, u8, s32, e4m3, e5m2 };

struct Fragment {
    void* elements;
    Mark* marks;  // One for each register, under the sanitizer.
};

struct MatrixShape {
    u32 m, n, k;
};

// One instruction, which computes d = a b + c.
struct Product {
    MatrixShape shape;
    Element a, b, c, d;
    bool saturates;
};

// A lane's part in it. The lane gives the address of this to `exchange`, with WarpOp::product.
struct Share {
    const Product& product;
    Fragment fragments[4];  // Of a, b, c and d.
};

struct Cell {
    u32 row, column;
};

// Where this lane's element of that index lies in matrix 'a', 'b', 'c' or 'd', whose elements have `size` bytes.
Cell cell_of(char matrix, MatrixShape shape, u32 size, u32 index);

// Move `count` matrices of 8 by 8, of which each lane holds one register. Each of the first lanes names one row.
void load_matrices(const char* row, Site site, u32 count, bool transposes, u32* registers, Mark* marks);
void store_matrices(char* row, Site site, u32 count, bool transposes, const u32* registers, const Mark* marks);
void transpose_matrix(u32* value, Mark* mark);

}  // namespace __vkcuda

#pragma GCC visibility pop
