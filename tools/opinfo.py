"""Holds networks of PyTorch's own OpInfo samples against eager: `python -m tools.opinfo [--jobs N] [PATTERN]`.

It needs the expecttest package. Each operator is compiled for the largest of its first 20 samples that gives a dense
result, in float32 if it takes that, and is run on that sample's values. Without a GPU it is exported, and its kernels
run on the cpu route.

| Verdict | Meaning |
|---|---|
| queue | Generated kernels gave eager's values |
| stream | PyTorch ran it, since it has no generated kernel or that was slower, and gave eager's values |
| caught | As stream, because the check at compile time found other values in a generated kernel |
| refused | A `gpu.Error`, as for a result whose shape depends on values |
| skipped | It has no sample on dense tensors, or its results are random or undefined |
| broken | The lowering failed, or another exception was raised |
| wrong | Other values, shapes or types |

The exit status is 1 if an operator is wrong or broken.
"""

import argparse
import functools
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import gpu
from gpu.torch._graphs import draws

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.allow_tf32 = False  # PyTorch's test modules forbid changes once they are imported
DTYPES = (torch.float32, torch.int64, torch.bool)


@functools.cache
def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    return {each.full_name: each for each in op_db}


@functools.cache
def bridge():
    return gpu.Bridge(allow_cpu=True)


def is_operand(value):
    return isinstance(value, torch.Tensor) and value.device.type == DEVICE


def case(op):
    """A function of flat tensors with those tensors, or None."""
    dtype = next((each for each in DTYPES if op.supports_dtype(each, DEVICE)), None)
    if dtype is None or "empty" in op.name or op.name.startswith("resize"):
        return None
    samples = [flat(op, each) for each in islice(op.sample_inputs(DEVICE, dtype), 20)]
    samples.sort(key=lambda each: -sum(x.numel() for x in each[1]))
    return next((each for each in samples if is_dense(*each)), None)


def flat(op, sample):
    values, tree = tree_flatten((sample.input, sample.args, sample.kwargs))

    def function(*tensors):
        given = iter(tensors)
        first, args, kwargs = tree_unflatten([next(given) if is_operand(each) else each for each in values], tree)
        return op(first, *args, **kwargs)

    return function, [each.detach() for each in filter(is_operand, values)]


def is_dense(function, inputs):
    """Whether the operands and results are ordinary tensors that have elements."""
    results = tree_leaves(function(*map(torch.clone, inputs)))
    return all(x.layout == torch.strided and x.numel() for x in (*inputs, *results) if isinstance(x, torch.Tensor))


def network(function, inputs):
    if DEVICE == "cuda":
        return gpu.torch.compile(bridge(), function, *inputs)
    with tempfile.NamedTemporaryFile(suffix=".vkn") as file:
        gpu.torch.export(file.name, function, *inputs, targets=["sm_80"])
        return bridge().network(file.name)


def is_random(function, inputs):
    """Also where the OpInfo hides that, by seeding the generator around the call."""
    found = []

    class Watching(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, _, args=(), kwargs=None):
            found.append(draws(op, args, kwargs or {}))
            return op(*args, **(kwargs or {}))

    with Watching():
        function(*map(torch.clone, inputs))
    return any(found)


def judge(function, inputs):
    inputs = [each.contiguous() for each in inputs]
    wanted = [each for each in tree_leaves(function(*map(torch.clone, inputs))) if each is not None]
    try:
        net = network(function, inputs)
    except gpu.Error as error:
        words = str(error)
        if isinstance(error, gpu.UnsupportedError) and "cannot run in a queue" in words:
            return "caught" if "other values" in words else "stream", words
        return "broken" if "the lowering of" in words else "refused", words
    with net:
        outputs = [bridge().empty(*spec) for spec in net.outputs]
        with bridge().record() as work:
            work.run(net, *map(bridge().array, inputs), out=outputs)
        work.submit()
        try:
            for output, value in zip(outputs, wanted, strict=True):
                tolerance = {"rtol": 1e-4, "atol": 1e-4} if value.is_floating_point() or value.is_complex() else {}
                result = gpu.torch.tensor(output)
                torch.testing.assert_close(result, value.to(result.device), equal_nan=True, **tolerance)
        except AssertionError as error:
            return "wrong", str(error)
        if net.route != "stream":
            return "queue", ""
        words = work.explain(None)
        return "broken" if "the lowering failed" in words else "caught" if "other values" in words else "stream", words


def verdict(name):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    try:
        found = case(operators()[name])
        if found is None or is_random(*found):
            return "skipped", ""
    except Exception as error:
        return "skipped", f"eager PyTorch fails: {error}"
    try:
        return judge(*found)
    except Exception as error:
        return "broken", f"{type(error).__name__}: {error}"


def serve():
    """Give a verdict for each name on standard input, until an operator leaves CUDA unusable."""
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        found, words = verdict(line.strip())
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        print(found, " ".join(words.split())[:400], file=answers, flush=True)


def ask(names, counts):
    """Take names until there are none left, with a new process whenever one has died."""
    command = [sys.executable, "-m", "tools.opinfo", "--serve"]
    while names:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
            answer = "start"
            while answer and names:
                print(name := names.pop(), file=child.stdin, flush=True)
                answer = child.stdout.readline()
                found, _, words = (answer or "broken its process died").partition(" ")
                counts.append(found)
                print(f"{found:8}{name}: {words.strip()}\n", end="", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="run the operators whose names match this")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve()
    names, verdicts = [name for name in operators() if re.search(options.pattern, name)], []
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda _: ask(names, verdicts), range(options.jobs)))
    counts = Counter(verdicts)
    print(f"Of {len(verdicts)} operators: {', '.join(f'{count} {word}' for word, count in counts.most_common())}")
    return bool(counts["wrong"] or counts["broken"])


if __name__ == "__main__":
    sys.exit(main())
