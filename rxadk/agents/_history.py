"""From a session's events to the contents that one agent's model sees."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from rxadk.context.internal import CONFIRMATION, AgentScope, are_apart
from rxadk.data import Event
from rxadk.data.internal import (
    USED_MARK,
    CopyOnRead,
    content,
    parts_of,
    peek,
    peek_back,
    result_part,
    text_part,
)

if TYPE_CHECKING:
    from rxadk.agents._base import BaseAgent

_INTERRUPTED = {"error": "This call was interrupted, and whether it took effect is not known."}
_PENDING = {"status": "This call is still running. Its result will come later."}

_CallKey = tuple[str | None, int]


def contents_for(scope: AgentScope, whole: bool) -> list[Content]:
    """The whole conversation, or only the current turn."""
    histories, key = scope.conversation.histories, (scope.agent.name, scope.branch)
    if (history := histories.get(key)) is None:
        history = histories[key] = History(scope.agent, scope.branch)
    events = scope.conversation.session.events
    if not whole and (start := history.new_turn_in(events)) is not None:
        history = histories[key] = History(scope.agent, scope.branch, start)
    return history.up_to_date(events)


class History:
    """Reads each event once. Every call is followed by its result, however late that came, or by a stand-in."""

    def __init__(self, agent: BaseAgent, branch: str | None, start: int = 0) -> None:
        self._agent_name, self._branch, self._root = agent.name, branch, agent.root_agent
        self._apart: dict[str | None, bool] = {}  # By another event's branch.
        self._asked_about: dict[str | None, FunctionCall] = {}  # By the id of the question.
        self._speakers = () if branch else ("user", agent.name)  # Those whose every message this agent hears.
        self._events_read = start
        self._contents: list[Content] = []
        self._calls: dict[_CallKey, tuple[int, int]] = {}  # To the index of its results, and its place there.
        self._unanswered: dict[int, Event] = {}
        self._late_result: int | None = None

    def new_turn_in(self, events: list[Event]) -> int | None:
        """The index of the last unread message from another speaker, or of the one before a late result's call."""
        latest = None
        awaited: set[str | None] = set()
        for index, event in zip(
            reversed(range(self._events_read, len(events))), peek_back(events), strict=False
        ):
            if not (event.content and self._is_on_branch(event)):
                continue
            results = {each.id for each in event.get_function_responses() if each.name != CONFIRMATION}
            if event.author == self._agent_name or (
                event.author == "user" and event.get_function_responses()
            ):
                awaited = (awaited | results) - {call.id for call in event.get_function_calls()}
            elif not awaited:
                return index
            elif latest is None:
                latest = index
        return latest

    def up_to_date(self, events: list[Event]) -> list[Content]:
        for event in peek(events, self._events_read):
            self._add(event)
        self._events_read = len(events)
        for index in list(self._unanswered):
            self._results_at(index)
        # The model answers what came last, so a late result ends the request where its call was made.
        return CopyOnRead.unopened(
            self._contents if self._late_result is None else self._contents[: self._late_result + 1]
        )

    def _is_on_branch(self, event: Event) -> bool:
        if event.branch not in self._apart:
            self._apart[event.branch] = are_apart(self._branch, event.branch, self._root)
        return not self._apart[event.branch]

    def _add(self, event: Event) -> None:
        """Most of a long session is one text from the user or this agent, which is let through in half the time."""
        fields = event.__dict__
        if fields["author"] in self._speakers and (message := fields["content"]) is not None:
            said = message.__dict__
            if said["role"] and (parts := said["parts"]) and len(parts) == 1:
                part = parts[0].__dict__
                if part["text"] and not (
                    part["thought"] or part["function_call"] or part["function_response"]
                ):
                    self._contents.append(message)
                    self._late_result = None
                    return
        self._add_any(event)

    def _add_any(self, event: Event) -> None:
        message = event.content
        if message is None:
            self._note_approved_start(event)
        if message is None or not message.role or not message.parts or not self._is_on_branch(event):
            return
        calls, results, is_visible = [], [], False
        for part in message.parts:
            if part.function_call:
                calls.append(part.function_call)
            elif part.function_response:
                results.append(part)
            elif not is_visible:
                is_visible = _is_visible(part)
        if calls and calls[0].name == CONFIRMATION and event.long_running_tool_ids:
            self._note_questions(event, calls)
            return
        if event.author != self._agent_name and event.author != "user":
            self._append(_retold(event.author, message.parts))
        elif results:
            self._add_results(message, results)
        elif calls or is_visible:
            self._append(message)
            if calls:
                self._expect_results(event, calls)

    def _note_questions(self, event: Event, questions: list[FunctionCall]) -> None:
        for question in questions if event.author == self._agent_name else ():
            call = (question.args or {})["originalFunctionCall"]
            self._asked_about[question.id] = FunctionCall.model_validate(call)

    def _note_approved_start(self, mark: Event) -> None:
        """The call no longer awaits a person. Its real result, if it gets one, replaces this one."""
        if call := self._asked_about.pop(mark.id.removesuffix(USED_MARK), None):
            started = [result_part(call, _INTERRUPTED)]
            self._add_results(content("user", started), started, is_news=False)

    def _append(self, message: Content | None) -> None:
        if message is not None:
            self._contents.append(message)
            self._late_result = None

    def _expect_results(self, event: Event, calls: list[FunctionCall]) -> None:
        index = len(self._contents)
        self._contents.append(self._contents[-1])  # Holds the place until results or stand-ins fill it.
        self._unanswered[index] = event
        for position, key in enumerate(_keys(calls)):
            self._calls[key] = (index, position)

    def _add_results(self, message: Content, results: list[Part], is_news: bool = True) -> None:
        places = [self._calls.get(key) for key in _keys([part.function_response for part in results])]  # type: ignore[misc]
        last = len(self._contents) - 1
        calling = self._unanswered.get(last)
        if calling and places == [(last, position) for position in range(len(calling.get_function_calls()))]:
            del self._unanswered[last]
            self._contents[last] = message
            self._late_result = None
            return
        placed = {}
        for part, place in zip(results, places, strict=True):
            if place is not None:  # A result with no call would make the request invalid.
                index, position = place
                parts = self._results_at(index)
                if parts[position] != part:  # Else it was sent again.
                    parts[position] = placed[place] = part
                    self._contents[index] = content("user", parts)
        if placed:
            self._note_late_results(max(placed)[0], list(placed.values()) if is_news else [])
        if rest := [part for part in message.parts or () if not part.function_response]:
            self._append(content(message.role or "user", rest))

    def _note_late_results(self, index: int, results: list[Part]) -> None:
        """Ending the request at `index` must not hide calls made since, or the model would make them again."""
        self._late_result = index
        if any(part.function_call for message in self._contents[index + 1 :] for part in parts_of(message)):
            self._late_result = None
            self._append(_retold(self._agent_name, results))

    def _results_at(self, index: int) -> list[Part]:
        if event := self._unanswered.pop(index, None):
            pending = event.long_running_tool_ids or ()
            stand_ins = [
                result_part(call, _PENDING if call.id in pending else _INTERRUPTED)
                for call in event.get_function_calls()
            ]
            self._contents[index] = content("user", stand_ins)
        return sorted(self._contents[index].parts or (), key=lambda part: not part.function_response)


def _keys(calls: Sequence[FunctionCall | FunctionResponse]) -> Iterator[_CallKey]:
    """Calls pair by id; with none, by name and order."""
    seen: dict[str | None, int] = {}
    for call in calls:
        name = call.id or call.name
        seen[name] = seen.get(name, 0) + 1
        yield name, seen[name]


def _is_visible(part: Part) -> bool:
    if part.thought_signature or part.tool_call or part.tool_response:
        return True
    return not part.thought and bool(part.text or _is_attachment(part))


def _is_attachment(part: Part) -> bool:
    return bool(part.inline_data or part.file_data or part.executable_code or part.code_execution_result)


def _retold(author: str, parts: list[Part]) -> Content | None:
    """Another agent's message, as context from the user's side."""
    told = []
    for part in parts:
        if part.thought:
            continue
        if part.text and part.text.strip():
            told.append(text_part(f"[{author}] said: {part.text}"))
        elif call := part.function_call:
            told.append(
                text_part(f"[{author}] called tool `{call.name}` with parameters: {_json(call.args)}")
            )
        elif result := part.function_response:
            told.append(
                text_part(f"[{author}] `{result.name}` tool returned result: {_json(result.response)}")
            )
        elif _is_attachment(part):
            told.append(part)
    return content("user", [text_part("For context:"), *told]) if told else None


def _json(value: object) -> str:
    return json.dumps(value or {}, ensure_ascii=False, separators=(",", ":"), default=str)
