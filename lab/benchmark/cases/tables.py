"""A large table on one shard."""

import json
from statistics import mean
from typing import Any

from lab.benchmark.bench import Bench
from lab.benchmark.fabric import MIB
from lab.benchmark.processes import (
    BenchmarkError,
    Process,
    by_subcommand,
    cpu_seconds,
    peak_memory,
)
from lab.benchmark.report import Case, figure, table
from lab.benchmark.results import Figures, Samples

ROWS = 10_000_000
ROW_BYTES = 64 * 4
WORKERS = 2
ROUNDS = 100


def measure(bench: Bench) -> Samples:
    worker = bench.worker("rows", 16 * MIB, 100 * ROUNDS, f"--keys={ROWS}")
    with Process([bench.banyan, "run", f"-n{WORKERS}", "--", *worker]) as job:

        def after(count: int) -> tuple[list[Any], float]:
            job.wait_until(lambda: job.output().count("\n") >= count * WORKERS, period_s=0.01)
            (shard,) = by_subcommand(job.pid)["server"]
            return [json.loads(line) for line in job.output().splitlines()], cpu_seconds(shard)

        (before, began), (reports, ended) = after(2), after(2 + ROUNDS)
        memory = peak_memory(by_subcommand(job.pid)["server"][0])
    timed = reports[len(before) :]
    if not all(each["verified"] for each in reports):
        raise BenchmarkError("a rank got a wrong result")
    seconds = mean(each["end_s"] - each["start_s"] for each in timed)
    return {
        "keys": [sum(each["keys"] for each in timed) / (ended - began)],
        "distinct": [sum(each["distinct_keys"] for each in timed) / (ended - began)],
        "wall": [WORKERS * timed[0]["keys"] / seconds],
        "memory": [memory],
    }


def tables(figures: Figures) -> str:
    memory = figures["memory"] / (ROWS * ROW_BYTES)
    return table(
        [
            figure(
                "Keys for each second of the shard's CPU",
                figures["keys"] / 1e6,
                " million",
                at_least=1,
            ),
            figure(
                "The same, once workers have merged duplicates",
                figures["distinct"] / 1e6,
                " million",
                at_least=1,
            ),
            figure(
                "Keys for each second of a round, workers included",
                figures["wall"] / 1e6,
                " million",
            ),
            figure("The shard's peak memory, against the rows' own", memory, " ×", at_most=1.3),
        ]
    )


CASE = Case(
    "A table",
    f"`banyan worker bench --op rows`: 10 million rows of 64 floats under SGD, on one shard beside "
    f"{WORKERS} workers. In a round each looks up 65,536 keys that follow Zipf's law, and pushes a "
    "gradient for each. A key counts once for both.",
    measure,
    tables,
)
