"""tools/rdma-benchmark, in the guest that has Soft-RoCE cards."""

import json

from lab.benchmark import rdma_link
from lab.benchmark.bench import ROOT, Bench
from lab.benchmark.processes import run
from lab.benchmark.report import Case
from lab.benchmark.results import Samples


def measure(bench: Bench) -> Samples:
    tool = ROOT / "tools/rdma-benchmark"
    run([tool, "--help"])  # Installs its Python, which the guest could not.
    output = run([ROOT / "tools/guest", tool, bench.banyan, "--mib=16", "--json"])
    samples: Samples = json.loads(output.splitlines()[-1])
    return samples


CASE = Case(
    "Soft-RoCE",
    "One shard and one worker move 16 MiB over Soft-RoCE, in a guest whose processors QEMU "
    "emulates. The counts are of both ends together.",
    measure,
    rdma_link.tables,
)
