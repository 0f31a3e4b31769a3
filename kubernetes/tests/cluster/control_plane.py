"""A real etcd, API server, controller manager and scheduler, in this process's own network."""

import contextlib
import http.client
import ipaddress
import json
import os
import secrets
import ssl
import subprocess
import threading
import time
import urllib.parse
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]
PATIENCE = 120
CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,endpointslice,garbagecollector,serviceaccount,"
    "root-ca-cert-publisher,persistentvolume-binder,pvc-protection,clusterrole-aggregation"
)


def run(*command, stdin=None, cwd=None):
    """Returns what a command printed, or fails with its error output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)}: {done.stderr}")
    return done.stdout


def until(what, condition, patience=PATIENCE):
    """Returns the first true value of `condition`. Errors of a server that is starting are retried."""
    deadline, last = time.monotonic() + patience, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except (OSError, LookupError) as error:
            last = error
        time.sleep(0.1)
    raise TimeoutError(f"waited {patience} s for {what}; last: {last!r}")


class Api:
    """A JSON API over TLS: that of Kubernetes, or of quorate's registry."""

    def __init__(self, url, authority, token):
        self.url, self.token = url, token
        self.context = ssl.create_default_context(cadata=authority)
        # Each thread keeps its connection, since a handshake costs more than most calls.
        self.kept = threading.local()

    def send(self, path, method="GET", body=None):
        """Returns the answer's status and its body."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        connection = vars(self.kept).pop("connection", None)
        is_reused = connection is not None
        if not is_reused:
            host = urllib.parse.urlsplit(self.url).netloc
            connection = http.client.HTTPSConnection(host, timeout=PATIENCE, context=self.context)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            answer = connection.getresponse()
            content = answer.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            if is_reused:
                # The server has closed the idle connection, or is gone.
                return self.send(path, method, body)
            raise OSError(f"{method} {path}: {error!r}") from error
        self.kept.connection = connection
        return answer.status, content

    def __call__(self, path, method="GET", body=None):
        status, content = self.send(path, method, body)
        if status >= 400:
            raise OSError(f"{method} {path}: {status} {content[:300]}")
        return json.loads(content)

    def status(self, path, method="GET", body=None):
        return self.send(path, method, body)[0]


class ControlPlane:
    def __init__(self, folder, ipv6):
        self.folder, self.processes = folder, []
        self.pods = ipaddress.ip_network("fd10:244::/64" if ipv6 else "10.244.0.0/16")
        services = "fd10:96::/112" if ipv6 else "10.96.0.0/16"
        self.address = str(self.pods[1])
        self.host = f"[{self.address}]" if ipv6 else self.address
        # Everything in this network is the cluster's own, so nothing goes through a proxy.
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            del os.environ[name]
        run("ip", "link", "set", "lo", "up")
        # A bridge without an address of its own takes a new one whenever a pod comes or goes.
        run("ip", "link", "add", "name", "pods", "address", "02:00:00:00:00:01", "type", "bridge")
        self.add_address(f"{self.address}/{self.pods.prefixlen}", "pods")
        run("ip", "link", "set", "pods", "up")

        run(CHECKOUT / "deploy/make-certificate", self.address, cwd=folder)
        token = secrets.token_hex()
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.authority = (folder / "ca.crt").read_text()
        self.api = Api(f"https://{self.host}:6443", self.authority, token)
        cluster = {"server": self.api.url, "certificate-authority": str(folder / "ca.crt")}
        kubeconfig = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        os.environ.update(KUBECONFIG=str(folder / "kubeconfig"), HOME=str(folder))

        self.start("etcd", "etcd --unsafe-no-fsync")
        self.start(
            "api-server",
            f"""kube-apiserver --etcd-servers=http://127.0.0.1:2379 --token-auth-file=tokens.csv
            --bind-address={self.address} --advertise-address={self.address}
            --authorization-mode=RBAC --endpoint-reconciler-type=none
            --disable-admission-plugins=TaintNodesByCondition --service-cluster-ip-range={services}
            --tls-cert-file=tls.crt --tls-private-key-file=tls.key
            --service-account-issuer=https://kubernetes.default.svc
            --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key""",
        )
        until("the API server", lambda: self.api.status("/readyz") == 200)
        shared = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0"
        self.start("scheduler", f"kube-scheduler {shared}")
        self.start(
            "controller-manager",
            f"kube-controller-manager {shared} --controllers={CONTROLLERS} --root-ca-file=ca.crt",
        )

    def add_address(self, address, device, enter=()):
        # IPv6 would otherwise hold the address back for a second, to look for duplicates.
        at_once = ["nodad"] if self.pods.version == 6 else []
        run(*enter, "ip", "address", "add", address, "dev", device, *at_once)

    def start(self, name, command):
        with open(self.folder / f"{name}.log", "w") as log:
            process = subprocess.Popen(command.split(), cwd=self.folder, stdout=log, stderr=log)
        self.processes.append(process)

    def show(self):
        """Prints what explains a failure."""
        for kind in ["pods", "configrollouts"]:
            with contextlib.suppress(RuntimeError):
                print(run("kubectl", "get", kind, "--all-namespaces")[:4000])
        for log in sorted(self.folder.glob("pods/*/*.log")) or self.folder.glob("*.log"):
            lines = log.read_text(errors="replace").splitlines()
            lines = [line[:300] for line in lines if '"GET /' not in line]
            print(f"--- {log.relative_to(self.folder)}", *lines[-6:], sep="\n")
