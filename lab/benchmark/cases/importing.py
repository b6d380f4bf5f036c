"""`banyan topology import` on 5,000 hosts, in each format."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from lab.benchmark.bench import Bench
from lab.benchmark.processes import BenchmarkError, run
from lab.benchmark.report import Case, figure, table
from lab.benchmark.results import Figures, Samples

HOSTS = [f"gpu{index:04}" for index in range(5000)]
RACKS = {f"leaf{index}": HOSTS[40 * index : 40 * index + 40] for index in range(125)}
SPINES = [f"spine{index}" for index in range(20)]


def slurm() -> Iterator[str]:
    yield from (f"SwitchName={leaf} Nodes={','.join(hosts)}" for leaf, hosts in RACKS.items())
    yield from (f"SwitchName={spine} Switches={','.join(RACKS)}" for spine in SPINES)


def cumulus() -> Iterator[str]:
    yield "graph G {"
    for number, (leaf, hosts) in enumerate(RACKS.items()):
        for port, other in enumerate(hosts + SPINES):
            far = f"swp{number}" if other in SPINES else "eth1"
            yield f'"{leaf}":"swp{port}" -- "{other}":"{far}"'
    yield "}"


def ibnetdiscover() -> Iterator[str]:
    cables = {leaf: hosts + SPINES for leaf, hosts in RACKS.items()}
    switches = cables | {spine: list(RACKS) for spine in SPINES}
    cables = switches | {host: [leaf] for leaf, hosts in RACKS.items() for host in hosts}
    guids = {
        name: f"{'S' if name in switches else 'H'}-{at:016x}" for at, name in enumerate(cables)
    }
    for name, others in cables.items():
        yield f'{"Switch" if name in switches else "Ca"}\t{len(others)} "{guids[name]}"\t# "{name}"'
        for port, other in enumerate(others, 1):
            far = cables[other].index(name) + 1
            yield f'[{port}]\t"{guids[other]}"[{far}]\t# "{other}" lid 1 4xHDR'


def kubernetes() -> Iterator[str]:
    # Most of a real list is the images that each node holds.
    status = {"images": [{"names": ["image@sha256:" + 64 * "0"], "sizeBytes": 10**9}] * 25}
    items = [
        {"metadata": {"name": host, "labels": {"rack": leaf}}, "status": status}
        for leaf, hosts in RACKS.items()
        for host in hosts
    ]
    yield json.dumps({"kind": "List", "items": items}, indent=4)


FORMATS: dict[str, Callable[[], Iterator[str]]] = {
    "Slurm's `topology.conf`": slurm,
    "`topology.dot`": cumulus,
    "`ibnetdiscover`": ibnetdiscover,
    "Kubernetes nodes": kubernetes,
}


def measure(bench: Bench) -> Samples:
    samples: Samples = {}
    with tempfile.TemporaryDirectory() as scratch:
        source, result = Path(scratch) / "source", Path(scratch) / "result"
        for name, lines in FORMATS.items():
            samples[f"{name} bytes"] = [source.write_text("\n".join(lines()))]
            began = time.monotonic()
            imported = run([bench.banyan, "topology", "import", source], period_s=0.001)
            samples[name] = [time.monotonic() - began]
            result.write_text(imported)
            found = json.loads(run([bench.banyan, "topology", "check", "--json", result]))
            if found["hosts"] != HOSTS:
                raise BenchmarkError(f"{name} gave other hosts than it lists")
    return samples


def tables(figures: Figures) -> str:
    return table(
        [
            figure(
                f"{name}, {figures[f'{name} bytes'] / 1e6:.2f} MB", figures[name], " s", at_most=1
            )
            for name in FORMATS
        ]
    )


CASE = Case(
    "Importing a topology",
    "5,000 hosts in 125 racks, from the command's start to its exit. But for Kubernetes, the "
    "sources also have 20 spines.",
    measure,
    tables,
)
