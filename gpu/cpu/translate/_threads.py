"""Instructions by which threads wait for each other and trade values."""

from __future__ import annotations

from ._context import Context, translates, uncovered
from ._memory import check, mark_loaded, marks_stored, pointer
from ._syntax import Instruction

_REDUCTIONS = {"add": "add", "min": "min", "max": "max", "and": "bit_and", "or": "bit_or", "xor": "bit_xor"}


@translates("bar barrier", "cta sync arrive red popc and or aligned warp")
def _barrier(c: Context, i: Instruction) -> str:
    if "warp" in i.flags:
        return f"exchange(WarpOp::sync, {c.get(i.args[0], 'u32')}, 0);"
    if "red" not in i.flags:
        if i.args == ["0"]:
            return "barrier();"
        return f"named_barrier({_which(c, i, 0, len(i.args))}, {int('sync' in i.flags)}, false);"
    votes = f"named_barrier({_which(c, i, 1, len(i.args) - 1)}, true, {c.get(i.args[-1], 'pred')})"
    return c.put(i.args[0], i.types[0], votes + (".no == 0" if "and" in i.flags else ".yes"))


def _which(c: Context, i: Instruction, start: int, stop: int) -> str:
    """A barrier's number and its count of threads, which is 0 for the whole block."""
    return ", ".join([*(c.get(operand, "u32") for operand in i.args[start:stop]), "0"][:2])


@translates("shfl", "sync up down bfly idx")
def _shuffle(c: Context, i: Instruction) -> str:
    if "sync" not in i.flags:
        raise uncovered(i)
    result, in_range = i.args[0] if isinstance(i.args[0], list) else (i.args[0], "_")
    value, operand, bounds, mask = (c.get(each, "u32") for each in i.args[1:])
    marks = c.put_mark(result, f"mark_of_shuffle(x, s.index, {c.place(i)})") + c.put_mark(in_range, "0")
    return (
        f"{{ const Lane s = lane_{min(i.flags - {'sync'})}({operand}, {bounds}); "
        f"const u64 x = exchange(WarpOp::shuffle, {mask}, {value} | u64({c.mark(i.args[1])}) << 32, s.index); "
        f"{marks} {c.put(result, 'u32', 'x')} {c.put(in_range, 'pred', 's.in_range')} }}"
    )


@translates("elect", "sync")
def _elect(c: Context, i: Instruction) -> str:
    leader, is_leader = i.args[0] if isinstance(i.args[0], list) else ("_", i.args[0])
    lanes = f"exchange(WarpOp::ballot, {c.get(i.args[1], 'u32')}, 1)"
    results = f"{c.put(leader, 'u32', 'x')} {c.put(is_leader, 'pred', 'x == lane()')}"
    return f"{{ const u32 x = __builtin_ctz({lanes}); {results} }}"


@translates("vote", "sync all any uni ballot")
def _vote(c: Context, i: Instruction) -> str:
    if "sync" not in i.flags:
        raise uncovered(i)
    vote, mask = c.get(i.args[1], "pred"), c.get(i.args[2], "u32")
    if "all" in i.flags:
        return c.put(i.args[0], "pred", f"!exchange(WarpOp::ballot, {mask}, !{vote})")
    return c.put(
        i.args[0], i.types[0], f"exchange(WarpOp::{'all_equal' if 'uni' in i.flags else 'ballot'}, {mask}, {vote})"
    )


@translates("match", "sync any all")
def _match(c: Context, i: Instruction) -> str:
    result, same = i.args[0] if isinstance(i.args[0], list) else (i.args[0], "_")
    op, value, mask = (
        "all_equal" if "all" in i.flags else "match",
        c.get(i.args[1], i.types[0]),
        c.get(i.args[2], "u32"),
    )
    results = f"{c.put(result, 'u32', 'x')} {c.put(same, 'pred', 'x')}"
    return f"{{ const u32 x = exchange(WarpOp::{op}, {mask}, {value}); {results} }}"


@translates("redux", "sync " + " ".join(_REDUCTIONS))
def _reduce(c: Context, i: Instruction) -> str:
    if i.types == ("f32",):
        raise uncovered(i)
    op, value, mask = _REDUCTIONS[min(i.flags - {"sync"})], c.get(i.args[1], i.types[0]), c.get(i.args[2], "u32")
    return c.put(i.args[0], "u32", f"exchange(WarpOp::{op}, {mask}, i64({value}))")


@translates("activemask")
def _active_lanes(c: Context, i: Instruction) -> str:
    return c.put(i.args[0], "u32", "together")  # what the `park` before it returned


@translates("nanosleep")
def _sleep(c: Context, i: Instruction) -> str:
    return "poll(nullptr, 0);"


@translates("trap brkpt")
def _trap(c: Context, i: Instruction) -> str:
    return f"trap({c.place(i)});"


@translates("griddepcontrol", "launch_dependents wait")
def _between_grids(c: Context, i: Instruction) -> str:
    return ""  # launches never overlap


@translates("mbarrier", "init inval arrive arrive_drop noComplete test_wait try_wait parity shared release acquire cta")
def _memory_barrier(c: Context, i: Instruction) -> str:
    if i.flags & {"init", "inval"}:
        count = c.get(i.args[1], "u32") if "init" in i.flags else "0"
        write = _on_barrier(c, i, 0, "write", "*reinterpret_cast<MemoryBarrier*>(p) = x;", "&x")
        return f"{{ const MemoryBarrier x = {{{count}, {count}, 0}}; {write} }}"
    if i.flags & {"test_wait", "try_wait"}:
        phase = c.get(i.args[2], "u32") if "parity" in i.flags else f"{c.get(i.args[2], 'u64')} >> 63"
        test = f"const bool x = has_passed(p, {phase}); if (x) finish_copies_of(p); {c.put(i.args[0], 'pred', 'x')}"
        return _on_barrier(c, i, 1, "acquire", f"{test} poll(p, *(u64*)p);")
    count = c.get(i.args[2], "u32") if len(i.args) > 2 else "1"
    return _on_barrier(
        c, i, 1, "update", c.put(i.args[0], "u64", f"arrive_at(p, {count}, {int('arrive_drop' in i.flags)})")
    )


@translates("cp", "async mbarrier arrive noinc shared")
def _arrive_after_copies(c: Context, i: Instruction) -> str:
    return _on_barrier(c, i, 0, "update", "tie_copies_to(p);" + "arrive_at(p, 1, false);" * ("noinc" in i.flags))


def _on_barrier(c: Context, i: Instruction, at: int, access: str, statement: str, value: str = "nullptr") -> str:
    address = i.args[at]
    start = pointer(c, i, address, 8, writes=True)
    if access == "write":
        marks = marks_stored(c, i, address, 8)
    else:
        marks = c.require_defined(i, mark_loaded(c, i, address, 8), "atomic")
    return f"{{ char* p = {start}; {check(c, i, address, 8, access, value)} {marks} {statement} }}"
