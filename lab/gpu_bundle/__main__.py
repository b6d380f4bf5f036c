"""Checks Banyan on this machine's GPU, measures it, and ends with one table.

The exit status is 1 if a check has failed. A missed target of speed does not count.
"""

import argparse
import os
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab.gpu_bundle.parts import CONCURRENT, PARTS, Choices
from lab.gpu_bundle.steps import Row, Step, run

TOTAL_S = 570
# Each later part keeps this long, whatever hangs before it.
RESERVED_S = 20


def parse() -> tuple[list[str], Choices]:
    parser = argparse.ArgumentParser("run", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all"
    )
    parser.add_argument(
        "--size",
        type=int,
        default=256,
        metavar="N",
        help="kernels are timed on N Mi values, and jobs on N MiB; the default of 256 needs 8 GiB",
    )
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="where PyTorch's tensors lie"
    )
    parser.add_argument(
        "--logs", type=Path, default=Path("logs"), metavar="DIR", help="gets each step's output"
    )
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"there is no part named {unknown[0]!r}; there are {', '.join(PARTS)}")
    if arguments.size < 1:
        parser.error("--size must be at least 1")
    try:
        arguments.logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder for --logs: {error}")
    parts = [part for part in PARTS if part in arguments.parts or not arguments.parts]
    return parts, Choices(arguments.size, arguments.device, arguments.logs.resolve())


def run_part(part: str, choices: Choices, deadline: float) -> list[Row]:
    def rows_of(numbered: tuple[int, Step | Row]) -> list[Row]:
        number, step = numbered
        if isinstance(step, Row):
            return [step]
        print(f"==> {part}: {step.what}", flush=True)
        return run(step, deadline, choices.logs / f"{part}-{number}.log")

    steps = enumerate(PARTS[part](choices), 1)
    with ThreadPoolExecutor() as pool:
        results = pool.map(rows_of, steps) if part in CONCURRENT else map(rows_of, steps)
        return [row for rows in results for row in rows]


def main() -> int:
    parts, choices = parse()
    os.chdir(Path(__file__).parents[2])
    start = time.monotonic()
    table = []
    for place, part in enumerate(parts, 1):
        deadline = start + TOTAL_S - RESERVED_S * (len(parts) - place)
        table += [(part, row) for row in run_part(part, choices, deadline)]

    print("\n| Part | What | Result | Detail |\n|---|---|---|---|")
    for part, row in table:
        print("|", " | ".join(cell.replace("|", "\\|") for cell in (part, *row)), "|")
    outcomes = Counter(row.outcome for _, row in table)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    print(f"\n{counts}, in {time.monotonic() - start:.0f} s on {os.cpu_count()} CPUs.")
    return int(outcomes["FAILED"] > 0)


if __name__ == "__main__":
    sys.exit(main())
