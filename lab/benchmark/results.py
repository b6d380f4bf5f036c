"""What one case measured, as it is kept between runs."""

import json
import os
import platform
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import Self

from lab.benchmark.processes import BenchmarkError

# Samples has one launch's value of each figure in every round. Times are in seconds.
Samples = dict[str, list[float]]
Figures = dict[str, float]


@dataclass
class Results:
    machine: str
    date: str
    launches: list[Samples] = field(default_factory=list)

    @classmethod
    def on_this_machine(cls) -> Self:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        model = next(line for line in lines if line.startswith("model name")).partition(": ")[2]
        kernel = platform.release().partition("-")[0]
        machine = f"{len(os.sched_getaffinity(0))} CPUs ({model}), Linux {kernel}"
        return cls(machine, datetime.now(UTC).date().isoformat())

    @classmethod
    def load(cls, file: Path) -> Self:
        try:
            return cls(**json.loads(file.read_text()))
        except (TypeError, ValueError) as error:
            raise BenchmarkError(f"{file} is damaged ({error}); run its case again") from error

    def save(self, file: Path) -> None:
        # Six digits are more than any measurement here has.
        fields = json.loads(
            json.dumps(asdict(self)), parse_float=lambda x: float(f"{float(x):.6g}")
        )
        file.write_text(json.dumps(fields) + "\n")

    def figures(self) -> Figures:
        """Returns each figure's median over rounds, and then over launches."""
        return {
            name: median(median(launch[name]) for launch in self.launches)
            for name in self.launches[0]
        }
