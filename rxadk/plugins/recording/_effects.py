"""What each hook did: in short to say whose doing a difference is, and in full where a replay acts in its place."""

import json
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from rxadk.plugins.recording._format import Json
from rxadk.plugins.recording._messages import shared_start
from rxadk.plugins.recording._values import Values
from rxadk.records import Edit, HookRecord, MomentRecord, Outcome
from rxadk.text import Origin

_LONGEST = 200
_STATE_PATHS = ("state.", "event.actions.state_delta.")
_ORIGINS: dict[str, Origin] = {"user_message": "user", "result": "tool"}


class HookNotes:
    """One run's `hook` and `answer` lines. `recorded` names the plugins that a replay does not run."""

    def __init__(self, values: Values, recorded: Collection[str]) -> None:
        self.errors: list[Exception | None] = []  # Those whose origin is known.
        self.requests: list[MomentRecord] = []
        self.written_keys: set[str] = set()
        self._values, self._recorded = values, recorded
        self._asked: Counter[tuple[str, str, str]] = Counter()
        self._chunks: dict[tuple[str, str, str], tuple[Json, list[str]]] = {}

    def is_idle(self, record: HookRecord) -> bool:
        """Whether it gives no line, as most do."""
        if record.outcome is not Outcome.PASSED or record.edits or record.name in self._recorded:
            return False
        return (record.subscriptions or 0) < 2 and not self._called_a_model(record)

    def lines_for(self, record: HookRecord) -> list[Json]:
        key = (record.name, record.hook, record.agent_name)
        who = "plugin" if record.is_plugin else "callback"
        where = {who: record.name, "hook": record.hook, "agent": record.agent_name}
        subject = record.arguments.get("llm_response") or record.arguments.get("event")
        is_chunk = subject is not None and subject.partial
        effects = [] if is_chunk else list(self._effects(record))
        given = self._given(record) if record.is_plugin and record.name in self._recorded else None
        # An error also passes through the wrap hooks around its origin.
        if record.error is not None and not any(record.error is known for known in self.errors):
            self.errors.append(record.error)
            effects.append({"did": "failed", "value": type(record.error).__name__})
        if self._called_a_model(record):
            effects.append({"did": "called a model"})
        lines = [{"type": "hook", **where, **effect} for effect in effects]
        if subject is not None and is_chunk and (record.edits or record.outcome is Outcome.ANSWERED):
            if key not in self._chunks:
                did = "edited" if record.edits else "answered"
                lines.append({"type": "hook", **where, "did": did, "path": "chunks"})
                self._chunks[key] = (lines[-1], [])
            self._chunks[key][1].append((record.answer or subject).text)
        if given is not None:
            self._asked[key] += 1
        return [{"type": "answer", **where, "asked": self._asked[key], **given}, *lines] if given else lines

    def finish(self) -> None:
        """Only a short checksum of the chunks that a hook changed, since parts of a secret may be among them."""
        for line, texts in self._chunks.values():
            line["checksum"] = zlib.crc32("".join(texts).encode(errors="replace")) % 256

    def _called_a_model(self, record: HookRecord) -> bool:
        for call in reversed(self.requests):
            if call.start_order < record.start_order or record.hook.startswith(("wrap_", "gate_")):
                break
            if call.context is record.context:
                return True
        return False

    def _given(self, record: HookRecord) -> Json:
        given: Json = {}
        if record.outcome is Outcome.ANSWERED:
            origin: Origin = "tool" if isinstance(record.answer, dict) else "agent"
            given["answer"] = self._values.any(record.answer, origin)
        elif record.error is not None and not record.subscriptions:
            given["error"] = self._values.error(record.error)
        if given and (request := record.arguments.get("llm_request")):
            gated = record.arguments["callback_context"] if record.hook == "gate_model" else None
            given |= self._values.request(request, gated)
        edits = (edit for edit in record.edits if edit.path.startswith("state."))
        writes = {edit.path.removeprefix("state."): edit.after for edit in edits}
        return given | {"state": self._values.state(writes)} if writes else given

    def _effects(self, record: HookRecord) -> Iterator[Json]:
        for edit in record.edits:
            path = self._values.any(edit.path, "instruction")
            yield {"did": "edited", "path": path, **_change(*self._sides(edit))}
        if record.outcome is Outcome.ANSWERED:
            answer = self._values.any(getattr(record.answer, "content", record.answer))
            yield {"did": "answered", "value": _short(answer)}
        if record.outcome is Outcome.CANCELLED and not record.subscriptions:
            yield {"did": "held the step until it was cancelled"}
        if (record.subscriptions or 0) > 1:
            yield {"did": "subscribed", "value": record.subscriptions}

    def _sides(self, edit: Edit) -> tuple[Any, Any]:
        for prefix in _STATE_PATHS:
            if edit.path.startswith(prefix):
                self.written_keys.add(key := edit.path.removeprefix(prefix))
                return None, self._values.under(key, edit.after) if not self._values.is_hidden(key) else None
        if ".http_options" in edit.path or isinstance(edit.after, bytes):  # No guard can read these.
            return None, None
        argument, _, rest = edit.path.partition(".")
        origin = _ORIGINS.get(argument, "agent")
        return self._values.under(rest, edit.before, origin), self._values.under(rest, edit.after, origin)


def _change(before: Any, after: Any) -> Json:
    """Only what the hook put in, so that it reads the same whatever an earlier hook did to the value."""
    if isinstance(before, str) and isinstance(after, str):
        start = shared_start(before, after)
        tail = shared_start(before[start:][::-1], after[start:][::-1])
        before, after = before[start : len(before) - tail], after[start : len(after) - tail]
    removed = {"removed": len(before)} if before and isinstance(before, str | list) else {}
    return {"value": _short(after), **removed}


def _short(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 2 :]}"
