"""The backend for torch.distributed, beside Gloo in the same processes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lab.benchmark.bench import ROOT, Bench
from lab.benchmark.fabric import GIGABIT, PAYLOAD, PAYLOAD_FRACTION, REFERENCE, THIN_SPINES, Fabric
from lab.benchmark.processes import run
from lab.benchmark.report import Case, Row, table, verdict
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import GROUPS, SMALL_CALLS, round_times

PLAIN = replace(REFERENCE, relays="none")
UNKNOWN = replace(THIN_SPINES, relays="none")
# A ring takes this long for one collective, where no link of it is thinner than a host's.
RING = (REFERENCE.workers - 1) / REFERENCE.workers / PAYLOAD_FRACTION


def launch(
    bench: Bench,
    name: str,
    fabric: Fabric,
    backends: Sequence[str],
    rounds: Mapping[str, int],
    *flags: str,
    hosts: Sequence[str] = (),
) -> Samples:
    """Figures are named "NAME BACKEND OP". PyTorch is PyPI's, since the backend needs a new one."""
    find = 'source "$0/tools/environment.sh" && pytorch_environment'
    python = run(["bash", "-c", find, ROOT]).strip() + "/bin/python"
    command = [python, "-m", "lab.benchmark.peers.backend", str(PAYLOAD), ",".join(backends)]
    command += [f"{op}={count + 1}" for op, count in rounds.items()]
    hosts = hosts or fabric.in_rack_order()
    output = run(bench.job(fabric, hosts, command, *flags), bench.python_package())
    return {
        f"{name} {backend} {op}": round_times(output, len(hosts), count, f"{backend} {op}")
        for backend in backends
        for op, count in rounds.items()
    }


def measure(bench: Bench) -> Samples:
    both = ("banyan", "gloo")
    large = {"allgather": 3, "reducescatter": 3, "both": 3, "allreduce": 1, "fsdp": 2}
    calls = {"small": 5, "groups": 2}
    fast = PLAIN.unshaped()
    return (
        launch(bench, "relays", REFERENCE, ["banyan"], large)
        | launch(bench, "plain", PLAIN, both, large)
        | launch(
            bench,
            "unknown",
            UNKNOWN,
            both,
            {"fsdp": 1},
            "--hide-topology",
            hosts=UNKNOWN.scattered(),
        )
        | launch(bench, "gigabit", GIGABIT, both, {"both": 5, "fsdp": 3})
        | launch(bench, "eight", fast, both, calls)
        | launch(bench, "two", fast, both, {"small": 9}, hosts=fast.scattered()[:2])
    )


def tables(got: Figures) -> str:
    def row(what: str, name: str, op: str, rings: int, most: float = 0, gain: float = 0) -> Row:
        t0 = (GIGABIT if name == "gigabit" else REFERENCE).t0()
        ours = got[f"{name} banyan {op}"] / t0
        theirs = got[f"{'plain' if name == 'relays' else name} gloo {op}"] / t0
        target = f"≤ {most:g}" if most else f"≥ {gain:g} × Gloo's speed" if gain else ""
        met = verdict(ours <= (most or theirs / gain)) if target else ""
        return what, f"{ours:.2f}", f"{theirs:.2f}", f"{rings * RING:.2f}", target, met

    def latency(what: str, name: str, op: str, calls: int) -> Row:
        ours, theirs = (got[f"{name} {each} {op}"] / calls * 1e6 for each in ("banyan", "gloo"))
        return what, f"{ours:,.0f} µs", f"{theirs:,.0f} µs", verdict(ours <= theirs)

    large = [
        row("All-gather, with relays", "relays", "allgather", 1, most=1.05),
        row("Without", "plain", "allgather", 1, most=1.05),
        row("Reduce-scatter, with relays", "relays", "reducescatter", 1, most=1.05),
        row("Without", "plain", "reducescatter", 1, most=1.05),
        row("Both at once, with relays", "relays", "both", 2, most=1.2),
        row("Without", "plain", "both", 2),
        row("With relays, at 1 Gbit/s", "gigabit", "both", 2),
        row("All-reduce, with relays", "relays", "allreduce", 2),
        row("Without", "plain", "allreduce", 2),
        row("An FSDP2 step, with relays", "relays", "fsdp", 3, gain=1.3),
        row("Without", "plain", "fsdp", 3),
        row("With relays, at 1 Gbit/s", "gigabit", "fsdp", 3),
        row("No file, no relays, half-rate spines, scattered ranks", "unknown", "fsdp", 3, gain=4),
    ]
    small = [
        latency("An all-reduce of 4 bytes, 2 ranks", "two", "small", SMALL_CALLS),
        latency("8 ranks", "eight", "small", SMALL_CALLS),
        latency(
            f"Making a group of 8 and using it once, {GROUPS} times", "eight", "groups", GROUPS
        ),
    ]
    return (
        table(large, ("× T0", "Banyan", "Gloo", "A well-placed ring's bound", "Target", "Met"))
        + "\n\n"
        + table(small, ("Unshaped, for each", "Banyan", "Gloo", "No slower"))
    )


CASE = Case(
    "The backend",
    "8 ranks of PyTorch call `torch.distributed` on the reference fabric, with 16 MiB in all. "
    "FSDP2 steps four layers of 1024 × 1024, which takes two all-gathers and a reduce-scatter of "
    'each. "Both at once" are two asynchronous calls on one group.',
    measure,
    tables,
)
