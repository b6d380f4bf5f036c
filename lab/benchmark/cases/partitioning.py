"""The pipeline planner's own speed, and how near its plans come to the best."""

import json
import random
import tempfile
import time
from pathlib import Path

from lab.benchmark.bench import Bench
from lab.benchmark.fabric import Fabric
from lab.benchmark.processes import run
from lab.benchmark.report import Case, figure, milliseconds, table
from lab.benchmark.results import Figures, Samples

PROGRAM = "//lab/partition:partitioning"
FABRIC = Fabric(leaves=8, hosts_per_leaf=8, host_bps=25e9, spine_bps=25e9)
SURVEYS = {12: "1,000 of 12 × 4", 32: "200 of 32 × 8", 100: "200 of 100 × 6"}


def profile(layers: int) -> str:
    draw = random.Random(0).uniform

    def layer(index: int) -> object:
        each_s, each_bytes = draw(1e-4, 1e-2), round(draw(1e4, 1e7))
        samples = [
            {
                "micro_batch": size,
                "forward_s": round(each_s * size**0.8, 9),
                "backward_s": round(2 * each_s * size**0.8, 9),
                "activation_bytes": each_bytes * size,
            }
            for size in (1, 4, 16, 64)
        ]
        return {"name": f"block{index}", "parameter_bytes": 4096, "samples": samples}

    return json.dumps({"layers": list(map(layer, range(layers)))})


def measure(bench: Bench) -> Samples:
    samples: Samples = json.loads(run([bench.program(PROGRAM)]))
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "profile.json"
        samples["file bytes"] = [file.write_text(profile(10_000))]
        flags = [f"--profile={file}", bench.topology(FABRIC), "--hosts=gpu[00-63]", "--batch=1024"]
        for _ in range(5):
            began = time.monotonic()
            run([bench.banyan, "partition", *flags, "--json"], period_s=0.001)
            samples.setdefault("command", []).append(time.monotonic() - began)
    return samples


def tables(figures: Figures) -> str:
    times = [
        [f"{layers:,}"]
        + [
            milliseconds(figures[name]) if (name := f"{layers} {what}") in figures else ""
            for what in ("gpipe", "1f1b", "bisection", "exact")
        ]
        for layers in (1000, 10_000, 100_000)
    ]
    slower = max(figures["10000 gpipe"], figures["10000 1f1b"])
    growth = max(figures[f"100000 {each}"] / figures[f"10000 {each}"] for each in ("gpipe", "1f1b"))
    command = f"The whole command, which also parses {figures['file bytes'] / 1e6:.1f} MB of JSON"
    targets = [
        figure("A plan for 10,000 layers", slower * 1e3, " ms", at_most=100, digits=0),
        figure("Ten times the layers", growth, " ×", at_most=10, digits=1),
        figure(command, figures["command"] * 1e3, " ms", digits=0),
    ]
    surveys = [
        [cases]
        + [
            f"{figures[f'{layers} {phase} near']:.1%}; {figures[f'{layers} {phase} worst']:.1%}"
            for phase in ("cross", "polished", "all")
        ]
        for layers, cases in SURVEYS.items()
    ]
    return "\n\n".join(
        [
            table(times, ("Layers", "GPipe", "1F1B", "One bisection", "The dynamic program")),
            table(targets),
            table(
                surveys, ("Cases, layers × stages", "Cross-search", "Trips and polish", "The plan")
            ),
        ]
    )


CASE = Case(
    "Planning a pipeline",
    "Seeded profiles with 7 sizes, on 64 hosts in 8 racks, of which every fourth is slower. A "
    "plan's time includes placement and the baselines. The dynamic program solves what one "
    "bisection does, and gets the same result. The last table has the cases that are within 1% of "
    "the proven best, and then the worst excess, after each part of the search.",
    measure,
    tables,
    [PROGRAM],
)
