"""Loads, stores, atomics and fences, each with its call to the sanitizer.

A shared address is an offset into the block's memory, as on a GPU. Every other kind is an address of the host.
"""

from __future__ import annotations

from collections.abc import Sequence

from ._context import Context, c_type, translates, uncovered
from ._floats import sum_of
from ._integers import FLOATS
from ._marks import combined
from ._syntax import BITS, Address, Instruction, Operand

_SPACES = "global shared local const param"
_ORDERS = "volatile relaxed acquire release acq_rel weak mmio cta gpu sys"
_HINTS = (
    "ca cg cs lu cv wb wt nc L2::cache_hint L2::64B L2::128B L2::256B L1::no_allocate L1::evict_unchanged "
    + " ".join(f"{cache}::evict_{priority}" for cache in ("L1", "L2") for priority in ("normal", "first", "last"))
)
_TRITONS_SHARED = "global_smem"
_STRONG = frozenset({"volatile", "relaxed", "acquire", "release", "cv"})
_UPDATES = {
    "and": "old & a", "or": "old | a", "xor": "old ^ a", "min": "a < old ? a : old", "max": "a > old ? a : old",
    "inc": "old >= a ? 0 : old + 1", "dec": "old == 0 || old > a ? a : old - 1", "exch": "a",
    "cas": "old == a ? b : old", "add": "",
}  # fmt: skip


def pointer(c: Context, i: Instruction, address: Operand, size: int, *, writes: bool) -> str:
    """The host's pointer for an address operand. Without the sanitizer, this checks its alignment."""
    if "shared" in i.flags:
        start = shared_pointer(c, i, c.get(address, "u32"), size, writes=writes)
    else:
        start = f"reinterpret_cast<char*>({c.get(address, 'u64')})"
    return start if c.unit.sanitize or "param" in i.flags else f"aligned({start}, {size}, {c.place(i)})"


def shared_pointer(c: Context, i: Instruction, offset: str, size: int, *, writes: bool) -> str:
    """The host's pointer for an offset into shared memory. Without the sanitizer, this checks its bounds."""
    window = c.once("shared_window")
    if c.unit.sanitize:
        return f"({window}.start + i32({offset}))"
    return f"{window}.{'for_writing' if writes else 'for_reading'}({offset}, {size}, {c.place(i)})"


def site(c: Context, i: Instruction, address: Operand, size: int | str) -> str:
    """The description of an access for the sanitizer."""
    if not c.unit.sanitize:
        return f"Site{{{size}}}"
    origin = c.unit.origin_number(c.flow.origin(address))
    return f"Site{{{size}, {origin}, u16({c.place(i)}), {int(c.flow.may_be_padding(i))}}}"


def check(c: Context, i: Instruction, address: Operand, size: int | str, access: str, value: str = "nullptr") -> str:
    """The sanitizer's calls before an access at `p`, which came from `address`. `access` is one of abi.h's."""
    if not c.unit.sanitize or "param" in i.flags:
        return ""
    defined = c.require_defined(i, c.mark(address), "address")
    if local := c.flow.local(address):
        return f"{defined} check_local(p, {size}, {c.place(i)}, {c.get(local, 'u64')}, {c.function.size_of(local)});"
    c.unit.acquires |= "acquire" in access
    origin, where = c.unit.origin_number(c.flow.origin(address)), site(c, i, address, size)
    if access not in ("read", "peek", "acquire") and "shared" not in i.flags:
        c.unit.written.add(origin)
    rest = f"p, {where}, {value}" if access == "write" else f"p, {where}"
    if access not in ("read", "write"):
        call = f"check_atomic(p, {where}, Access::{access}, {value});"
    elif c.unit.inlines_checks:
        rank = f"thread_x + {c.once('thread_rank() - threadIdx.x')}" if c.function.is_entry else c.once("thread_rank()")
        call = f"check_{access}({c.once(f'window({origin})')}, {rank}, {rest});"
    else:
        call = f"check_any_{access}({rest});"
    if access == "read" and (bits := c.spare_bits.get(i)):
        call = f"{{ if (threadIdx.x & {bits}) check_unused_read({rest}); else {call} }}"
    if not origin and not i.flags & {"global", "shared"}:  # Most of a debug build's pointers lead to local variables.
        call = f"if (!{c.once('block_marks()')}.is_local(p)) {call}"
    return f"{defined} {call} {_check_as_optimised(c, i)}"


def _check_as_optimised(c: Context, i: Instruction) -> str:
    """A debug build moves a `float2` as two floats. A GPU runs the optimised build, which needs it aligned as one."""
    width, parts = c.unit.widths.get((i.op, i.spot), 0), c.flow.parts_of_access(i)
    if not width or len(parts) == 1:
        return ""
    size, first = size_of(i), min(parts)
    is_whole = sorted(parts) == list(range(first, first + size * len(parts), size)) and size * len(parts) % width == 0
    return f"aligned(p, {width}, {c.place(i)});" * (is_whole and size < width and parts[first] is i)


def mark_loaded(c: Context, i: Instruction, address: Operand, size: int, offset: int = 0) -> str:
    """The mark of the bytes at `p + offset`."""
    if c.is_unmarked(i, address):
        return "0"
    return f"mark_at({c.once('block_marks()')}, p + {offset}, {size}, {c.place(i)})"


def marks_stored(c: Context, i: Instruction, address: Operand, size: int, marks: Sequence[str] = ("0",)) -> str:
    """The statements that give the elements at `p`, of `size` bytes each, their marks."""
    if c.is_unmarked(i, address):
        return ""
    window = c.once("block_marks()")
    return " ".join(f"set_marks({window}, p + {at * size}, {size}, {mark});" for at, mark in enumerate(marks))


def require_storable(c: Context, i: Instruction, address: Operand, mark: str) -> str:
    """The statement that reports an undefined value if `p` is in global memory."""
    if mark == "0" or i.flags & {"shared", "local", "param"} or c.flow.local(address):
        return ""
    return f"require_storable({c.once('block_marks()')}, p, {mark}, {c.place(i)});"


def size_of(i: Instruction) -> int:
    """The bytes that a load or store moves."""
    return _parts(i, i.args[i.op == "st"])[2]


def is_local(c: Context, i: Instruction) -> bool:
    """Whether a load or store surely touches only this thread's own memory."""
    return not i.flags.isdisjoint({"local", "param"}) or bool(c.flow.local(i.args[i.op != "st"]))


def polls(c: Context, i: Instruction) -> bool:
    """Whether a thread might repeat this to wait for another."""
    if i.op == "ld":
        return not i.flags.isdisjoint({*_STRONG, "cg"}) and not is_local(c, i)
    if i.op == "mbarrier":
        return not i.flags.isdisjoint({"test_wait", "try_wait"})
    return i.op in ("fence", "membar", "nanosleep") or (i.op == "atom" and c.flow.is_used(i.args[0]))


def _parts(i: Instruction, operand: Operand) -> tuple[str, list[Operand], int]:
    """The type and operands of a vector or a scalar, and their size together."""
    (kind,) = i.types
    is_vector = not i.flags.isdisjoint({"v2", "v4"})
    parts = operand if isinstance(operand, list) and (is_vector or len(operand) == 1) else [operand]
    return kind, parts, len(parts) * BITS[kind] // 8


@translates("ld ldu", f"{_SPACES} {_ORDERS} {_HINTS} v2 v4")
def _load(c: Context, i: Instruction) -> str:
    kind, parts, size = _parts(i, i.args[0])
    address, shape = i.args[1], f"{c_type(kind)}, {len(parts)}"
    if c.function.is_entry and isinstance(address, Address) and address.base in c.unit.parameters:
        start = c.unit.parameters[address.base] + address.offset
        loads = (f"load<{c_type(kind)}, 1>(parameters + {start + at * BITS[kind] // 8})[0]" for at in range(len(parts)))
        values = (c.put(part, kind, c.once(load)) for part, load in zip(parts, loads, strict=True))
        return " ".join([*values, c.put_mark(parts, "0")])
    waits = polls(c, i)
    # Code that is older than CUDA's memory model reads a flag with `ld.cg`, between fences.
    if waits and (c.unit.has_fences or not i.flags.isdisjoint(_STRONG)):
        access = "acquire"
    else:
        access = "peek" if c.unit.sanitize and c.flow.is_peek(i) else "read"
    step = BITS[kind] // 8
    marks = " ".join(c.put_mark(part, mark_loaded(c, i, address, step, at * step)) for at, part in enumerate(parts))
    return (
        f"{{ char* p = {pointer(c, i, address, size, writes=False)}; {check(c, i, address, size, access)} {marks} "
        f"const auto x = {'load_afresh' if waits else 'load'}<{shape}>(p); "
        f"{' '.join(c.put(part, kind, f'x[{at}]') for at, part in enumerate(parts))} {'poll(p, digest(x));' * waits} }}"
    )


@translates("st", f"{_SPACES} {_ORDERS} {_HINTS} v2 v4")
def _store(c: Context, i: Instruction) -> str:
    kind, parts, size = _parts(i, i.args[1])
    address, strong = i.args[0], not i.flags.isdisjoint(_STRONG)
    # Code that is older than CUDA's memory model raises a flag with a plain store straight after a fence.
    access = "release" if strong or c.after_fence else "write"
    if c.after_fence and not is_local(c, i):
        c.after_fence = False
    marks = marks_stored(c, i, address, BITS[kind] // 8, [*map(c.mark, parts)])
    if c.unit.sanitize and not (c.unit.source.is_debug and c.flow.is_in_copy_loop(i)):
        # A struct may be stored with its padding, or with a member that nobody needs.
        members = c.flow.parts_of_access(i).values() if c.unit.source.is_debug else ()
        marks += require_storable(c, i, address, c.mark([each.args[1] for each in (i, *members)]))
    # Triton lets all the lanes of a warp store their sum, which fused products round differently. Any of those will do,
    # so each counts as the value that is there already.
    value = "p" if "shared" in i.flags and _TRITONS_SHARED in c.unit.shared and not c.unit.source.is_debug else "&x"
    return (
        f"{{ char* p = {pointer(c, i, address, size, writes=True)}; "
        f"const Elements<{c_type(kind)}, {len(parts)}> x = {{{', '.join(c.get(part, kind) for part in parts)}}}; "
        f"{check(c, i, address, size, access, value)} {marks} {'store_at_once' if strong else 'store'}(p, x); }}"
    )


@translates("atom red", f"global shared {_ORDERS} {' '.join(_UPDATES)} noftz L2::cache_hint v2 v4")
def _atomic(c: Context, i: Instruction) -> str:
    (operation,) = i.flags & _UPDATES.keys()
    result, address, *operands = i.args if i.op == "atom" else ["_", *i.args]
    operands = operands[: 1 + (operation == "cas")]
    kind, parts, size = _parts(i, operands[0])
    if kind == "b128" or (operation != "add" and kind in FLOATS):
        raise uncovered(i)
    c.after_fence = False
    waits, step = polls(c, i), BITS[kind] // 8
    access = "update_and_acquire" if waits else "release" if operation == "exch" else "update"
    change = _UPDATES[operation] or sum_of(kind, "old", "a")
    if kind == "f32" and "shared" not in i.flags:  # The adder in a GPU's global memory has no denormals.
        is_shared = "false" if "global" in i.flags else "space_of(u64(p)) == Space::shared"
        change = f"{is_shared} ? old + a : flushed(flushed(old) + flushed(a))"
    old = mark_loaded(c, i, address, size)
    given = combined("any", [*map(c.mark, operands), "0" if operation == "exch" else old])
    marks = f"{c.require_defined(i, given, 'atomic')} {c.put_mark(result, old)} {marks_stored(c, i, address, size)}"
    # Each element of a vector is changed by itself.
    updates = (
        f"update<T, {int('shared' in i.flags)}>(p + {at * step}, [=](T old) -> T {{ const T a = {c.get(part, kind)}, "
        f"b = {c.get(operands[1], kind) if operands[1:] else 0}; return {change}; }})"
        for at, part in enumerate(parts)
    )
    results = " ".join(c.put(part, kind, f"x[{at}]") for at, part in enumerate(_parts(i, result)[1]))
    return (
        f"{{ using T = {c_type(kind)}; char* p = {pointer(c, i, address, size, writes=True)}; "
        f"{check(c, i, address, size, access)} {marks} const T x[] = {{{', '.join(updates)}}}; "
        f"{results} {'poll(p, digest(x));' * waits} }}"
    )


@translates("fence membar", "sc acq_rel acquire release cta gl gpu sys")
def _fence(c: Context, i: Instruction) -> str:
    c.after_fence = True
    return f"{'__atomic_thread_fence(__ATOMIC_SEQ_CST);' * ('cta' not in i.flags)} poll(nullptr, 0);"


@translates("cvta", f"to {_SPACES}")
def _convert_address(c: Context, i: Instruction) -> str:
    value = c.get(i.args[1], "u64")
    if "shared" in i.flags:
        start = f"u64({c.once('shared_window')}.start)"
        value = f"{value} - {start}" if "to" in i.flags else f"{start} + i32({value})"
    return c.put(i.args[0], i.types[0], value)


@translates("isspacep", _SPACES)
def _is_in_space(c: Context, i: Instruction) -> str:
    (space,), address = i.flags, c.get(i.args[1], "u64")
    constants = (each for name in c.unit.variables if (each := c.unit.source.variables[name]).space == "const")
    is_constant = " || ".join(
        [*(f"{address} - {c.get(each.name, 'u64')} < {each.size}" for each in constants), "false"]
    )
    test = is_constant if space == "const" else f"space_of({address}) == Space::{space} && !({is_constant})"
    return c.put(i.args[0], "pred", test)


@translates("prefetch prefetchu applypriority", f"global local L1 L2 {_HINTS}")
def _hint(c: Context, i: Instruction) -> str:
    return ""


@translates("createpolicy", f"fractional range global L2::evict_unchanged {_HINTS}")
def _policy(c: Context, i: Instruction) -> str:
    return c.put(i.args[0], "b64", "0")


@translates("cp", f"async shared global commit_group wait_group wait_all {_HINTS}")
def _copy(c: Context, i: Instruction) -> str:
    """runtime/copies.cpp keeps a copy's destination undefined until it is waited for."""
    if "global" not in i.flags:
        commit = "commit_copies();" * ("wait_group" not in i.flags)
        left = c.get(i.args[0], "u32") if i.args else 0
        return commit + f"wait_for_copies({left}, {c.place(i)});" * ("commit_group" not in i.flags)
    to, source, size, *more = i.args[: len(i.args) - ("L2::cache_hint" in i.flags)]
    if (whole := int(str(size))) not in (4, 8, 16):
        raise uncovered(i)
    count = str(whole)
    if more:
        skips = c.function.registers.get(str(more[0]).lstrip("!")) == "pred"
        count = f"{c.get(more[0], 'pred')} ? 0 : {whole}" if skips else c.get(more[0], "u32")
    return (
        f"{{ const u16 n = {count}; char* p = nullptr; "
        f"if (n) {{ p = aligned((char*){c.get(source, 'u64')}, {whole}, {c.place(i)}); "
        f"{check(c, i, source, 'n', 'read')} }} "
        f"begin_copy({pointer(c, i, to, whole, writes=True)}, {site(c, i, to, whole)}, p, n); }}"
    )
