"""Tool calls, put together from the pieces in which a chat completions server sends them."""

import json
from dataclasses import dataclass, field
from typing import Any

from rxadk.data.internal import to_json
from rxadk.models._schemas import Json


@dataclass
class SentCall:
    id: str | None = None
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    extra_content: Json | None = None

    @property
    def args(self) -> Json | None:
        """None unless the fragments make a JSON object."""
        return json_object("".join(self.fragments))

    def is_whole(self) -> bool:
        return bool(self.fragments) and self.fragments[-1].rstrip().endswith("}") and self.args is not None


class SentCalls:
    """The index should tell a stream's calls apart, but some servers give all one index, and some no id either."""

    def __init__(self, *, streamed: bool) -> None:
        self._streamed = streamed
        self._calls: list[tuple[SentCall, SentCall | None]] = []  # Each with the one before it at its index.
        self._open: dict[int | None, SentCall] = {}

    def read(self, piece: Any) -> None:
        index = getattr(piece, "index", None)
        name = getattr(piece.function, "name", None)
        arguments = getattr(piece.function, "arguments", None) or ""
        fragment = arguments if isinstance(arguments, str) else to_json(arguments)
        call = self._open.get(index) if self._streamed else None
        if call is None or _starts_another(call, piece.id, name, fragment):
            self._open[index] = SentCall()
            self._calls.append((self._open[index], call))
            call = self._open[index]
        call.id = call.id or piece.id
        call.name = name or call.name
        if isinstance(extra := getattr(piece, "extra_content", None), dict):
            call.extra_content = extra
        if call.fragments == ["{}"] and fragment.startswith("{"):  # It only held the arguments' place.
            call.fragments.clear()
        if fragment:
            call.fragments.append(fragment)

    def whole(self) -> list[SentCall]:
        return [call for call, before in self._calls if not (before and _repeats(call, before))]


def json_object(text: str) -> Json | None:
    try:
        value = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _starts_another(call: SentCall, call_id: str | None, name: str | None, fragment: str) -> bool:
    """Servers may also repeat the name, or make up a new id, with each fragment of one call."""
    if call_id and call.id and call_id != call.id:
        return bool(name) or not fragment
    if not (name and call.name):
        return False
    if name != call.name:
        return True
    if call_id and call.fragments == ["{}"]:
        return False
    return fragment.lstrip()[:1] in ("", "{") and call.is_whole()


def _repeats(call: SentCall, before: SentCall) -> bool:
    """Some servers end a call by sending its name, or all of it, once more. Its tool must run only once."""
    if call.name != before.name or (call.id and call.id != before.id):
        return False
    return not call.fragments or (bool(call.id) and call.args == before.args)
