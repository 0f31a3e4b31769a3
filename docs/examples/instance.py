"""A side-by-side instance that follows docs/protocol.md, on the standard library alone.

Usage, with QUORATE_URL and QUORATE_TOKEN set: instance.py CONFIG NAME PORT
It answers every GET with the generation that it ran on and that bundle's app.json.
"""

import hashlib
import json
import os
import secrets
import signal
import sys
import threading
import time
from dataclasses import dataclass, replace
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

Json = dict[str, Any]

CONFIG, NAME, PORT = sys.argv[1], sys.argv[2], int(sys.argv[3])
BOOT = secrets.token_hex(8)
STAMP = ("X-Config-Generation", "X-Config-Digest", "X-Config-Instance")


def call(path: str, body: Json | None = None, timeout: float = 5) -> bytes:
    request = Request(
        f"{os.environ['QUORATE_URL']}/v1/configs/{CONFIG}/{path}",
        method="PUT" if body else "GET",
        data=json.dumps(body).encode() if body else None,
        headers={
            "Authorization": f"Bearer {os.environ['QUORATE_TOKEN']}",
            "Content-Type": "application/json",
        },
    )
    with urlopen(request, timeout=timeout) as response:
        return bytes(response.read())


def sha256(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


class Rejected(Exception):
    def __init__(self, stage: str, code: str, message: str, **details: str) -> None:
        self.failure = {"stage": stage, "code": code, "message": message, **details}


@dataclass(frozen=True)
class Snapshot:
    generation: int
    digest: str
    validator: Json
    config: Json
    sequence: int = 0
    since: float = 0


def load(generation: int, digest: str) -> Snapshot:
    """Downloads, verifies and validates a whole bundle."""
    release = json.loads(call(f"releases/{generation}"))
    listing = sorted(release["files"], key=lambda file: file["path"].encode())
    lines = "".join(f"{file['hash'].removeprefix('sha256:')}  {file['path']}\n" for file in listing)
    if sha256(lines.encode()) != digest:
        raise Rejected("manifest", "digest_mismatch", "the release is not the assigned one")
    terms = release["terms"]
    if any(terms.get(key) for key in ("min_program_version", "application_validator", "secrets")):
        raise Rejected("validate", "unmet_terms", "it asks for what this program does not have")
    files = {}
    for file in listing:
        files[file["path"]] = call(f"files/{file['hash']}")
        if (actual := sha256(files[file["path"]])) != file["hash"]:
            details = {"location": file["path"], "expected": file["hash"], "actual": actual}
            raise Rejected("verify", "hash_mismatch", "the file differs", **details)
    try:
        config = json.loads(files["app.json"])
    except (KeyError, ValueError) as error:
        raise Rejected("validate", "parse_failed", repr(error), location="app.json") from error
    return Snapshot(generation, digest, terms["validator"], config)


class Instance:
    def __init__(self) -> None:
        self.assignment: Json = {"generations": [], "lease_ms": 0}
        # The current generation and all held ones, replaced together so that requests need no lock.
        self.serving: tuple[int | None, dict[int, Snapshot]] = (None, {})
        self.staged: dict[int, Snapshot] = {}
        self.rejected: dict[tuple[int, str], Json] = {}
        # It serves what an earlier store assigned, since the present one has no active generation.
        self.inherits = False
        self.applies = self.sequence = 0
        self.presence = "serving"
        self.supersedes: str | None = None
        self.last_error: str | None = None

    def follow(self, assignment: Json) -> None:
        version, seen = assignment["version"], self.assignment.get("version")
        if seen and version.get("store") == seen.get("store") and order(version) < order(seen):
            time.sleep(0.5)
            return
        self.assignment = assignment
        is_break = seen is not None and seen["incarnation"] != version["incarnation"]
        self.inherits = (self.inherits or is_break) and assignment["active"] is None
        current, held = self.serving[0], dict(self.serving[1])
        goals = {it["generation"]: it["goal"] for it in assignment["generations"]}
        for assigned in assignment["generations"]:
            generation = assigned["generation"]
            staged = self.staged.get(generation)
            if staged and staged.digest != assigned["digest"] and not self.inherits:
                # Another store has given this number to other content.
                del self.staged[generation]
                held.pop(generation, None)
            release = (generation, assigned["digest"])
            may_try = release not in self.rejected or generation == assignment["active"]
            if generation not in self.staged and may_try:
                try:
                    self.staged[generation] = load(generation, assigned["digest"])
                except Rejected as error:
                    self.rejected[release] = error.failure
            if goals[generation] == "apply" and generation in self.staged.keys() - held.keys():
                self.applies += 1
                staged = self.staged[generation]
                held[generation] = replace(staged, sequence=self.applies, since=time.monotonic())
        if assignment["current"] in held and not self.inherits:
            current = assignment["current"]
            held = {key: value for key, value in held.items() if goals.get(key) == "apply"}
            self.staged = {key: value for key, value in self.staged.items() if key in goals}
        self.serving = (current, held)

    def status_of(self, assigned: Json) -> Json:
        generation, window = assigned["generation"], assigned["health_window_ms"]
        status = {"generation": generation, "digest": assigned["digest"]}
        if generation not in self.staged:
            failure = self.rejected.get((generation, assigned["digest"]))
            return status | {"state": "REJECTED" if failure else "DISCOVERED", "failure": failure}
        status["digest"] = self.staged[generation].digest
        status["validator"] = self.staged[generation].validator
        if (snapshot := self.serving[1].get(generation)) is None:
            return status | {"state": "STAGED"}
        if time.monotonic() - snapshot.since < window / 1000:
            return status | {"state": "APPLIED", "healthy": True}
        ack = {key: self.assignment[key] for key in ("membership_epoch", "rollout_epoch")}
        ack |= {"apply_sequence": snapshot.sequence, "healthy_ms": window}
        return status | {"state": "HEALTHY_ACKED", "ack": ack}

    def sync(self, wait: bool) -> None:
        """Sends the whole status, and follows the answer."""
        self.sequence += 1
        report = {
            "boot": BOOT,
            "supersedes": self.supersedes,
            "sequence": self.sequence,
            "seen": self.assignment.get("version"),
            "wait": wait,
            "profile": {"address": f"127.0.0.1:{PORT}"},
            "status": {
                "presence": self.presence,
                "generations": [self.status_of(it) for it in self.assignment["generations"]],
                "last_error": self.last_error,
            },
        }
        try:
            timeout = max(self.assignment["lease_ms"] / 2000, 2)
            self.follow(json.loads(call(f"instances/{NAME}", report, timeout)))
            self.last_error = None
        except (OSError, HTTPException) as error:
            is_conflict = isinstance(error, HTTPError) and error.code == 409
            problem = json.load(error) if isinstance(error, HTTPError) and is_conflict else {}
            if problem.get("code") == "superseded":
                sys.exit(problem["detail"])
            self.supersedes = problem.get("boot", self.supersedes)
            self.last_error = None if is_conflict else f"download_failed: {error!r}"
            time.sleep(0.2)

    def run(self) -> None:
        try:
            while True:
                # A held report cannot carry news, so none is held while a state is about to change.
                states = {self.status_of(it)["state"] for it in self.assignment["generations"]}
                is_settled = states.isdisjoint({"DISCOVERED", "APPLIED"})
                self.sync(wait=is_settled and "version" in self.assignment)
                time.sleep(0 if is_settled else 0.1)
        except KeyboardInterrupt:
            self.presence, deadline = "leaving", time.monotonic() + 3
            while not self.assignment.get("drain_confirmed") and time.monotonic() < deadline:
                self.sync(wait=False)
                time.sleep(0.05)

    def admit(self, generation: str | None, digest: str | None, name: str | None) -> Snapshot | str:
        """The fence: the snapshot to run on, or the reason to refuse."""
        current, held = self.serving
        if (generation, digest, name) == (None, None, None):
            return held.get(current or 0, "not_ready")
        if not (generation and generation.isdecimal() and digest and name):
            return "malformed_stamp"
        if name != NAME:
            return "wrong_instance"
        if (snapshot := held.get(int(generation))) is None:
            return "not_held"
        return snapshot if snapshot.digest == digest else "wrong_digest"


def order(version: Json) -> tuple[int, int]:
    return version["incarnation"], version["revision"]


INSTANCE = Instance()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        snapshot = INSTANCE.admit(*(self.headers.get(name) for name in STAMP))
        if isinstance(snapshot, str):
            self.answer(503 if snapshot == "not_ready" else 421, {"X-Config-Refused": snapshot}, "")
            return
        echo = dict(zip(STAMP, (str(snapshot.generation), snapshot.digest, NAME), strict=True))
        body = json.dumps({"generation": snapshot.generation, "config": snapshot.config})
        self.answer(200, echo | {"X-Config-Boot": BOOT}, body)

    def answer(self, status: int, headers: dict[str, str], body: str) -> None:
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ThreadingHTTPServer(("127.0.0.1", PORT), Handler) as server:
        server.daemon_threads = False  # Closing the server then waits for requests in flight.
        threading.Thread(target=server.serve_forever, daemon=True).start()
        INSTANCE.run()
        server.shutdown()
