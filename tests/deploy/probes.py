"""Asks daemons what a kubelet and Prometheus would."""

import re
import subprocess
import urllib.request


def is_serving(address, service=""):
    """By gRPC's health protocol, whose two messages have one field each."""
    request = b"\n" + bytes([len(service)]) + service.encode()
    command = ["curl", "-s", "-m5", "--http2-prior-knowledge", "--data-binary", "@-"]
    command += ["-Hcontent-type: application/grpc", "-Hte: trailers"]
    answer = subprocess.run(
        [*command, f"http://{address}/grpc.health.v1.Health/Check"],
        input=len(request).to_bytes(5) + request,
        capture_output=True,
    )
    return answer.stdout == b"\0\0\0\0\2\x08\x01"


def fetch(url, key=None, **headers):
    if key is not None:
        headers["Authorization"] = f"Bearer {key}"
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=30) as answer:
        return answer.read().decode()


def scrape(address, key):
    """Text that promtool has passed."""
    text = fetch(f"http://{address}/metrics", key)
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    return text


def total(text, name, **labels):
    """Of the samples that have these labels."""
    samples = re.findall(rf"^banyan_{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
    wanted = [f'{label.rstrip("_")}="{value}"' for label, value in labels.items()]
    return sum(float(value) for own, value in samples if all(each in own for each in wanted))
