"""How long one turn of an event loop gets, under very large tables and tensors."""

import json
import tempfile

from lab.benchmark.bench import Bench, peer
from lab.benchmark.processes import run
from lab.benchmark.report import Case, milliseconds, table, verdict
from lab.benchmark.results import Figures, Samples

LONGEST_S = 0.1
GIB = str(2**28)  # This many elements of float32 make a GiB.
# Each load has a number of workers, the arguments of peers/loads.py, and the job's variables.
LOADS: dict[str, tuple[int, list[str], dict[str, str]]] = {
    "A table grows to 50 million rows": (2, ["rows", "1000000", "50"], {}),
    "16 workers push a million rows each": (16, ["rows", "1000000", "2"], {}),
    "16 workers push 10 million rows each": (16, ["rows", "10000000", "1"], {}),
    "A tensor of 1 GiB": (2, ["tensor", GIB, "2"], {}),
    "The same under top-k": (2, ["tensor", GIB, "2"], {"BANYAN_COMPRESSION": "topk:0.001"}),
    "The same under staleness": (2, ["tensor", GIB, "2"], {"BANYAN_STALENESS": "1"}),
    "The same with local steps": (2, ["local", GIB, "2"], {}),
}


def measure(bench: Bench) -> Samples:
    samples: Samples = {}
    for name, (workers, load, variables) in LOADS.items():
        with tempfile.TemporaryDirectory() as folder:
            saving = [f"--checkpoint-dir={folder}", "--checkpoint-rounds=20"]
            flags = [f"-n{workers}", *(saving if "50" in load else ())]
            command = [bench.banyan, "run", *flags, "--", *peer("loads", *load)]
            (job,) = json.loads(run(command, bench.python_package() | variables))["jobs"]
        for role in ("shards", "workers"):
            samples[f"{name} {role}"] = [max(each["longest_turn_s"] for each in job[role])]
        samples[f"{name} regroupings"] = [job["regroupings"]]
    return samples


def tables(figures: Figures) -> str:
    rows = []
    for name in LOADS:
        turns = [figures[f"{name} {role}"] for role in ("shards", "workers")]
        regroupings = figures[f"{name} regroupings"]
        met = verdict(max(turns) <= LONGEST_S and regroupings == 0)
        rows.append([name, *map(milliseconds, turns), f"{regroupings:g}", met])
    return table(
        rows, ("Load", "The shard", "Any worker", "Regroupings", "Within 100 ms, and none")
    )


CASE = Case(
    "The longest turn",
    "The most processor time in one turn of a member's event loop, as `banyan status` reports it, "
    "with one shard on one machine. Rows have 4 floats. The table that grows has 2 workers, and a "
    "checkpoint every 20 rounds. The tensor has 2 workers.",
    measure,
    tables,
    once=True,
)
