"""tools/rdma-benchmark: rounds over one RDMA card, beside ib_write_bw on the same card."""

import argparse
import json
import secrets
import shlex
import shutil
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from lab.benchmark.fabric import KIB, MIB
from lab.benchmark.processes import BenchmarkError, Command, Process, log, run
from lab.benchmark.report import size_text, table, verdict
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import round_times

RUNS = (("pull", 64 * KIB), ("pull", MIB), ("allreduce", MIB))
ROUNDS = 5
GOALS = {"pull": 0.9, "allreduce": 0.85}
COUNTS = ("posts", "completions", "copies")


@dataclass(frozen=True)
class Link:
    """The worker is here, and the shard at the peer. Both have the card under one name."""

    banyan: Path
    peer: list[str]  # This prefix runs a shell command at the peer. It is empty for this host.
    device: str
    port: int
    ip: str

    def at_peer(self, command: Command) -> Command:
        return [*self.peer, shlex.join(map(str, command))] if self.peer else command


def find_link(banyan: Path, peer: str, device: str) -> Link:
    command: Command = [banyan, "doctor", "--transport=rdma"]
    if device:
        command = [*command, f"--rdma-devices={device}"]
    try:
        card = json.loads(run([*command, "--json"]))["cards"][0]
    except BenchmarkError as error:
        line = shlex.join(map(str, command))
        raise BenchmarkError(f"RDMA does not work here; `{line}` says why") from error
    return Link(banyan, shlex.split(peer), card["device"], card["port"], card["ip"])


def free_port(ip: str) -> int:
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    with socket.create_server((ip, 0), family=family) as server:
        return int(server.getsockname()[1])


def perftest_bps(link: Link, op: str, chunk: int, size: int) -> float:
    """Measures the rate in each direction that the operation uses."""
    directions = 1 if op == "pull" else 2
    flags = [
        *["--rdma_cm", "--CPU-freq", "--report_gbits", "--noPeak", f"--port={free_port(link.ip)}"],
        *[f"--ib-dev={link.device}", f"--ib-port={link.port}"],
        *[f"--size={chunk}", f"--iters={max(ROUNDS * size // chunk, 5)}"],
        *(["--bidirectional"] if directions == 2 else []),
    ]
    with Process(["stdbuf", "-oL", "ib_write_bw", *flags]) as server:
        server.wait_until(lambda: "Waiting for client" in server.output())
        output = run(link.at_peer(["ib_write_bw", *flags, link.ip]))
        server.finish()
    for words in map(str.split, output.splitlines()):
        # A result has bytes, iterations, peak, average, and millions of messages a second.
        if len(words) == 5 and words[0] == str(chunk):
            return float(words[3]) * 1e9 / directions
    raise BenchmarkError(f"ib_write_bw printed no result:\n{output}")


def banyan_bps(link: Link, op: str, chunk: int, size: int) -> tuple[list[float], Any]:
    """Returns each round's bits a second, and the job's status. The token lasts for this run."""
    variables = {
        "BANYAN_TOKEN": secrets.token_hex(32),
        "BANYAN_TRANSPORT": "rdma",
        "BANYAN_RDMA_DEVICES": f"{link.device}:{link.port}",
        "BANYAN_TIMEOUT": "60",
    }
    with ExitStack() as stack:
        file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "address"
        listen = f"--listen=[{link.ip}]:0"
        scheduler = stack.enter_context(
            Process([link.banyan, "scheduler", listen, f"--address-file={file}"], variables)
        )
        scheduler.wait_until(lambda: file.exists() and file.read_text().endswith("\n"))
        variables["BANYAN_SCHEDULER"] = file.read_text().strip()
        settings = [f"{name}={value}" for name, value in variables.items()]
        shard = stack.enter_context(
            Process(link.at_peer(["env", *settings, link.banyan, "server", "--node=shard"]))
        )
        bench = [f"--size={size}", f"--chunk-size={chunk}", f"--rounds={ROUNDS + 1}", f"--op={op}"]
        command: Command = [link.banyan, "worker", "bench", "--json", "--rank=0", "--workers=1"]
        with Process([*command, *bench], variables) as worker:
            worker.wait_until(lambda: worker.ended() or shard.ended())
            times = round_times(worker.finish(), 1, ROUNDS)
        shard.finish()
        job = json.loads(run([link.banyan, "status", "--json"], variables))["ended_jobs"][0]
    return [8 * size / seconds for seconds in times], job


def measure(link: Link, size: int) -> Samples:
    samples: Samples = {}
    for op, chunk in RUNS:
        samples[f"perftest {op} {chunk}"] = [perftest_bps(link, op, chunk, size)]
        samples[f"banyan {op} {chunk}"], job = banyan_bps(link, op, chunk, size)
        ends = [member["rdma"] for member in job["shards"] + job["workers"]]
        chunks = sum(end["written"] for end in ends)
        for count in COUNTS:
            samples[f"{count} {op} {chunk}"] = [sum(end[count] for end in ends) / chunks]
    return samples


def tables(figures: Figures) -> str:
    rows = []
    for op, chunk in RUNS:
        banyan, perftest = figures[f"banyan {op} {chunk}"], figures[f"perftest {op} {chunk}"]
        rates = [f"{bps / 1e9:.3g} Gbit/s" for bps in (banyan, perftest)]
        share = [
            f"{banyan / perftest:.0%}",
            f"≥ {GOALS[op]:.0%}",
            verdict(banyan >= GOALS[op] * perftest),
        ]
        counts = [f"{figures[f'{count} {op} {chunk}']:.2f}" for count in COUNTS]
        rows.append([f"`{op}`", size_text(chunk), *rates, *share, *counts])
    header = ["Round", "Chunk", "Banyan", "`ib_write_bw`", "Share", "Target", "Met"]
    return table(rows, [*header, *(f"{count.title()} a chunk" for count in COUNTS)])


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tools/rdma-benchmark",
        description="Measures rounds over one RDMA card, beside perftest's ib_write_bw.",
    )
    parser.add_argument(
        "banyan", type=Path, help="the installed program, at one path on both hosts"
    )
    parser.add_argument(
        "--peer",
        default="",
        metavar="COMMAND",
        help="runs a shell command on the other host, such as 'ssh gpu02' (default: this host)",
    )
    parser.add_argument("--device", default="", help="the card's name on both (default: the first)")
    parser.add_argument("--mib", type=int, default=1024, help="the size of a round (default: 1024)")
    parser.add_argument("--json", action="store_true", help="print the raw figures")
    arguments = parser.parse_args()
    if arguments.mib < 1:
        parser.error("--mib must be at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if shutil.which("ib_write_bw") is None:
            raise BenchmarkError("ib_write_bw is missing; install perftest on both hosts")
        link = find_link(arguments.banyan.absolute(), arguments.peer, arguments.device)
        samples = measure(link, arguments.mib * MIB)
    except (BenchmarkError, OSError) as error:
        log(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 1
    figures = {name: median(values) for name, values in samples.items()}
    print(json.dumps(samples) if arguments.json else tables(figures))
    return 0


if __name__ == "__main__":
    sys.exit(main())
