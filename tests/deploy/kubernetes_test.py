"""Every overlay goes through a real API server, and what that stores runs as processes."""

import json
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from kubelet import Kubelet
from probes import scrape, total
from support import PATIENCE_S, eventually, output_of

ROOT = Path(__file__).parents[2] / "deploy/kubernetes"
OVERLAYS = ["base", *(f"overlays/{each.name}" for each in sorted(ROOT.glob("overlays/*")))]
WORKLOADS = ("Deployment", "DaemonSet", "StatefulSet", "Job")
KINDS = ",".join((*WORKLOADS, "Service", "ConfigMap", "Secret", "PersistentVolumeClaim"))
TOKEN = secrets.token_hex(32)
# Two hosts with two ranks each, and no GPU.
SMALL = {"PET_NNODES": "2", "PET_NPROC_PER_NODE": "2", "BANYAN_DEVICE": "cpu"}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    (folder / "tokens").write_text("secret,admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True)
    api_server = {
        "etcd-servers": "http://127.0.0.1:2379",
        "bind-address": "127.0.0.1",
        "advertise-address": "10.244.1.1",
        "cert-dir": folder,
        "token-auth-file": folder / "tokens",
        "service-cluster-ip-range": "10.96.0.0/24",
        "service-account-issuer": "test",
        "service-account-key-file": folder / "key",
        "service-account-signing-key-file": folder / "key",
    }
    command = ["kubectl", "--kubeconfig=/dev/null", f"--cache-dir={folder}/cache", "-nbanyan"]
    command += ["--server=https://127.0.0.1:6443", "--token=secret", "--insecure-skip-tls-verify"]

    def run(*words, check=True):
        done = subprocess.run([*command, *words], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    with ExitStack() as stack, (folder / "log").open("w") as log:
        for words in (
            ["etcd", f"--data-dir={folder}/etcd"],
            ["kube-apiserver", *(f"--{name}={value}" for name, value in api_server.items())],
        ):
            stack.callback(stack.enter_context(subprocess.Popen(words, stderr=log)).kill)
        eventually(lambda: run("get", "--raw=/readyz", check=False) == "ok")
        yield run


def apply(kubectl, overlay):
    """Returns the objects as stored. A warning is a broken rule of pod security, or an old API."""
    kubectl("delete", ",".join(WORKLOADS), "--all", "--cascade=background")
    kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", str(ROOT / overlay))
    kubectl("patch", "secret", "banyan-token", "-p", json.dumps({"stringData": {"token": TOKEN}}))
    # The token must outlast this.
    kubectl("apply", "--warnings-as-errors", "-k", str(ROOT / overlay))
    return json.loads(kubectl("get", KINDS, "-o=json"))["items"]


def containers_of(workload):
    pod = workload["spec"]["template"]["spec"]
    return pod.get("initContainers", []) + pod["containers"]


def check_pod(workload, services):
    template = workload["spec"]["template"]
    pod = template["spec"]
    for container in containers_of(workload):
        assert container["resources"]["requests"].keys() >= {"cpu", "memory"}
        has_card = any("rdma" in name for name in container["resources"].get("limits", {}))
        capabilities = container["securityContext"]["capabilities"]
        if container["name"] == "firewall":
            assert capabilities == {"drop": ["ALL"], "add": ["NET_ADMIN"]}
            assert container["image"] == pod["containers"][0]["image"]
            continue
        assert capabilities == {"drop": ["ALL"]} | ({"add": ["IPC_LOCK"]} if has_card else {})
        assert (pod["securityContext"]["runAsUser"] == 0) == has_card
        attached = "k8s.v1.cni.cncf.io/networks" in template["metadata"].get("annotations", {})
        assert (pod.get("hostNetwork", False) != attached) == has_card
        assert not (pod.get("hostNetwork") and "torchrun" in " ".join(container["command"]))
    if workload["kind"] == "Job":
        assert {"medium": "Memory"}.items() <= next(
            each["emptyDir"] for each in pod["volumes"] if each["name"] == "shm"
        ).items()
        values = {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}
        count = int(values.get("PET_NNODES") or values["BANYAN_WORKERS"])
        assert workload["spec"]["completions"] == workload["spec"]["parallelism"] == count
        assert "PET_NNODES" not in values or int(values["BANYAN_SHARDS"]) == count
    if service := services.get(workload["metadata"]["name"]):
        assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_job_runs_to_its_end(kubectl, overlay, spawn, tmp_path, monkeypatch):
    objects = apply(kubectl, overlay)
    workloads = {each["kind"]: each for each in objects if each["kind"] in WORKLOADS}
    services = {each["metadata"]["name"]: each for each in objects if each["kind"] == "Service"}
    for workload in workloads.values():
        check_pod(workload, services)

    torch = "StatefulSet" not in workloads
    kubelet = Kubelet(objects, spawn, tmp_path, SMALL | ({"BANYAN_SHARDS": "2"} if torch else {}))
    # In no helpful order, and with nodes' names as a cluster may give them.
    for index in range(2 if torch else workloads["Job"]["spec"]["completions"]):
        kubelet.start_pod(workloads["Job"], f"gpu{3 * index:02}.cluster.example", index)
    for index in range(0 if torch else workloads["StatefulSet"]["spec"]["replicas"]):
        kubelet.start_pod(workloads["StatefulSet"], f"gpu{14 + index}")
    kubelet.start_pod(workloads["DaemonSet"], "gpu13")
    kubelet.start_pod(workloads["Deployment"], "head")
    daemons = [each for each in kubelet.containers if each.kind != "Job"]
    assert all("livenessProbe" in each.spec and "readinessProbe" in each.spec for each in daemons)
    eventually(lambda: all(each.passes_probes() for each in daemons))

    monkeypatch.setenv("BANYAN_TOKEN", TOKEN)

    def status():
        return json.loads(output_of(spawn("banyan", "status", "--json")))

    if overlay == "base":
        # An eviction must count as a failure, so that the pod is replaced.
        eventually(lambda: any(job["rounds"] > 0 for job in status()["jobs"]))
        evicted = kubelet.containers.pop(0).process
        evicted.terminate()
        assert evicted.wait(PATIENCE_S) == 143
        kubelet.start_pod(workloads["Job"], "gpu01", 0)
    outputs = [output_of(each.process) for each in kubelet.containers if each.kind == "Job"]
    assert ("y = 3.00 x -1.00" if torch else "every element verified") in "".join(outputs)
    key = output_of(spawn("banyan", "viewer-key")).strip()
    eventually(lambda: list(tmp_path.glob("banyan-checkpoints/*/round-*/manifest.json")))
    eventually(lambda: status()["ended_jobs"])

    # None has exited, so none would be restarted.
    eventually(lambda: all(each.passes_probes() for each in daemons))
    for each in daemons:
        (port,) = (port["containerPort"] for port in each.spec["ports"] if port["name"] == "http")
        name = "relays" if each.kind == "Deployment" else "daemon_connected"
        eventually(lambda c=each, p=port, n=name: total(scrape(f"{c.ip}:{p}", key), n) == 1)
    for each in daemons:
        each.process.send_signal(signal.SIGTERM)
        assert each.process.wait(PATIENCE_S) == 0, each.process.stderr.read()


def test_the_rdma_network_does_not_reach_the_store(kubectl, spawn):
    (job,) = (each for each in apply(kubectl, "overlays/torchrun-rdma") if each["kind"] == "Job")
    firewall = job["spec"]["template"]["spec"]["initContainers"][0]
    store = "import socket, time; s = socket.create_server(('', 29400)); print(); time.sleep(600)"
    pod = spawn("unshare", "--net", sys.executable, "-uc", store)
    pod.stdout.readline()
    inside = ["nsenter", f"--net=/proc/{pod.pid}/ns/net"]
    subnets = {"eth0": "198.18.1", "net1": "198.18.2"}
    for name, subnet in subnets.items():
        for command in (
            f"ip link add to-{name} up type veth peer name {name} netns {pod.pid}",
            f"ip address add {subnet}.1/24 dev to-{name}",
            f"{' '.join(inside)} ip address add {subnet}.2/24 dev {name}",
            f"{' '.join(inside)} ip link set {name} up",
        ):
            subprocess.run(command.split(), check=True)

    def is_reached(name):
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex((f"{subnets[name]}.2", 29400)) == 0

    eventually(lambda: is_reached("eth0") and is_reached("net1"))
    subprocess.run(inside + firewall["command"], check=True)
    assert is_reached("eth0")
    assert not is_reached("net1")
    own = "import socket; socket.create_connection(('127.0.0.1', 29400), 10)"
    subprocess.run([*inside, "ip", "link", "set", "lo", "up"], check=True)
    subprocess.run([*inside, sys.executable, "-c", own], check=True)
