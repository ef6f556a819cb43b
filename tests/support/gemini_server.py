"""A scripted stand-in for the Gemini API on loopback, for the real client to talk to.

    with GeminiServer([call("lookup", {"id": 7}), Status(429), [chunk("a"), text("b")]]) as server:
        agent = LlmAgent(name="a", model=server.model())

A request that the real service would refuse gets status 400, and its reason is added to `refused`; `strict=False`
turns that off. With `window=TOKENS`, a request of more tokens than that is refused as too long, at four bytes of its
body to a token, and counted in `too_long`. Any other request takes the next reply:

    dict        a JSON body; to a streaming request, one event
    list        a stream of such events, which may end with STALL or CUT
    Status      an error status
    Raw         exact bytes
    STALL       silence until the client hangs up
    CUT         the connection drops
    function    called with the request's body, to give any of those
"""

import asyncio
import base64
import contextlib
import itertools
import json
import socket
import threading
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rxadk.models import Gemini
from rxadk.models.internal import DEFAULT_MODEL
from tests.support import gemini_rules

STALL, CUT = "stall", "cut"


@dataclass
class Status:
    code: int
    message: str = "Scripted failure."
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    body: bytes
    code: int = 200


@dataclass
class Request:
    path: str
    headers: object
    data: bytes

    @cached_property
    def body(self):
        return json.loads(self.data)

    @property
    def tokens(self):
        return len(self.data) // 4


def reply(*parts, tokens=None, finish="STOP", **candidate):
    """A body with these parts, each a string or a part as on the wire."""
    if parts:
        parts = [{"text": part} if isinstance(part, str) else part for part in parts]
        candidate["content"] = {"role": "model", "parts": parts}
    if finish:
        candidate["finishReason"] = finish
    usage = {} if tokens is None else {"usageMetadata": {"totalTokenCount": tokens}}
    return {"candidates": [candidate], **usage}


def text(words, *, tokens=None):
    return reply(words, tokens=tokens)


def chunk(*parts, tokens=None):
    """An event from the middle of a stream."""
    return reply(*parts, tokens=tokens, finish=None)


def call(name, args=None, *, tokens=None, signature=None, id=None):
    part = {"functionCall": {"name": name, "args": args or {}, **({"id": id} if id else {})}}
    if signature:
        part["thoughtSignature"] = base64.b64encode(signature).decode()
    return reply(part, tokens=tokens)


def over_quota(retry_delay):
    """Gemini's 429, with a delay such as "12s"."""
    info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": retry_delay}
    error = {"code": 429, "message": "Quota exceeded.", "status": "RESOURCE_EXHAUSTED", "details": [info]}
    return Raw(json.dumps({"error": error}).encode(), 429)


class LoopbackServer:
    """Records its `requests`, and counts the connections that were `opened` and `closed`."""

    def __init__(self, replies=(), *, repeat=False, strict=True, window=None):
        self.requests, self.refused, self.strict = [], [], strict
        self.window, self.too_long = window, 0
        self.opened = self.closed = self.stalled = 0
        self._changed = threading.Condition()
        self._connections = set()
        self.script(replies, repeat=repeat)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def script(self, replies, *, repeat=False):
        self._replies = itertools.cycle(replies) if repeat else iter(replies)
        return self

    @property
    def bodies(self):
        return [request.body for request in self.requests]

    def wait_until(self, condition):
        with self._changed:
            assert self._changed.wait_for(condition, 30), (
                f"{len(self.requests)} requests; {self.opened} opened, {self.closed} closed, {self.stalled} stalled"
            )

    async def until(self, condition):
        await asyncio.to_thread(self.wait_until, condition)

    def is_streaming(self, request):
        return "alt=sse" in request.path

    def refusals(self, request):
        return iter(())

    def _answer_to(self, request):
        self.requests.append(request)
        if self.strict and (reason := next(self.refusals(request), None)):
            self.refused.append(reason)
            return Status(400, reason)
        if self.window and request.tokens > self.window:
            self.too_long += 1
            return Raw(json.dumps({"error": self.too_long_error(request.tokens)}).encode(), 400)
        return next(self._replies, Status(400, "The test's script has no reply left."))

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def _changing(self):
        with self._changed:
            yield self
            self._changed.notify_all()


class GeminiServer(LoopbackServer):
    def refusals(self, request):
        return gemini_rules.refusals(request.path, request.body)

    def too_long_error(self, tokens):
        message = (
            f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({self.window})."
        )
        return {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}

    def model(self, name=DEFAULT_MODEL, **options):
        return Gemini(name, api_key="dummy", base_url=self.url, **options)

    @property
    def env(self):
        """Variables that send a model given by name here."""
        return {
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GOOGLE_API_KEY": "dummy",
            "GOOGLE_GENAI_USE_ENTERPRISE": "false",
        }


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with self.server.owner._changing() as owner:
            owner.opened += 1
            owner._connections.add(self.connection)
        with contextlib.suppress(OSError):
            super().handle()
        with owner._changing():
            owner.closed += 1
            owner._connections.discard(self.connection)

    def do_POST(self):
        request = Request(self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.owner._changing() as owner:
            answer = owner._answer_to(request)
        if callable(answer):
            answer = answer(request.body)
        if isinstance(answer, Status):
            error = {"error": {"code": answer.code, "message": answer.message, "status": "SCRIPTED"}}
            self._send(answer.code, json.dumps(error).encode(), answer.headers)
        elif isinstance(answer, Raw):
            self._send(answer.code, answer.body)
        elif isinstance(answer, str):
            self._break_off(answer)
        elif isinstance(answer, list) or owner.is_streaming(request):
            self._stream(answer if isinstance(answer, list) else [answer])
        else:
            self._send(200, json.dumps(answer).encode())

    def _head(self, code, headers):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, code, body, headers=None):
        self._head(code, {"Content-Type": "application/json", "Content-Length": len(body), **(headers or {})})
        self.wfile.write(body)

    def _stream(self, events):
        self._head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events:
            if isinstance(event, str):
                return self._break_off(event)
            data = b"data: %s\r\n\r\n" % (event if isinstance(event, bytes) else json.dumps(event).encode())
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        return self.wfile.write(b"0\r\n\r\n")

    def _break_off(self, how):
        assert how in (STALL, CUT), f"Write text({how!r}) for a reply that says it."
        self.close_connection = True
        if how == STALL:
            with self.server.owner._changing() as owner:
                owner.stalled += 1
            self.connection.recv(1)

    def log_message(self, *_):
        pass
