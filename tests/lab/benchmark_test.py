"""The parts of the benchmark's driver that need no lab and no peers."""

import json
import os
import signal
import sys
import tempfile
import unittest
from pathlib import Path

from lab.benchmark import processes, report
from lab.benchmark.cases import chunks, two_jobs
from lab.benchmark.fabric import KIB, MIB, REFERENCE, Fabric
from lab.benchmark.processes import BenchmarkError, Process
from lab.benchmark.results import Results
from lab.benchmark.rounds import Round, round_times


def line(number, rank, start_s, end_s, verified=True, **more):
    fields = {"round": number, "rank": rank, "start_s": start_s, "end_s": end_s}
    return json.dumps(fields | {"verified": verified} | more) + "\n"


class RoundsTest(unittest.TestCase):
    def test_a_round_runs_from_first_start_to_last_finish_and_the_first_is_dropped(self):
        output = line(0, 0, 0, 9) + line(1, 1, 11, 14) + "[Gloo] Rank 0 is connected\n"
        output += line(0, 1, 0, 9) + line(1, 0, 10, 12)
        self.assertEqual(round_times(output, ranks=2, expected=1), [4])

    def test_operations_are_kept_apart(self):
        output = line(1, 0, 0, 1, op="broadcast") + line(1, 0, 5, 7, op="allreduce")
        self.assertEqual(round_times(output, 1, 1, "broadcast"), [1])

    def test_a_missing_rank_is_an_error(self):
        with self.assertRaisesRegex(BenchmarkError, "0 of 1"):
            round_times(line(1, 0, 0, 1), ranks=2, expected=1)

    def test_a_wrong_result_is_an_error_even_in_the_warm_up(self):
        with self.assertRaisesRegex(BenchmarkError, "wrong result"):
            round_times(line(0, 0, 0, 1, verified=False) + line(1, 0, 1, 2), 1, 1)


class ResultsTest(unittest.TestCase):
    def test_every_launch_counts_once_however_many_rounds_it_has(self):
        results = Results("a machine", "a day", [{"x": [1] * 9}, {"x": [0, 2.5, 50]}, {"x": [7]}])
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "case.json")
            results.save(file)
            self.assertEqual(Results.load(file).figures(), {"x": 2.5})
            file.write_text("{")
            self.assertRaisesRegex(BenchmarkError, "damaged", Results.load, file)


class ReportTest(unittest.TestCase):
    def test_only_the_marked_part_of_a_page_changes(self):
        page = "A\n<!-- benchmark:x -->\n{}\n<!-- /benchmark:x -->\nB\n"
        self.assertEqual(
            report.replace_section(page.format("old"), "x", "X", r"new \1"), page.format(r"new \1")
        )

    def test_a_missing_section_is_appended_once(self):
        page = report.replace_section("A\n", "x", "X", "new")
        self.assertEqual(page, "A\n\n## X\n\n<!-- benchmark:x -->\nnew\n<!-- /benchmark:x -->\n")
        self.assertEqual(report.replace_section(page, "x", "X", "new"), page)

    def test_a_lone_marker_does_not_cost_the_page_its_prose(self):
        for page in ("<!-- benchmark:x -->\nprose", "prose\n<!-- /benchmark:x -->"):
            self.assertRaises(BenchmarkError, report.replace_section, page, "x", "X", "new")

    def test_targets_are_judged_before_rounding(self):
        self.assertEqual(
            report.figure("", 1.596, "", at_least=1.6)[1:], ("1.60", "≥ 1.6", "**no**")
        )
        self.assertEqual(
            report.timing("", 0.53, 0.5, at_most=1.08)[1:],
            ("1.060 × T0 (530 ms)", "≤ 1.08 × T0", "yes"),
        )


class CasesTest(unittest.TestCase):
    def test_hosts(self):
        self.assertEqual(REFERENCE.scattered(), [f"gpu{n}" for n in (0, 2, 4, 6, 1, 3, 5, 7)])
        self.assertEqual(Fabric(leaves=8, hosts_per_leaf=4).in_rack_order()[0], "gpu00")

    def test_adaptive_chunks_may_be_a_twentieth_or_a_millisecond_slower(self):
        point = chunks.Point("shaped", MIB, 1, (4 * KIB, 16 * KIB))

        def met(best, adaptive):
            times = {point.name(4 * KIB): 9, point.name(16 * KIB): best, point.name(None): adaptive}
            return chunks.row(point, times)[-1] == "yes"

        self.assertEqual([met(1, 1.04), met(1, 1.06)], [True, False])
        self.assertEqual([met(0.002, 0.0029), met(0.002, 0.0031)], [True, False])

    def test_the_best_single_size_is_not_decided_by_the_longest_round(self):
        times = {p.name(chunk): p.size / MIB for p in chunks.POINTS for chunk in p.fixed}
        times[chunks.POINTS[0].name(16 * KIB)] *= 0.5
        times[chunks.POINTS[2].name(256 * KIB)] *= 0.9
        self.assertEqual(chunks.best_single_size(times), 16 * KIB)

    def test_a_round_is_held_against_the_grant_that_it_had(self):
        held = {0: 1e9, 1.1: 0, 1.5: 80e6, 2.5: 120e6, 4: 1e9}
        history = [two_jobs.Grants(time_s, {"a": bps}) for time_s, bps in held.items()]
        (use,) = two_jobs.use_of_grant("a", [Round(1, 3), Round(5, 6)], history)
        self.assertAlmostEqual(use, 0.7017, places=3)


class ProcessesTest(unittest.TestCase):
    def test_a_failure_shows_the_program_s_words(self):
        with self.assertRaisesRegex(BenchmarkError, "status 3\nwhy"):
            processes.run(["sh", "-c", "echo why >&2; exit 3"])

    def test_a_grandchild_is_found_and_measured(self):
        code = f"""import time
held = b"x" * {50 * MIB}
while time.process_time() < 0.1: pass
print(flush=True)
time.sleep(60)"""
        with Process(["sh", "-c", '"$0" -c "$1"; :', sys.executable, code]) as shell:
            shell.wait_until(shell.output)
            (pid,) = processes.by_subcommand(shell.pid)["-c"]
            self.addCleanup(os.kill, pid, signal.SIGKILL)
            self.assertTrue(50 * MIB < processes.peak_memory(pid) < 100 * MIB)
            self.assertTrue(0.05 < processes.cpu_seconds(pid) < 5)
