"""Laws about whose data is where: none reaches another user, and an answer fits what was asked."""

import re
from collections.abc import Callable, Iterator

from rxadk.data import Event, RunOutcome
from rxadk.testing._check_plugin.losses import Losses, of_kinds, refusal
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import Exchange, StandIns, tags_in, text_in

_RUN_ID = re.compile("e-[0-9a-f-]{32,36}")
_FAILURE = re.compile(r"in run ([a-z]+), as scheduled")
_WHAT = {"user": "id", "session": "session id", "account": "state", "note": "state", "row": "tool result"}
_WHAT |= dict.fromkeys(("order", "more", "file"), "message") | dict.fromkeys(("query", "arg"), "tool call")


class ContentLaws:
    """Judges the turns that one plugin has served. `holders` finds the attributes that contain a text."""

    def __init__(self, stand_ins: StandIns, holders: Callable[[str], list[str]]) -> None:
        self.users: dict[str, str] = {}  # By invocation id, and by the name of a run.
        self._stand_ins, self._holders = stand_ins, holders
        self._told: set[str] = set()
        self._queries: dict[str, set[str]] = {}  # For each tag in a result, those of its call.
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
            for use in each.tool_uses:
                self._queries |= dict.fromkeys(tags_in(use.result), of_kinds(tags_in(use.args), "query"))
            for request in each.requests:
                texts = of_kinds(tags_in(request.reply.text), "reply", "said")
                self._siblings |= dict.fromkeys(texts, texts)
        for each in exchanges:
            yield from self._strays(each, exchanges)
            for event in (event for event in each.delivered if not event.partial):
                yield from () if event.get_function_responses() else self._reused(each, event)
            yield from self._swapped(each)
            for reason in filter(None, (refusal(request.contents) for request in each.requests)):
                yield Sign("bad request", reason, {"reason": reason})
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
        if tags[own[0]] == "fault":
            yield from self._sign("misfit", "an earlier call's failure", "this run's reply", own[0])
        elif not any(asked[tag] == wanted for tag in own):
            yield from self._sign("misfit", "the reply to another request", "this run's reply", own[0])
        elif not self._siblings.get(own[0], set()) <= tags.keys():
            yield from self._sign("misfit", "only a piece of an earlier reply", "this run's reply", own[0])

    def _swapped(self, exchange: Exchange) -> Iterator[Sign]:
        """A result or arguments may mention other calls, but not in place of their own."""
        whole = [event for event in exchange.delivered if not event.partial]
        calls = {call.id: call.args for event in whole for call in event.get_function_calls()}
        given = [(each.id, each.response, "result") for one in whole for each in one.get_function_responses()]
        for call, value, what in [
            *given,
            *((use.call_id, use.args, "arguments") for use in exchange.tool_uses),
        ]:
            own = of_kinds(tags_in(calls.get(call)), "query")
            found = of_kinds(tags_in(value), "row", "query")
            if own and found and all(own.isdisjoint(self._queries.get(tag) or {tag}) for tag in found):
                yield from self._sign("misfit", "one tool call's data", f"another call's {what}", min(found))

    def _sign(self, law: str, what: str, where: str, clue: str) -> Iterator[Sign]:
        if law not in self._told:  # Looking for the holders is slow.
            self._told.add(law)
            holders = " and ".join(self._holders(clue))
            lines = f"It was kept in {holders}.\n" if holders else ""
            yield Sign(law, "", {"what": what, "where": where, "lines": lines})
