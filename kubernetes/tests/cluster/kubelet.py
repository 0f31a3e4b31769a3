"""Stands in for the kubelets of three nodes: gives each pod an address and its volumes, runs its
containers, and reports its status."""

import base64
import contextlib
import functools
import signal
import subprocess
import threading
import time

from container import Container
from control_plane import run, until
from network import in_background

ZONES = "abc"


class Kubelet:
    def __init__(self, plane):
        self.plane, self.pods = plane, {}
        room = {"cpu": "64", "memory": "64Gi", "pods": "100"}
        for zone in ZONES:
            labels = {"topology.kubernetes.io/zone": zone, "kubernetes.io/hostname": zone}
            status = {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
            node = {"metadata": {"name": f"node-{zone}", "labels": labels}, "status": status}
            plane.api("/api/v1/nodes", "POST", node)
        disk = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"]}
        disk["hostPath"] = {"path": "/disk"}
        plane.api("/api/v1/persistentvolumes", "POST", {"metadata": {"name": "disk"}, "spec": disk})
        in_background(self.follow)

    def follow(self):
        while True:
            with contextlib.suppress(OSError):
                listed = self.plane.api("/api/v1/pods?fieldSelector=spec.nodeName!=")["items"]
                listed = {pod["metadata"]["uid"]: pod for pod in listed}
                for uid, pod in listed.items():
                    if uid not in self.pods:
                        self.pods[uid] = Pod(self.plane, pod, len(self.pods) + 2)
                    if "deletionTimestamp" in pod["metadata"]:
                        self.pods[uid].stop(pod["metadata"]["deletionGracePeriodSeconds"])
                for uid in self.pods.keys() - listed.keys():
                    self.pods[uid].stop(0)
            time.sleep(0.2)

    def running(self, prefix):
        pods = list(self.pods.values())
        return [pod for pod in pods if pod.name.startswith(prefix) and not pod.stopping.is_set()]


class Pod:
    """Only a pod's first container is run, after its init containers."""

    def __init__(self, plane, pod, number):
        self.plane, self.pod, self.spec = plane, pod, pod["spec"]
        self.name, self.namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        self.base = f"/api/v1/namespaces/{self.namespace}"
        self.address = str(plane.pods[number])
        self.folder = plane.folder / "pods" / f"{self.name}-{number}"
        self.folder.mkdir(parents=True)
        self.stopping, self.kill_at = threading.Event(), float("inf")
        self.container, self.reported, self.restarts, self.exit_code = None, None, 0, None
        self.back_off = 2
        in_background(self.live, f"pod{number}")

    def field(self, path):
        return functools.reduce(dict.get, path.split("."), self.pod)

    def stop(self, grace):
        self.kill_at = min(self.kill_at, time.time() + grace)
        self.stopping.set()

    def crash(self):
        """Kills the container, which then stays down, and returns once the API server knows."""
        self.back_off = None
        self.container.signal(signal.SIGKILL)
        until("the report of its death", lambda: "terminated" in self.reported[1])

    def live(self, link):
        holder = self.connect(link)
        self.report("Pending", {"waiting": {"reason": "ContainerCreating"}})
        while not self.stopping.is_set():
            # A Secret or a ConfigMap that is missing makes the pod wait.
            with contextlib.suppress(OSError):
                self.volumes = {it["name"]: self.fill(it) for it in self.spec.get("volumes", [])}
                break
            self.stopping.wait(0.3)
        for spec in self.spec.get("initContainers", []):
            while not self.stopping.is_set() and self.supervise(spec, "Pending"):
                self.stopping.wait(1)
        while not self.stopping.is_set():
            self.exit_code = self.supervise(self.spec["containers"][0], "Running")
            self.report("Running", {"terminated": {"exitCode": self.exit_code, "reason": "Error"}})
            self.restarts += not self.stopping.wait(self.back_off)
        run("ip", "link", "delete", link)
        holder.communicate()
        gone = {"gracePeriodSeconds": 0, "preconditions": {"uid": self.field("metadata.uid")}}
        self.plane.api.status(f"{self.base}/pods/{self.name}", "DELETE", gone)

    def connect(self, link):
        """Makes the pod's network, and returns the process that keeps it in being."""
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        holder.stdout.readline()
        self.enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        run(*f"ip link add name {link} type veth peer name eth0 netns {holder.pid}".split())
        run("ip", "link", "set", link, "master", "pods", "up")
        self.plane.add_address(f"{self.address}/{self.plane.pods.prefixlen}", "eth0", self.enter)
        steps = f"link set lo up\nlink set eth0 up\nroute add default via {self.plane.address}\n"
        run(*self.enter, "ip", "-batch", "-", stdin=steps)
        return holder

    def fill(self, volume):
        claim = volume.get("persistentVolumeClaim")
        folder = self.plane.folder / claim["claimName"] if claim else self.folder / volume["name"]
        folder.mkdir(exist_ok=True)
        for source in volume.get("projected", {}).get("sources", [volume]):
            for name, content in self.files_of(source).items():
                (folder / name).write_text(content)
        return folder

    def files_of(self, source):
        api = self.plane.api
        if token := source.get("serviceAccountToken"):
            bound = {"kind": "Pod", "name": self.name, "uid": self.field("metadata.uid")}
            audiences = [token["audience"]] if "audience" in token else []
            request = {"spec": {"audiences": audiences, "boundObjectRef": bound}}
            path = f"{self.base}/serviceaccounts/{self.spec['serviceAccountName']}/token"
            return {token["path"]: api(path, "POST", request)["status"]["token"]}
        if fields := source.get("downwardAPI"):
            return {it["path"]: self.field(it["fieldRef"]["fieldPath"]) for it in fields["items"]}
        if named := source.get("configMap"):
            data = api(f"{self.base}/configmaps/{named['name']}")["data"]
        elif named := source.get("secret"):
            data = api(f"{self.base}/secrets/{named['secretName']}")["data"]
            data = {key: base64.b64decode(value).decode() for key, value in data.items()}
        else:
            return {}
        return {it["path"]: data[it["key"]] for it in named["items"]} if "items" in named else data

    def supervise(self, spec, phase):
        """Runs a container to its end, and returns its exit code."""
        self.container, is_told = Container(self, spec), False
        while self.container.process.poll() is None:
            if time.time() >= self.kill_at:
                self.container.signal(signal.SIGKILL)
            elif not is_told and (self.stopping.is_set() or not self.container.probe()):
                self.container.signal(signal.SIGTERM)
                is_told = True
            if phase == "Running":
                self.report(phase, {"running": {}}, self.container.is_ready and not is_told)
            time.sleep(0.1)
        return self.container.process.returncode

    def report(self, phase, state, is_ready=False):
        if (phase, state, is_ready) == self.reported:
            return
        spec = self.spec["containers"][0]
        container = {"name": spec["name"], "image": spec["image"], "imageID": "", "state": state}
        container |= {"ready": is_ready, "restartCount": self.restarts}
        if self.restarts:
            container["lastState"] = {"terminated": {"exitCode": self.exit_code}}
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        status = {
            "phase": phase,
            "podIP": self.address,
            "podIPs": [{"ip": self.address}],
            "containerStatuses": [container],
            "conditions": [{"type": "Ready", "status": str(is_ready), "lastTransitionTime": now}],
        }
        patch = {"metadata": {"uid": self.field("metadata.uid")}, "status": status}
        if self.plane.api.status(f"{self.base}/pods/{self.name}/status", "PATCH", patch) < 500:
            self.reported = phase, state, is_ready
