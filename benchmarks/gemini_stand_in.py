"""A loopback server that plays the benchmark's script in Gemini's format, and counts what it is sent."""

import json
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.work import ANSWER


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        contents = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["contents"]
        self.server.received.update({"model calls": 1, "messages sent": len(contents)})
        has_result = "functionResponse" in contents[-1]["parts"][0]
        part = (
            {"text": ANSWER}
            if has_result
            else {"functionCall": {"name": "look_up_order", "args": {"order": 7}}}
        )
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        body = json.dumps({"candidates": [candidate], "usageMetadata": {"totalTokenCount": 40}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def gemini_stand_in():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received = Counter()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
