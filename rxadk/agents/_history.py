"""From a session's events to the contents that one agent's model sees."""

from __future__ import annotations

import copy
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING

from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from rxadk.agents._messages import Messages
from rxadk.agents._resends import RESENT, is_resent, went_wrong
from rxadk.agents._retelling import is_shown, retold, said_meanwhile
from rxadk.context.internal import CONFIRMATION, HOOK_EVENT, are_apart, is_inside
from rxadk.data import Event, EventCompaction, StepOutcome
from rxadk.data.internal import (
    SUMMARY_MARK,
    USED_MARK,
    CopyOnRead,
    Shared,
    content,
    parts_of,
    peek,
    peek_back,
    result_part,
    text_of,
    text_part,
)

if TYPE_CHECKING:
    from rxadk.agents._base import BaseAgent

INTERRUPTED = {"error": "This call was interrupted, and whether it took effect is not known."}
_PENDING = {"status": "This call is still running. Its result will come later."}
_REMINDER = "For context, your work on this earlier message was cut short. Finish it, and repeat nothing:"

_CallKey = tuple[str | None, int]
_result_in = attrgetter("function_response")


class History:
    """Reads each event once. Every call is followed by its result, however late that came, or by a stand-in."""

    def __init__(self, agent: BaseAgent, branch: str | None, turn_start: int | None = None) -> None:
        self.summary: Event | None = None
        self.retained: list[Event] = []  # Those before the summary that it does not cover.
        self._only_for = None if turn_start is None else agent.name
        self._agent_name, self._branch, self._root = agent.name, branch, agent.root_agent
        self._apart: dict[str | None, bool] = {}  # By another event's branch.
        self._speakers = () if branch else ("user", agent.name)  # Those whose every message this agent hears.
        self._first = self._since = self._events_read = turn_start or 0  # `_since` follows the summary.
        self._covered_calls: tuple[Container[_CallKey], ...] = ()
        self._unheard: frozenset[str] = frozenset()  # The ids of resends, and of the replies that they undid.
        self._rejected: str | None = None  # The id of the last reply that `after_agent` objected to.
        self._start_again()

    def _start_again(self) -> None:
        self._asked_about: dict[str | None, FunctionCall] = {}  # By the id of the question.
        self._long_running: dict[str | None, str] = {}  # By the id of such a call, the agent that made it.
        self._contents = Messages()
        self._calls: dict[_CallKey, tuple[int, int]] = {}  # To the index of its results, and its place there.
        self._unanswered: dict[int, list[FunctionCall]] = {}  # By the index of their results.
        self._late_result: int | None = None
        # The last event that was heard, where its messages begin, and `_late_result` before it.
        self._last: tuple[Event, int, int | None] | None = None
        self._before_last: tuple[Event, int, int | None] | None = None
        self._resend: tuple[Event, int] | None = None  # The last one, and how many messages there were then.

    def copy(self) -> History:
        self._add_stand_ins()
        twin = copy.copy(self)
        vars(twin).update(
            _apart=dict(self._apart),
            _asked_about=dict(self._asked_about),
            _long_running=dict(self._long_running),
            _calls=dict(self._calls),
            _contents=self._contents.copy(),
            _unanswered={},
        )
        return twin

    def suits(self, agent: BaseAgent, count: int) -> bool:
        """Whether it has read at most `count` events, as `agent` would. Another app's agent may have its name."""
        self._root = agent.root_agent
        verdicts = (are_apart(self._branch, other, self._root) == was for other, was in self._apart.items())
        return self._events_read <= count and all(verdicts)

    def new_turn_in(self, events: list[Event]) -> int | None:
        """The index of the last unread message from another speaker, or of the one before a late result's call."""
        latest, is_before_resend = None, False
        awaited: set[str | None] = set()
        for index, event in zip(
            reversed(range(self._events_read, len(events))), peek_back(events), strict=False
        ):
            if not (event.content and self._is_on_branch(event)):
                continue
            is_unheard = is_resent(event) or (is_before_resend and _came_to_nothing(event))
            is_before_resend = is_resent(event)
            if is_unheard:
                continue
            results = {each.id for each in event.get_function_responses() if each.name != CONFIRMATION}
            if event.author == self._agent_name or (event.author == "user" and _continues_turn(event)):
                awaited = (awaited | results) - {call.id for call in event.get_function_calls()}
            elif not awaited:
                return index
            elif latest is None:
                latest = index
        return latest

    @property
    def summary_text(self) -> str:
        compaction = self.summary and self.summary.actions.compaction
        return text_of(compaction.compacted_content) if compaction else ""

    def uncovered(self, events: list[Event]) -> list[Event]:
        """Of the events read so far, those that this agent hears and that no summary covers."""
        since = peek(events, self._since, self._events_read)
        return [*self.retained, *filter(self._is_heard, since)]

    def covered_last_first(self, events: list[Event]) -> Iterator[Event]:
        retained = {event.id for event in self.retained}
        earlier = islice(peek_back(events), len(events) - self._since, len(events) - self._first)
        return (event for event in earlier if self._is_heard(event) and event.id not in retained)

    def catch_up(self, events: list[Event], end: int | None = None) -> None:
        for event in peek(events, self._events_read, end):
            self._events_read += 1
            if event.__dict__["content"] is None and event.id.endswith(SUMMARY_MARK):
                self._take_summary(event, events)
            else:
                self._add(event)
        self._events_read = min(self._events_read, len(events))

    def contents(self) -> list[Content]:
        self._add_stand_ins()
        messages, late = self._contents, self._late_result
        if late is None:
            if reminder := self._reminder():
                return CopyOnRead([*(messages[at] for at in range(len(messages))), reminder])
            return messages.for_request(len(messages))
        # The model answers what came last, so a late result ends the request where its call was made.
        if note := said_meanwhile([messages[at] for at in range(late + 1, len(messages))]):
            return CopyOnRead(
                [*(messages[at] for at in range(late - 1)), note, messages[late - 1], messages[late]]
            )
        return messages.for_request(late + 1)

    def _reminder(self) -> Content | None:
        """Without the resend, the request may end with a good reply to something else, and so ask for nothing."""
        resend, count = self._resend or (None, 0)
        if not (resend and 0 < count == len(self._contents) and self._contents[count - 1].role == "model"):
            return None
        return content("user", [text_part(f"{_REMINDER} {resend.text or 'the answer to your call'}")])

    def _add_stand_ins(self) -> None:
        for index in list(self._unanswered):
            self._results_at(index)

    def _take_summary(self, event: Event, events: list[Event]) -> None:
        """Only one that was made from what this agent hears, and from the summary that it has."""
        made = event.actions.compaction
        wanted = (1, self._branch, self._only_for, self.summary and self.summary.id)
        if made is None or (made.version, event.branch, made.only_for, made.builds_on) != wanted:
            return
        heard, covered = self.uncovered(events), set(made.event_ids)
        self.summary, self._since = event, self._events_read
        self.retained = [each for each in heard if each.id not in covered]
        self._covered_calls += (self._calls,)
        self._start_again()
        # A summary of the work on a message follows that message, or the model would do the work again.
        leads = int(bool(heard) and heard[0].id not in covered and not heard[0].get_function_calls())
        for each in self.retained[:leads]:
            self._add(each)
        self._append(content("user", [text_part(EventCompaction.PREFACE + self.summary_text)]))
        for each in self.retained[leads:]:
            self._add(each)

    def _is_heard(self, event: Event) -> bool:
        is_said = bool(event.content or event.id.endswith(USED_MARK))
        return is_said and event.id not in self._unheard and self._is_on_branch(event)

    def _is_on_branch(self, event: Event) -> bool:
        if (branch := event.branch) not in self._apart:
            self._apart[branch] = are_apart(self._branch, branch, self._root)
        return not self._apart[branch]

    def _add(self, event: Event) -> None:
        """Most of a long session is one text from the user or this agent, which is let through in half the time."""
        fields = event.__dict__
        if fields["custom_metadata"] and RESENT in fields["custom_metadata"] and not self._is_at_first_call():
            self._pass_over(event)
            return
        if fields["author"] in self._speakers and (message := fields["content"]) is not None:
            said = message.__dict__
            if said["role"] and (parts := said["parts"]) and len(parts) == 1:
                part = parts[0].__dict__
                if part["text"] and not (
                    part["thought"] or part["function_call"] or part["function_response"]
                ):
                    self._before_last, self._last = self._last, (event, -1, self._late_result)
                    self._contents.append(message)
                    self._late_result = None
                    return
        self._add_any(event)

    def _is_at_first_call(self) -> bool:
        """Whether all that came of the user's words is a call with no result. Only a resend says to try it again."""
        if self._last is None or (at := self._last[1]) <= 0:
            return False
        call, before = self._last[0], self._contents[at - 1]
        is_own_call = call.author == self._agent_name and call.get_function_calls()
        return bool(is_own_call) and not call.long_running_tool_ids and _is_from_the_user(before)

    def _pass_over(self, resend: Event) -> None:
        """The model would take it for a second order. So it is asked as it was before the reply that went wrong."""
        self._unheard |= {resend.id}
        self._undo_a_spoilt_reply()
        self._resend = (resend, len(self._contents))

    def _undo_a_spoilt_reply(self) -> None:
        ending = [self._last] if self._last else []
        if self._last and self._before_last and _is_footer(self._last[0], self._before_last[0]):
            ending.append(self._before_last)
        reply = ending[-1][0] if ending else None
        if reply and _came_to_nothing(reply, is_rejected=reply.id == self._rejected):
            kept, self._last = range(len(self._contents)), None
            for event, start, late_result in ending:
                kept, self._late_result = kept[:start], late_result
                self._unheard |= {event.id}
            self._contents = Messages(Shared(self._contents[at] for at in kept))

    def _note_as_last(self, event: Event) -> None:
        if event.author == "user" and self._last and _goes_on_round(event, self._last[0]):
            self._undo_a_spoilt_reply()
        self._before_last, self._last = self._last, (event, len(self._contents), self._late_result)

    def _note_rejection(self, mark: Event) -> None:
        if self._last and mark.outcomes and (reply := self._last[0]).step:
            was_done = (reply.outcomes or {}).get(reply.step) is StepOutcome.DONE
            if was_done and mark.outcomes.get(reply.step) is StepOutcome.FAILED:
                self._rejected = reply.id

    def _add_any(self, event: Event) -> None:
        message = event.content
        if message is None:
            self._note_approved_start(event)
            self._note_rejection(event)
        if message is None or not message.role or not message.parts or not self._is_on_branch(event):
            return
        self._note_as_last(event)
        calls, results, is_visible = [], [], False
        for part in message.parts:
            if call := part.function_call:
                calls.append(call)
            elif part.function_response:
                results.append(part)
            elif not is_visible:
                is_visible = is_shown(part)
        if calls and event.long_running_tool_ids and calls[0].name == CONFIRMATION:
            self._note_questions(event, calls)
            return
        self._note_calls(event, calls)
        if event.author not in (self._agent_name, "user"):
            self._append(retold(event.author, message.parts))
        elif results:
            self._add_results(message, results)
        elif calls or is_visible:
            self._append(message)
            if calls:
                self._expect_results(message, calls)

    def _note_calls(self, event: Event, calls: list[FunctionCall]) -> None:
        for call in calls:
            if call.id in (event.long_running_tool_ids or ()):
                self._long_running[call.id] = event.author
            else:  # Some providers use an id again.
                self._long_running.pop(call.id, None)

    def _note_questions(self, event: Event, questions: list[FunctionCall]) -> None:
        for question in questions if event.author == self._agent_name else ():
            call = (question.args or {})["originalFunctionCall"]
            self._asked_about[question.id] = FunctionCall.model_validate(call)

    def _note_approved_start(self, mark: Event) -> None:
        """The call no longer awaits a person. Its real result, if it gets one, replaces this one."""
        if call := self._asked_about.pop(mark.id.removesuffix(USED_MARK), None):
            started = [self._stand_in(call)]
            self._add_results(content("user", started), started, is_news=False)

    def _append(self, message: Content | None) -> None:
        if message is not None:
            self._contents.append(message)
            self._late_result = None

    def _expect_results(self, message: Content, calls: list[FunctionCall]) -> None:
        index = len(self._contents)
        self._contents.append(message)  # Holds the place of the results.
        self._unanswered[index] = calls
        for position, key in enumerate(_keys(calls)):
            self._calls[key] = (index, position)

    def _add_results(self, message: Content, results: list[Part], is_news: bool = True) -> None:
        keys = _keys(map(_result_in, results))
        places = list(map(self._calls.get, keys))
        last = len(self._contents) - 1
        calls = self._unanswered.get(last)
        if calls and places == [(last, position) for position in range(len(calls))]:
            del self._unanswered[last]
            self._contents[last] = message
            self._late_result = None
            return
        placed, summarized = {}, []
        for part, key, place in zip(results, keys, places, strict=True):
            if (caller := self._long_running.get(key[0], self._agent_name)) != self._agent_name:
                self._append(retold(caller, [part]))
            elif place is None:  # A result with no call would make the request invalid.
                summarized += [part] if any(key in calls for calls in self._covered_calls) else []
            else:
                index, position = place
                parts = self._results_at(index)
                if parts[position] != part:  # Else it was sent again.
                    parts[position] = placed[place] = part
                    self._contents[index] = content("user", parts)
        if placed:
            self._note_late_results(max(placed)[0], list(placed.values()) if is_news else [])
        self._append(retold(self._agent_name, summarized))
        if rest := [part for part in message.parts or () if not part.function_response]:
            self._append(content(message.role or "user", rest))

    def _note_late_results(self, index: int, results: list[Part]) -> None:
        """Ending the request at `index` must not hide calls made since, or the model would make them again."""
        self._late_result = index
        since = (self._contents[at] for at in range(index + 1, len(self._contents)))
        if any(part.function_call for message in since for part in parts_of(message)):
            self._late_result = None
            self._append(retold(self._agent_name, results))

    def _results_at(self, index: int) -> list[Part]:
        if calls := self._unanswered.pop(index, None):
            self._contents[index] = content("user", list(map(self._stand_in, calls)))
        return sorted(self._contents[index].parts or (), key=lambda part: not part.function_response)

    def _stand_in(self, call: FunctionCall) -> Part:
        return result_part(call, _PENDING if call.id in self._long_running else INTERRUPTED)


def _is_from_the_user(message: Content) -> bool:
    return message.role == "user" and bool(text := text_of(message)) and not text.startswith("For context")


def _came_to_nothing(reply: Event, is_rejected: bool = False) -> bool:
    has_had_effects = reply.get_function_calls() or reply.get_function_responses()
    return (is_rejected or went_wrong(reply)) and not has_had_effects


def _goes_on_round(message: Event, reply: Event) -> bool:
    """Whether it is an answer for another branch of a workflow, which also runs the step of that reply again."""
    is_waiting = StepOutcome.WAITING is (reply.outcomes or {}).get(reply.step or "")
    is_round_it = message.step and message.step != reply.step and is_inside(reply.step, message.step)
    return bool(is_round_it and not is_waiting and message.get_function_responses())


def _is_footer(event: Event, reply: Event) -> bool:
    """Whether `after_agent` added it to that reply. An answer of `before_agent` has an outcome of its own."""
    return event.id.endswith(HOOK_EVENT) and event.step == reply.step and not event.outcomes


def _continues_turn(message: Event) -> bool:
    is_for_earlier_run = message.step is not None and not message.step.startswith(message.invocation_id)
    return is_for_earlier_run or bool(message.get_function_responses())


def _keys(calls: Iterable[FunctionCall | FunctionResponse]) -> list[_CallKey]:
    """Calls pair by id; with none, by name and order."""
    seen: dict[str | None, int] = {}
    keys = []
    for call in calls:
        name = call.id or call.name
        seen[name] = seen.get(name, 0) + 1
        keys.append((name, seen[name]))
    return keys
