"""Workloads other than the manual's: library mode, a StatefulSet and a DaemonSet."""

import json
from pathlib import Path

from cluster import (
    EXAMPLES,
    MANUAL,
    QUICK,
    Resource,
    answer_for,
    apply,
    config_map,
    config_rollout,
    kubectl,
    step,
)
from control_plane import CHECKOUT, until


def example(kind, name, **spec):
    """The manual's application as a workload of any kind, and its pod's spec, to be edited."""
    printed = kubectl("create", "--dry-run=client", "-ojson", "-f", EXAMPLES / "checkout.yaml")
    pod, labels = json.loads(printed)["spec"]["template"]["spec"], {"app": name}
    # As the first process of a container without the agent, Python ignores SIGTERM.
    pod["terminationGracePeriodSeconds"] = 1
    spec["selector"] = {"matchLabels": labels}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}, pod


def library(cluster):
    sources = [
        *(CHECKOUT / "libraries/python/src/quorate").glob("*.py"),
        Path(__file__).with_name("library_app.py"),
    ]
    files = {source.name: source.read_text() for source in sources}
    workload, pod = example("Deployment", "cart", strategy={"type": "Recreate"})
    workload["spec"]["template"]["metadata"]["annotations"] = {"quorate.dev/library": "cart"}
    pod["nodeSelector"] = {"topology.kubernetes.io/zone": "a"}
    pod["volumes"] = [{"name": "program", "configMap": {"name": "program"}}]
    pod["containers"][0] |= {
        "command": ["python3", "-m", "quorate.missing"],
        "volumeMounts": [{"name": "program", "mountPath": "/quorate"}],
    }
    routes = [{"host": "cart.example.com"}]
    rollout = config_rollout("cart", quietPeriod="0s", plan=MANUAL, routes=routes)
    maps = config_map("cart", {"prices": "1"}), config_map("program", files)
    apply(rollout, workload, *maps, namespace="other")
    resource = Resource(cluster.api, "cart", "other")
    assert "$PORT" in resource.shows("ApplicationNotStarting", "Adopted")
    resource.shows("Failed")
    pod["containers"][0]["command"][-1] = "quorate.library_app"
    apply(workload, namespace="other")
    resource.shows("RolledOut", active=2)
    _, started = answer_for("cart.example.com").split()
    step("library mode: an application that was mended after its first release had failed runs")

    # Urgency passes the manual stage, once.
    resource.patch(release={"urgent": "the price is wrong"})
    apply(config_map("cart", {"prices": "2"}), namespace="other")
    resource.shows("RolledOut", active=3)
    assert answer_for("cart.example.com") == f"2 {started}"
    apply(config_map("cart", {"prices": "3"}), namespace="other")
    resource.shows("RollingOut", candidate=4, weight="50%")
    resource.patch(release={"mayChange": ["/old=404"]})
    resource.shows("RollingOut", candidate=5)
    release = cluster.registry("/v1/configs/other.cart/releases/5")
    assert release["plan"]["may_change"] == ["/old=404"] and not release.get("urgent")

    pod["nodeSelector"] = {"topology.kubernetes.io/zone": "b"}
    apply(workload, namespace="other")
    resource.shows("RollingOut", candidate=6, weight="50%")
    step("library mode: a rollout has followed its only pod to another zone")

    (doomed,) = cluster.kubelet.running("cart-")
    doomed.crash()
    kubectl("delete", "pod", doomed.name, namespace="other")
    instance = f"/v1/configs/other.cart/census/{doomed.name}"
    until("its rejection", lambda: "pod_died" in str(cluster.registry(instance)))
    kubectl("delete", "deployment", "cart", namespace="other")
    step("library mode: a pod that died on the candidate counts as a rejection")


def stateful_set(cluster):
    workload, pod = example("StatefulSet", "ledger", replicas=2, serviceName="peers")
    # Without the agent it is never ready, and so would hold up its own replacement.
    pod["containers"][0]["env"][1]["value"] = "/missing"
    peers = {"clusterIP": "None", "selector": {"app": "ledger"}, "ports": [{"port": 8080}]}
    peers = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "peers"}, "spec": peers}
    plan, routes = MANUAL | {"budget": {"min_requests": 0}}, [{"host": "ledger.example.com"}]
    rollout = config_rollout("ledger", quietPeriod="0s", plan=plan, routes=routes)
    first = config_map("ledger", {"prices.json": "1"})
    apply(workload, peers, rollout, first, namespace="stateful")
    until("its first pod", lambda: cluster.kubelet.running("ledger-0"))
    kubectl("annotate", "statefulset/ledger", "quorate.dev/exec=ledger", namespace="stateful")
    resource = Resource(cluster.api, "ledger", "stateful")
    resource.shows("RolledOut", active=1)
    kubectl("rollout", "status", "statefulset/ledger", "--timeout=2m", namespace="stateful")
    resource.shows("Adopted", "Adopted")

    apply(config_map("ledger", {"prices.json": "2"}), namespace="stateful")
    resource.shows("RollingOut", candidate=2, weight="50%")
    kubectl("delete", "pod", "ledger-0", "--force", "--grace-period=0", namespace="stateful")
    pods = "/api/v1/namespaces/stateful/pods"
    uid = until("its namesake", lambda: cluster.api(f"{pods}/ledger-0"))["metadata"]["uid"]
    config = "/v1/configs/stateful.ledger"
    until("it to join", lambda: uid in str(cluster.registry(f"{config}/instances")))
    cluster.registry(f"{config}/orders", "POST", {"action": "advance"})
    resource.shows("RolledOut", active=2)
    assert answer_for("ledger.example.com") == "2"
    until("the old token to be revoked", lambda: cluster.count_tokens("stateful") == 2)
    kubectl("delete", "statefulset", "ledger", namespace="stateful")
    step("a StatefulSet's pod was replaced under its own name in the middle of a rollout")


def daemon_set(cluster):
    workload, pod = example("DaemonSet", "shipper")
    annotations = {"quorate.dev/exec": "shipper", "quorate.dev/agent-args": "--no-such-flag"}
    workload["metadata"]["annotations"] = annotations
    worker = pod["containers"][0]
    worker["command"] = ["python3", "-c", "import signal; signal.pause()"]
    del worker["ports"], worker["readinessProbe"], worker["livenessProbe"]
    rollout = config_rollout("shipper", quietPeriod="0s", plan=QUICK | {"stage": []})
    apply(workload, rollout, config_map("shipper", {"level": "1"}), namespace="daemons")
    resource = Resource(cluster.api, "shipper", "daemons")
    assert "exited with code 2" in resource.shows("PodNotStarting", "Adopted")
    kubectl("annotate", "daemonset/shipper", "quorate.dev/agent-args-", namespace="daemons")
    resource.shows("RolledOut", active=1)

    def zones():
        listed = cluster.registry("/v1/configs/daemons.shipper/instances")
        return {it["profile"]["zone"] for it in listed if it["live"]}

    until("a worker in each zone", lambda: zones() == set("abc"))
    resource.shows("Adopted", "Adopted")
    apply(config_map("shipper", {"level": "2"}), namespace="daemons")
    resource.shows("RolledOut", active=2)
    kubectl("delete", "daemonset", "shipper", namespace="daemons")
    step("a DaemonSet of workers had its mistake named, and then took a change")
