"""Loads, stores, atomics and fences, each with its call to the sanitizer.

A shared address is an offset into the block's memory, as on a GPU. Every other kind is an address of the host.
"""

from __future__ import annotations

from ._context import Context, c_type, translates, uncovered
from ._floats import sum_of
from ._integers import FLOATS
from ._syntax import BITS, Address, Instruction, Operand

_SPACES = "global shared local const param"
_ORDERS = "volatile relaxed acquire release acq_rel weak mmio cta gpu sys"
_HINTS = (
    "ca cg cs lu cv wb wt nc L2::cache_hint L2::64B L2::128B L2::256B L1::no_allocate L1::evict_unchanged "
    + " ".join(f"{cache}::evict_{priority}" for cache in ("L1", "L2") for priority in ("normal", "first", "last"))
)
_STRONG = frozenset({"volatile", "relaxed", "acquire", "release", "cv"})
_UPDATES = {
    "and": "old & a", "or": "old | a", "xor": "old ^ a", "min": "a < old ? a : old", "max": "a > old ? a : old",
    "inc": "old >= a ? 0 : old + 1", "dec": "old == 0 || old > a ? a : old - 1", "exch": "a",
    "cas": "old == a ? b : old", "add": "",
}  # fmt: skip


def pointer(
    c: Context, i: Instruction, address: Operand, size: int, *, writes: bool, shared: bool | None = None
) -> str:
    """The host's pointer for an address operand. Without the sanitizer, this checks its alignment."""
    if "shared" in i.flags if shared is None else shared:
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


def check(c: Context, i: Instruction, address: Operand, size: int | str, access: str, value: str = "nullptr") -> str:
    """The sanitizer's call before an access at `p`, which came from `address`. `access` is one of abi.h's."""
    if not c.unit.sanitize or "param" in i.flags:
        return ""
    if local := c.flow.local(address):
        return f"check_local(p, {size}, {c.place(i)}, {c.get(local, 'u64')}, {c.function.size_of(local)});"
    c.unit.acquires |= "acquire" in access
    origin = c.unit.origin_number(c.flow.origin(address))
    if access not in ("read", "peek", "acquire"):
        c.unit.written.add(origin)
    site = f"Site{{{size}, {origin}, u16({c.place(i)}), {int(c.flow.may_be_padding(i))}}}"
    if access in ("read", "write"):
        rest = f"p, {site}, {value}" if access == "write" else f"p, {site}"
        if not c.unit.inlines_checks:
            return f"check_any_{access}({rest});"
        thread = (
            f"thread_x + {c.once('thread_rank() - threadIdx.x')}" if c.function.is_entry else c.once("thread_rank()")
        )
        return f"check_{access}({c.once(f'window({origin})')}, {thread}, {rest});"
    return f"check_atomic(p, {site}, Access::{access}, {value});"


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
        return " ".join(c.put(part, kind, c.once(load)) for part, load in zip(parts, loads, strict=True))
    waits = polls(c, i)
    # Code that is older than CUDA's memory model reads a flag with `ld.cg`, between fences.
    if waits and (c.unit.has_fences or not i.flags.isdisjoint(_STRONG)):
        access = "acquire"
    else:
        access = "peek" if c.unit.sanitize and c.flow.is_peek(i) else "read"
    return (
        f"{{ char* p = {pointer(c, i, address, size, writes=False)}; {check(c, i, address, size, access)} "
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
    return (
        f"{{ char* p = {pointer(c, i, address, size, writes=True)}; "
        f"const Elements<{c_type(kind)}, {len(parts)}> x = {{{', '.join(c.get(part, kind) for part in parts)}}}; "
        f"{check(c, i, address, size, access, '&x')} {'store_at_once' if strong else 'store'}(p, x); }}"
    )


@translates("atom red", f"global shared {_ORDERS} {' '.join(_UPDATES)} noftz L2::cache_hint")
def _atomic(c: Context, i: Instruction) -> str:
    (kind,), (operation,) = i.types, i.flags & _UPDATES.keys()
    result, address, *operands = i.args if i.op == "atom" else ["_", *i.args]
    if kind == "b128" or (operation != "add" and kind in FLOATS):
        raise uncovered(i)
    c.after_fence = False
    size, waits = BITS[kind] // 8, polls(c, i)
    access = "update_and_acquire" if waits else "release" if operation == "exch" else "update"
    values = ", ".join(
        f"{name} = {c.get(operand, kind)}"
        for name, operand in zip("ab", operands[: 1 + (operation == "cas")], strict=False)
    )
    change = _UPDATES[operation] or sum_of(kind, "old", "a")
    if kind == "f32" and "shared" not in i.flags:  # The adder in a GPU's global memory has no denormals.
        is_shared = "false" if "global" in i.flags else "space_of(u64(p)) == Space::shared"
        change = f"{is_shared} ? old + a : flushed(flushed(old) + flushed(a))"
    return (
        f"{{ using T = {c_type(kind)}; char* p = {pointer(c, i, address, size, writes=True)}; const T {values}; "
        f"{check(c, i, address, size, access)} "
        f"const T x = update<T, {int('shared' in i.flags)}>(p, [=](T old) -> T {{ return {change}; }}); "
        f"{c.put(result, kind, 'x')} {'poll(p, digest(x));' * waits} }}"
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
    """An asynchronous copy ends at once, so there is never one to wait for."""
    if "global" not in i.flags:
        return ""
    to, source, size, *more = i.args[: len(i.args) - ("L2::cache_hint" in i.flags)]
    whole = int(str(size))
    count = str(whole)
    if more:
        skips = c.function.registers.get(str(more[0]).lstrip("!")) == "pred"
        count = f"{c.get(more[0], 'pred')} ? 0 : {whole}" if skips else c.get(more[0], "u32")
    return (
        f"{{ char x[{whole}] = {{}}; const u16 n = {count}; "
        f"if (n) {{ char* p = {pointer(c, i, source, whole, writes=False, shared=False)}; "
        f"{check(c, i, source, 'n', 'read')} __builtin_memcpy(x, p, n < {whole} ? n : {whole}); }} "
        f"char* p = {pointer(c, i, to, whole, writes=True)}; {check(c, i, to, whole, 'write', 'x')} "
        f"__builtin_memcpy(p, x, {whole}); }}"
    )
