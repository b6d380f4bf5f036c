"""Draws the pictures of docs/performance.md."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from lab.benchmark.cases import swinging
from lab.benchmark.fabric import MIB, REFERENCE
from lab.benchmark.results import Figures, Samples

# Each panel lists its bars, each with a label, a case, and the name of its figure in that case.
PANELS = {
    "Broadcast": [
        ("Banyan, relays", "reference", "pull"),
        ("Banyan, no relays", "no-relays", "full pull"),
        ("Open MPI, pipeline", "reference", "mpi best broadcast"),
        ("Open MPI, default", "reference", "mpi broadcast"),
        ("Gloo", "reference", "gloo broadcast"),
        ("Classic server (unicast)", "reference", "unicast pull"),
    ],
    "All-reduce": [
        ("Banyan, relays", "reference", "allreduce"),
        ("Banyan, no relays, ranks scattered", "no-relays", "full allreduce"),
        ("Open MPI, ring", "reference", "mpi best allreduce"),
        ("Open MPI, default", "reference", "mpi allreduce"),
        ("Gloo", "reference", "gloo allreduce"),
        ("Gloo, ranks scattered", "no-relays", "full scattered gloo allreduce"),
    ],
    "All-reduce, spine links at half rate": [
        ("Banyan, relays", "thin-spines", "allreduce"),
        ("Banyan, no relays, ranks scattered", "no-relays", "half allreduce"),
        ("Open MPI, ring", "thin-spines", "mpi best allreduce"),
        ("Gloo", "thin-spines", "gloo allreduce"),
        ("Gloo, ranks scattered", "no-relays", "half scattered gloo allreduce"),
    ],
}
BANYAN_COLOUR = "#1b7f5c"
PEER_COLOUR = "#a5abb3"
METADATA = {"Date": None, "Creator": None, "Format": None, "Type": None}

# Text stays text, which keeps a file small, and equal figures give equal bytes.
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "banyan", "font.size": 9})


def draw(cases: Mapping[str, Figures], file: Path) -> None:
    """Draws a bar for each round time that has results, and writes no file if none has."""
    t0 = REFERENCE.t0()
    panels = {
        title: shown
        for title, bars in PANELS.items()
        if (shown := {label: cases[case][name] / t0 for label, case, name in bars if case in cases})
    }
    if not panels:
        return
    heights = [len(bars) for bars in panels.values()]
    picture = Figure(figsize=(7.5, 0.6 + 0.35 * len(panels) + 0.22 * sum(heights)), layout="tight")
    grid = picture.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for (axes,), (title, bars) in zip(grid, panels.items(), strict=True):
        colours = [BANYAN_COLOUR if label.startswith("Banyan") else PEER_COLOUR for label in bars]
        axes.bar_label(axes.barh(list(bars), bars.values(), color=colours), fmt="%.2f", padding=3)
        axes.axvline(1, color="black", linewidth=0.6, linestyle=":")
        axes.margins(x=0.08)
        axes.invert_yaxis()
        axes.set_title(title, loc="left", fontweight="bold", fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
    grid[-1][0].set_xlabel("Round time, in transfers of the payload over one host's link (T0)")
    picture.savefig(file, metadata=METADATA)


def draw_swing(launch: Samples, file: Path) -> None:
    picture = Figure(figsize=(7.5, 5), layout="tight")
    rate, size, time = picture.subplots(3, sharex=True)
    rate.plot([swinging.mbps_at(step) for step in range(swinging.STEPS)], color="black")
    for name, colour in {"fixed": PEER_COLOUR, "adaptive": BANYAN_COLOUR}.items():
        size.plot([each / MIB for each in launch[f"{name} bytes"]], color=colour, label=name)
        time.plot(launch[f"{name} seconds"], color=colour)
    time.axhline(swinging.STEP_S, color="black", linewidth=0.6, linestyle=":")
    size.legend(frameon=False)
    time.set_xlabel("Step")
    for axes, label in ((rate, "Link, Mbit/s"), (size, "MiB, both ways"), (time, "Step time, s")):
        axes.set_ylabel(label)
        axes.set_ylim(bottom=0)
        axes.spines[["top", "right"]].set_visible(False)
    picture.savefig(file, metadata=METADATA)
