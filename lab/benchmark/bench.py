"""Builds the programs, and launches Banyan and its peers in labs."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lab.benchmark.fabric import PAYLOAD, Fabric, Network
from lab.benchmark.processes import BenchmarkError, Command, Process, log, run
from lab.benchmark.results import Samples
from lab.benchmark.rounds import round_times

ROOT = Path(__file__).resolve().parents[2]
BANYAN = "//cli:banyan"

# A launch times this many rounds, after one that warms up. Slow jobs are also the steadiest.
ROUNDS = 3
SLOW_ROUNDS = 1

MPI_SETTINGS = {
    "pml": "ob1",
    "btl": "tcp,self",
    "btl_tcp_if_include": "data",
    # The default wants routes to leave through the interface that has the address.
    "reachable": "weighted",
    # Ranks outnumber the cores, and would otherwise spin while they wait.
    "mpi_yield_when_idle": "1",
}
MPI_BEST_ALGORITHMS = {
    "coll": "tuned,basic,libnbc",
    "coll_tuned_use_dynamic_rules": "1",
    "coll_tuned_bcast_algorithm": "pipeline",
    "coll_tuned_bcast_algorithm_segmentsize": "32768",
    "coll_tuned_allreduce_algorithm": "ring",
}


@dataclass(frozen=True)
class RunningLab:
    banyan: Path
    pid: int

    def command(self, verb: str, *arguments: str | Path) -> Command:
        return [self.banyan, "lab", verb, f"--lab={self.pid}", *arguments]

    def on(self, node: str, command: Command) -> Command:
        return self.command("exec", node, "--", *command)

    def status(self) -> Any:
        return json.loads(run(self.on("ps0", [self.banyan, "status", "--json"])))

    def counters(self) -> Any:
        return json.loads(run(self.command("counters", "--json")))["links"]


def peer(name: str, *arguments: str) -> Command:
    return [sys.executable, "-m", f"lab.benchmark.peers.{name}", *arguments]


def collectives(name: str, size: int, rounds: Mapping[str, int]) -> Command:
    return peer(name, str(size), *(f"{op}={count + 1}" for op, count in rounds.items()))


def peer_times(name: str, output: str, ranks: int, rounds: Mapping[str, int]) -> Samples:
    return {f"{name} {op}": round_times(output, ranks, count, op) for op, count in rounds.items()}


class Bench:
    def __init__(self, scratch: Path, programs: Sequence[str]) -> None:
        """Builds `banyan` and the programs, which are Bazel's labels."""
        self._scratch = scratch
        labels = list(dict.fromkeys([BANYAN, *programs]))
        log("==> Building (the first build takes about 9 minutes on 2 cores)")
        if subprocess.call([ROOT / "tools/bazel", "build", "--show_result=0", *labels]) != 0:
            raise BenchmarkError("the build failed")
        # The programs are copied, so that another build cannot change them in mid-run.
        for label in labels:
            shutil.copy(ROOT / "bazel-bin" / label[2:].replace(":", "/"), self.program(label))
        self.banyan = self.program(BANYAN)

    def program(self, label: str) -> Path:
        return self._scratch / label.partition(":")[2]

    def python_package(self) -> dict[str, str]:
        """Builds the package on first use. Returns the variables with which a child imports it."""
        package = self._scratch / "python/banyan"
        if not package.exists():
            shutil.copytree(ROOT / "python/banyan", package)
            run([ROOT / "tools/stage-python", package], {"BANYAN_PYTHON": sys.executable})
        return {"PYTHONPATH": f"{ROOT}:{package.parent}"}

    def worker(self, op: str, size: int, rounds: int, *flags: str) -> Command:
        options = [f"--op={op}", f"--size={size}", f"--rounds={rounds + 1}", *flags]
        return [self.banyan, "worker", "bench", "--json", *options]

    def job(self, fabric: Network, hosts: Sequence[str], command: Command, *flags: str) -> Command:
        places = [self.topology(fabric), f"-n{len(hosts)}", "--worker-hosts=" + ",".join(hosts)]
        return [self.banyan, "lab", "run", *places, *flags, "--", *command]

    @contextmanager
    def lab(self, fabric: Fabric, **variables: str) -> Iterator[RunningLab]:
        hold = ["sh", "-c", "echo up; exec cat"]
        command: Command = [self.banyan, "lab", "shell", self.topology(fabric), "--", *hold]
        with Process(command, variables) as process:
            process.wait_until(lambda: bool(process.output()))
            yield RunningLab(self.banyan, process.pid)

    def time_banyan(
        self,
        fabric: Fabric,
        op: str,
        *flags: str,
        size: int = PAYLOAD,
        rounds: int = ROUNDS,
        hosts: Sequence[str] = (),
        shard_hosts: Sequence[str] = ("ps0",),
    ) -> list[float]:
        hosts = hosts or fabric.in_rack_order()
        worker = self.worker(op, size, rounds, *flags)
        output = run(self.job(fabric, hosts, worker, "--shard-hosts=" + ",".join(shard_hosts)))
        return round_times(output, len(hosts), rounds)

    def time_gloo(
        self, name: str, fabric: Fabric, rounds: Mapping[str, int], hosts: Sequence[str] = ()
    ) -> Samples:
        """`rounds` has a count for "broadcast", "allreduce" or both. Figures are "NAME OP"."""
        hosts = hosts or fabric.in_rack_order()
        command = collectives("gloo", PAYLOAD, rounds)
        output = run(self.job(replace(fabric, relays="none"), hosts, command))
        return peer_times(name, output, len(hosts), rounds)

    def time_mpi(self, name: str, fabric: Fabric, rounds: Mapping[str, int], best: bool) -> Samples:
        hosts = fabric.in_rack_order()
        settings = MPI_SETTINGS | (MPI_BEST_ALGORITHMS if best else {})
        variables = {f"OMPI_MCA_{key}": value for key, value in settings.items()} | {
            "PATH": f"{self._scratch}:{Path(__file__).parent / 'peers'}:{os.environ['PATH']}",
            "PRTE_MCA_plm_ssh_agent": "remote_shell.sh",
            "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
            "TMPDIR": "/dev/shm",  # The lab has its own /dev/shm, which ends with it.
        }
        mpirun: Command = [
            Path(sys.executable).with_name("mpirun"),
            *["--allow-run-as-root", "--bind-to", "none", "--host", ",".join(hosts)],
            *collectives("mpi", PAYLOAD, rounds),
        ]
        with self.lab(replace(fabric, relays="none")) as lab:
            output = run(lab.on(hosts[0], mpirun), variables)
        return peer_times(name, output, len(hosts), rounds)

    def topology(self, fabric: Network) -> str:
        """Writes the fabric's topology file, and returns the flag that names it."""
        file = self._scratch / f"fabric{hash(fabric)}.yaml"
        if not isinstance(fabric, Fabric):
            file.write_text(fabric.text())
        elif not file.exists():
            file.write_text(run([self.banyan, "topology", "spine-leaf", *fabric.flags()]))
        return f"--topology={file}"
