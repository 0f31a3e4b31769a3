"""An application that knows nothing of quorate, and records each request that it executes.

Usage: app.py NAME JOURNAL. It is the twin of the SDK application in sdk_app.rs.
"""

import itertools
import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME = sys.argv[1]
JOURNAL = os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
GENERATION = int(os.environ["QUORATE_GENERATION"])
with open(os.path.join(os.environ["QUORATE_CONFIG_DIR"], "app.json"), "rb") as file:
    CONFIG = json.load(file)
EXCHANGES = itertools.count(1)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        exchange = int(self.headers.get("X-Exchange", 0))
        execution = {
            "exchange": exchange,
            "instance": NAME,
            "generation": GENERATION,
            "marker": CONFIG["marker"],
        }
        body = json.dumps(execution).encode() + b"\n"
        status = 200
        if exchange:
            os.write(JOURNAL, body)
            if delay := CONFIG.get("delay_ms"):
                time.sleep(delay / 1000)
            every = CONFIG.get("fail_every", 0)
            if every and next(EXCHANGES) % every == 0:
                status = 500
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
