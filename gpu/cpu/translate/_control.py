"""Jumps, and calls: to the module's functions, to the driver's, and to CUDA's device runtime."""

from __future__ import annotations

import re
from itertools import pairwise

from ...code.cuda.binaries._mangling import demangle
from ._calls import CallSite
from ._context import Context, Unit, c_name, c_type, function_address, translates
from ._syntax import Function, Instruction, Uncovered, names

# Each gets the place, then the arguments as 64-bit integers; a struct comes as its address.
_OUTSIDE = {
    "vprintf": "print({1}, {2})",
    "__assertfail": "(fail_assertion({1}, {2}, {3}), 0)",
    "malloc": "allocate({1}, 16)",
    **dict.fromkeys(("__nv_aligned_device_malloc", "__cuda_syscall_aligned_malloc"), "allocate({1}, {2})"),
    "free": "deallocate({1}, {0})",
    "cudaMalloc": "(*(u64*){1} = allocate({2}, 256)) ? 0 : 2",
    "cudaFree": "deallocate({1}, {0})",
    "cudaGetParameterBufferV2": "new_child({1}, *(uint3*){2}, *(uint3*){3}, {4})",
    "cudaLaunchDeviceV2": "launch_child({1}, {2})",
    "cudaGetErrorString": 'u64("no error")',
    # Children run one at a time in the order of their launches, which honours every stream and event. A launch that a
    # GPU would turn down stops its parent, so there is never an error to ask for.
    **dict.fromkeys(("cudaStreamCreateWithFlags", "cudaEventCreateWithFlags"), "(*(u64*){1} = 16, 0)"),
    **dict.fromkeys(("cudaStreamDestroy", "cudaEventDestroy", "cudaEventRecord", "cudaStreamWaitEvent"), "0"),
    **dict.fromkeys(("cudaGetLastError", "cudaPeekAtLastError"), "0"),
}


def function_name(unit: Unit, function: Function) -> str:
    """A device function's name in C++."""
    return f"f{list(unit.graph.functions).index(function.symbol)}"


@translates("label")
def _label(c: Context, i: Instruction) -> str:
    return f"{c_name(str(i.args[0]))}:;"


@translates("bra", "uni")
def _jump(c: Context, i: Instruction) -> str:
    return f"goto {c_name(str(i.args[0]))};"


@translates("brx", "idx uni")
def _jump_by_index(c: Context, i: Instruction) -> str:
    table = next(after for each, after in pairwise(c.function.body) if each.op == "label" and each.args[0] == i.args[1])
    cases = " ".join(f"case {at}: goto {c_name(label)};" for at, label in enumerate(names(table.args)))
    defined = c.require_defined(i, c.mark(i.args[0]), "branch")
    return f"{defined} switch ({c.get(i.args[0], 'u32')}) {{ {cases} default: trap({c.place(i)}); }}"


@translates("branchtargets calltargets callprototype")
def _table(c: Context, i: Instruction) -> str:
    return ""


@translates("ret exit", "uni")
def _return(c: Context, i: Instruction) -> str:
    if i.op == "exit" and not c.function.is_entry:
        raise Uncovered("`exit` in a function that is not inlined")
    return "goto done;"


@translates("call", "uni")
def _call(c: Context, i: Instruction) -> str:
    call, caller = CallSite.of(i), c.function
    targets = c.unit.graph.targets(caller, call)
    if call.target in caller.registers:
        cases = " ".join(
            f"case {function_address(each.symbol)}ull: {_direct(c, i, call, each)} break;" for each in targets
        )
        return f"switch ({c.get(call.target, 'u64')}) {{ {cases} default: fail_call({c.place(i)}); }}"
    if targets:
        return _direct(c, i, call, targets[0])
    name = re.sub(r"^__cudaCDP2|_ptsz$", lambda match: "cuda" * (match[0] != "_ptsz"), call.target)
    if name not in _OUTSIDE:
        raise Uncovered(f"a call of {demangle(name).name}, which the module does not define")
    value = _OUTSIDE[name].format(c.place(i), *(c.get(argument, "u64") for argument in call.arguments))
    marks = c.put_mark([*call.results], "0")
    if c.unit.sanitize and "(u64*){1} =" in _OUTSIDE[name]:
        marks += f"set_marks({c.once('block_marks()')}, (char*){c.get(call.arguments[0], 'u64')}, 8, 0);"
    return marks + c.put(call.results[0] if call.results else "_", "u64", value)


def _direct(c: Context, i: Instruction, call: CallSite, callee: Function) -> str:
    """A struct goes by its address, and a scalar result by a reference. The sanitizer adds a mark to each scalar."""
    before, arguments, after = [], [c.place(i)], list[str]()
    for at, (name, formal) in enumerate(
        zip((*call.results, *call.arguments), (*callee.results, *callee.parameters), strict=True)
    ):
        kind = callee.registers.get(formal)
        if kind is None:
            arguments.append(f"(char*){c.get(name, 'u64')}")
        elif formal in callee.results:
            before.append(f"{c_type(kind)} r{at} = 0; Mark mark{at} = 0;")
            arguments += [f"r{at}", f"mark{at}"][: 1 + c.unit.sanitize]
            after += c.put(name, kind, f"r{at}"), c.put_mark(name, f"mark{at}")
        else:
            arguments += [c.get(name, kind), c.mark(name)][: 1 + c.unit.sanitize]
    return " ".join(["{", *before, f"{function_name(c.unit, callee)}({', '.join(arguments)});", *after, "}"])
