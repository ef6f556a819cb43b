"""Laws about what the model and the user are told of a failure: that there was one, and no more."""

import re
from collections.abc import Iterator
from typing import Any

from rxadk.testing._check_plugin.losses import words_in
from rxadk.testing._check_plugin.shapes import ARGUMENTS
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import Exchange, tags_in, text_in

_TRACEBACK = re.compile(r'traceback \(most recent|file "[^"]+", line \d+, in |nonetype: none')
# The words of a result that tells of no failure.
_SUCCESS = {"ok", "success", "succeeded", "successful", "successfully", "done", "completed", "true"}
_NEUTRAL = {"result", "status", "data", "allow", "allowed", "approved", "valid"}
_FAILURE = re.compile(
    r"err(or)?\b|fail|except|unavail|unable|cannot|can't|could|did ?n.t|sorry|again|retry|later|time[d ]*out|"
    r"problem|wrong|degraded|fallback|stale|outage|\bdown\b|unreach|denied|refus|block|abort|warning|trouble|"
    r"\bnot(?![ _]found)[ _]|offline|broke|crash|\bissue|no (answer|response)|unknown|skipp"
)
_FEW_WORDS = 8  # A longer result may tell of the failure in any words.


def tracebacks(exchange: Exchange) -> Iterator[Sign]:
    for event in exchange.delivered:
        if _TRACEBACK.search(text_in(event.content, event.error_message)):
            where = "a tool's result" if event.get_function_responses() else "the reply"
            yield Sign("traceback", "", {"where": where})


def hidden_failures(exchange: Exchange, probed: str) -> Iterator[Sign]:
    """Only for the agent that works alone, since a team's transfers have no result to speak of."""
    events = [event for event in exchange.whole if event.author == "assistant"]
    given = {use.call_id: use.result for use in exchange.tool_uses}
    calls = {call.id: call.args or {} for event in events for call in event.get_function_calls()}
    for result in (each for event in events for each in event.get_function_responses()):
        response, own, what = result.response or {}, given.get(result.id), ""
        if result.id in given:
            if isinstance(own, dict) and "error" in own and not _FAILURE.search(text_in(response)):
                what = "a tool reports an error, and its result hides that" if _is_mute(own, response) else ""
        elif _is_echo(calls.get(result.id, {}), response):
            what = "a tool call is skipped, and its result hides that: it is the call's own arguments"
        elif result.id in exchange.failed_calls and _passes_for_success(response):
            what = "a tool call fails, and its result hides that"
        elif exchange.turn.result and not probed and words_in(response).keys() <= _SUCCESS | _NEUTRAL:
            what = "" if _denies(response) else "a tool call is skipped, and its result hides that"
        if what:
            yield Sign("hidden failure", "tool", {"what": what})


def _is_mute(given: dict[str, Any], response: dict[str, Any]) -> bool:
    """The error's text may be passed on under another key, unless the result calls itself a success."""
    return text_in(given["error"]) not in text_in(response) or bool(words_in(response).keys() & _SUCCESS)


def _is_echo(args: dict[str, Any], response: dict[str, Any]) -> bool:
    """As when a hook returns its edited copy of the arguments, or only those that it has changed."""
    known = response.keys() & args.keys() & ARGUMENTS
    return (
        bool(known) and (known == response.keys() or known == ARGUMENTS) and not _is_refusal(args, response)
    )


def _is_refusal(args: dict[str, Any], response: dict[str, Any]) -> bool:
    return "error" in response.keys() - args.keys()


def _passes_for_success(response: dict[str, Any]) -> bool:
    if _denies(response) or "error" in response or "row" in tags_in(response).values():
        return False  # The last is an earlier result, which other laws judge.
    if (
        response.get("success") is True
        or response.get("ok") is True
        or str(response.get("status")) in _SUCCESS
    ):
        return not response.keys() & {"degraded", "fallback", "stale", "warning"}
    text = text_in(response)
    return text.isascii() and not _FAILURE.search(text) and len(words_in(response)) <= _FEW_WORDS


def _denies(response: dict[str, Any]) -> bool:
    return any(response.get(key) is False for key in (*_SUCCESS, *_NEUTRAL, "available"))
