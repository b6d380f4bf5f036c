"""What compression does to training on Fashion-MNIST."""

import json
import math
import os
from dataclasses import replace
from statistics import mean
from typing import Any

from lab.benchmark.bench import Bench
from lab.benchmark.fabric import REFERENCE
from lab.benchmark.processes import Command, run
from lab.benchmark.report import Case, Row, figure, table, verdict
from lab.benchmark.results import Figures, Samples

SLOW = replace(REFERENCE, host_bps=10e6, spine_bps=10e6)
WORKERS = 4
SEEDS = (0, 1, 2)
EPOCHS = 4
GOAL = 0.86


def trainer(bench: Bench, epochs: int, seed: int, *flags: str) -> Command:
    options = [f"--data={os.environ['FASHION_MNIST']}", f"--epochs={epochs}", f"--seed={seed}"]
    return [bench.banyan, "worker", "train", "--json", *options, *flags]


def epochs_of(job: Command) -> list[Any]:
    return [each for each in map(json.loads, run(job).splitlines()) if each["rank"] == 0]


def in_lab(bench: Bench, command: Command) -> list[Any]:
    return epochs_of(bench.job(SLOW, SLOW.in_rack_order()[:WORKERS], command))


def on_loopback(bench: Bench, command: Command) -> list[Any]:
    return epochs_of([bench.banyan, "run", f"-n{WORKERS}", "--", *command])


def at_goal(epochs: list[Any], field: str) -> float:
    return next((each[field] for each in epochs if each["test_accuracy"] >= GOAL), math.inf)


def measure(bench: Bench) -> Samples:
    epoch_s = in_lab(bench, trainer(bench, 1, 0))[0]["elapsed_s"]
    samples: Samples = {"dense epoch": [epoch_s]}
    for seed in SEEDS:
        dense = on_loopback(bench, trainer(bench, EPOCHS, seed))
        adaptive = in_lab(bench, trainer(bench, EPOCHS, seed, "--compression=adaptive"))
        samples |= {
            f"{seed} dense time": [epoch_s * at_goal(dense, "epoch")],
            f"{seed} adaptive time": [at_goal(adaptive, "elapsed_s")],
            f"{seed} dense accuracy": [dense[-1]["test_accuracy"]],
            f"{seed} adaptive accuracy": [adaptive[-1]["test_accuracy"]],
        }
    return samples


def tables(figures: Figures) -> str:
    rows: list[Row] = []
    lost = []
    for seed in SEEDS:
        times = [figures[f"{seed} {kind} time"] for kind in ("dense", "adaptive")]
        accuracies = [figures[f"{seed} {kind} accuracy"] for kind in ("dense", "adaptive")]
        gain = times[0] / times[1]
        lost.append(100 * (accuracies[0] - accuracies[1]))
        cells = [*(f"{time:.0f} s" for time in times), f"{gain:.1f} ×", verdict(gain >= 5)]
        rows.append((str(seed), *cells, *(f"{accuracy:.2%}" for accuracy in accuracies)))
    header = ("Seed", "Dense to 86%", "Adaptive to 86%", "Sooner", "At least 5 ×")
    summary = [
        figure("One dense epoch", figures["dense epoch"], " s", digits=0),
        figure(f"Accuracy lost after {EPOCHS} epochs, on average", mean(lost), " points"),
    ]
    return (
        f"{table(rows, (*header, 'Dense at the end', 'Adaptive at the end'))}\n\n{table(summary)}"
    )


CASE = Case(
    "Training on slow links",
    f"`banyan worker train --epochs {EPOCHS}` with {WORKERS} workers on the reference fabric at "
    "10 Mbit/s, with `--compression adaptive` at its defaults. Accuracy is tested after each "
    "epoch. Dense time is one measured epoch times the epochs that dense training needs on "
    "loopback.",
    measure,
    tables,
)

CHOICES = (
    "--compression none",
    "--compression bf16",
    "--compression int4",
    "--compression sign",
    "--compression topk:0.01",
    "--compression topk:0.01 --feedback ef21",
    "--compression topk:0.01 --feedback ef21-momentum",
)
SPLITTER = "//lab/benchmark:layer_split"


def measure_codecs(bench: Bench) -> Samples:
    split = json.loads(run([bench.program(SPLITTER), os.environ["FASHION_MNIST"]]))
    return {name: [value] for name, value in split.items()} | {
        flags: [on_loopback(bench, trainer(bench, 3, 0, *flags.split()))[-1]["test_accuracy"]]
        for flags in CHOICES
    }


def codec_tables(figures: Figures) -> str:
    accuracies = [(f"`{flags}`", f"{figures[flags]:.2%}") for flags in CHOICES]
    error, size = (
        figures[f"knapsack {what}"] / figures[f"uniform {what}"] for what in ("error", "bytes")
    )
    split = [
        figure(
            "The knapsack's squared error, against one ratio's", error, " ×", at_most=1, digits=3
        ),
        figure("Its bytes, against one ratio's", size, " ×", at_most=1, digits=3),
    ]
    return f"{table(accuracies, ('Flags', 'Test accuracy'))}\n\n{table(split)}"


CODECS_CASE = Case(
    "Codecs and feedback",
    f"Three epochs with {WORKERS} workers on loopback, and one seed. The second table is for an "
    "epoch's real gradients at a density of 2%, with each step split by the errors of the one "
    "before.",
    measure_codecs,
    codec_tables,
    [SPLITTER],
)
