"""What each hook did, in short. Replay compares these only to say whose doing a difference is."""

import json
from collections.abc import Iterator
from typing import Any

from rxadk.plugins.recording._values import Json, Values, shared_start
from rxadk.records import Edit, HookRecord, Outcome
from rxadk.text import Origin

_LONGEST = 200


def effects_of(record: HookRecord, values: Values, keep_redactions: bool) -> Iterator[Json]:
    """Its edits, its answer and its retries. A recording is already redacted, so it leaves those edits out."""
    subject = record.arguments.get("llm_response") or record.arguments.get("event")
    if getattr(subject, "partial", None):  # With no values, since a secret may lie across chunks.
        if record.edits or record.outcome is Outcome.ANSWERED:
            yield {"did": "edited", "path": "chunks"}
        return
    for edit in record.edits:
        before, after = _sides(edit, values)
        if before != after or keep_redactions or _is_state(edit):
            yield {"did": "edited", "path": values.redacted(edit.path), **_change(before, after)}
    if record.outcome is Outcome.ANSWERED:
        answer = values.any(getattr(record.answer, "content", record.answer))
        yield {"did": "answered", "value": _short(answer)}
    if (record.subscriptions or 0) > 1:
        yield {"did": "subscribed", "value": record.subscriptions}


def _is_state(edit: Edit) -> bool:
    return edit.path.startswith("state.")


def _sides(edit: Edit, values: Values) -> tuple[Any, Any]:
    for prefix in ("state.", "event.actions.state_delta."):
        if edit.path.startswith(prefix):
            return None, None if values.is_hidden(edit.path.removeprefix(prefix)) else values.any(edit.after)
    if ".http_options" in edit.path or isinstance(edit.after, bytes):  # Redaction cannot read these.
        return None, None
    return values.any(edit.before, _origin(edit)), values.any(edit.after, _origin(edit))


def _origin(edit: Edit) -> Origin:
    return (
        "user"
        if edit.path.startswith("user_message")
        else "tool"
        if edit.path.startswith("result")
        else "agent"
    )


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
