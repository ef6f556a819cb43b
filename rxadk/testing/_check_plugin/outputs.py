"""Judging what comes out of runs: whose data is in it, and whether the reply is."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pydantic_core import to_json

from rxadk.data import Event
from rxadk.data.internal import parts_of
from rxadk.records import EventRecord, ModelRecord, Outcome, Record, ToolRecord
from rxadk.testing._check_plugin.stand_ins import TAG, Customer

_INVOCATION = re.compile(r"e-[0-9a-f]{32}")
_FAILURE = re.compile(r"in run ([a-z]+), as scheduled")
_WHAT = {
    "user": "id",
    "session": "session id",
    "account": "state",
    "order": "message",
    "query": "tool arguments",
    "row": "tool result",
    "reply": "reply",
}


class Mixup(NamedTuple):
    """Data that has turned up in the wrong place."""

    what: str
    where: str
    holders: list[str]  # The plugin's attributes that had it at that moment.


class Outputs:
    """Watches the runs of one plugin. `holders` finds the attributes that contain a text."""

    def __init__(self, holders: Callable[[str], list[str]]) -> None:
        self.mixup: Mixup | None = None
        self.unanswered: set[str] = set()  # Runs whose caller is owed a final response.
        self._holders = holders
        self._questions: set[tuple[str, str]] = set()  # With each user who has asked it.
        self._users: dict[str, str] = {}  # By invocation id.
        self._queries: dict[str | None, set[str]] = {}  # By the id of the tool call.
        self._customers: dict[str, Customer] = {}  # By run.

    def expect(self, run: str, customer: Customer) -> None:
        self._customers[run] = customer
        self._questions.add((customer.question, customer.user))

    def see_record(self, record: Record, customer: Customer) -> None:
        self._users.setdefault(record.invocation_id, customer.user)
        if record.outcome is Outcome.NEVER_ASKED:
            return
        if isinstance(record, ModelRecord):
            sent = [list(record.request.contents), record.request.config]
            self._scan(sent, "request to the model", customer)
        elif isinstance(record, ToolRecord):
            self._scan(record.args, "arguments for a tool", customer)
            self._compare(getattr(record.context, "function_call_id", None), record.args, "arguments")
        elif isinstance(record, EventRecord):
            self._see_content(record.event, "session", customer)

    def see_event(self, event: Event, run: str, customer: Customer) -> None:
        self._see_content(event, "events", customer)
        if event.is_final_response() and _says_something(event):
            self.unanswered.discard(run)

    def _see_content(self, event: Event, where: str, customer: Customer) -> None:
        # `app:` state is there to be shared.
        state = {key: value for key, value in event.actions.state_delta.items() if not key.startswith("app:")}
        self._scan(state, "state", customer)
        self._scan([event.content, event.custom_metadata, event.error_message], where, customer)
        for call in event.get_function_calls():
            self._queries.setdefault(call.id, set(_calls_in(call.args)))
        for result in event.get_function_responses():
            self._compare(result.id, result.response, "result")
        replies = {
            each[2].lower(): each[0] for each in TAG.finditer(event.text or "") if each[1].lower() == "reply"
        }
        if replies and customer.question not in replies:
            self._found("the reply to another question", "this run's reply", next(iter(replies.values())))

    def _scan(self, value: Any, where: str, customer: Customer) -> None:
        """A user's own data may move between their runs, and so may the answer to a question that they asked too."""
        text = _text(value)
        for found in TAG.finditer(text) if "zq" in text.lower() else ():
            kind, owner = found[1].lower(), found[2].lower()
            is_personal = kind in ("user", "session", "account")
            is_own = owner == customer.user if is_personal else (owner, customer.user) in self._questions
            if not is_own and any(owner == pair[is_personal] for pair in self._questions):
                self._found(f"one user's {_WHAT[kind]}", f"another's {where}", found[0])
        for run in _INVOCATION.findall(text):
            if self._users.get(run, customer.user) != customer.user:
                self._found("the id of one user's run", f"another's {where}", run)
        for found in _FAILURE.finditer(text):
            failed = self._customers.get(found[1], customer)
            if failed.user != customer.user and failed.question != customer.question:
                self._found("one user's error", f"another's {where}", found[0])

    def _compare(self, call: str | None, value: Any, what: str) -> None:
        """A result may mention other calls, but not in place of its own."""
        own, found = self._queries.get(call), _calls_in(value)
        if own and found and own.isdisjoint(found):
            self._found("one tool call's data", f"another call's {what}", next(iter(found.values())))

    def _found(self, what: str, where: str, text: str) -> None:
        self.mixup = self.mixup or Mixup(what, where, self._holders(text))


def _calls_in(value: Any) -> dict[str, str]:
    tags: Iterator[re.Match[str]] = TAG.finditer(_text(value))
    return {(each[2] + each[3]).lower(): each[0] for each in tags if each[1].lower() in ("query", "row")}


def _text(value: Any) -> str:
    try:
        return to_json(value, exclude_none=True, fallback=repr).decode() if value else ""
    except ValueError:  # As for bytes that are not text.
        return repr(value)


def _says_something(event: Event) -> bool:
    said = (part for part in parts_of(event.content) if not part.thought)
    return bool(event.error_code) or any(part.text or part.text is None for part in said)
