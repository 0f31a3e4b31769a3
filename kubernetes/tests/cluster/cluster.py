"""The test cluster as a user meets it: kubectl, Helm, and the resources' conditions."""

import base64
import contextlib
import http.client
import json
import sys
import tempfile
import threading
import time
from pathlib import Path

from control_plane import CHECKOUT, Api, ControlPlane, run, until
from kubelet import Kubelet
from network import Network

CHART = CHECKOUT / "deploy/helm/quorate"
EXAMPLES = CHECKOUT / "deploy/kubernetes"
STARTED = time.monotonic()
QUICK = {
    "guard": "1s",
    "quorum": {"health_window": "500ms", "settle": "1s"},
    "budget": {"min_requests": 10},
    "stage": [{"weight": "50%", "bake": "1s"}],
}
MANUAL = QUICK | {"stage": [{"weight": "50%", "manual": True}]}


def step(text):
    # One write, since several threads may be printing.
    print(f"{time.monotonic() - STARTED:4.0f} s  {text}\n", end="")


def kubectl(*words, namespace="shop", stdin=None):
    return run("kubectl", "--namespace", namespace, *words, stdin=stdin)


def apply(*objects, namespace="shop"):
    listed = {"apiVersion": "v1", "kind": "List", "items": objects}
    kubectl("apply", "-f", "-", namespace=namespace, stdin=json.dumps(listed))


def config_map(name, data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def config_rollout(name, **spec):
    head = {"apiVersion": "quorate.dev/v1alpha1", "kind": "ConfigRollout"}
    return head | {"metadata": {"name": name}, "spec": {"configMaps": [{"name": name}]} | spec}


def answer_for(host):
    """What the routers answer for a host: the body, or a status other than 200."""
    connection = http.client.HTTPConnection("quorate-router.quorate.svc", timeout=30)
    with contextlib.closing(connection):
        connection.request("GET", "/prices.json", headers={"Host": host})
        answer = connection.getresponse()
        return answer.read().decode() if answer.status == 200 else answer.status


def refusal(action):
    """Returns the error of a command that must fail."""
    try:
        action()
    except RuntimeError as error:
        return str(error)
    raise AssertionError("the command was not refused")


class Resource:
    def __init__(self, api, name, namespace="shop"):
        self.api = api
        self.path = f"/apis/quorate.dev/v1alpha1/namespaces/{namespace}/configrollouts/{name}"

    def patch(self, **spec):
        self.api(self.path, "PATCH", {"spec": spec})

    def shows(self, reason, condition="Ready", **fields):
        """Waits for a status of the present spec, and returns the condition's message."""

        def message():
            resource = self.api(self.path)
            status = resource["status"]
            found = {one["type"]: one for one in status["conditions"]}[condition]
            is_current = status["observedGeneration"] == resource["metadata"]["generation"]
            is_stated = all(status.get(key) == value for key, value in fields.items())
            if is_current and is_stated and found["reason"] == reason:
                return found["message"]
            raise LookupError(status)

        return until(f"{condition} to show {reason} with {fields}", message)


class Cluster:
    def __init__(self, plane):
        self.plane, self.api = plane, plane.api
        self.network, self.kubelet = Network(plane), Kubelet(plane)
        for name in ["quorate", "shop", "other", "stateful", "daemons"]:
            labels = {"pod-security.kubernetes.io/enforce": "restricted"}
            self.api("/api/v1/namespaces", "POST", {"metadata": {"name": name, "labels": labels}})

    def install(self, *values):
        flags = ["--namespace=quorate", "--wait", "--timeout=2m"]
        run("helm", "upgrade", "--install", "quorate", CHART, *flags, *values)
        data = self.api("/api/v1/namespaces/quorate/secrets/quorate-credentials")["data"]
        self.authority, token = (
            base64.b64decode(data[key]).decode() for key in ["ca.crt", "admin.token"]
        )
        self.registry = Api("https://quorate-registry.quorate.svc:9080", self.authority, token)
        until("the registry's Service", lambda: self.registry("/v1/caller"))

    def count_tokens(self, namespace):
        """How many pods of a namespace have a token of the registry."""
        return sum(it["name"].startswith(f"pod.{namespace}.") for it in self.registry("/v1/tokens"))


@contextlib.contextmanager
def cluster():
    """Its processes end with this one, which is the first of their namespace."""
    with tempfile.TemporaryDirectory(prefix="quorate-", ignore_cleanup_errors=True) as folder:
        plane = ControlPlane(Path(folder), ipv6="--ipv6" in sys.argv)
        try:
            yield Cluster(plane)
        except BaseException:
            plane.show()
            raise
        finally:
            # The stand-ins' threads are about to lose the API server and their folders.
            threading.excepthook = lambda _: None
            for process in plane.processes:
                process.kill()
