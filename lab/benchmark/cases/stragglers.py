"""Rounds and training beside a slow worker."""

import json
import shlex

from lab.benchmark.bench import Bench
from lab.benchmark.cases.training import at_goal, epochs_of, trainer
from lab.benchmark.fabric import KIB, PAYLOAD, REFERENCE
from lab.benchmark.processes import BenchmarkError, Command, run
from lab.benchmark.report import Case, figure, table
from lab.benchmark.results import Figures, Samples

WORKERS = REFERENCE.workers
SLOWER = 4
COMPUTE_S = 0.1
SMALL = 256 * KIB
QUORUM = f"--quorum={WORKERS - 1}"


def computing(command: Command, seconds: float, slower: int) -> Command:
    """Adds compute time to the command. The last rank takes `slower` times as long."""
    choice = f"s={seconds}; [ $BANYAN_RANK != {WORKERS - 1} ] || s={seconds * slower}"
    return ["sh", "-c", f'{choice}; exec "$@" --compute=$s', "sh", *command]


def round_rate(bench: Bench, command: Command) -> float:
    """Measures at rank 0, over all its rounds but the first."""
    output = run(bench.job(REFERENCE, REFERENCE.in_rack_order(), command))
    reports = [json.loads(line) for line in output.splitlines()]
    if not all(each["verified"] for each in reports):
        raise BenchmarkError("a rank got a wrong result")
    first, *_, last = (each for each in reports if each["rank"] == 0)
    return float((last["round"] - first["round"]) / (last["end_s"] - first["end_s"]))


def behind_slow_link(bench: Bench, command: Command) -> Command:
    host, leaf = REFERENCE.in_rack_order()[-1], f"leaf{REFERENCE.leaves - 1}"
    rate = f"--rate={REFERENCE.host_bps / SLOWER / 1e6:g}Mbps"
    slow = shlex.join([str(bench.banyan), "lab", "link", host, leaf, rate])
    return ["sh", "-c", f'[ $BANYAN_RANK != 0 ] || {slow} >&2; exec "$@"', "sh", *command]


def measure(bench: Bench) -> Samples:
    def small(flag: str, slower: int) -> list[float]:
        command = bench.worker("step", SMALL, 40 if slower == 1 or flag == QUORUM else 10, flag)
        return [round_rate(bench, computing(command, COMPUTE_S, slower))]

    def large(flag: str, rounds: int, slow: bool) -> list[float]:
        command = bench.worker("step", PAYLOAD, rounds, flag)
        return [round_rate(bench, behind_slow_link(bench, command) if slow else command)]

    return {
        "healthy": small("--staleness=0", 1),
        "waiting": small("--staleness=0", SLOWER),
        "quorum": small(QUORUM, SLOWER),
        "link healthy": large("--staleness=0", 4, False),
        "link waiting": large("--staleness=0", 2, True),
        "link quorum": large(QUORUM, 40, True),
    }


def tables(figures: Figures) -> str:
    def share(name: str, of: str) -> float:
        return 100 * figures[name] / figures[of]

    return table(
        [
            figure("Slow caller: healthy rounds a second", figures["healthy"], ""),
            figure("Waiting for all, of that", share("waiting", "healthy"), "%", digits=0),
            figure("With a quorum of 7", share("quorum", "healthy"), "%", at_least=85, digits=0),
            figure("Slow link: healthy rounds a second", figures["link healthy"], ""),
            figure(
                "Waiting for all, of that", share("link waiting", "link healthy"), "%", digits=0
            ),
            figure("With a quorum of 7", share("link quorum", "link healthy"), "%", digits=0),
        ]
    )


CASE = Case(
    "A straggler",
    f"`step` with {WORKERS} workers on the reference fabric, with no barriers. The slow caller "
    f"sleeps {SLOWER * COMPUTE_S} s where the others sleep {COMPUTE_S} s, with 256 KiB. The slow "
    "link has a quarter of its rate and the scheduler is not told; that is with 16 MiB and 40 "
    "rounds, which include detaching its worker and trying it again.",
    measure,
    tables,
)

STEP_S = 0.01
# Each mode has its number of epochs. Stale gradients need more, to reach the goal at all.
MODES = {
    "": 4,
    "--staleness 2": 8,
    "--quorum 7": 4,
    "--quorum 7 --late carry": 4,
    "--deadline 0.01": 4,
    "--asynchronous": 8,
    "--local-steps 16": 4,
    "--local-steps 16 --quorum 7": 4,
}


def measure_modes(bench: Bench) -> Samples:
    samples: Samples = {}
    for mode, count in MODES.items():
        for slower in (1, SLOWER):
            command = computing(trainer(bench, count, 0, *mode.split()), STEP_S, slower)
            epochs = epochs_of([bench.banyan, "run", f"-n{WORKERS}", "--", *command])
            samples[f"{mode} {slower} time"] = [at_goal(epochs, "elapsed_s")]
            samples[f"{mode} {slower} accuracy"] = [epochs[-1]["test_accuracy"]]
    return samples


def mode_table(figures: Figures) -> str:
    def cells(mode: str, slower: int) -> tuple[str, str]:
        seconds = figures[f"{mode} {slower} time"]
        time = "not reached" if seconds == float("inf") else f"{seconds:.1f} s"
        return time, f"{figures[f'{mode} {slower} accuracy']:.1%}"

    rows = [
        (f"`{mode}`" if mode else "Synchronous", str(count), *cells(mode, 1), *cells(mode, SLOWER))
        for mode, count in MODES.items()
    ]
    return table(
        rows, ("Mode", "Epochs", "To 86%", "At the end", "With a straggler, to 86%", "At the end")
    )


MODES_CASE = Case(
    "Consistency and training",
    f"`banyan worker train` on Fashion-MNIST, with {WORKERS} workers on loopback "
    f"and one seed. Each step also sleeps {STEP_S} s, since the workers outnumber the cores, and "
    f"the straggler's {SLOWER * STEP_S} s. Accuracy is tested after each epoch, so times are whole "
    "epochs.",
    measure_modes,
    mode_table,
)
