"""ResNet-18 through banyan.torch, beside DDP on Gloo and PyTorch's own compression hooks."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import mean

from lab.benchmark.bench import Bench, peer
from lab.benchmark.fabric import REFERENCE, Fabric
from lab.benchmark.processes import Process, run
from lab.benchmark.report import Case, figure, table, timing
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import round_times

FABRIC = replace(REFERENCE, host_bps=100e6, spine_bps=100e6)
T0 = FABRIC.t0(4 * 11_689_512)
STEPS = 2
LOSS_STEPS = 48
COMPRESSED = {
    "ddp": "DDP on Gloo",
    "ddp:fp16": "DDP with PyTorch's fp16 hook",
    "ddp:powersgd": "DDP with PyTorch's PowerSGD hook, rank 4",
    "hook": "Banyan's hook",
    "hook:fp16": "Banyan's hook, `fp16`",
    "hook:int4": "Banyan's hook, `int4`",
    "hook:topk:0.01": "Banyan's hook, `topk:0.01`",
}


def train(bench: Bench, fabric: Fabric, ways: Sequence[str], steps: int, batch: int) -> str:
    """Each of Banyan's ways is a job, with its shard on a spare host or else one on every host."""
    hosts = fabric.in_rack_order()
    shards = hosts if fabric.relays == "none" else ["ps0"]
    command = peer("resnet", f"--steps={steps}", f"--batch={batch}", *ways)
    with bench.lab(fabric) as lab, ExitStack() as stack:
        for way in ways:
            for host in shards if way.startswith(("hook", "optimizer")) else ():
                stack.enter_context(Process(lab.on(host, [bench.banyan, "server", f"--job={way}"])))
        master = run(lab.on(hosts[0], ["ip", "-br", "-4", "address", "show", "data"])).split()[2]
        variables = bench.python_package() | {
            "WORLD_SIZE": str(len(hosts)),
            "MASTER_ADDR": master.partition("/")[0],
            "MASTER_PORT": "29500",
            "BANYAN_SHARDS": str(len(shards)),
        }
        ranks = [
            stack.enter_context(Process(lab.on(host, command), variables | {"RANK": str(rank)}))
            for rank, host in enumerate(hosts)
        ]
        # Polling every rank raises if one has failed, while rank 0 alone would wait that out.
        ranks[0].wait_until(lambda: [each.ended() for each in ranks][0], period_s=0.5)  # noqa: RUF015
        return "".join(each.finish() for each in ranks)


def measure(bench: Bench) -> Samples:
    samples: Samples = {}
    for prefix, fabric, ways in (
        ("", FABRIC, ["alone", "optimizer", "optimizer:fast", *COMPRESSED]),
        (
            "no relays ",
            replace(FABRIC, relays="none"),
            ["ddp", "hook", "optimizer", "optimizer:fast"],
        ),
    ):
        output = train(bench, fabric, ways, STEPS, batch=2)
        samples |= {prefix + way: round_times(output, fabric.workers, STEPS, way) for way in ways}
    few = replace(FABRIC.unshaped(), leaves=1, hosts_per_leaf=4)
    lines = train(bench, few, list(COMPRESSED), LOSS_STEPS, batch=8).splitlines()
    late = [json.loads(line) for line in lines if line.startswith("{")]
    late = [each for each in late if each["round"] > LOSS_STEPS - 10]
    for way in COMPRESSED:
        samples[f"{way} loss"] = [mean(each["loss"] for each in late if each["op"] == way)]
    return samples


def tables(figures: Figures) -> str:
    rows = [timing("Compute alone", figures["alone"], T0, at_most=0.2)]
    for prefix, where, target in (("", "With relays", 1.5), ("no relays ", "Without", 0.91)):
        gloo = figures[f"{prefix}ddp"]
        rows.append(timing(f"{where}: DDP on Gloo", gloo, T0))
        for way, name in (
            ("hook", "`register`"),
            ("optimizer:fast", "the optimizer's fast setting"),
        ):
            own = figures[prefix + way]
            rows.append(timing(f"{where}: {name}", own, T0))
            rows.append(figure("The same against Gloo", gloo / own, " ×", at_least=target))
        default = figures[f"{prefix}optimizer"]
        rows.append(timing(f"{where}: the optimizer at its defaults", default, T0))
        rows.append(figure("The same against Gloo", gloo / default, " ×"))
    compressed = [
        (name, f"{figures[way]:.2f} s", f"{figures[f'{way} loss']:.3f}")
        for way, name in COMPRESSED.items()
    ]
    return f"{table(rows)}\n\n{table(compressed, ('With relays', 'A step', 'Loss'))}"


CASE = Case(
    "PyTorch",
    "ResNet-18 on CPUs, with 8 workers in rack order on the reference fabric at 100 Mbit/s, so T0 "
    "is 3.74 s. A step has 2 images at each rank, follows a barrier, and ends when every rank has "
    "its new weights. The fast setting is `average_first=False, overlap=True`. "
    "Without relays, every worker has a shard beside it. The loss is the mean of "
    "the last 10 of 50 steps on Fashion-MNIST, in a separate run of 4 workers with 8 images each, "
    "from one seed. Rounding alone moves it by as much as the two uncompressed rows differ.",
    measure,
    tables,
    once=True,
)
