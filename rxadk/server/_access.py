"""Who may reach what. Every request and WebSocket passes `Access.admit`, and every route asks its `Caller`."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from ipaddress import ip_address

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool
from fastapi.requests import HTTPConnection

from rxadk.data import State

Authenticate = Callable[[HTTPConnection], str | Awaitable[str | None] | None]


@dataclass(frozen=True)
class Caller:
    """The client behind one connection."""

    user_id: str | None
    """None for a caller who may act as any user: one on this machine, or one that the proxy let in."""
    state_keys: frozenset[str]

    @staticmethod
    def of(connection: HTTPConnection) -> "Caller":
        caller: Caller = connection.scope["rxadk.caller"]
        return caller

    def may_act_as(self, user_id: str) -> bool:
        return self.user_id in (None, user_id)

    def may_write(self, key: str) -> bool:
        return not key.startswith(State.APP_PREFIX) and (self.user_id is None or key in self.state_keys)

    def check_state(self, field: str, keys: Iterable[str]) -> None:
        for key in keys:
            if not self.may_write(key):
                is_shared = key.startswith(State.APP_PREFIX)
                reason = "all users share it" if is_shared else "the app's client_state does not list it"
                raise HTTPException(403, f"{field}: a client may not write {key[:100]!r}, since {reason}.")


class Access:
    """The rules of one server."""

    def __init__(
        self,
        authenticate: Authenticate | None,
        behind_proxy: bool,
        client_state: Iterable[str],
        allow_hosts: Iterable[str],
        allow_origins: Iterable[str],
    ) -> None:
        self._authenticate = authenticate
        self._is_local_only = authenticate is None and not behind_proxy
        self._state_keys = _names(client_state)
        self._hosts = {_without_port(host.lower()) for host in _names(allow_hosts)}
        self.origins = sorted(origin.lower().rstrip("/") for origin in _names(allow_origins))
        if not (authenticate is None or callable(authenticate)):
            raise TypeError("authenticate is a function from the request to its user's id, or to None.")
        for key in self._state_keys:
            if key.startswith(State.APP_PREFIX):
                raise ValueError(f"client_state lists {key!r}, but all users share it. Write it from a tool.")
        for origin in self.origins:
            if "://" not in origin or "*" in origin:
                raise ValueError(f"Name each allowed origin whole, as https://example.com, not {origin!r}.")

    async def admit(self, connection: HTTPConnection) -> None:
        """Give the connection its `Caller`, or raise HTTPException."""
        self._check_route_in(connection)
        if connection.scope["path"].removeprefix(connection.scope.get("root_path", "")) != "/health":
            connection.scope["rxadk.caller"] = Caller(await self._user_of(connection), self._state_keys)

    def _check_route_in(self, connection: HTTPConnection) -> None:
        server, client = connection.scope.get("server"), connection.scope.get("client")
        if self._is_local_only and (_is_remote(server) or _is_remote(client)):
            raise HTTPException(
                403, "This server has no authenticate function, so it serves only its machine."
            )
        host = connection.headers.get("host", "").lower()
        name = _without_port(host)
        # A web page can point its own name at 127.0.0.1, and then its requests have no foreign Origin.
        if not (_is_remote(server) or is_loopback(name) or name in self._hosts):
            raise HTTPException(403, f"Host {name[:100]!r} is not allowed. List it with --allow-host.")
        origin = connection.headers.get("origin", "").lower()
        if origin and origin not in (f"http://{host}", f"https://{host}", *self.origins):
            raise HTTPException(403, f"Origin {origin[:100]!r} is not allowed. List it with --allow-origin.")

    async def _user_of(self, connection: HTTPConnection) -> str | None:
        if self._authenticate is None:
            return None
        if inspect.iscoroutinefunction(self._authenticate):
            answer: object = self._authenticate(connection)
        else:
            answer = await run_in_threadpool(self._authenticate, connection)
        user_id = await answer if inspect.isawaitable(answer) else answer
        if not user_id:
            raise HTTPException(401, "This request has no valid credentials.", {"WWW-Authenticate": "Bearer"})
        if not isinstance(user_id, str):
            raise TypeError(f"authenticate must give a user's id or None, not a {type(user_id).__name__}.")
        return user_id


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _is_remote(end: tuple[str, int | None] | None) -> bool:
    """Whether this end of a socket has a network's address. That of a Unix socket has none."""
    try:
        return end is not None and not is_loopback(str(ip_address(end[0])))
    except ValueError:
        return False


def _without_port(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return (name if colon and port.isdigit() else host).strip("[]")


def _names(given: Iterable[str]) -> frozenset[str]:
    return frozenset([given] if isinstance(given, str) else given)
