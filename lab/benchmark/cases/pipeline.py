"""Plans for real models: what they predict, and what a pipeline in the lab then takes."""

import json
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from lab.benchmark.bench import ROOT, Bench
from lab.benchmark.fabric import REFERENCE, Fabric
from lab.benchmark.processes import BenchmarkError, Command, Process, run
from lab.benchmark.report import Case, Row, table, verdict
from lab.benchmark.results import Figures, Samples

# Each model has a title, the micro-batch sizes to profile, and a batch size.
MODELS = {"resnet": ("ResNet-18", (1, 2, 4, 8, 16), 32), "gpt2": ("GPT-2", (1, 2), 32)}
FABRICS = {
    "200 Mbit/s": replace(REFERENCE, relays="none"),
    "20 Mbit/s": replace(REFERENCE, relays="none", host_bps=20e6, spine_bps=20e6),
}
STAGES = (2, 4, 8)
SCHEDULES = {"gpipe": "GPipe", "1f1b": "1F1B"}
WARM_UP = 2
STEPS = 7


def example(model: str, *arguments: str | Path) -> Command:
    program = ROOT / "examples/pipeline.py"
    return [sys.executable, program, f"--model=lab.benchmark.peers.models:{model}", *arguments]


def total_s(profile: Path) -> float:
    layers = json.loads(profile.read_bytes())["layers"]
    return float(
        sum(each["forward_s"] + each["backward_s"] for layer in layers for each in layer["samples"])
    )


def take_profile(bench: Bench, model: str, folder: Path) -> None:
    """Profiles on both cores at once, as the stages will run. The slower one sets the pace."""
    sizes = [str(size) for size in MODELS[model][1]]
    files = (folder / "one", folder / "other")
    one, other = (example(model, "--profile", file, "--sizes", *sizes) for file in files)
    with Process(other, bench.python_package()) as twin:
        run(one, bench.python_package())
        twin.finish()
    max(files, key=total_s).replace(folder / model)


def plan(bench: Bench, profile: Path, fabric: Fabric, stages: int, schedule: str) -> Any:
    hosts = ",".join(fabric.in_rack_order()[:stages])
    flags = [f"--hosts={hosts}", f"--batch={MODELS[profile.name][2]}", f"--schedule={schedule}"]
    command: Command = [bench.banyan, "partition", "--profile", profile, bench.topology(fabric)]
    return json.loads(run([*command, *flags, "--json"]))


def evenly(planned: Any) -> Any:
    first, second = planned["stages"]
    cut = planned["even"]["first_layers"][1]
    stages = [first | {"last_layer": cut - 1}, second | {"first_layer": cut}]
    size = planned["batch"] // planned["even"]["micro_batches"]
    return planned | planned["even"] | {"stages": stages, "micro_batch": size}


def train(bench: Bench, fabric: Fabric, planned: Any, file: Path) -> list[float]:
    file.write_text(json.dumps(planned))
    hosts = [stage["hosts"][0] for stage in planned["stages"]]
    command = example("resnet", "--plan", file, f"--steps={WARM_UP + STEPS}")
    output = run(bench.job(fabric, hosts, command), bench.python_package())
    times = [float(each) for each in re.findall(r"^step .* (\S+) s$", output, re.MULTILINE)]
    if len(times) != WARM_UP + STEPS:
        raise BenchmarkError(f"the pipeline reported {len(times)} steps")
    return times[WARM_UP:]


def measure(bench: Bench) -> Samples:
    samples: Samples = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for links, schedule in product(FABRICS, SCHEDULES):
            # Each plan gets a new profile, since a shared machine's speed drifts.
            take_profile(bench, "resnet", folder)
            best = plan(bench, folder / "resnet", FABRICS[links], 2, schedule)
            for split, planned in (("plan", best), ("even", evenly(best))):
                name = f"{links} {schedule} {split}"
                samples[f"{name} predicted"] = [planned["step_s"]]
                samples[name] = train(bench, FABRICS[links], planned, folder / "plan")
        take_profile(bench, "gpt2", folder)
        for model, links, stages in product(MODELS, FABRICS, STAGES):
            best = plan(bench, folder / model, FABRICS[links], stages, "gpipe")
            for split in ("even", "random"):
                samples[f"{model} {links} {stages} {split}"] = [
                    best[split]["step_s"] / best["step_s"]
                ]
    return samples


def measured_rows(figures: Figures) -> Iterator[Row]:
    for links, schedule in product(FABRICS, SCHEDULES):
        for split in ("plan", "even"):
            name = f"{links} {schedule} {split}"
            predicted, measured = figures[f"{name} predicted"], figures[name]
            error = predicted / measured - 1
            no_slower = verdict(measured <= figures[f"{links} {schedule} even"])
            yield (
                *(links, SCHEDULES[schedule], split, f"{predicted:.2f} s", f"{measured:.2f} s"),
                *(
                    f"{error:+.0%}",
                    verdict(abs(error) <= 0.2),
                    no_slower if split == "plan" else "",
                ),
            )


def tables(figures: Figures) -> str:
    header = ("Links", "Schedule", "Split", "Predicted", "Measured", "Error", "Within 20%")
    gains = [
        [MODELS[model][0], links]
        + [
            "; ".join(
                f"{figures[f'{model} {links} {stages} {each}']:.2f} ×"
                for each in ("even", "random")
            )
            for stages in STAGES
        ]
        for model, links in product(MODELS, FABRICS)
    ]
    return (
        table(list(measured_rows(figures)), (*header, "No slower than even"))
        + "\n\n**Predicted, not measured:** the plan's gain under GPipe over the even split, and "
        "over the median random one. GPT-2 has 124 million parameters in 26 layers, and a batch of "
        "32 × 128 tokens.\n\n"
        + table(gains, ("Model", "Links", *(f"{stages} stages" for stages in STAGES)))
    )


CASE = Case(
    "Pipelines of real models",
    "`examples/pipeline.py` trains ResNet-18 as two stages in the lab, with one core each and a "
    "batch of 32 images of 112 × 112. Its 14 layers are profiled on both cores before each pair "
    "of runs, and the slower profile counts. A measured step "
    "includes making the batch and the optimizer's step, which the prediction leaves out. Every "
    "split has its own best number of micro-batches.",
    measure,
    tables,
)
