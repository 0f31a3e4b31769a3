"""The manual's three steps, and then a config's life under load."""

import concurrent.futures
import json
import os
import signal

import workloads
from cluster import (
    CHART,
    EXAMPLES,
    MANUAL,
    QUICK,
    Resource,
    answer_for,
    apply,
    cluster,
    config_map,
    config_rollout,
    kubectl,
    refusal,
    step,
)
from control_plane import Api, run, until
from load import Load

CONFIG = "/v1/configs/shop.checkout"


class Scenario:
    def __init__(self, cluster):
        self.cluster, self.api, self.kubelet = cluster, cluster.api, cluster.kubelet
        self.resource = Resource(self.api, "checkout")
        self.load = Load("checkout.shop.svc.cluster.local", "/prices.json")

    def play(self, *parts):
        for part in parts:
            step(part.__doc__)
            part()
            self.load.check()

    def edit(self, price):
        files = {"prices.json": json.dumps({"tea": price})} if price else {"typo.json": "{}"}
        self.load.expect(files)
        self.api(
            "/api/v1/namespaces/shop/configmaps/checkout", "PUT", config_map("checkout", files)
        )

    def rollout(self, generation):
        return self.cluster.registry(f"{CONFIG}/rollouts/{generation}")

    def instances(self):
        listed = self.cluster.registry(f"{CONFIG}/instances")
        return {it["name"]: it for it in listed if it["status"]["presence"] != "leaving"}

    def has_pods(self, count):
        def have_joined():
            names = {pod.name for pod in self.kubelet.running("checkout-")}
            return len(names) == count and self.instances().keys() == names

        kubectl("rollout", "status", "deployment/checkout", "--timeout=2m")
        until(f"{count} pods that are the instances", have_joined)

    def three_steps(self):
        """three steps, with the annotation before the chart"""
        kubectl("apply", "-f", EXAMPLES / "checkout.yaml")
        kubectl("rollout", "status", "deployment/checkout", "--timeout=2m")
        kubectl("annotate", "deployment", "checkout", "quorate.dev/exec=checkout")
        # Only a trusted client is told the digest of what served it.
        router = {"settings": 'trusted_clients = ["0.0.0.0/0", "::/0"]'}
        self.cluster.install(f"--set-json=router={json.dumps(router)}")
        kubectl("apply", "-f", EXAMPLES / "rollout.yaml")
        kubectl("wait", "configrollout/checkout", "--for=condition=Ready", "--timeout=2m")
        assert kubectl("get", "configrollouts").split()[7:11] == [
            "checkout",
            "True",
            "RolledOut",
            "1",
        ]
        self.has_pods(2)
        self.resource.shows("Adopted", "Adopted")
        self.load.expect({"prices.json": '{"tea": 3}'})
        self.load.start()

    def identity(self):
        """a pod's token is good for its own name, address, zone and config alone"""
        pod, other = self.kubelet.running("checkout-")
        profile = self.instances()[pod.name]["profile"]
        assert (
            f"node-{profile['zone']}" == pod.spec["nodeName"] and pod.address in profile["address"]
        )
        registry = self.cluster.registry
        own = Api(
            registry.url, self.cluster.authority, (pod.volumes["quorate"] / "token").read_text()
        )
        assert own.status(f"{CONFIG}/releases/1") == 200
        assert own.status("/v1/configs/other.checkout/releases/1") == 403
        elsewhere = self.instances()[other.name]["profile"]["address"]
        for name, change in [
            (other.name, {}),
            (pod.name, {"zone": "z"}),
            (pod.name, {"address": elsewhere}),
        ]:
            report = {"boot": "1", "sequence": 1, "profile": profile | change, "status": {}}
            assert own.status(f"{CONFIG}/instances/{name}", "PUT", report) == 403
        # This token is the account's, and bound to no pod.
        unbound = kubectl("create", "token", "default", "--audience=quorate.dev").strip()
        operator = Api("https://quorate-operator.quorate.svc", self.cluster.authority, unbound)
        assert operator.status("/join", "POST", "sha256:" + "0" * 64) == 403

    def good_change(self):
        """two edits make one release"""
        self.resource.patch(plan=QUICK, quietPeriod="2s")
        self.edit(40)
        self.edit(4)
        self.resource.shows("RolledOut", active=2)
        self.resource.patch(quietPeriod="200ms")

    def bad_change(self):
        """a bad change shows on the resource, and is tried again only when it asks"""
        self.edit(None)
        message = self.resource.shows("Failed", "Stalled", active=2)
        assert "differs from Git" in message and "404" in message, message
        assert "spec.release.mayChange" in message, message
        self.resource.shows("Failed", "Synced")
        failures = ["get", "events", "--field-selector=reason=Failed"]
        until("an event", lambda: "Warning" in kubectl(*failures))
        self.resource.patch(release={"retry": "1"})
        until("a second failure", lambda: self.rollout(4)["state"] == "FAILED")
        self.edit(4)
        self.resource.shows("RolledOut", active=2)
        self.edit(None)
        assert "in generation 4" in self.resource.shows("Failed")

    def reverts(self):
        """a later change supersedes, and reverts abort and roll back"""
        self.resource.patch(plan=MANUAL)
        for price, generation in [(5, 5), (6, 6)]:
            self.edit(price)
            self.resource.shows("RollingOut", candidate=generation)
        self.edit(4)
        self.resource.shows("RolledOut", active=2, candidate=None)
        self.edit(3)
        self.resource.shows("RolledOut", active=1)
        states = [self.rollout(generation)["state"] for generation in [5, 6, 2]]
        assert states == ["SUPERSEDED", "ABORTED", "ROLLED_BACK"], states

    def churn(self):
        """a rolling deploy and a scale-up in the middle of a rollout"""
        self.edit(6)
        self.resource.shows("RollingOut", candidate=7, weight="50%")
        old = self.kubelet.running("checkout-")
        kubectl("rollout", "restart", "deployment/checkout")
        kubectl("scale", "deployment/checkout", "--replicas=3")
        self.has_pods(3)
        until("graceful stops", lambda: [pod.exit_code for pod in old] == [0, 0])

    def killed_pod(self):
        """a killed pod leaves"""
        pod = self.kubelet.running("checkout-")[0]
        kubectl("delete", "pod", pod.name, "--force", "--grace-period=0")
        until("its death", lambda: pod.exit_code == 128 + signal.SIGKILL)
        self.has_pods(3)
        until("its token to be revoked", lambda: self.cluster.count_tokens("shop") == 3)

    def operator_restart(self):
        """the operator is killed; other pods and the rollout go on"""
        (pod,) = self.kubelet.running("quorate-operator")
        pod.crash()
        template = self.api("/apis/apps/v1/namespaces/shop/deployments/checkout")["spec"][
            "template"
        ]
        pods, trial = "/api/v1/namespaces/shop/pods?dryRun=All", {"name": "trial"}
        assert self.api.status(pods, "POST", template | {"metadata": trial}) == 201
        assert (
            self.api.status(pods, "POST", template | {"metadata": template["metadata"] | trial})
            == 500
        )
        self.cluster.registry(f"{CONFIG}/orders", "POST", {"action": "advance"})
        kubectl("delete", "pod", pod.name, namespace="quorate")
        self.resource.shows("RolledOut", active=7)

    def routes(self):
        """routes change without a restart, and stay with their namespace"""
        assert answer_for("new.example.com") == 404
        self.resource.patch(routes=[{"host": self.load.host}, {"host": "new.example.com"}])
        until("the new route", lambda: answer_for("new.example.com") == '{"tea": 6}')
        until("the old one to go", lambda: answer_for("shop.example.com") == 404)
        rival = config_rollout("checkout", routes=[{"host": "new.example.com", "path": "/pay"}])
        apply(rival, namespace="other")
        assert "another namespace" in Resource(self.api, "checkout", "other").shows("RouteRefused")

    def mistakes(self):
        """mistakes are refused, or named with their remedy"""
        for spec, cause in [
            ({"configMaps": []}, "spec.configMaps"),
            ({"plan": {"gaurd": "1m"}}, "gaurd"),
            ({"routes": [{"host": "http://x"}]}, "spec.routes[0].host"),
        ]:
            assert cause in refusal(lambda spec=spec: apply(config_rollout("wrong", **spec)))
        wrong = Resource(self.api, "wrong")
        apply(config_rollout("wrong", plan={"guard": "soon"}))
        assert "guard" in wrong.shows("InvalidSpec")
        wrong.patch(plan=None)
        wrong.shows("ConfigMapMissing")
        kubectl("create", "deployment", "wrong", "--image=nginx", "--replicas=0")
        kubectl("annotate", "deployment", "wrong", "quorate.dev/exec=wrong")
        assert "has no `command`" in wrong.shows("WorkloadRefused", "Adopted")
        kubectl("expose", "deployment", "checkout", "--name=direct")
        self.resource.patch(quietPeriod="100ms")
        assert "Service direct" in self.resource.shows("RouterBypassed", "Adopted")

    def deletion(self):
        """deleting the resource loses no history and fails no request"""
        kubectl("delete", "configrollout", "checkout")
        # This is granted by a review that comes after the deletion.
        Resource(self.api, "wrong").patch(routes=[{"host": "wrong.example.com"}])
        routes = "/api/v1/namespaces/quorate/configmaps/quorate-routes"
        until("a review of the routes", lambda: "wrong.example" in str(self.api(routes)["data"]))
        served = self.load.served.total()
        until("more requests", lambda: self.load.served.total() > served + 20)
        apply(config_rollout("checkout", quietPeriod="0s", routes=[{"host": self.load.host}]))
        self.resource.shows("RolledOut", active=7)
        self.load.stop()
        self.load.check()
        assert all(self.load.served[f"generation {number}"] for number in [1, 2, 7])
        assert not any(pod.restarts for pod in self.kubelet.running(""))
        step(f"no request failed or was mixed: {dict(self.load.served)}")

    def on_etcd(self):
        """the chart's other shape: three nodes on etcd"""
        plane = self.cluster.plane
        kubectl("annotate", "deployment", "checkout", "quorate.dev/exec-")
        path = "/apis/apps/v1/namespaces/shop/deployments/checkout"
        until("the workload's release", lambda: "quorate.dev" not in str(self.api(path)["spec"]))
        kubectl("delete", "deployment", "checkout")
        run("helm", "uninstall", "quorate", "--namespace=quorate")
        url = f"https://{plane.host}:2479"
        plane.start(
            "quorate-etcd",
            f"""etcd --unsafe-no-fsync --name=quorate --listen-client-urls={url}
            --advertise-client-urls={url} --listen-peer-urls=http://127.0.0.1:2480 --client-cert-auth
            --cert-file=tls.crt --key-file=tls.key --trusted-ca-file=ca.crt""",
        )
        files = [f"--from-file={plane.folder / name}" for name in ["ca.crt", "tls.crt", "tls.key"]]
        kubectl("create", "secret", "generic", "etcd", *files, namespace="quorate")
        etcd = {"members": [f"{plane.host}:2479"], "secret": "etcd"}
        self.cluster.install(f"--set-json=registry={json.dumps({'replicas': 3, 'etcd': etcd})}")
        admin = self.cluster.registry.token
        for number in range(3):
            url = f"https://quorate-registry-{number}.quorate-nodes.quorate.svc:9080"
            node = Api(url, self.cluster.authority, admin)
            until(f"node {number}", lambda node=node: node("/v1/tokens"))


def check_chart():
    generated = run(os.environ["QUORATE"], "kubernetes", "crd")
    stale = "run: quorate kubernetes crd > deploy/helm/quorate/files/crd.json"
    assert generated == (CHART / "files/crd.json").read_text(), stale
    monitoring = "--set=monitoring.serviceMonitor=true,monitoring.alerts=true"
    run("helm", "lint", "--strict", CHART, monitoring)
    rendered = run("helm", "template", CHART, monitoring)
    assert "kind: ServiceMonitor" in rendered and "alert: QuorateMixedGeneration" in rendered
    assert "etcd.members" in refusal(
        lambda: run("helm", "template", CHART, "--set=registry.replicas=3")
    )


if __name__ == "__main__":
    check_chart()
    with cluster() as started:
        scenario = Scenario(started)
        scenario.play(scenario.three_steps)
        # These have namespaces of their own and mostly wait, so they run beside the main story.
        pool = concurrent.futures.ThreadPoolExecutor(3)
        kinds = [workloads.library, workloads.stateful_set, workloads.daemon_set]
        beside = [pool.submit(part, started) for part in kinds]
        scenario.play(
            scenario.identity,
            scenario.good_change,
            scenario.bad_change,
            scenario.reverts,
            scenario.churn,
            scenario.killed_pod,
        )
        for part in beside:
            part.result()
        scenario.play(
            scenario.operator_restart,
            scenario.routes,
            scenario.mistakes,
            scenario.deletion,
            scenario.on_etcd,
        )
        step("passed")
