"""The forms of PTX's instructions that the cpu route covers, in families.

In a form, `$f32` is the next seeded operand of that kind and `=f32` is a result. `h0`, `w0`, `d0` and `p0` are spare
registers of 16, 32, 64 and 1 bits. `own` and `mine` are the addresses of 16 bytes of global and of shared memory that
are the thread's alone, and `ours` is where its warp's shared bytes begin. `<a|b>` stands for each of its choices, and
`<1>` repeats the choice that was made in the first such list.
"""

import itertools
import re

INTEGERS = "<s16|u16|s32|u32|s64|u64>"
WORDS = "<s32|u32|s64|u64>"
BYTES = "<s8|u8|s16|u16|s32|u32|s64|u64>"
ROUND = "<rn|rz|rm|rp>"
WHOLE = "<rni|rzi|rmi|rpi>"
ORDERED = "eq|ne|lt|le|gt|ge"
TESTS = f"<{ORDERED}|equ|neu|ltu|leu|gtu|geu|num|nan>"
HALVES = "<f16|f16x2>"
BRAINS = "<bf16|bf16x2>"
NARROW = "<f16|f16x2|bf16|bf16x2>"
SPACE = "<global|shared>"
FILL = "st.shared.v4.b32 [mine], {$b32, $b32, $b32, $b32}; bar.sync 0"
SHOW = "bar.sync 0; ld.shared.v2.b64 {=b64, =b64}, [mine]; bar.sync 0"
COPY = f"st.global.v2.b64 [own], {{$b64, $b64}}; membar.gl; {FILL}"


def expand(*patterns):
    forms = []
    for pattern in patterns:
        pieces = re.split(r"<([^<>]*\|[^<>]*)>", pattern)
        for choice in itertools.product(*(piece.split("|") for piece in pieces[1::2])):
            text = "".join(itertools.chain(*zip(pieces[::2], (*choice, ""), strict=True)))
            text = re.sub(r"<(\d)>", lambda match, choice=choice: choice[int(match[1]) - 1], text)
            forms.append(text.replace("[@global]", "[own]").replace("[@shared]", "[mine]"))
    return forms


def several(operand, count):
    return "{" + ", ".join([operand] * count) + "}"


def product(shape, types, *registers):
    """An `mma` on small numbers, whose sums are exact in any order. `registers` are the counts for d, a and b."""
    d, a, b, c = ({"f16": "f16x2", "bf16": "bf16x2", "tf32": "f32"}.get(kind, kind) for kind in types.split(".")[-4:])
    a, b, c = ("$b32" if kind[0] in "su" else f"$small_{kind}" for kind in (a, b, c))
    operands = map(several, (f"={d}", a, b, c), (*registers, registers[0]))
    return f"mma.sync.aligned.{shape}.row.col.{types} {', '.join(operands)}"


def through_memory(shape, kind, total, *registers):
    """A `wmma` from and to shared memory, since the order of a fragment's elements is not specified."""
    held = {"f16": "f16x2", "bf16": "bf16x2", "tf32": "f32", "s8": "b32", "u8": "b32"}.get(kind, kind)
    fill = f"$small_{held}" if held != "b32" else "$b32"
    fill = f"v2.b64 [%s], {several(fill, 2)}" if kind == "f64" else f"v4.b32 [%s], {several(fill, 4)}"
    names = (f"{'d' if kind == 'f64' else 'w'}{at}" for at in itertools.count())
    c, a, b = ("{" + ", ".join(itertools.islice(names, count)) + "}" for count in registers)
    types = f"{total}.{total}" if kind == "f16" else f"{total}.{kind}.{kind}.{total}"
    zero = "; ".join(f"mov.b{64 if kind == 'f64' else 32} {name}, 0" for name in re.findall(r"\w+", c))
    return (
        f"st.shared.{fill % 'mine'}; st.shared.{fill % 'mine+512'}; bar.sync 0; {zero}; "
        f"wmma.load.a.sync.aligned.<row|col>.{shape}.shared.{kind} {a}, [ours], 32; "
        f"wmma.load.b.sync.aligned.<row|col>.{shape}.shared.{kind} {b}, [ours], 32; "
        f"wmma.mma.sync.aligned.<1>.<2>.{shape}.{types} {c}, {a}, {b}, {c}; bar.sync 0; "
        f"wmma.store.d.sync.aligned.<1>.{shape}.shared.{total} [ours], {c}; {SHOW}"
    ).replace("[ours], 32", "[ours]")


def atomic(operation, kinds, operands="$<2>"):
    return (
        f"st.{SPACE}.b64 [@<1>], 0; mov.b<#> T, ${kinds}; st.<1>.b<#> [@<1>], T; "
        f"atom.<1>.{operation}.<2> =<2>, [@<1>], {operands}; ld.<1>.b<#> =<2>, [@<1>]"
    )


def sized(*patterns):
    """Forms in which `<#>` is the size of the first operand, and T a spare register of that size."""
    forms = []
    for form in expand(*patterns):
        bits = 32 if "x2" in (kind := re.search(r"\$(\w+)", form)[1]) else int(kind[-2:])
        forms.append(re.sub(r"\bT\b", {16: "h0", 32: "w0", 64: "d0"}[bits], form.replace("<#>", str(bits))))
    return forms


EXACT = {
    "integers": expand(
        f"<add|sub|min|max|mul.lo|mul.hi>.{INTEGERS} =<2>, $<2>, $<2>",
        f"<mad.lo|mad.hi|sad>.{INTEGERS} =<2>, $<2>, $<2>, $<2>",
        "<neg|abs>.<s16|s32|s64> =<2>, $<2>",
        "<add|sub>.sat.s32 =s32, $s32, $s32",
        "mul.wide.<s|u>16 =b32, $b16, $b16", "mad.wide.<s|u>16 =b32, $b16, $b16, $b32",
        "mul.wide.<s|u>32 =b64, $b32, $b32", "mad.wide.<s|u>32 =b64, $b32, $b32, $b64",
        "mul24.<lo|hi>.<s32|u32> =b32, $b32, $b32", "mad24.<lo|hi>.<s32|u32> =b32, $b32, $b32, $b32",
        "<dp4a|dp2a.lo|dp2a.hi>.<s32|u32>.<s32|u32> =b32, $b32, $b32, $b32",
    ) + sized("and.b<#> T, $<b16|b32|b64>, -3; or.b<#> T, T, 1; <div|rem>.<s|u><#> =<1>, $<1>, T"),
    "carries": expand(
        f"<add|sub>.cc.{WORDS} =<2>, $<2>, $<2>; <addc|subc>.cc.<2> =<2>, $<2>, $<2>; <addc|subc>.<2> =<2>, 0, 0",
        f"mad.<lo|hi>.cc.{WORDS} =<2>, $<2>, $<2>, $<2>; madc.<lo|hi>.cc.<2> =<2>, $<2>, $<2>, $<2>; "
        "addc.<2> =<2>, 0, 0",
    ),
    "bits": expand(
        "<and|or|xor>.<b16|b32|b64|pred> =<2>, $<2>, $<2>", "<not|mov>.<b16|b32|b64|pred> =<2>, $<2>",
        "cnot.<b16|b32|b64> =<1>, $<1>", "shl.<b16|b32|b64> =<1>, $<1>, $count", f"shr.{INTEGERS} =<1>, $<1>, $count",
        "<popc|clz>.<b32|b64> =b32, $<2>", "brev.<b32|b64> =<1>, $<1>", f"bfind<|.shiftamt>.{WORDS} =b32, $<2>",
        f"bfe.{WORDS} =<1>, $<1>, $count, $count", "bfi.<b32|b64> =<1>, $<1>, $<1>, $count, $count",
        "and.b32 w0, $count, 31; shr.s32 w1, $b32, 29; fns.b32 =b32, $b32, w0, w1",
        "prmt.b32<|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16> =b32, $b32, $b32, $b32",
        "lop3.b32 =b32, $b32, $b32, $b32, <0x1e|0x80|0xca|0xe8>",
        "shf.<l|r>.<wrap|clamp>.b32 =b32, $b32, $b32, $count", "bmsk.<wrap|clamp>.b32 =b32, $count, $count",
        "szext.<wrap|clamp>.<s32|u32> =b32, $b32, $count",
        "mov.b64 {=b32, =b32}, $b64", "mov.b64 =b64, {$b16, $b16, $b16, $b16}", "mov.b32 {=b16, =b16}, $b32",
    ),
    "packed": expand(
        "<vadd|vsub|vabsdiff|vmin|vmax|vavrg><2|4>.<s32|u32>.<3>.<3><|.sat|.add> =b32, $b32, $b32, $b32",
        f"vset<2|4>.<s32|u32>.<2>.<{ORDERED}><|.add> =b32, $b32, $b32, $b32",
        "<vshl|vshr>.u32.u32.u32.clamp =b32, $b32, $count",
        "<vshl|vshr>.u32.u32.u32.clamp.add =b32, $b32, $count, $b32",
        "<add|min|max>.<s16x2|u16x2> =b32, $b32, $b32", "<min|max>.relu.<s16x2|s32> =b32, $b32, $b32",
        "cvt.pack.sat.<u16|s16>.s32 =b32, $s32, $s32",
        "cvt.pack.sat.<u8|s8|u4|s4|u2|s2>.s32.b32 =b32, $s32, $s32, $b32",
    ),
    "comparisons": expand(
        f"setp.<{ORDERED}>.{INTEGERS} =pred, $<2>, $<2>", "setp.<lo|ls|hi|hs>.<u16|u32|u64> =pred, $<2>, $<2>",
        f"setp.{TESTS}.<f32|f64|f16|bf16> =pred, $<2>, $<2>", f"setp.{TESTS}.<f16x2|bf16x2> =pred|=pred, $<2>, $<2>",
        "setp.<eq|lt>.ftz.<f32|f16> =pred, $<2>, $<2>", "setp.lt.<and|or|xor>.s32 =pred|=pred, $s32, $s32, <|!>$pred",
        "set.<lt|neu>.<u32|s32|f32>.<f32|f64> =<2>, $<3>, $<3>", "set.ge.<and|or|xor>.u32.s16 =b32, $s16, $s16, $pred",
        "set.<lt|neu>.<f16|f16x2|bf16x2>.<2> =<2>, $<2>, $<2>", "set.gt.<f16|bf16>.f32 =<1>, $f32, $f32",
        "set.<eq|gtu>.u32.<f16|f16x2|bf16|bf16x2> =b32, $<2>, $<2>",
        "selp.<b16|b32|b64|f32|f64> =<1>, $<1>, $<1>, $pred", "slct.<b16|b32|b64>.<s32|f32> =<1>, $<1>, $<1>, $<2>",
        "testp.<finite|infinite|number|notanumber|normal|subnormal>.<f32|f64> =pred, $<2>",
    ),
    "singles": expand(
        f"<add|sub|mul>.{ROUND}<|.ftz><|.sat>.f32 =f32, $f32, $f32", f"div.{ROUND}<|.ftz>.f32 =f32, $f32, $f32",
        f"<fma|mad>.{ROUND}<|.ftz><|.sat>.f32 =f32, $f32, $f32, $f32", f"<rcp|sqrt>.{ROUND}<|.ftz>.f32 =f32, $f32",
        "<neg|abs><|.ftz>.f32 =f32, $f32", "<min|max><|.ftz><|.NaN><|.xorsign.abs>.f32 =f32, $f32, $f32",
        "copysign.f32 =f32, $f32, $f32",
    ),
    "doubles": expand(
        f"<add|sub|mul|div>.{ROUND}.f64 =f64, $f64, $f64", f"<fma|mad>.{ROUND}.f64 =f64, $f64, $f64, $f64",
        f"<rcp|sqrt>.{ROUND}.f64 =f64, $f64", "<neg|abs>.f64 =f64, $f64", "<min|max|copysign>.f64 =f64, $f64, $f64",
    ),
    "halves": expand(
        f"<add|sub|mul>.rn<|.ftz><|.sat>.{HALVES} =<4>, $<4>, $<4>", f"<add|sub|mul>.rn.{BRAINS} =<2>, $<2>, $<2>",
        f"fma.rn<|.ftz><|.sat|.relu>.{HALVES} =<3>, $<3>, $<3>, $<3>",
        f"fma.rn<|.relu>.{BRAINS} =<2>, $<2>, $<2>, $<2>",
        f"<neg|abs>.{NARROW} =<2>, $<2>", f"<neg|abs>.ftz.{HALVES} =<2>, $<2>",
        f"<min|max><|.NaN><|.xorsign.abs>.{NARROW} =<4>, $<4>, $<4>", f"<min|max>.ftz.{HALVES} =<2>, $<2>, $<2>",
    ),
    # Each has factors of its own, or the assembler would share one product among them.
    "fused": sized(
        ".reg .b<#> p; mul.<f32|f64|f16|f16x2|bf16|bf16x2> p, $<1>, $<1>; sub.<1> =<1>, p, $<1>",
        ".reg .b<#> s, p; add.rn.<f32|f64|f16|f16x2|bf16|bf16x2> s, $<1>, $<1>; mul.<1> p, s, s; "
        "add.<1> =<1>, $<1>, p",
    ),
    "integer conversions": expand(
        f"cvt.{BYTES}.{BYTES} =<1>, $<2>",
        "cvt.sat.<s8|u8|s16|u16|u32>.<s32|s64|u64> =<1>, $<2>", "cvt.sat.<s32|u64>.s64 =<1>, $s64",
        f"cvt.{ROUND}.<f32|f64|f16|bf16>.{INTEGERS} =<2>, $<3>", "cvt.rn.<f32|f64|f16>.<s8|u8> =<1>, $<2>",
    ),
    "truncations": expand(
        f"cvt.{WHOLE}.{BYTES}.<f32|f64|f16> =<2>, $<3>", f"cvt.{WHOLE}.{INTEGERS}.bf16 =<2>, $bf16",
        f"cvt.{WHOLE}.ftz.<s32|u64>.f32 =<2>, $f32",
    ),
    "float conversions": expand(
        f"cvt.{WHOLE}.<f32|f64|f16|bf16>.<2> =<2>, $<2>", f"cvt.{WHOLE}.ftz.f32.f32 =f32, $f32",
        "cvt<|.ftz><|.sat>.f32.<f32|f16> =f32, $<3>", "cvt<|.ftz>.f32.bf16 =f32, $bf16", "cvt.sat.f64.f64 =f64, $f64",
        "cvt.f64.<f32|f16|bf16> =f64, $<1>", "cvt.ftz.f64.f32 =f64, $f32",
        f"cvt.{ROUND}<|.ftz><|.sat>.f32.f64 =f32, $f64",
        f"cvt.{ROUND}.<f16|bf16>.<f32|f64> =<2>, $<3>", f"cvt.{ROUND}<.ftz|.sat>.f16.f32 =f16, $f32",
        "cvt.rn.f16.bf16 =f16, $bf16", "cvt.rn.bf16.f16 =bf16, $f16",
        "cvt.<rn|rz><.relu|.satfinite|.relu.satfinite>.<f16|bf16>.f32 =<3>, $f32",
        "cvt.<rn|rz><|.relu><|.satfinite>.<f16x2|bf16x2>.f32 =<4>, $f32, $f32",
        "cvt.<rna|rna.satfinite|rn|rz|rn.relu|rz.relu>.tf32.f32 =f32, $f32",
        "cvt.rn.satfinite<|.relu>.<e4m3x2|e5m2x2>.f32 =b16, $<f32|near_f32>, $<3>",
        "cvt.rn.satfinite<|.relu>.<e4m3x2|e5m2x2>.f16x2 =b16, $f16x2",
        "cvt.rn<|.relu>.f16x2.<e4m3x2|e5m2x2> =f16x2, $b16",
    ),
    "atomics": sized(
        atomic("<2>", "<s32|u32|u64|f32|f64>").replace("<2>.<2>", "add.<2>"), atomic("add.noftz", NARROW),
        *(atomic(operation, WORDS) for operation in ("min", "max")),
        *(atomic(operation, "<b32|b64>") for operation in ("and", "or", "xor", "exch")),
        *(atomic(operation, "<u32|u32>") for operation in ("inc", "dec")),
        atomic("cas", "<b16|b32|b64>", "$<2>, $<2>"),
        f"mov.b<#> T, $<u32|f32|f64>; st.{SPACE}.b<#> [@<2>], T; "
        "red.<relaxed|release>.<cta|gpu|sys>.<2>.add.<1> [@<2>], "
        "$<1>; ld.<2>.b<#> =<1>, [@<2>]",
    ) + expand(
        "cvta.<global|shared>.u64 d0, <1>_base; st.f32 [d0], $f32; atom.add.f32 =f32, [d0], $f32; ld.f32 =f32, [d0]",
        "st.global.v2.f32 [own], {$f32, $f32}; atom.global.add.v2.f32 {=f32, =f32}, [own], {$f32, $f32}; "
        "ld.global.v2.f32 {=f32, =f32}, [own]",
        "st.global.v2.b32 [own], {$<f16x2|bf16x2>, $<1>}; red.global.add.noftz.v2.<1> [own], {$<1>, $<1>}; "
        "ld.global.v2.b32 {=<1>, =<1>}, [own]",
    ),
    "memory": expand(
        f"st.{SPACE}.b64 [@<1>], $b64; st.<1>.{BYTES} [@<1>], $<2>; ld.<1>.<2> =b64, [@<1>]; ld.<1>.b64 =b64, [@<1>]",
        f"{FILL}; ld.shared.<v2.s8|v2.u16> {{=b16, =b16}}, [mine+4]; ld.shared.v4.u8 {several('=b32', 4)}, [mine+8]",
        "st.global<.wb|.cg|.cs|.wt>.b32 [own], $b32; ld.global<.ca|.cg|.cs|.lu|.cv>.b32 =b32, [own]",
        "st<.volatile|.relaxed.gpu|.release.sys>.global.b32 [own], $b32; fence.<sc|acq_rel>.gpu; "
        "ld<.volatile|.relaxed.cta|.acquire.gpu>.global.b32 =b32, [own]",
        "cvta.<global|shared>.u64 d0, <1>_base; isspacep.<global|shared|local|const> =pred, d0",
        f"{COPY}; cp.async.ca.shared.global [mine], [own], <4|8|16>; cp.async.wait_all; {SHOW}",
        f"{COPY}; and.b32 w0, $count, 15; cp.async.cg.shared.global [mine], [own], 16, <w0|$pred>; "
        f"cp.async.commit_group; cp.async.commit_group; cp.async.wait_group 1; {SHOW}",
    ),
    "warps": expand(
        "and.b32 w0, $count, 31; "
        "shfl.sync.<up|down|bfly|idx>.b32 =b32|=pred, $b32, w0, <0|31|0x101f|0x1800|0x181f|0x1c1f|7>, -1",
        "shfl.sync.<up|down|bfly|idx>.b32 =b32, $b32, $count, 31, -1",
        "setp.ne.u32 p0, $b32, 0; vote.sync.<all|any|uni>.pred =pred, <p0|!p0|$pred>, -1",
        "vote.sync.ballot.b32 =b32, $pred, -1",
        "match.any.sync.<b32|b64> =b32, $<1>, -1", "match.all.sync.<b32|b64> =b32|=pred, $<1>, -1",
        "shr.u32 w0, mine, 10; match.all.sync.b32 =b32|=pred, w0, -1",
        "and.b32 w0, $b32, 3; match.any.sync.b32 w1, w0, -1; "
        "redux.sync.<add.s32|min.s32|max.s32|min.u32|max.u32|and.b32|or.b32|xor.b32> =b32, $b32, w1",
        "bar.warp.sync -1; activemask.b32 =b32", "bar.red.popc.u32 =b32, 1, $pred",
        "barrier.red.<and|or>.pred =pred, 2, 128, $pred",
        "mov.u32 =b32, %<laneid|lanemask_eq|lanemask_lt|lanemask_le|lanemask_gt|lanemask_ge|tid.x|ntid.x|"
        "ctaid.x|nctaid.x>",
        "elect.sync =b32|=pred, -1",
        "mbarrier.init.shared.b64 [mine], 2; mbarrier.arrive.shared.b64 d0, [mine]; "
        "mbarrier.test_wait.shared.b64 =pred, [mine], d0; "
        "mbarrier.<arrive|arrive_drop>.shared.b64 d1, [mine]; mbarrier.test_wait.shared.b64 =pred, [mine], d0; "
        "mbarrier.test_wait.parity.shared.b64 =pred, [mine], 1; mbarrier.inval.shared.b64 [mine]",
    ),
    "matrices": expand(
        *(
            f"{FILL}; ldmatrix.sync.aligned.m8n8.x{n}<|.trans>.shared.b16 {several('=b32', n)}, [mine]; bar.sync 0"
            for n in (1, 2, 4)
        ),
        *(
            f"{FILL}; stmatrix.sync.aligned.m8n8.x{n}<|.trans>.shared.b16 [mine], {several('$b32', n)}; {SHOW}"
            for n in (1, 2, 4)
        ),
        "movmatrix.sync.aligned.m8n8.trans.b16 =b32, $b32",
        product("m16n8k8", "f16.f16.f16.f16", 2, 2, 1), product("m16n8k16", "f16.f16.f16.f16", 2, 4, 2),
        *(product("m16n8k8", f"f32.{kind}.{kind}.f32", 4, 2, 1) for kind in ("f16", "bf16")),
        *(product("m16n8k16", f"f32.{kind}.{kind}.f32", 4, 4, 2) for kind in ("f16", "bf16")),
        product("m16n8k4", "f32.tf32.tf32.f32", 4, 2, 1), product("m16n8k8", "f32.tf32.tf32.f32", 4, 4, 2),
        product("m8n8k4", "f64.f64.f64.f64", 2, 1, 1), product("m16n8k4", "f64.f64.f64.f64", 4, 2, 1),
        product("m16n8k8", "f64.f64.f64.f64", 4, 4, 2), product("m16n8k16", "f64.f64.f64.f64", 4, 8, 4),
        *(
            product(shape, f"{limit}s32.{a}.{b}.s32", *registers)
            for limit in ("", "satfinite.") for a, b in (("s8", "s8"), ("u8", "s8"), ("u8", "u8"))
            for shape, *registers in (("m8n8k16", 2, 1, 1), ("m16n8k16", 4, 2, 1), ("m16n8k32", 4, 4, 2))
        ),
        *(product("m16n8k32", f"f32.{a}.{b}.f32", 4, 4, 2) for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")),
        product("m16n8k16", "f32.e4m3.e5m2.f32", 4, 2, 1), product("m16n8k32", "f16.e4m3.e4m3.f16", 2, 4, 2),
    ),
    "fragments": expand(
        *(
            through_memory(shape, "f16", total, count, 8, 8)
            for shape in ("m16n16k16", "m32n8k16", "m8n32k16")
            for total, count in (("f32", 8), ("f16", 4))
        ),
        through_memory("m16n16k16", "bf16", "f32", 8, 4, 4), through_memory("m16n16k8", "tf32", "f32", 8, 4, 4),
        through_memory("m16n16k16", "s8", "s32", 8, 2, 2), through_memory("m8n8k4", "f64", "f64", 2, 1, 1),
    ),
    # PTX leaves the order of a fragment's elements open. That of the usual shape is followed, since kernels rely on it.
    "layouts": expand(
        *(
            f"{FILL}; st.shared.v4.b32 [mine+512], {{$b32, $b32, $b32, $b32}}; bar.sync 0; "
            f"wmma.load.{matrix}.sync.aligned.<row|col>.m16n16k16.shared.{kind} {several('=b32', count)}, [ours]; "
            "bar.sync 0"
            for matrix, kind, count in (("a", "f16", 8), ("b", "f16", 8), ("c", "f32", 8), ("c", "f16", 4))
        ),
    ),
}  # fmt: skip

APPROXIMATE = expand(
    "<rcp|sqrt|rsqrt|ex2|lg2>.approx<|.ftz>.f32 =f32, $<f32|near_f32>", "tanh.approx.f32 =f32, $<f32|near_f32>",
    "<sin|cos>.approx<|.ftz>.f32 =f32, $small_f32", "div.<approx|full><|.ftz>.f32 =f32, $f32, $f32",
    "<rcp.approx.ftz|rsqrt.approx|rsqrt.approx.ftz>.f64 =f64, $f64", f"tanh.approx.{NARROW} =<1>, $<1>",
    f"ex2.approx.{HALVES} =<1>, $<1>", f"ex2.approx.ftz.{BRAINS} =<1>, $<1>",
)  # fmt: skip
