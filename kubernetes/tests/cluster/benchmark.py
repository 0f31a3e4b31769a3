"""Counts the writes that 1,000 resources cause at rest, and times rollouts' starts among them."""

import concurrent.futures
import datetime
import os
import re
import statistics
import time
from pathlib import Path

from cluster import Resource, answer_for, cluster, config_map, config_rollout, step
from control_plane import until

RESOURCES, REST_SECONDS, TRIALS, QUIET_SECONDS = 1000, 35, 20, 1
PLAN = {"guard": "0s", "stage": [], "quorum": {"health_window": "0s"}}
MAPS = "/api/v1/namespaces/shop/configmaps"
ROLLOUTS = "/apis/quorate.dev/v1alpha1/namespaces/shop/configrollouts"


def roll_out(cluster, name, change):
    """Plays one instance, which acknowledges the release that `change` causes and then leaves."""
    config, sequence = f"/v1/configs/shop.{name}", 0
    instance = f"{config}/instances/{time.time_ns()}"

    def report(status, seen=None):
        nonlocal sequence
        sequence += 1
        body = {"boot": "1", "sequence": sequence, "profile": {}, "status": status}
        return cluster.registry(instance, "PUT", body | {"seen": seen, "wait": bool(seen)})

    told = report({})
    before, deadline = told["active"] or 0, time.monotonic() + 120
    change()
    while (told["active"] or 0) == before:
        assert time.monotonic() < deadline, f"{name} was not rolled out"
        held = []
        if any(it["generation"] > before for it in told["generations"]):
            release = cluster.registry(f"{config}/releases/{before + 1}")
            ack = {key: told[key] for key in ["membership_epoch", "rollout_epoch"]}
            held = [
                {key: release[key] for key in ["generation", "digest"]}
                | {"validator": release["terms"]["validator"], "state": "HEALTHY_ACKED"}
                | {"ack": ack | {"apply_sequence": 1, "healthy_ms": 0}}
            ]
        told = report({"generations": held}, told["version"])
    report({"presence": "leaving"})
    return datetime.datetime.fromisoformat(release["published_at"]).timestamp()


def create(cluster, name):
    def change():
        routes = [{"host": f"{name}.example.com"}]
        cluster.api(MAPS, "POST", config_map(name, {"value": "0"}))
        resource = config_rollout(name, quietPeriod="0s", plan=PLAN, routes=routes)
        cluster.api(ROLLOUTS, "POST", resource)

    roll_out(cluster, name, change)


def total(api, series):
    _, page = api.send("/metrics")
    counts = re.findall(rf"^{series} (\S+)$", page.decode(), re.MULTILINE)
    assert counts, f"no series matches {series}"
    return sum(map(float, counts))


def writes(cluster):
    # The API server renews a lease of its own.
    requests = r'apiserver_request_total\{(?!.*resource="leases").*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\}'
    commits = "quorate_store_commit_duration_seconds_count"
    return total(cluster.api, requests), total(cluster.registry, commits)


def usage(pid):
    """A process's CPU time in seconds, and its resident memory in MiB."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return seconds, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def delay(cluster, name):
    """The time from the end of the quiet period to the release. It includes the edit itself."""
    resource, edited = Resource(cluster.api, name), []
    resource.patch(quietPeriod=f"{QUIET_SECONDS}s")
    resource.shows("RolledOut")

    def change():
        edited.append(time.time())
        cluster.api(f"{MAPS}/{name}", "PUT", config_map(name, {"value": "1"}))

    return roll_out(cluster, name, change) - edited[0] - QUIET_SECONDS


with cluster() as started:
    started.install("--set=router.replicas=1")
    names = [f"app-{number}" for number in range(RESOURCES)]
    step(f"rolling out {RESOURCES} resources")
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda name: create(started, name), names))
    for name in names:
        Resource(started.api, name).shows("RolledOut")
    spent = {
        part: f"{usage(pod.container.pid)[0]:.1f} s"
        for part in ["operator", "registry", "router"]
        for pod in started.kubelet.running(f"quorate-{part}")
    }
    step(f"all are ready; CPU time so far: {spent}")
    until(
        "the router to have the last route", lambda: answer_for(f"{names[-1]}.example.com") != 404
    )
    for name in names:
        until(
            "the instance's record to go",
            lambda name=name: not started.registry(f"/v1/configs/shop.{name}/instances"),
        )

    (operator,) = started.kubelet.running("quorate-operator")
    before, (cpu_before, _) = writes(started), usage(operator.container.pid)
    time.sleep(REST_SECONDS)
    after, (cpu, memory) = writes(started), usage(operator.container.pid)
    step(
        f"at rest for {REST_SECONDS} s: {after[0] - before[0]:.0f} writes to Kubernetes, {after[1] - before[1]:.0f} commits"
    )
    step(
        f"the operator took {(cpu - cpu_before) / REST_SECONDS:.1%} of a core and {memory:.0f} MiB"
    )
    delays = [delay(started, name) for name in names[:TRIALS]]
    median, worst = statistics.median(delays), max(delays)
    step(
        f"from the quiet period to the rollout, {TRIALS} times: median {median:.3f} s, at most {worst:.3f} s"
    )
    assert after == before and 0 < min(delays) and worst < 1
