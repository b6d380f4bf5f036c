"""The command line of tools/benchmark."""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from lab.benchmark import plot, report
from lab.benchmark.bench import ROOT, Bench
from lab.benchmark.cases import CASES
from lab.benchmark.processes import BenchmarkError, log
from lab.benchmark.results import Results


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/benchmark",
        description="Measures Banyan beside Gloo and Open MPI on emulated networks.",
        epilog="cases:\n" + "\n".join(f"  {name:<13}{case.title}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument(
        "--launches",
        type=int,
        default=3,
        metavar="N",
        help="how often to start each job (default: 3); 0 only redraws from saved results",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=ROOT / "docs",
        metavar="DIR",
        help="where performance.md, performance.svg and performance/CASE.json go (default: docs)",
    )
    arguments = parser.parse_args()
    for name in arguments.cases:
        if name not in CASES:
            parser.error(f"the case {name!r} is none of {', '.join(CASES)}")
    if arguments.launches < 0:
        parser.error("--launches cannot be negative")
    return arguments


def results_file(output: Path, name: str) -> Path:
    return output / "performance" / f"{name}.json"


def measure(names: list[str], launches: int, output: Path) -> list[str]:
    """Returns the cases that failed. Their earlier results stay."""
    failed = []
    with tempfile.TemporaryDirectory(prefix="banyan-benchmark-") as scratch:
        bench = Bench(Path(scratch), [label for name in names for label in CASES[name].programs])
        for name in names:
            began = time.monotonic()
            results = Results.on_this_machine()
            count = 1 if CASES[name].once else launches
            try:
                for launch in range(count):
                    log(f"==> {name}, launch {launch + 1} of {count}")
                    results.launches.append(CASES[name].measure(bench))
            except BenchmarkError as error:
                log(f"error: {name}: {error}")
                failed.append(name)
                continue
            results.save(results_file(output, name))
            print(report.section(name, CASES[name], results), end="\n\n", flush=True)
            log(f"==> {name} took {time.monotonic() - began:.0f} s")
    return failed


def publish(output: Path) -> None:
    files = {name: results_file(output, name) for name in CASES}
    saved = {name: Results.load(file) for name, file in files.items() if file.exists()}
    page = output / "performance.md"
    text = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n"
    for name, results in saved.items():
        case = CASES[name]
        text = report.replace_section(text, name, case.title, report.section(name, case, results))
    page.write_text(text, encoding="utf-8")
    plot.draw({name: each.figures() for name, each in saved.items()}, output / "performance.svg")
    if "swinging" in saved:
        plot.draw_swing(saved["swinging"].launches[-1], output / "swinging.svg")
    log(f"==> Wrote {page}")


def main() -> int:
    arguments = parse_arguments()
    # This signal then clears labs and scratch files away, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A user's own settings would change what is measured.
    for name in [name for name in os.environ if name.startswith("BANYAN_")]:
        if name != "BANYAN_CACHE":
            del os.environ[name]
    try:
        (arguments.output / "performance").mkdir(parents=True, exist_ok=True)
        names = list(dict.fromkeys(arguments.cases or CASES))
        failed = measure(names, arguments.launches, arguments.output) if arguments.launches else []
        publish(arguments.output)
    except (BenchmarkError, OSError) as error:
        log(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        log("error: interrupted; --launches 0 draws the cases that had finished")
        return 1
    if failed:
        log(f"error: these cases failed: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
