"""Runs the bundle's steps within their time, and turns whatever happens into rows of its table."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

Outcome = Literal["passed", "measured", "met", "missed", "skipped", "FAILED"]


class Row(NamedTuple):
    what: str
    outcome: Outcome
    detail: str = ""


@dataclass(frozen=True)
class Step:
    what: str
    command: Sequence[str]
    limit_s: float
    read: Callable[[str], list[Row]]  # `read` gets the output, even if the step has failed.
    variables: Mapping[str, str] = field(default_factory=dict)
    cannot_run: str | None = None  # A step that fails with these words counts as skipped.


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()


def run(step: Step, deadline: float, log: Path) -> list[Row]:
    limit_s = min(step.limit_s, deadline - time.monotonic())
    if limit_s <= 0:
        return [Row(step.what, "FAILED", "no time was left; run this part alone")]
    with log.open("w") as output:
        process = subprocess.Popen(
            step.command,
            env={**os.environ, **step.variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        status = process.wait(limit_s)
        failure = f"exit status {status}" if status != 0 else None
    except subprocess.TimeoutExpired:
        failure = f"stopped after {limit_s:.0f} s"
    finally:
        _stop(process)
    text = log.read_text(errors="replace")
    if failure and step.cannot_run and step.cannot_run in text:
        return [Row(step.what, "skipped", step.cannot_run)]
    rows = step.read(text)
    if failure is None and rows:
        return rows
    # A step with one row is its own summary, which must not stand beside its failure.
    others = [row for row in rows if row.what != step.what]
    cause = f"{failure or 'it printed no result'}; {log} ends with: {last_line(text)[:120]}"
    return [*others, Row(step.what, "FAILED", cause)]


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Launchers get a moment to stop their ranks, which have process groups of their own."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(3)
