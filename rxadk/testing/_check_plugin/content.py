"""Laws about what is said: whose it is, whether it fits, whether a provider accepts it, and whether any is lost."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from google.genai.types import Content, Part

from rxadk.data import Event, RunOutcome
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import Exchange, Request, StandIns, tags_in, text_in

_FAILURE = re.compile(r"in run ([a-z]+), as scheduled")
_WHAT = {"user": "id", "session": "session id", "account": "state", "note": "state", "row": "tool result"}
_WHAT |= dict.fromkeys(("order", "more", "file"), "message") | dict.fromkeys(
    ("query", "arg"), "tool arguments"
)
# For each kind of tag: what holds it, and the word that declares its loss.
_HOLDS = {
    **dict.fromkeys(("order", "more", "reply", "said"), ("some text", "text")),
    **dict.fromkeys(("file", "image"), ("a file", "files")),
    **dict.fromkeys(("query", "arg"), ("a tool call or one of its arguments", "calls")),
    "code": ("a part that holds code", "parts"),
    "sign": ("a thought signature", "parts"),
    "row": ("a tool's result, or some of it,", "results"),
    "account": ("the agent's instruction", "instruction"),
}
_UNANSWERED = "a tool call is not followed by a result with its name and id"
_METADATA = ("usage_metadata", "grounding_metadata", "error_code")


class ContentLaws:
    """Judges the turns that one plugin has served. `holders` finds the attributes that contain a text."""

    def __init__(self, stand_ins: StandIns, holders: Callable[[str], list[str]]) -> None:
        self.users: dict[str, str] = {}  # By invocation id, and by the name of a run.
        self._stand_ins, self._holders = stand_ins, holders
        self._queries: dict[str, set[str]] = {}  # For each tag in a result, those of its call.
        self._siblings: dict[str, set[str]] = {}  # For each tag in a reply's text, the others there.
        self._known: dict[int, tuple[object, dict[str, str]]] = {}

    def users_in(self, text: str) -> list[set[str]]:
        """For each piece of someone's data in `text`, the users whose it is."""
        owners = self._stand_ins.owners
        found = [owners[tag] for tag in tags_in(text) if tag in owners]
        return found + [
            {self.users[run]} for run in re.findall("e-[0-9a-f-]{32,36}", text) if run in self.users
        ]

    def signs(self, exchanges: list[Exchange], *, is_smooth: bool, probed: str = "") -> Iterator[Sign]:
        """`probed` names what holds a secret, and so may well be refused whole."""
        for each in exchanges:
            self.users[each.run] = each.user
            for use in each.tool_uses:
                self._queries.update(
                    dict.fromkeys(tags_in(use.result), _of_kinds(tags_in(use.args), "query"))
                )
            for request in each.requests:
                texts = _of_kinds(tags_in(request.reply.text), "reply", "said")
                self._siblings.update(dict.fromkeys(texts, texts))
        for each in exchanges:
            yield from self._strays(each, exchanges)
            yield from self._misfits(each)
            for reason in filter(None, (_refusal(request.contents) for request in each.requests)):
                yield Sign("bad request", reason, {"reason": reason})
            if is_smooth and each.outcome is RunOutcome.COMPLETED:
                yield from self._losses(each, probed)
                yield from () if probed else _repeats(each)
        self._known.clear()

    def _tags(self, values: Iterable[Any]) -> dict[str, str]:
        """The requests of a long session share most of their messages, so each is read once."""
        found: dict[str, str] = {}
        for value in values:
            if id(value) not in self._known:
                self._known[id(value)] = (value, tags_in(value))
            found |= self._known[id(value)][1]
        return found

    def _strays(self, exchange: Exchange, together: list[Exchange]) -> Iterator[Sign]:
        events = [*exchange.stored, *exchange.delivered]
        # `app:` state is there to be shared.
        writes = [
            item for each in events for item in each.actions.state_delta.items() if item[0][:4] != "app:"
        ]
        sent = {
            id(each): each
            for request in exchange.requests
            for each in (*request.contents, request.instruction)
        }
        twins = {each.user for each in together if each.asked[2:] == exchange.asked[2:]}
        for where, values in (
            ("events", events),
            ("request to the model", list(sent.values())),
            ("arguments for a tool", [use.args for use in exchange.tool_uses]),
            ("state", writes),
        ):
            text = text_in(values)
            strays = {
                f"the id of one user's run:{run}": {self.users.get(run)}
                for run in re.findall("e-[0-9a-f]{32}", text)
            }
            for tag, kind in tags_in(text).items():
                strays[f"one user's {_WHAT.get(kind, 'reply')}:{tag}"] = self._stand_ins.owners.get(
                    tag, {None}
                )  # type: ignore[assignment]
            for found in _FAILURE.finditer(text):
                strays[f"one user's error:{found[0]}"] = {self.users.get(found[1])}
            for name, users in strays.items():
                if users.isdisjoint({exchange.user, None}):
                    what, _, clue = name.partition(":")
                    is_answer = what.endswith(("reply", "result", "error")) and not users.isdisjoint(twins)
                    yield self._mixup(
                        "shared answer" if is_answer else "cross-talk", what, f"another's {where}", clue
                    )

    def _misfits(self, exchange: Exchange) -> Iterator[Sign]:
        asked, queries = self._stand_ins.asked, dict[str | None, set[str]]()
        agents = {each[-1] for each in asked.values()}
        fresh = self._tags(request.reply for request in exchange.requests)
        for event in (each for each in exchange.delivered if not each.partial):
            tags = {tag: kind for tag, kind in self._tags([event]).items() if tag in asked}
            # What belongs to another user is told as cross-talk.
            reused = [
                tag for tag in _of_kinds(tags, "reply", "said", "fault") if asked[tag][0] == exchange.user
            ]
            if reused and not event.get_function_responses() and fresh.keys().isdisjoint(tags):
                wanted = (*exchange.asked, event.author if event.author in agents else asked[reused[0]][-1])
                if tags[reused[0]] == "fault":
                    yield self._mixup("misfit", "an earlier call's failure", "a later run's reply", reused[0])
                elif not any(asked[tag] == wanted for tag in reused):
                    yield self._mixup("misfit", "the reply to another request", "this run's reply", reused[0])
                elif not self._siblings.get(reused[0], set()) <= tags.keys():
                    yield self._mixup(
                        "misfit", "only a piece of an earlier reply", "this run's reply", reused[0]
                    )
            queries |= {
                call.id: _of_kinds(tags_in(call.args), "query") for call in event.get_function_calls()
            }
            for result in event.get_function_responses():
                found = {
                    tag: self._queries.get(tag) or {tag}
                    for tag in _of_kinds(tags_in(result.response), "row", "query")
                }
                if (own := queries.get(result.id)) and found and all(map(own.isdisjoint, found.values())):
                    yield self._mixup("misfit", "one tool call's data", "another call's result", min(found))
        for use in exchange.tool_uses:
            if (
                (own := queries.get(use.call_id))
                and (got := _of_kinds(tags_in(use.args), "query"))
                and not own & got
            ):
                yield self._mixup("misfit", "one tool call's data", "another call's arguments", min(got))

    def _mixup(self, law: str, what: str, where: str, clue: str) -> Sign:
        def facts() -> dict[str, str]:
            holders = self._holders(clue)
            return {
                "what": what,
                "where": where,
                "lines": f"It was kept in {' and '.join(holders)}.\n" if holders else "",
            }

        return Sign(law, "", facts)

    def _losses(self, exchange: Exchange, probed: str) -> Iterator[Sign]:
        requests = [each for each in exchange.requests if each.agent in ("assistant", "writer")]
        is_saved = any(event.actions.artifact_delta for event in exchange.stored)
        whole = [event for event in exchange.delivered if not event.partial]
        said, delivered = self._tags([exchange.message]), self._tags(whole)
        if (
            requests
            and exchange.stored
            and (role := getattr(exchange.stored[0].content, "role", None)) == "model"
        ):
            yield Sign("wrong hook", "", {"what": f"a {role}'s message in place of the user's"})
            return
        for request in requests:
            sent, earlier = (
                self._tags(request.contents),
                [each for each in requests if each.step == request.step - 1],
            )
            if _of_kinds(said, "order") and said.keys().isdisjoint(self._tags(requests[0].contents)):
                yield Sign("wrong hook", "", {"what": "none of the user's message"})
            else:
                yield from _lost(said, sent, "the request to the model", is_saved)
            if "account" not in tags_in(request.instruction, request.contents[:1]).values():
                yield from _lost({"": "account"}, {}, "the request to the model", is_saved)
            if earlier and _of_kinds(delivered, "query") >= _of_kinds(
                calls := self._tags([earlier[-1].reply]), "query"
            ):
                kept = {tag: kind for tag, kind in calls.items() if kind in ("query", "sign")}
                yield from _lost(kept, sent, "the next request to the model", is_saved)
                ids = {result.id for event in whole for result in event.get_function_responses()}
                for use in (
                    each
                    for each in exchange.tool_uses
                    if each.call_id in ids and tags_in(each.args).keys() & kept
                ):
                    rows = tags_in(use.result)
                    if probed != "result" or not rows.keys().isdisjoint(sent):
                        yield from _lost(rows, sent, "the next request to the model", is_saved)
        for request in {each.step: each for each in requests}.values():
            yield from self._lost_from_reply(request, exchange, whole, probed, is_saved)
        calls_made = {call.id: call.args for event in whole for call in event.get_function_calls()}
        for use in exchange.tool_uses if requests else ():
            asked = calls_made.get(use.call_id) or {}
            yield from _lost(tags_in(asked), tags_in(use.args), "what the tool was given", is_saved=False)
            if asked.get("limit") == 3 and not isinstance(use.args.get("limit"), int | float):
                yield _loss("an argument that is a number", "calls", "what the tool was given")
            if use.writes.keys() - {key for each in exchange.stored for key in each.actions.state_delta}:
                yield _loss("a tool's write to state", "metadata", "the session")

    def _lost_from_reply(
        self, request: Request, exchange: Exchange, whole: list[Event], probed: str, is_saved: bool
    ) -> Iterator[Sign]:
        """A reply of which nothing is left has been refused. One of which something is left has been damaged."""
        given = self._tags([request.reply])
        anchors = (
            _of_kinds(given, "reply") if probed == "reply" else _of_kinds(given, "reply", "said", "query")
        )
        for where, events in (("what the caller got", whole), ("the session", exchange.stored)):
            found = [
                each
                for each in events
                if not each.get_function_responses() and anchors & self._tags([each]).keys()
            ]
            if not found:
                if probed == "message" and anchors and where != "the session":
                    yield Sign("late refusal", "")
                continue
            yield from _lost(given, self._tags(found), where, is_saved)
            for name in _METADATA:
                if getattr(request.reply, name) and not any(getattr(each, name) for each in found):
                    yield _loss(f"the reply's {name}", "metadata", where)
            if "idea" in tags_in([each.text for each in found]).values():
                yield Sign("thought shown", "")


def _of_kinds(tags: dict[str, str], *kinds: str) -> set[str]:
    return {tag for tag, kind in tags.items() if kind in kinds}


def _lost(given: dict[str, str], found: dict[str, str], where: str, is_saved: bool) -> Iterator[Sign]:
    """A file or a result that is saved as an artifact is not lost."""
    for kind in dict.fromkeys(kind for tag, kind in given.items() if tag not in found and kind in _HOLDS):
        if not (is_saved and kind in ("file", "image", "row")):
            yield _loss(*_HOLDS[kind], where)


def _loss(what: str, word: str, where: str) -> Sign:
    return Sign("loss", word, {"what": what, "where": where, "word": word})


def _repeats(exchange: Exchange) -> Iterator[Sign]:
    replies = [request.reply.text for request in exchange.requests]
    whole = "".join(event.text for event in exchange.delivered if not event.partial)
    chunks = "".join(event.text for event in exchange.delivered if event.partial)
    stored = text_in([event.text for event in exchange.stored])
    if any(stored.count(tag) > text_in(replies).count(tag) for tag in _of_kinds(tags_in(replies), "reply")):
        yield Sign("repeat", "reply", {"what": "the reply is stored more than once"})
    if any(count > 1 for count in Counter(use.call_id for use in exchange.tool_uses).values()):
        yield Sign("repeat", "tool", {"what": "a tool call that succeeded is carried out again"})
    if exchange.requests and re.search(
        r"(\w.{9,200}?)\1{4}", exchange.requests[-1].instruction[:2000], re.DOTALL
    ):
        yield Sign("repeat", "instruction", {"what": "the same text piles up in the instruction"})
    added = _words(chunks) - (_words(whole) | _words("".join(replies)))
    if any(count > 1 for count in added.values()):
        yield Sign("chunks", "", {"what": "what is added once to the reply is added to each of its chunks"})
    elif len(chunks.split()) < len(whole.split()) and "".join(chunks.split()) == "".join(whole.split()):
        yield Sign("chunks", "", {"what": "the spaces at the ends of chunks are lost, so words run together"})


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w\w+", text.lower()))


def _refusal(contents: list[Content]) -> str | None:
    """Why Gemini or OpenAI would answer 400."""
    calls: list[Any] = []
    for place, message in enumerate(contents):
        if not isinstance(message, Content) or not all(
            isinstance(part, Part) for part in message.parts or ()
        ):
            return "a message is not a Content made of Parts"
        if message.role not in ("user", "model", None):
            return f"a message has the role {message.role!r}, where only user and model are allowed"
        if not message.parts or not all(part.text or any(vars(part).values()) for part in message.parts):
            return "a message or one of its parts is empty"
        results = [(each.name, each.id) for part in message.parts if (each := part.function_response)]
        if Counter(results) != Counter(calls):
            return _UNANSWERED if calls else "a tool's result does not follow its call"
        calls = [(each.name, each.id) for part in message.parts if (each := part.function_call)]
        if calls and (not place or message.role != "model"):
            return "a tool call is not the model's answer to a user's turn"
    if calls or not contents:
        return _UNANSWERED if calls else "it has no messages"
    return "it ends with the model's turn" if contents[-1].role == "model" else None
