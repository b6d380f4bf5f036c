"""A job too large for a lab, in the simulator."""

import json
from functools import cache

from lab.benchmark.bench import Bench
from lab.benchmark.processes import run
from lab.benchmark.report import Case, table, timing
from lab.benchmark.results import Figures, Samples

PROGRAM = "//tests/sim:scale"


@cache  # The simulator is seeded, so another launch would only repeat it.
def measure(bench: Bench) -> Samples:
    result = json.loads(run([bench.program(PROGRAM)]))
    return {name: [result[name]] for name in ("workers", "round_s", "t0_s")}


def tables(figures: Figures) -> str:
    what = f"A round of {figures['workers']:,.0f} workers, simulated"
    return table([timing(what, figures["round_s"], figures["t0_s"])[:2]], ("What", "Simulated"))


CASE = Case(
    "A large job, simulated",
    "**Simulated, not measured:** the real protocol code steps 16 MiB, in 32 racks with relays and "
    "links of 200 Mbit/s. Pacing sets the rates, a hop takes up to 0.2 ms, and processors take "
    "no time.",
    measure,
    tables,
    [PROGRAM],
)
