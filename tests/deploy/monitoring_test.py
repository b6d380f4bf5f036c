"""The page in a real browser, the metrics under promtool, health checks and traces."""

import json
import os
import signal
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from html.parser import HTMLParser

import pytest

from probes import fetch, is_serving, scrape, total
from support import Daemons, eventually, free_port, output_of

JOB = """<script>alert("a\\b")</script>'&"""
TOKEN = "the cluster's own secret"
MIB = 1 << 20


class Cluster:
    def __init__(self, spawn, folder, monkeypatch, *shape):
        monkeypatch.setenv("BANYAN_TOKEN", TOKEN)
        monkeypatch.setenv("BANYAN_JOB", JOB)
        self.spawn, self.http = spawn, f"127.0.0.1:{free_port()}"
        self.key = output_of(spawn("banyan", "viewer-key")).strip()
        topology = folder / "topology"
        rates = ["--host-rate=200Mbps", "--spine-rate=400Mbps"]
        topology.write_text(output_of(spawn("banyan", "topology", "spine-leaf", *rates, *shape)))
        self.daemons = Daemons(spawn, folder, f"--topology={topology}", f"--http={self.http}")
        monkeypatch.setenv("BANYAN_SCHEDULER", self.daemons.address)

    def start_job(self, relays, hosts, *flags):
        """Rank 1 is the slow one."""
        for node in relays:
            self.spawn("banyan", "relay", f"--node={node}", "--quiet")
        eventually(lambda: len(self.daemons.status()["relays"]) >= len(relays))
        self.daemons.start_server("--node=ps0")
        bench = ["banyan", "worker", "bench", "--op=allreduce", "--size=1MiB", "--rounds=300"]
        for rank, host in enumerate(hosts):
            place = [f"--rank={rank}", f"--workers={len(hosts)}", f"--node={host}"]
            self.spawn(*bench, *place, f"--compute={0.05 if rank == 1 else 0}", *flags)
        eventually(lambda: total(self.metrics(), "job_rounds_total") >= 20)

    def metrics(self):
        return scrape(self.http, self.key)


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def values(self, tag, attribute):
        return [own.get(attribute) for name, own in self.elements if name == tag]


def browse(cluster, query, folder, name):
    """With SCREENSHOTS set, also leaves a picture in that folder."""
    url = f"http://anybody:{cluster.key}@{cluster.http}/{query}"
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--window-size=1240,1500"]
    command += [f"--user-data-dir={folder}/chromium", "--dump-dom"]
    if pictures := os.environ.get("SCREENSHOTS"):
        command.append(f"--screenshot={pictures}/{name}.png")
    done = subprocess.run([*command, url], capture_output=True, text=True, timeout=120, check=True)
    return Document(done.stdout)


@pytest.mark.parametrize(("leaves", "per_leaf"), [(4, 2), (16, 32)])
def test_the_page_draws_the_fabric_and_a_job(leaves, per_leaf, spawn, tmp_path, monkeypatch):
    shape = [f"--leaves={leaves}", f"--hosts-per-leaf={per_leaf}", f"--spines={leaves // 2}"]
    cluster = Cluster(spawn, tmp_path, monkeypatch, *shape)
    count = leaves * per_leaf
    hosts = [f"gpu{index:0{len(str(count - 1))}}" for index in range(count)]
    cluster.start_job(["spine0", "leaf0", "leaf1"], hosts[:: count // 8], "--compression=bf16")
    page = browse(cluster, "?paused=1", tmp_path, count)
    assert f"Job {JOB}" in page.texts
    assert not {"script", "img", "iframe", "object"} & {tag for tag, _ in page.elements}
    links = page.values("a", "href") + page.values("link", "href")
    assert all(each.startswith(("?", "data:")) for each in links)
    assert page.values("svg", "aria-label") == [
        "The load on every link",
        "Recent round times",
        "The hops of one tree",
    ]
    assert set(hosts) <= {text.split("\n")[0] for text in page.texts}
    assert page.values("g", "class").count("relay") == 2 * 3
    assert page.values("path", "stroke").count("#0b6e99") >= 8
    assert "Busiest links" in page.texts
    assert "bf16, 2.0 ×" in page.texts
    assert any(text.startswith(f"rank 1 on {hosts[count // 8]}, ") for text in page.texts)
    resumed = Document(fetch(f"http://{cluster.http}/{links[0]}", cluster.key))
    assert "refresh" in resumed.values("meta", "http-equiv")
    assert "refresh" not in page.values("meta", "http-equiv")


def test_names_of_nodes_stay_text_without_a_topology(spawn, tmp_path, monkeypatch):
    http = f"127.0.0.1:{free_port()}"
    daemons = Daemons(spawn, tmp_path, f"--http={http}")
    monkeypatch.setenv("BANYAN_SCHEDULER", daemons.address)
    monkeypatch.setenv("BANYAN_NODE", "<script>")
    daemons.start_server()
    spawn("banyan", "worker", "bench", "--rank=0", "--workers=1", "--rounds=600", "--compute=0.1")
    eventually(lambda: total(scrape(http, None), "member_bytes_total", node="<script>") > MIB)
    page = Document(fetch(f"http://{http}/?job=none&tree=99999999999999999999"))
    assert "<script>" in page.texts
    assert "The hops of one tree" in page.values("svg", "aria-label")
    assert not page.values("script", "src")
    with pytest.raises(urllib.error.HTTPError, match="403"):
        fetch(f"http://{http}/", Host="rebound.example")


def test_metrics_agree_with_the_job(spawn, tmp_path, monkeypatch):
    cluster = Cluster(spawn, tmp_path, monkeypatch, "--leaves=1", "--spines=1")
    http = f"127.0.0.1:{free_port()}"
    spawn("banyan", "relay", "--node=leaf0", f"--http={http}")
    eventually(lambda: cluster.daemons.status()["relays"])
    cluster.start_job([], ["gpu0", "gpu1"], "--compression=bf16")
    text = cluster.metrics()
    assert r'''job_name="<script>alert(\"a\\b\")</script>'&"''' in text
    assert total(text, "job_slowest_worker_rank") == 1
    # Under lossy compression, every other round only compares the workers' checksums.
    rounds = total(text, "worker_rounds_total", index=1) // 2
    assert total(text, "worker_phase_seconds_total", index=1, phase="compute") >= 0.05 * rounds
    # At 200 Mbit/s, half a mebibyte takes 21 ms.
    exchange = ("wait", "transfer")
    seconds = sum(total(text, "worker_phase_seconds_total", index=1, phase=p) for p in exchange)
    assert seconds >= 0.01 * rounds
    plain = total(text, "worker_plain_bytes_total", index=1, direction="sent")
    assert rounds * MIB <= plain <= (rounds + 1.01) * MIB
    encoded = total(text, "worker_encoded_bytes_total", index=1, direction="sent")
    assert encoded == pytest.approx(plain / 2, rel=0.01)
    for ends in ({"from_": "gpu1", "to": "leaf0"}, {"from_": "leaf0", "to": "gpu1"}):
        used = total(text, "link_used_bytes_total", **ends)
        assert used == pytest.approx(encoded, rel=0.15)
        assert total(text, "link_reserved_bytes_total", **ends) > 0.8 * used
    hop = {"child": "worker 1 on gpu1", "direction": "received"}
    assert total(text, "member_hop_bytes_total", role="relay", **hop) == pytest.approx(
        encoded, 0.15
    )
    assert total(scrape(http, cluster.key), "daemon_hop_bytes_total", **hop) >= 0.85 * encoded


def test_only_the_viewer_key_opens_it(spawn, tmp_path, monkeypatch):
    cluster = Cluster(spawn, tmp_path, monkeypatch)
    with socket.create_connection(cluster.http.split(":")) as dawdler:
        dawdler.sendall(b"GET / HT")
        for path in ("/", "/metrics", "/other"):
            for key in (None, "", TOKEN, "0" * 64, cluster.key[:-2]):
                with pytest.raises(urllib.error.HTTPError, match="401"):
                    fetch(f"http://{cluster.http}{path}", key)
        assert "None has joined yet" in fetch(f"http://{cluster.http}/", cluster.key)
        headers = {"Authorization": f"Bearer {cluster.key}"}
        with pytest.raises(urllib.error.HTTPError, match="405"):
            urllib.request.urlopen(urllib.request.Request(f"http://{cluster.http}/", b"", headers))
        assert spawn("banyan", "status", BANYAN_TOKEN=cluster.key).wait() == 1
        for flags, variables, status, cause in (
            (f"--http={cluster.http}", {}, 1, "--http: cannot listen"),
            ("--http=0.0.0.0:0", {"BANYAN_TOKEN": ""}, 2, "without a token"),
            ("--health=7402", {}, 2, "--health: expected HOST:PORT"),
        ):
            refused = spawn("banyan", "relay", flags, **variables)
            assert cause in refused.communicate()[1]
            assert refused.returncode == status
        cluster.daemons.scheduler.terminate()
        output_of(cluster.daemons.scheduler)


def test_under_tls_it_wants_a_certificate(spawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    output_of(spawn(*f"{new} -subj /CN=ca -keyout ca.key -out ca".split()))
    output_of(spawn(*f"{new} -subj /CN=own -CA ca -CAkey ca.key -keyout key -out own".split()))
    port, health = free_port(), f"127.0.0.1:{free_port()}"
    files = ["--tls-ca=ca", "--tls-cert=own", "--tls-key=key"]
    Daemons(spawn, tmp_path, f"--http=:{port}", f"--health={health}", *files)
    eventually(lambda: is_serving(health, "ready"))
    context = ssl.create_default_context(cafile="ca")
    context.check_hostname = False
    with pytest.raises(OSError):
        urllib.request.urlopen(f"https://127.0.0.1:{port}/metrics", context=context)
    context.load_cert_chain("own", "key")
    with urllib.request.urlopen(f"https://127.0.0.1:{port}/metrics", context=context) as answer:
        assert b"banyan_jobs 0" in answer.read()


def test_a_member_is_ready_while_it_has_a_scheduler(spawn):
    address, health = (f"127.0.0.1:{free_port()}" for _ in range(2))
    relay = spawn("banyan", "relay", f"--scheduler={address}", f"--health={health}")
    eventually(lambda: is_serving(health))
    assert not is_serving(health, "ready")
    scheduler = spawn("banyan", "scheduler", f"--listen={address}")
    eventually(lambda: is_serving(health, "ready"))
    assert is_serving(address)
    scheduler.kill()
    eventually(lambda: not is_serving(health, "ready"))
    assert is_serving(health)
    relay.send_signal(signal.SIGTERM)
    output_of(relay)


def test_a_server_that_stays_serves_one_job_after_another(daemons, spawn):
    server = daemons.start_server("--stay")
    for size in ("1KiB", "2KiB"):
        output_of(spawn("banyan", "worker", "bench", "--rank=0", "--workers=1", f"--size={size}"))
    eventually(lambda: len(daemons.status()["ended_jobs"]) == 2)
    assert server.poll() is None
    server.terminate()
    output_of(server)


def test_ranks_share_a_trace(spawn, tmp_path):
    file = tmp_path / "trace.json"
    bench = ["--", "banyan", "worker", "bench", "--rounds=12", "--buckets=2", "--compute=0.01"]
    for workers in (3, 2):
        output_of(spawn("banyan", "run", f"-n{workers}", f"--trace={file}", *bench))
        events = json.loads(file.read_text())["traceEvents"]
        assert {each["pid"] for each in events} == set(range(1, workers + 1))
    slices = [each for each in events if each["ph"] == "X" and each["pid"] == 1]
    rounds = [each for each in slices if each["name"].startswith("round ")]
    assert [each["name"] for each in rounds] == [f"round {number}" for number in range(4, 12)]
    phases = [each for each in slices if each not in rounds]
    assert sum(each["dur"] for each in phases) == sum(each["dur"] for each in rounds)
    assert all(each["dur"] >= 10_000 for each in phases if each["name"] == "compute")
    assert [sum(each["ph"] == kind for each in events) for kind in "be"] == [2 * 8 * 2] * 2

    file.write_text("my notes")
    refused = spawn("banyan", "run", "-n1", f"--trace={file}", *bench)
    assert "is not a trace" in refused.communicate()[1]
    assert (refused.returncode, file.read_text()) == (2, "my notes")
