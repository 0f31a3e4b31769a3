"""Runs one container's command as a local process, under bubblewrap.

No image is pulled. A container sees the host's libraries, its volumes, and one program: quorate
if its image is quorate's, or else Python. It has no shell.
"""

import contextlib
import http.client
import json
import os
import re
import ssl
import subprocess
import sys
import time
from pathlib import Path

LIBRARIES = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/etc/hosts"]


class Container:
    def __init__(self, pod, spec):
        self.pod, self.spec, self.started_at, self.probed_at = pod, spec, time.time(), {}
        self.has_started, self.is_ready, self.failures = "startupProbe" not in spec, False, 0
        variables = {
            "PATH": "/usr/local/bin",
            "KUBERNETES_SERVICE_HOST": pod.plane.address,
            "KUBERNETES_SERVICE_PORT": "6443",
        }
        for variable in spec.get("env", []):
            source = variable.get("valueFrom")
            value = pod.field(source["fieldRef"]["fieldPath"]) if source else variable["value"]
            variables[variable["name"]] = value
        command = [
            re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), word)
            for word in spec["command"] + spec.get("args", [])
        ]
        sandbox = [
            "bwrap",
            "--unshare-pid",
            "--as-pid-1",
            "--cap-drop",
            "ALL",
            "--clearenv",
            "--chdir",
            "/",
        ]
        sandbox += [word for item in variables.items() for word in ["--setenv", *item]]
        reader, writer = os.pipe()
        with open(pod.folder / f"{spec['name']}.log", "a") as log:
            self.process = subprocess.Popen(
                [*pod.enter, *sandbox, *self.files(), "--info-fd", str(writer), *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[writer],
            )
        os.close(writer)
        with open(reader) as info:
            self.pid = json.load(info)["child-pid"]

    def files(self):
        words = ["--proc", "/proc", "--dev", "/dev"]
        words += [word for path in LIBRARIES for word in ["--ro-bind-try", path, path]]
        if self.spec["image"].startswith("quorate:"):
            words += ["--ro-bind", os.environ["QUORATE"], "/usr/local/bin/quorate"]
        else:
            python, library = Path(sys.executable).resolve(), Path(sys.base_prefix, "lib").resolve()
            words += ["--ro-bind", python, python, "--ro-bind", library, library, "--dir", "/srv"]
            if python != Path("/usr/local/bin/python3"):
                words += ["--symlink", python, "/usr/local/bin/python3"]
        for mount in self.spec.get("volumeMounts", []):
            source = self.pod.volumes[mount["name"]] / mount.get("subPath", "")
            words += [
                "--ro-bind" if mount.get("readOnly") else "--bind",
                source,
                mount["mountPath"],
            ]
        if self.spec.get("securityContext", {}).get("readOnlyRootFilesystem"):
            words += ["--remount-ro", "/"]
        return words

    def signal(self, number):
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def probe(self):
        """Runs the probes that are due, and returns whether the container is to stay."""
        if not self.has_started:
            self.has_started = bool(self.ask("startupProbe"))
            return True
        if (answer := self.ask("readinessProbe")) is not None:
            self.is_ready = answer
        if (answer := self.ask("livenessProbe")) is not None:
            self.failures = 0 if answer else self.failures + 1
        return self.failures < self.spec.get("livenessProbe", {}).get("failureThreshold", 1)

    def ask(self, kind):
        """Returns whether an HTTP probe passes, or None if it is not due."""
        if not (probe := self.spec.get(kind)):
            return True
        if time.time() - self.probed_at.get(kind, 0) < probe["periodSeconds"]:
            return None
        self.probed_at[kind], get = time.time(), probe["httpGet"]
        named = {port.get("name"): port["containerPort"] for port in self.spec.get("ports", [])}
        place = self.pod.address, named.get(get["port"], get["port"])
        if get["scheme"] == "HTTPS":
            # A kubelet checks no certificate either.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection = http.client.HTTPSConnection(*place, timeout=5, context=context)
        else:
            connection = http.client.HTTPConnection(*place, timeout=5)
        with contextlib.closing(connection):
            try:
                connection.request("GET", get["path"])
                answer = connection.getresponse()
                answer.read()
                return answer.status < 400
            except OSError, http.client.HTTPException:
                return False
