"""Events as the text that a summarizer reads."""

from google.genai.types import FunctionCall, Part

from rxadk.agents._history import INTERRUPTED
from rxadk.context.internal import CONFIRMATION
from rxadk.data import Event
from rxadk.data.internal import USED_MARK, parts_of, to_json


def transcript(events: list[Event]) -> list[str]:
    """One entry for each part. Calls are numbered, since a result may come long after its call."""
    entries: list[str] = []
    labels: dict[str | None, str] = {}  # By the id of a call, or of a question about it.
    has_result: dict[str, bool] = {}  # By label.
    for event in events:
        if event.id.endswith(USED_MARK) and (started := labels.get(event.id.removesuffix(USED_MARK))):
            has_result[started] = False
        for part in parts_of(event.content):
            call, result = part.function_call, part.function_response
            if call and call.name == CONFIRMATION:
                labels[call.id] = labels.get(_asked_about(call), "")
            elif call:
                label = labels[call.id or call.name] = f"{call.name} #{len(has_result) + 1}"
                has_result[label] = False
                entries.append(f"{event.author} called {label}: {to_json(call.args or {})}")
            elif result and result.name != CONFIRMATION:
                label = labels.get(result.id or result.name) or str(result.name)
                has_result[label] = True
                entries.append(f"{label} returned: {to_json(result.response or {})}")
            elif said := _said(part):
                entries.append(f"{event.author}{said}")
    # Without this, the agent would take an interrupted call for one that it has still to make.
    return entries + [
        f"{label} returned: {to_json(INTERRUPTED)}" for label, has in has_result.items() if not has
    ]


def _asked_about(question: FunctionCall) -> str | None:
    id: str | None = (question.args or {}).get("originalFunctionCall", {}).get("id")
    return id


def _said(part: Part) -> str | None:
    if part.thought:
        return None
    if file := part.inline_data or part.file_data:
        names = (file.display_name, getattr(file, "file_uri", None), file.mime_type)
        return f" attached a file: {to_json(' '.join(filter(None, names)))}"
    if code := part.executable_code or part.code_execution_result:
        return f": {to_json(code)}"
    # Indented, so that no text can pass for another speaker's entry.
    return part.text and ": " + "\n  ".join(part.text.splitlines())
