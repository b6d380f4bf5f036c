"""The units pass systemd's own check, and their commands run a job."""

import configparser
import shlex
import shutil
import subprocess
from pathlib import Path

from support import output_of

UNITS = Path(__file__).parents[2] / "deploy/systemd"


def test_the_units_run_a_job(spawn, tmp_path, monkeypatch):
    monkeypatch.setenv("BANYAN_TOKEN", "a token for this test")
    monkeypatch.setenv("BANYAN_NODE", "node")
    (tmp_path / "topology.yaml").write_text("hosts: node")
    processes = {}
    for unit in UNITS.glob("*.service"):
        text = unit.read_text().replace("/opt/banyan/bin/banyan", shutil.which("banyan"))
        (tmp_path / unit.name).write_text(text.replace("/etc/banyan", str(tmp_path)))
        command = ["systemd-analyze", "verify", "--man=no", tmp_path / unit.name]
        verdict = subprocess.run(command, capture_output=True, text=True)
        assert (verdict.returncode, verdict.stderr) == (0, "")
        settings = configparser.ConfigParser(interpolation=None, strict=False)
        settings.read(tmp_path / unit.name)
        words = shlex.split(settings["Service"]["ExecStart"].replace("%i", "mine"))
        processes[words[1]] = spawn(*words)
    worker = spawn("banyan", "worker", "bench", "--job=mine", "--rank=0", "--workers=1")
    assert "every element verified" in output_of(worker)
    output_of(processes["server"])
    for name in ("relay", "scheduler"):
        processes[name].terminate()
        output_of(processes[name])
