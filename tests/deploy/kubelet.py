"""Runs the pods of applied manifests as processes, each with an address of its own."""

import base64
import re
import subprocess
from dataclasses import dataclass

from probes import is_serving
from support import EXAMPLES

INDEX = "batch.kubernetes.io/job-completion-index"


@dataclass
class Container:
    kind: str
    spec: dict
    ip: str
    process: subprocess.Popen

    def passes_probes(self):
        probes = [value["grpc"] for key, value in self.spec.items() if key.endswith("Probe")]
        return all(is_serving(f"{self.ip}:{p['port']}", p["service"] or "") for p in probes)


class Kubelet:
    def __init__(self, objects, spawn, folder, overrides):
        """`overrides` replace variables, for what this machine lacks."""
        self._objects = {(each["kind"], each["metadata"]["name"]): each for each in objects}
        self._spawn, self._folder, self._overrides = spawn, folder, overrides
        self._pods = 0
        self.containers = []

    def start_pod(self, workload, node, index=0):
        self._pods += 1
        ip = f"10.244.0.{self._pods}"
        subprocess.run(["ip", "address", "replace", ip, "dev", "lo"], check=True)
        fields = {"spec.nodeName": node, "status.podIP": ip}
        fields[f"metadata.annotations['{INDEX}']"] = str(index)
        pod = workload["spec"]["template"]["spec"]
        for spec in pod.get("initContainers", []) + pod["containers"]:
            if spec not in pod["containers"] and "restartPolicy" not in spec:
                # The pods share this network, which one pod's firewall must not change.
                subprocess.run(["unshare", "--net", *spec["command"]], check=True)
                continue
            paths = {"/opt/banyan/examples": str(EXAMPLES)} | {
                mount["mountPath"]: self._volume(pod, mount["name"], ip)
                for mount in spec.get("volumeMounts", [])
            }
            variables = {"JOB_COMPLETION_INDEX": str(index)}
            fields["limits.memory"] = spec["resources"].get("limits", {}).get("memory", "") + "B"
            for each in spec["env"]:
                text = self._expand(self._value(each, fields), variables, paths)
                variables[each["name"]] = self._overrides.get(each["name"], text)
            words = [
                self._expand(word, variables, paths)
                for word in spec["command"] + spec.get("args", [])
            ]
            process = self._spawn(*words, **variables)
            kind = "Sidecar" if spec in pod.get("initContainers", []) else workload["kind"]
            self.containers.append(Container(kind, spec, ip, process))

    def _value(self, variable, fields):
        source = variable.get("valueFrom", {})
        if "secretKeyRef" in source:
            name, key = source["secretKeyRef"]["name"], source["secretKeyRef"]["key"]
            return base64.b64decode(self._objects["Secret", name]["data"][key]).decode()
        if "resourceFieldRef" in source:
            return fields[source["resourceFieldRef"]["resource"]]
        return fields[source["fieldRef"]["fieldPath"]] if source else variable["value"]

    def _expand(self, text, variables, paths):
        text = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], text)
        for inside, outside in paths.items():
            if text == inside or text.startswith(f"{inside}/"):
                return outside + text.removeprefix(inside)
        # Stands in for DNS: a Service's name and one of its ports, or a pod's under a headless one.
        if address := re.fullmatch(r"(?:([a-z-]+)-0\.)?([a-z-]+):(\d+)", text):
            job, service, port = address.groups()
            spec = self._objects["Service", service]["spec"]
            if job:
                assert self._objects["Job", job]["spec"]["template"]["spec"]["subdomain"] == service
            else:
                assert int(port) in [each["targetPort"] for each in spec["ports"]]
            return f"127.0.0.1:{port}"
        return text

    def _volume(self, pod, name, ip):
        (volume,) = (each for each in pod["volumes"] if each["name"] == name)
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        assert claim is None or ("PersistentVolumeClaim", claim) in self._objects
        folder = self._folder / (claim or f"{ip}-{name}")
        folder.mkdir(exist_ok=True)
        if "configMap" in volume:
            files = self._objects["ConfigMap", volume["configMap"]["name"]]["data"]
            for file, text in files.items():
                (folder / file).write_text(text)
        return str(folder)
