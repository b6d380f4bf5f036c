"""A file of weights, published to 8 hosts."""

import json
import random
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lab.benchmark.bench import ROUNDS, Bench
from lab.benchmark.fabric import PAYLOAD, REFERENCE, Fabric
from lab.benchmark.processes import Process, run
from lab.benchmark.report import Case, table, timing
from lab.benchmark.results import Figures, Samples

ELEMENTS = PAYLOAD // 2


def write_model(file: Path, weights: bytearray) -> None:
    tensor = {"dtype": "BF16", "shape": [ELEMENTS], "data_offsets": [0, PAYLOAD]}
    header = json.dumps({"weights": tensor}).encode().ljust(128)
    draft = file.with_suffix(".draft")
    draft.write_bytes(len(header).to_bytes(8, "little") + header + weights)
    draft.replace(file)


def time_versions(
    bench: Bench, fabric: Fabric, changed: list[float], on_disk: bool = False
) -> list[float]:
    """Times a first version, and then one for each share of elements that changes."""
    rng = random.Random(1)
    weights = bytearray(rng.randbytes(PAYLOAD))
    hosts = fabric.in_rack_order()
    sync = [str(bench.banyan), "worker", "sync", "--json"]
    times = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        bench.lab(fabric) as lab,
        ExitStack() as stack,
    ):
        file = Path(scratch) / "model"
        write_model(file, weights)
        staging = scratch if on_disk else "/dev/shm"  # The lab has its own /dev/shm.
        subscribers = [
            stack.enter_context(Process(lab.on(host, [*sync, f"--subscribe={staging}/{host}"])))
            for host in hosts
        ]
        publisher = stack.enter_context(
            Process(lab.on("ps0", [*sync, f"--publish={file}", "--watch"]))
        )

        def report(process: Process, index: int) -> dict[str, float]:
            process.wait_until(lambda: len(process.output().splitlines()) > index)
            fields: dict[str, float] = json.loads(process.output().splitlines()[index])
            return fields

        for index, share in enumerate([*changed, 0]):
            start_s = report(publisher, index)["start_s"]
            times.append(max(report(each, index)["end_s"] for each in subscribers) - start_s)
            for host in hosts:
                run(lab.on(host, ["cmp", file, f"{staging}/{host}/model.safetensors"]))
            if share == 1:
                weights[:] = rng.randbytes(PAYLOAD)
            else:
                for element in rng.sample(range(ELEMENTS), int(share * ELEMENTS)):
                    weights[2 * element] ^= 1
            write_model(file, weights)
    return times[1:]


def measure(bench: Bench) -> Samples:
    times = time_versions(bench, REFERENCE, [1] * ROUNDS + [0.01] * ROUNDS)
    chained = time_versions(bench, replace(REFERENCE, relays="none"), [1] * ROUNDS)
    on_disk = time_versions(bench, REFERENCE, [1] * ROUNDS, on_disk=True)
    return {
        "whole": times[:ROUNDS],
        "changes": times[ROUNDS:],
        "no relays": chained,
        "disk": on_disk,
    }


def tables(times: Figures) -> str:
    t0 = REFERENCE.t0()
    return table(
        [
            timing("Every element is new", times["whole"], t0, at_most=1.1),
            timing("The same without relays", times["no relays"], t0, at_most=1.1),
            timing(
                "With relays, and all 8 copies synced to this machine's one disk", times["disk"], t0
            ),
            timing("1% of the elements are new", times["changes"], t0),
        ]
    )


CASE = Case(
    "Publishing",
    "`banyan worker sync` sends 16 MiB of bfloat16 to the reference fabric's 8 hosts. The time "
    "runs from the publisher's offer until the last host has staged the file in `/dev/shm`, and "
    "includes planning and connecting. Every copy is compared with the original.",
    measure,
    tables,
)
