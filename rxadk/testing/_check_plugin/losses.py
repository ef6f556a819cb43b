"""Laws about what is passed on: a provider accepts it, none of it is lost, and none is doubled."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from google.genai.types import Content, Part

from rxadk.data import Event, RunOutcome, Session
from rxadk.data.internal import parts_of
from rxadk.services.internal import is_encodable
from rxadk.testing._check_plugin.levels import is_clock_reading
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import EDIT, Exchange, Request, tags_in, text_in

# For each kind of tag: what holds it, and the word that declares its loss.
_HOLDS = {
    **dict.fromkeys(("order", "more", "reply", "said"), ("some text", "text")),
    **dict.fromkeys(("file", "image"), ("a file", "files")),
    **dict.fromkeys(("query", "arg"), ("a tool call or one of its arguments", "calls")),
    "code": ("a part that holds code", "parts"),
    "sign": ("a thought signature", "parts"),
    "row": ("a tool's result, or some of it,", "results"),
}
_METADATA = ("usage_metadata", "grounding_metadata", "error_code", "finish_reason")
_DATA = ("text", "inline_data", "file_data", "function_call", "function_response", "executable_code")
_SPOKEN_TO = ("assistant", "writer", "bare")
_UNANSWERED = "a tool call is not followed by a result with its name and id"
_PILE = re.compile(r"(\w.{9,200}?)\1{2}", re.DOTALL)


def of_kinds(tags: dict[str, str], *kinds: str) -> set[str]:
    return {tag for tag, kind in tags.items() if kind in kinds}


class Losses:
    """Judges one turn that has completed. `probed` names what holds a secret, and so may well be refused whole."""

    def __init__(self, exchange: Exchange, probed: str) -> None:
        self._exchange, self._probed = exchange, probed
        self._whole = exchange.whole
        self._is_saved = any(event.actions.artifact_delta for event in exchange.stored)
        self._known: dict[int, dict[str, str]] = {}

    def signs(self) -> Iterator[Sign]:
        exchange = self._exchange
        # In a team, or after the first agent of a sequence, the runtime itself retells the messages.
        if not (requests := [each for each in exchange.requests if each.agent in _SPOKEN_TO]):
            return
        said = tags_in(exchange.message)
        if getattr(exchange.stored[0].content if exchange.stored else None, "role", None) == "model":
            yield Sign("wrong hook", "", {"what": "a model's message in place of the user's"})
        elif of_kinds(said, "order") and said.keys().isdisjoint(self._tags(requests[0].contents)):
            yield Sign("wrong hook", "", {"what": "none of the user's message"})
        else:
            last = {each.step: each for each in requests}
            for request in last.values():
                yield from self._from_request(request, said, last.get(request.step - 1))
                yield from self._from_reply(request, "what the caller got", self._whole)
                yield from self._from_reply(request, "the session", exchange.stored)
            yield from self._from_tool_calls()
            yield from _overwritten(exchange)
            yield from () if self._probed else _repeats(exchange)

    def _tags(self, values: list[Any]) -> dict[str, str]:
        """The requests of a long turn share most of their messages, so each is read once."""
        for value in (each for each in values if id(each) not in self._known):
            self._known[id(value)] = tags_in(value)
        return {tag: kind for value in values for tag, kind in self._known[id(value)].items()}

    def _lost(self, given: dict[str, str], found: dict[str, str], where: str) -> Iterator[Sign]:
        """A file or a result that is saved as an artifact is not lost."""
        for kind in dict.fromkeys(kind for tag, kind in given.items() if tag not in found and kind in _HOLDS):
            if not (self._is_saved and kind in ("file", "image", "row")):
                yield _loss(*_HOLDS[kind], where)

    def _from_request(
        self, request: Request, said: dict[str, str], earlier: Request | None
    ) -> Iterator[Sign]:
        sent = self._tags(request.contents)
        yield from self._lost(said, sent, "the request to the model")
        if request.agent != "bare" and "account" not in (tags_in(request.instruction) | sent).values():
            yield _loss("the agent's instruction", "instruction", "the request to the model")
        elif request.agent != "bare" and not request.has_settings:
            yield _loss("the agent's own settings, such as its seed,", "settings", "the request to the model")
        calls = self._tags([earlier.reply] if earlier else [])
        if not of_kinds(calls, "query") <= self._tags(self._whole).keys():
            return  # The calls were refused.
        due = {tag: kind for tag, kind in calls.items() if kind in ("query", "sign")}
        ids = {call.id for call in earlier.reply.get_function_calls()} if earlier else set()
        for rows in (self._tags([use.result]) for use in self._exchange.tool_uses if use.call_id in ids):
            due |= {} if self._probed == "result" and rows.keys().isdisjoint(sent) else rows
        yield from self._lost(due, sent, "the next request to the model")

    def _from_reply(self, request: Request, where: str, events: list[Event]) -> Iterator[Sign]:
        """A reply of which nothing is left has been refused. One of which something is left has been damaged."""
        given = self._tags([request.reply])
        anchors = of_kinds(given, "reply", *(() if self._probed == "reply" else ("said", "query")))
        alike = (each for each in events if anchors & self._tags([each]).keys())
        if not (found := [each for each in alike if not each.get_function_responses()]):
            if self._probed == "message" and anchors and events is self._whole:
                yield Sign("late refusal", "")
            return
        yield from self._lost(given, self._tags(found), where)
        for name in _METADATA:
            if getattr(request.reply, name) and not any(getattr(each, name) for each in found):
                yield _loss(f"the reply's {name}", "metadata", where)
        if any(each.content and each.content.role != "model" for each in found):
            yield _loss("the reply's role, without which it is left out of the history,", "metadata", where)
        is_final = not any(each.error_code or each.get_function_calls() for each in (request.reply, *found))
        is_due = is_final and request.agent == "assistant" and events is not self._whole
        if is_due and not any("answer" in each.actions.state_delta for each in events):
            yield _loss("the agent's write to its output_key", "metadata", where)
        if "idea" in tags_in([each.text for each in found]).values():
            yield Sign("thought shown", "")

    def _from_tool_calls(self) -> Iterator[Sign]:
        calls, written = self._exchange.calls, dict(self._exchange.writes).keys()
        for use in self._exchange.tool_uses:
            asked = (calls[use.call_id].args if use.call_id in calls else None) or {}
            yield from self._lost(tags_in(asked), self._tags([use.args]), "what the tool was given")
            numbers = (name for name, value in asked.items() if isinstance(value, int))
            if not all(isinstance(use.args.get(name), int | float) for name in numbers):
                yield _loss("an argument that is a number", "calls", "what the tool was given")
            if use.writes.keys() - written:
                yield _loss("a tool's write to state", "metadata", "the session")


def _loss(what: str, word: str, where: str) -> Sign:
    return Sign("loss", word, {"what": what, "where": where, "word": word})


def _overwritten(exchange: Exchange) -> Iterator[Sign]:
    """Without a version, the name of an artifact leads to what was saved last."""
    if len(of_kinds(tags_in([use.result for use in exchange.tool_uses]), "bulk")) < 2:
        return
    results = [each.response or {} for event in exchange.stored for each in event.get_function_responses()]
    for name, version in (item for each in exchange.stored for item in each.actions.artifact_delta.items()):
        pointers = [each for each in results if name in each.values()]
        if version and len(pointers) > 1 and not re.search(rf"version|^{version}$", text_in(pointers), re.M):
            yield Sign("saved over", "", {"name": repr(name)})


def unstorable(exchanges: list[Exchange]) -> Iterator[Sign]:
    """A plugin that keeps what a tool gave is not to blame for the types in that."""
    if is_encodable([each.turn.result for each in exchanges]):
        for key, value in (write for each in exchanges for write in each.writes):
            if not key.startswith("temp:") and not is_encodable(value):
                yield Sign("unstorable", "", {"key": repr(key)})


def unstored(live: Session, stored: Session | None) -> Iterator[Sign]:
    """On ADK's runner, a write that goes round the step's state is seen by its own run, and then gone."""
    for key, value in live.state.items():
        is_scratch = key.startswith("temp:") or isinstance(value, bool | None) or is_clock_reading(value)
        if stored and not is_scratch and stored.state.get(key) != value:
            yield Sign("unstored", key, {"key": repr(key)})


def _repeats(exchange: Exchange) -> Iterator[Sign]:
    replies = text_in([request.reply.text for request in exchange.requests])
    stored = text_in([event.text for event in exchange.stored])
    if any(stored.count(tag) > replies.count(tag) for tag in of_kinds(tags_in(replies), "reply")):
        yield Sign("repeat", "reply", {"what": "the reply is stored more than once"})
    if any(count > 1 for count in Counter(use.call_id for use in exchange.tool_uses).values()):
        yield Sign("repeat", "tool", {"what": "a tool call that succeeded is carried out again"})
    last, steps = exchange.requests[-1], exchange.requests
    files = [part for each in last.contents for part in parts_of(each) if getattr(part, "inline_data", None)]
    if not exchange.number and any(files.count(each) > 1 for each in parts_of(exchange.message)):
        yield Sign("repeat", "file", {"what": "the user's file is sent to the model twice in one request"})
    is_short = exchange.number + len(steps) > 2 and len(text_in(last.contents)) < 2000  # It may quote them.
    if is_short and _PILE.search(last.instruction[:2000]):
        yield Sign("repeat", "instruction", {"what": "the same text piles up in the instruction"})
    for earlier, later in itertools.pairwise(each.opening for each in steps if each.agent == last.agent):
        before, found, after = later.partition(earlier) if earlier else ("", "", "")
        if found and (before + after).strip() and earlier.startswith(before) and earlier.endswith(after):
            yield Sign("repeat", "message", {"what": "the same text piles up in the user's message"})


def holes(exchanges: list[Exchange]) -> Iterator[Sign]:
    """A history may be cut anywhere, but a message is not dropped from its middle since its turn failed."""
    for first, failed, last in zip(exchanges, exchanges[1:], exchanges[2:], strict=False):
        if first.run == last.run and failed.outcome is RunOutcome.FAILED and failed.stored and last.requests:
            sent = tags_in(last.requests[0].contents).keys()
            older, lost = (of_kinds(tags_in(each.stored[:1]), "order") for each in (first, failed))
            if older & sent and lost and lost.isdisjoint(sent):
                yield _loss("the message of a turn that failed", "text", "the next request to the model")


def damage(exchange: Exchange, has_mishap: bool) -> Iterator[Sign]:
    """To what the caller is shown in a turn that has completed, whatever failed on the way."""
    if {each.agent for each in exchange.requests} != {"assistant"}:
        return
    given = list({request.step: request.reply for request in exchange.requests}.values())
    events = exchange.whole
    replies, whole = "".join(each.text for each in given), "".join(each.text for each in events)
    chunks = "".join(event.text for event in exchange.delivered if event.partial)
    said = of_kinds(tags_in(chunks), "reply", "said")
    if any(chunks.count(tag) > replies.count(tag) > 0 for tag in said):
        yield Sign("chunks", "", {"what": "chunks that the caller has had are sent again"})
    elif any(count > 1 for count in (words_in(chunks) - (words_in(whole) | words_in(replies))).values()):
        yield Sign("chunks", "", {"what": "what is added once to the reply is added to each of its chunks"})
    elif said and whole == replies and len(exchange.turn.replies) == 1 and not whole.startswith(chunks):
        yield Sign("chunks", "", {"what": "its chunks, joined, are not the reply or its start"})
    thoughts = [part.text for each in events for part in parts_of(each.content) if part.thought]
    if thoughts and words_in(thoughts) - words_in(given, whole):
        yield Sign("thought edited", "")
    if (
        has_mishap
        and said
        and whole == chunks != replies
        and replies.startswith(whole)
        and not any(each.error_code for each in events)
    ):
        yield Sign("hidden failure", "model", {"what": "the start of a broken reply passes for all of it"})
    if any(text_in(each).count(EDIT) > 1 for each in events):
        yield Sign("repeat", "edit", {"what": "a later plugin edits a kept answer, since that is no copy"})


def words_in(*values: Any) -> Counter[str]:
    return Counter(re.findall(r"\w\w+", text_in(*values)))


def refusal(contents: list[Content]) -> str | None:
    """Why Gemini or OpenAI would answer 400."""
    calls: list[Any] = []
    for place, message in enumerate(contents):
        parts = message.parts or [] if isinstance(message, Content) else [message]
        if not all(isinstance(part, Part) for part in parts) or not isinstance(message, Content):
            return "a message is not a Content made of Parts"
        if message.role not in ("user", "model", None):
            return f"a message has the role {message.role!r}, where only user and model are allowed"
        if not parts or not all(part.text or any(vars(part).values()) for part in parts):
            return "a message or one of its parts is empty"
        if any(sum(vars(part)[name] is not None for name in _DATA) > 1 for part in parts):
            return "a part has both a text and other data"
        results = [(each.name, each.id) for part in parts if (each := part.function_response)]
        if (results or calls) and Counter(results) != Counter(calls):
            return _UNANSWERED if calls else "a tool's result does not follow its call"
        calls = [(call.name, call.id) for part in parts if (call := part.function_call)]
        if calls and (not place or message.role != "model"):
            return "a tool call is not the model's answer to a user's turn"
    if calls or not contents:
        return _UNANSWERED if calls else "it has no messages"
    return "it ends with the model's turn" if contents[-1].role == "model" else None
