"""Rounds, from the lines of JSON that Banyan's workers and the peers' ranks print."""

import json
from dataclasses import dataclass
from typing import Any

from lab.benchmark.processes import BenchmarkError

# A round of peers/backend.py makes this many small calls, or this many groups.
SMALL_CALLS = 200
GROUPS = 64


@dataclass(frozen=True)
class Round:
    """A round runs from the first start to the last finish over all ranks, in Unix time."""

    start_s: float
    end_s: float

    @property
    def seconds(self) -> float:
        return self.end_s - self.start_s


def finished_rounds(output: str, ranks: int, op: str | None = None) -> list[Round]:
    """Returns the rounds that all ranks have reported, without the first, which is the warm-up."""
    reports: dict[int, dict[int, Any]] = {}
    for line in output.splitlines():
        if not line.startswith("{"):  # Gloo announces its connections on standard output.
            continue
        report = json.loads(line)
        if not report["verified"]:
            raise BenchmarkError(f"a rank got a wrong result: {line}")
        if op is None or report["op"] == op:
            reports.setdefault(report["round"], {})[report["rank"]] = report
    return [
        Round(
            min(report["start_s"] for report in by_rank.values()),
            max(report["end_s"] for report in by_rank.values()),
        )
        for number, by_rank in sorted(reports.items())
        if number > 0 and len(by_rank) == ranks
    ]


def round_times(output: str, ranks: int, expected: int, op: str | None = None) -> list[float]:
    rounds = finished_rounds(output, ranks, op)
    if len(rounds) != expected:
        raise BenchmarkError(f"all {ranks} ranks reported {len(rounds)} of {expected} timed rounds")
    return [each.seconds for each in rounds]
