"""Gemini's Live API on a loopback port, for the real client. It refuses what the service is known to refuse."""

import asyncio
import base64
import datetime
import ipaddress
import json
import ssl
from contextlib import suppress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.genai import types
from websockets import ConnectionClosed
from websockets.asyncio.server import serve

END = {"serverContent": {"turnComplete": True}, "usageMetadata": {"totalTokenCount": 10}}
INTERRUPTED = {"serverContent": {"interrupted": True}}


def sound(data=b"\x01\x02"):
    blob = {"mimeType": "audio/pcm;rate=24000", "data": base64.b64encode(data).decode()}
    return {"serverContent": {"modelTurn": {"role": "model", "parts": [{"inlineData": blob}]}}}


def says(text, **more):
    return {"serverContent": {"outputTranscription": {"text": text, **more}}}


def hears(text, finished=True):
    return {"serverContent": {"inputTranscription": {"text": text, "finished": finished}}}


def speech_ends(offset):
    return {"voiceActivity": {"type": "ACTIVITY_END", "audioOffset": offset}}


def calls(name, id="c1", **args):
    return {"toolCall": {"functionCalls": [{"id": id, "name": name, "args": args}]}}


def cancels(*ids):
    return {"toolCallCancellation": {"ids": ids}}


def handle(name, index=None):
    covered = {} if index is None else {"lastConsumedClientMessageIndex": index}
    return {"sessionResumptionUpdate": {"newHandle": name, "resumable": True, **covered}}


def write_certificate(folder):
    """With an API key the client connects only over TLS. It trusts the file that SSL_CERT_FILE names."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "stand-in")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (file := folder / "live.pem").write_bytes(certificate.public_bytes(pem) + private)
    return file


class Connection:
    """The server's end, which a test drives."""

    def __init__(self, socket, setup, handles):
        self.socket, self.setup, self._handles = socket, setup, handles
        self.is_vertex = "aiplatform" in socket.request.path
        self.handle = setup.session_resumption and setup.session_resumption.handle
        self.received = []
        self.closed = asyncio.Event()
        self._unread = asyncio.Queue()
        self._open_calls = set()

    async def next(self):
        return await asyncio.wait_for(self._unread.get(), 30)

    async def send(self, *messages):
        for message in messages:
            self._open_calls |= {call["id"] for call in message.get("toolCall", {}).get("functionCalls", ())}
            self._open_calls -= set(message.get("toolCallCancellation", {}).get("ids", ()))
            await self.socket.send(json.dumps(message))

    async def answer(self, *messages):
        """Wait for the client's next message, and reply."""
        asked = await self.next()
        await self.send(*messages)
        return asked

    async def give_handle(self, name, count=None):
        """One that holds the first `count` messages. Any that have come since crossed it on the wire."""
        count = len(self.received) if count is None else count
        self._handles[name] = [*self._handles.get(self.handle, ()), *self.received[:count]]
        await self.send(handle(name, count if self.setup.session_resumption.transparent else None))

    @property
    def known(self):
        """The user's texts and sounds that the model has, from its handle and from this connection."""
        known = []
        for each in [*self._handles.get(self.handle, ()), *self.received]:
            turns = (each.client_content and each.client_content.turns) or ()
            known += [turn.parts[0].text for turn in turns if turn.role == "user"]
            if each.realtime_input and each.realtime_input.audio:
                known.append(each.realtime_input.audio.data)
        return known

    async def read_until(self, last):
        while last not in self.known:
            await self.next()

    def drop(self):
        self.socket.transport.abort()

    @property
    def texts(self):
        turns = [turn for each in self.received if each.client_content for turn in each.client_content.turns]
        return [part.text for turn in turns for part in turn.parts if part.text]

    @property
    def sounds(self):
        inputs = [each.realtime_input for each in self.received if each.realtime_input]
        return [each.audio.data for each in inputs if each.audio]

    async def read_all(self):
        async for frame in self.socket:
            message = types.LiveClientMessage.model_validate_json(frame)
            if fault := self._fault(message):
                await self.socket.close(1007, fault)
                return
            self.received.append(message)
            self._unread.put_nowait(message)

    def _fault(self, message):
        if message.setup:
            return "Only the first message is a set-up."
        if message.client_content and not all(turn.parts for turn in message.client_content.turns or ()):
            return "A turn has no parts."
        for result in message.tool_response.function_responses if message.tool_response else ():
            if result.id not in self._open_calls:
                return "A response matches no open call."
            self._open_calls.remove(result.id)
        return None


class LiveServer:
    def __init__(self, certificate):
        self.connections = []
        self.refusal = None  # A close code and its reason, for every set-up.
        self.handles = {}  # The messages that each holds.
        self._unseen = asyncio.Queue()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate)

    async def __aenter__(self):
        self._server = await serve(self._serve, "127.0.0.1", 0, ssl=self._tls, compression=None)
        self.url = f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await self._server.wait_closed()

    async def accept(self):
        return await asyncio.wait_for(self._unseen.get(), 30)

    async def _serve(self, socket):
        with suppress(ConnectionClosed):
            first = json.loads(await socket.recv())
            first.get("setup", {}).pop("realtimeInputConfig", None)  # The SDK's own type lacks it.
            setup = types.LiveClientMessage.model_validate_json(json.dumps(first)).setup
            if self.refusal or not (setup and setup.model):
                await socket.close(*self.refusal or (1007, "The first message must be a set-up."))
                return
            connection = Connection(socket, setup, self.handles)
            if connection.handle and connection.handle not in self.handles:
                await socket.close(1008, "No such session.")
                return
            self.connections.append(connection)
            await socket.send(json.dumps({"setupComplete": {}}))
            self._unseen.put_nowait(connection)
            try:
                await connection.read_all()
            finally:
                connection.closed.set()
