"""Banyan's arithmetic beside a plain copy and PyTorch."""

import json

from lab.benchmark.bench import Bench, peer
from lab.benchmark.processes import run
from lab.benchmark.report import Case, duration, figure, table
from lab.benchmark.results import Figures, Samples

PROGRAM = "//lab/benchmark:kernels"
FLAGS = ("--benchmark_format=json", "--benchmark_repetitions=5", "--benchmark_min_time=0.2s")


def measure(bench: Bench) -> Samples:
    samples: Samples = json.loads(run(peer("kernels")))
    for each in json.loads(run([bench.program(PROGRAM), *FLAGS]))["benchmarks"]:
        if each["run_type"] == "iteration":
            samples.setdefault(each["name"], []).append(each["real_time"] / 1e3)
            samples.setdefault(f"{each['name']} B/s", []).append(each["bytes_per_second"])
    return samples


def tables(figures: Figures) -> str:
    copy = figures["Copy B/s"]
    rows = [figure("`memcpy`, in bytes read and written", copy / 1e9, " GB/s", digits=1)]
    for name, where in {"SumInPlace": "in place", "Sum": "into a third"}.items():
        part = 100 * figures[f"{name} B/s"] / copy
        rows.append(figure(f"Sum of two arrays {where}, of that", part, "%", at_least=90, digits=0))
    own, pytorch = figures["AdamW"], figures["PyTorch AdamW"]
    own_top, pytorch_top = figures["TopKWithFeedback"], figures["PyTorch top-k"]
    int8 = 100 * figures["Copy"] / figures["Int8"]
    rows += [
        duration("Banyan's AdamW", own),
        duration("PyTorch's fused AdamW", pytorch),
        figure("Banyan's speed against PyTorch's", pytorch / own, " ×", at_least=1),
        duration("Banyan's top 1%, with feedback and encoding", own_top),
        duration("`torch.topk` alone, unsorted", pytorch_top),
        figure("Banyan's speed against PyTorch's", pytorch_top / own_top, " ×", at_least=10),
        figure("8-bit encoding, of `memcpy`'s elements a second", int8, "%", at_least=60, digits=0),
    ]
    return table(rows)


CASE = Case("Kernels", "One thread, on 16 Mi float32 values.", measure, tables, [PROGRAM])
