"""A trainer's weights for inference hosts, from Python, beside Mooncake and Gloo's broadcast."""

import json
import os
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from lab.benchmark.bench import Bench, peer
from lab.benchmark.fabric import KIB, PAYLOAD, REFERENCE, Fabric
from lab.benchmark.processes import run
from lab.benchmark.report import Case, duration, figure, table
from lab.benchmark.results import Figures, Samples

MOONCAKE = "mooncake-transfer-engine-non-cuda==0.3.13.post1"
ROW_BYTES = 2 * KIB
LARGE = (64, 4096)  # The large model has this many tensors, and rows in each.
GB = LARGE[0] * LARGE[1] * ROW_BYTES / 1e9
PLAIN = replace(REFERENCE, relays="none")


def launch(
    bench: Bench, name: str, fabric: Fabric, hosts: int, sizes: tuple[int, int, int], *ways: str
) -> Samples:
    """Figures are "NAME WAY FIGURE" for the trainer, and end in " host" for the worst host."""
    mooncake = Path(os.environ["BANYAN_CACHE"]) / MOONCAKE
    if not mooncake.exists():
        run([sys.executable, "-m", "pip", "install", "--no-deps", f"--target={mooncake}", MOONCAKE])
    variables = {"PYTHONPATH": f"{bench.python_package()['PYTHONPATH']}:{mooncake}"}
    nodes = ["ps0", *fabric.in_rack_order()[:hosts]]
    output = run(bench.job(fabric, nodes, peer("weights", *map(str, sizes), *ways)), variables)
    by_rank: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for line in output.splitlines():
        if line.startswith("{"):
            figures = json.loads(line)
            way, rank = figures.pop("way"), figures.pop("rank")
            for key, value in figures.items():
                by_rank[f"{name} {way} {key}{' host' if rank else ''}"][rank].append(value)
    return {key: [*map(max, zip(*ranks.values(), strict=True))] for key, ranks in by_rank.items()}


def measure(bench: Bench) -> Samples:
    fast = PLAIN.unshaped()
    rows = PAYLOAD // ROW_BYTES // 8
    return (
        launch(bench, "one", fast, 1, (*LARGE, 5), "changes", "mooncake", "gloo", "copy")
        | launch(bench, "tenth", fast, 1, (LARGE[0], LARGE[1] // 10, 5), "whole")
        | launch(bench, "few", fast, 1, (10_000, 1, 3), "whole")
        | launch(bench, "many", fast, 1, (100_000, 1, 3), "whole")
        | launch(bench, "eight", PLAIN, 8, (8, rows, 1), "whole", "slices", "mooncake")
    )


def tables(got: Figures) -> str:
    whole, changes, gloo = got["one banyan 1 s"], got["one banyan 0.01 s"], got["one gloo s"]
    eight = got["eight banyan 1 s"]
    cpu = " s"
    return table(
        [
            duration("512 MiB to one host, unshaped: a whole version", whole),
            duration("Mooncake", got["one mooncake s"]),
            duration("Gloo's broadcast", gloo),
            figure("Its speed against Mooncake's", got["one mooncake s"] / whole, " ×", at_least=1),
            figure("Its time against Gloo's", whole / gloo, " ×", at_most=1.6),
            figure("The same with 1% of the elements changed", changes / gloo, " ×", at_most=1),
            figure(
                "Processor time for a GB with 1% changed: trainer",
                got["one banyan 0.01 cpu s"] / GB,
                cpu,
                at_most=0.5,
            ),
            figure("Host", got["one banyan 0.01 cpu s host"] / GB, cpu, at_most=0.3),
            figure(
                "Host, with nothing changed", got["one banyan 0 cpu s host"] / GB, cpu, digits=3
            ),
            figure(
                "`publish` holds the trainer, against a plain copy",
                got["one banyan 1 own s"] / got["one copy own s"],
                " ×",
                at_most=1.5,
            ),
            figure(
                "Time for ten times the bytes",
                whole / got["tenth banyan 1 s"],
                " ×",
                at_most=12,
                digits=1,
            ),
            figure(
                "For 100,000 tensors of 2 KiB, against 10,000",
                got["many banyan 1 s"] / got["few banyan 1 s"],
                " ×",
                at_most=12,
                digits=1,
            ),
            duration("16 MiB to 8 hosts at 200 Mbit/s, with no relays", eight),
            figure(
                "Its speed against Mooncake's copy for each",
                got["eight mooncake s"] / eight,
                " ×",
                at_least=7,
            ),
            figure(
                "Two replicas of four ranks: a host's link, against its columns",
                got["eight slices 1 link host"] / (PAYLOAD / 4),
                " ×",
                at_most=1.15,
            ),
            figure(
                "The trainer's link, against the model",
                got["eight slices 1 link"] / PAYLOAD,
                " ×",
                at_most=1.1,
            ),
            duration("Their time", got["eight slices 1 s"]),
        ]
    )


CASE = Case(
    "Weights for inference",
    "Python's `Publisher` and `Subscriber` send bfloat16 tensors in the lab, over TCP. A time runs "
    "from the call of `publish` until every host's `receive` has returned, after rounds that warm "
    "up, and the last version is compared with the trainer's. The peers take no snapshot, check "
    "nothing and stage nothing. A link's bytes are those of its busier direction, with headers.",
    measure,
    tables,
)
