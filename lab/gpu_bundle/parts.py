"""The bundle's parts. Each gives steps to run, and rows for what cannot run on this machine."""

import json
import os
import re
import shutil
import socket
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from lab.gpu_bundle.steps import Outcome, Row, Step

BANYAN = "bin/banyan"
# The checks hold some streams up, so each needs a hardware queue of its own.
CHECKS = {"EXPECT_GPU": "1", "CUDA_DEVICE_MAX_CONNECTIONS": "32"}
WORKERS = 3


@dataclass(frozen=True)
class Choices:
    mi_values: int
    device: str  # PyTorch's tensors lie on this device.
    logs: Path


Steps = Iterator[Step | Row]


def _summary(what: str, pattern: str) -> Callable[[str], list[Row]]:
    return lambda output: [Row(what, "passed", line) for line in re.findall(pattern, output)[-1:]]


def _checks(what: str, cases: str, limit_s: float) -> Step:
    read = _summary(what, r"All tests passed.*|test cases:.*")
    return Step(what, ["bin/checks", cases], limit_s, read, CHECKS)


def kernels(_: Choices) -> Steps:
    yield _checks("Every kernel against the processor's", "[kernels]", 120)


def jobs(_: Choices) -> Steps:
    yield _checks("Staging, and whole jobs on GPU tensors", "~[kernels]", 120)


def _benchmark_rows(output: str) -> list[Row]:
    outcomes: dict[str, Outcome] = {"yes": "met", "**no**": "missed", "": "measured"}
    rows = [Row("The GPU", "measured", line) for line in re.findall(r".* Mi float32 .*", output)]
    for line in re.findall(r"^\| (.* ms .*) \|$", output, re.MULTILINE):
        what, time, rate, ratio, target, met = (cell.strip() for cell in line.split("|"))
        details = [
            time,
            f"{rate} GB/s",
            ratio and f"{ratio} its peer",
            target and f"target {target}",
        ]
        rows.append(Row(what, outcomes[met], ", ".join(filter(None, details))))
    return rows


def _rate_step(what: str, job: list[str], choices: Choices, copies: int, device: str) -> Step:
    """Returns a step that reports `copies` times the model per median round, after the first."""

    def read(output: str) -> list[Row]:
        rounds = defaultdict(list)
        for report in map(json.loads, re.findall(r'^\{"round".*\}$', output, re.MULTILINE)):
            rounds[report["round"]].append(report)
        times = [
            max(each["end_s"] for each in reports) - min(each["start_s"] for each in reports)
            for number, reports in rounds.items()
            if number > 0
        ]
        if not times:
            return []
        gigabits = copies * 8 * (choices.mi_values << 20) / 1e9
        return [Row(what, "measured", f"{gigabits / median(times):.1f} Gbit/s each way")]

    bench = ["--op=step", f"--size={choices.mi_values}MiB", "--rounds=5", "--json"]
    command = [BANYAN, "run", f"-n{WORKERS}", *job, "--", BANYAN, "worker", "bench", *bench]
    return Step(what, command, 30, read, {"BANYAN_DEVICE": device})


def benchmark(choices: Choices) -> Steps:
    size = str(choices.mi_values)
    command = ["bin/gpu", size]
    if choices.device == "cuda" and find_spec("torch") is not None:
        compared = '"$1" "$2" "$("$0" -m lab.gpu_bundle.topk "$2" || echo 0)"'
        command = ["sh", "-c", compared, sys.executable, *command]
    yield Step("Kernels and staging", command, 90, _benchmark_rows)
    yield _rate_step("A worker of three, with a shard, all on the GPU", [], choices, 1, "cuda")


def engines(choices: Choices) -> Steps:
    """A relay has a link to each worker and to the shard, and a lone shard one to each worker."""
    roles = {
        "A relay": ("--topology=lab/gpu_bundle/one_relay.yaml", WORKERS + 1),
        "A shard that steps": ("--routing=unicast", WORKERS),
    }
    for role, (flag, links) in roles.items():
        for count in (1, 2, 4, 8):
            job = [flag, "--transport=tcp", f"--io-threads={count}"]
            yield _rate_step(f"{role}, TCP, --io-threads {count}", job, choices, links, "cpu")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _rank_rows(suffix: str, output: str) -> list[Row]:
    rows = (Row(*json.loads(line)) for line in re.findall(r"^row: (.*)$", output, re.MULTILINE))
    return [row._replace(what=row.what + suffix) for row in rows]


def pytorch(part: str, choices: Choices) -> Steps:
    if find_spec("torch") is None or not any(
        Path("banyan").glob(f"*{sys.implementation.cache_tag}*")
    ):
        yield Row("All of it", "skipped", "it needs Python 3.12 with PyTorch")
        return
    allocators = {"": "", "; expandable segments": "expandable_segments:True"}
    for suffix, allocator in allocators.items():
        if allocator and choices.device != "cuda":
            yield Row("Expandable segments", "skipped", "they need --device cuda")
            continue
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        launcher += ["--master-addr=127.0.0.1", f"--master-port={_free_port()}"]
        yield Step(
            f"Two ranks{suffix}",
            [*launcher, "-m", "lab.gpu_bundle.ranks", part, choices.device],
            60,
            partial(_rank_rows, suffix),
            {"PYTORCH_CUDA_ALLOC_CONF": allocator, "GLOO_SOCKET_IFNAME": "lo"},
        )


def sanitizer(_: Choices) -> Steps:
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    program = shutil.which("compute-sanitizer", path=folders)
    tools = {"memcheck": "[kernels],[job]", "synccheck": "[kernels]", "racecheck": "[kernels]"}
    for tool, cases in tools.items():
        if program is None:
            yield Row(tool, "skipped", "compute-sanitizer is not installed")
            continue
        command = [program, "--tool", tool, "--error-exitcode", "1", "bin/checks", cases]
        read = _summary(tool, r"\w+ SUMMARY.*")
        variables = CHECKS | {"UNDER_SANITIZER": "1"}
        yield Step(tool, command, 540, read, variables, cannot_run="Device not supported")


# The sanitizer comes last, and has all the time that is left.
PARTS: dict[str, Callable[[Choices], Steps]] = {
    "kernels": kernels,
    "jobs": jobs,
    "benchmark": benchmark,
    **{
        part: partial(pytorch, part)
        for part in ("rounds", "hook", "optimizer", "backend", "publishing")
    },
    "engines": engines,
    "sanitizer": sanitizer,
}
# Nothing in these parts is timed, so their steps run side by side.
CONCURRENT = ("sanitizer",)
