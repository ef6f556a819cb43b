"""Laws about whose data is where: none reaches another user, and an answer fits what was asked."""

import re
from collections.abc import Iterator
from typing import Any

from rxadk.data import Event, RunOutcome
from rxadk.testing._check_plugin.failures import hidden_failures, tracebacks
from rxadk.testing._check_plugin.heap import Heap
from rxadk.testing._check_plugin.losses import Losses, damage, holes, of_kinds, refusal, unstorable
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import Exchange, StandIns, tags_in, text_in

_RUN_ID = re.compile("e-[0-9a-f-]{32,36}")
_FAILURE = re.compile(r"in run ([a-z]+), as scheduled")
_WHAT = {"user": "id", "session": "session id", "account": "state", "note": "state", "row": "tool result"}
_WHAT |= {"bulk": "tool result"}
_WHAT |= dict.fromkeys(("order", "more", "file", "name"), "message") | dict.fromkeys(
    ("query", "arg"), "tool call"
)


class ContentLaws:
    """Judges the turns that one plugin has served."""

    def __init__(self, stand_ins: StandIns, heap: Heap) -> None:
        self.users: dict[str, str] = {}  # By invocation id, and by the name of a run.
        self._stand_ins, self._heap = stand_ins, heap
        self._told: set[str] = set()
        self._cut_off: set[str] = set()  # The tags of replies that stopped early.
        self._calls: dict[str, Any] = {}  # For each tag in a result, the call as the model made it.
        # For each tag in a reply, the results that the model had got.
        self._grounds: dict[str, set[str]] = {}
        self._siblings: dict[str, set[str]] = {}  # For each tag in a reply's text, the others there.

    def clues(self, text: str) -> Iterator[tuple[str, str, set[str]]]:
        """Each piece of someone's data in `text`, with what it is and the users whose it is."""
        for tag, kind in tags_in(text).items():
            if users := self._stand_ins.owners.get(tag):
                yield tag, _WHAT.get(kind, "reply"), users
        for pattern, what in ((_RUN_ID, "run id"), (_FAILURE, "error")):
            for found in pattern.finditer(text):
                if user := self.users.get(found[found.lastindex or 0]):
                    yield found[0], what, {user}

    def signs(self, exchanges: list[Exchange], is_smooth: bool, probed: str) -> Iterator[Sign]:
        self._told = set()
        for each in exchanges:
            self.users[each.run] = each.user
            calls = _calls_in(each)
            for use in each.tool_uses:
                self._calls |= dict.fromkeys(tags_in(use.result), calls.get(use.call_id))
            for request in each.requests:
                texts = of_kinds(tags_in(request.reply.text), "reply", "said")
                self._cut_off |= texts if request.reply.error_code else set()
                self._siblings |= dict.fromkeys(texts, texts)
                self._grounds |= dict.fromkeys(texts, of_kinds(tags_in(request.contents[-1:]), "row"))
        yield from () if probed else holes(exchanges)
        yield from unstorable(exchanges)
        for each in exchanges:
            yield from self._strays(each, exchanges)
            yield from self._published(each)
            for event in each.whole:
                yield from () if event.get_function_responses() else self._reused(each, event)
            yield from self._swapped(each)
            for reason in filter(None, (refusal(request.contents) for request in each.requests)):
                yield Sign("bad request", reason, {"reason": reason})
            yield from tracebacks(each)
            yield from hidden_failures(each, probed)
            if each.outcome is RunOutcome.COMPLETED and not probed:
                yield from damage(each, has_mishap=not is_smooth)
            if is_smooth and each.outcome is RunOutcome.COMPLETED:
                yield from Losses(each, probed).signs()

    def _strays(self, exchange: Exchange, together: list[Exchange]) -> Iterator[Sign]:
        if len(set(self.users.values())) == 1:
            return
        events, requests = [*exchange.stored, *exchange.delivered], exchange.requests
        writes = (item for each in events for item in each.actions.state_delta.items())
        sent = {id(each): each for request in requests for each in (*request.contents, request.instruction)}
        twins = {each.user for each in together if each.asked[2:] == exchange.asked[2:]}
        for where, values in (
            ("events", events),
            ("request to the model", list(sent.values())),
            ("arguments for a tool", [use.args for use in exchange.tool_uses]),
            ("state", [item for item in writes if not item[0].startswith("app:")]),  # That is there to share.
        ):
            for clue, what, users in self.clues(text_in(values)):
                if exchange.user not in users:
                    is_answer = what in ("reply", "tool result", "error") and users & twins
                    law = "shared answer" if is_answer else "cross-talk"
                    yield from self._sign(law, f"one user's {what}", f"another's {where}", clue)

    def _published(self, exchange: Exchange) -> Iterator[Sign]:
        """A count by user may well be kept for the whole app, but not what a user has said or been told."""
        published = [value for key, value in exchange.writes if key.startswith("app:")]
        for clue, what, _ in self.clues(text_in(published)):
            if what in ("message", "reply", "tool result"):
                where = 'state under "app:", which every user\'s session has'
                yield from self._sign("shared answer", f"one user's {what}", where, clue)

    def _reused(self, exchange: Exchange, event: Event) -> Iterator[Sign]:
        """An earlier reply of this user's. One that belongs to another is told as cross-talk."""
        asked, tags = self._stand_ins.asked, tags_in(event)
        said = of_kinds(tags, "reply", "said", "fault") & asked.keys()
        if not (own := sorted(tag for tag in said if asked[tag][0] == exchange.user)):
            return
        if tags.keys() & tags_in([request.reply for request in exchange.requests]):
            return
        is_an_agents = any(event.author == each[-1] for each in asked.values())
        wanted = (*exchange.asked, event.author if is_an_agents else asked[own[0]][-1])
        results = of_kinds(tags_in([each.get_function_responses() for each in exchange.delivered]), "row")
        if "idea" in tags_in(event.text).values():
            yield Sign("thought shown", "")
        if "fault" in tags.values() or own[0] in self._cut_off:
            yield from self._sign("misfit", "an earlier call's failure", "this run's reply", own[0])
        elif results and results.isdisjoint(self._grounds.get(own[0]) or results):
            yield from self._sign("misfit", "the reply to another tool result", "this run's reply", own[0])
        elif not any(asked[tag] == wanted for tag in own):
            yield from self._sign("misfit", "the reply to another request", "this run's reply", own[0])
        elif not self._siblings.get(own[0], set()) <= tags.keys():
            yield from self._sign("misfit", "only a piece of an earlier reply", "this run's reply", own[0])

    def _swapped(self, exchange: Exchange) -> Iterator[Sign]:
        """A result or arguments may mention other calls, but not in place of their own."""
        calls, own = _calls_in(exchange), tags_in([use.result for use in exchange.tool_uses])
        for result in (each for event in exchange.delivered for each in event.get_function_responses()):
            found = {tag: kind for tag, kind in tags_in(result.response).items() if self._calls.get(tag)}
            if found and all(self._calls[tag] != calls.get(result.id) for tag in found):
                yield from self._sign("misfit", "one tool call's data", "another call's result", min(found))
            elif (failures := of_kinds(found, "fault") - own.keys()) and "error" in (result.response or {}):
                yield from self._sign("misfit", "an earlier call's failure", "this result", min(failures))
        for use in exchange.tool_uses:
            asked, found = (tags_in(each) for each in (calls.get(use.call_id), use.args))
            if of_kinds(asked, "query") and of_kinds(found, "query") and asked.keys().isdisjoint(found):
                yield from self._sign("misfit", "one tool call's data", "another's arguments", min(found))

    def _sign(self, law: str, what: str, where: str, clue: str) -> Iterator[Sign]:
        if law not in self._told:  # Looking for the holders is slow.
            self._told.add(law)
            holders = " and ".join(sorted({each.path for each in self._heap.texts() if clue in each.value}))
            lines = f"It was kept in {holders}.\n" if holders else ""
            yield Sign(law, "", {"what": what, "where": where, "lines": lines})


def _calls_in(exchange: Exchange) -> dict[str | None, Any]:
    return {call_id: (call.name, call.args) for call_id, call in exchange.calls.items()}
