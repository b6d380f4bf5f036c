"""The GPU bundle reports what went wrong in a step, and leaves nothing of it running."""

import time
import uuid

from lab.gpu_bundle.steps import Row, Step, run
from support import eventually, processes_with


def run_shell(script, folder, limit_s=60, left_s=60, **variables):
    def read(output):
        return [Row(line, "passed") for line in output.splitlines() if line != "broken"]

    step = Step("all", ["sh", "-c", script], limit_s, read, variables)
    return run(step, time.monotonic() + left_s, folder / "log")


def test_a_step_that_ends_well_gives_its_rows(tmp_path):
    assert run_shell("echo first", tmp_path) == [Row("first", "passed")]


def test_a_failure_follows_the_rows_before_it_and_replaces_a_summary(tmp_path):
    first, failure = run_shell("echo first; echo all; echo broken >&2; exit 3", tmp_path)
    assert first == Row("first", "passed")
    assert failure == Row("all", "FAILED", f"exit status 3; {tmp_path}/log ends with: broken")


def test_a_step_that_says_nothing_has_not_passed(tmp_path):
    assert [row.outcome for row in run_shell("true", tmp_path)] == ["FAILED"]


def test_a_step_that_hangs_is_stopped_with_its_children(tmp_path):
    mark = uuid.uuid4().hex
    (row,) = run_shell("sleep 600 & sleep 600", tmp_path, limit_s=0.5, MARK=mark)
    assert row.outcome == "FAILED" and row.detail.startswith("stopped after")
    eventually(lambda: not processes_with(mark))


def test_no_step_starts_after_the_deadline(tmp_path):
    (row,) = run_shell(f"touch {tmp_path}/ran", tmp_path, left_s=0)
    assert row.outcome == "FAILED" and not (tmp_path / "ran").exists()
