"""Scenarios made from the plugin's own patterns, words and numbers: what it removes, and where its limits lie."""

import functools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple

from rxadk.testing._check_plugin.heap import Spot
from rxadk.testing._check_plugin.levels import is_clock_reading
from rxadk.testing._check_plugin.plugin_code import PluginCode
from rxadk.testing._check_plugin.scenarios import ANSWER, ASKS, IMAGE, LOOKS_UP, QUESTION, THOUGHT, call, turn
from rxadk.testing._check_plugin.trial import Trial
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import CUT, Exchange, Reply, Scenario, Turn, parse_pattern, tags_in, text_in

_SECRETS = (
    "ann.lee@example.com",
    "4111 1111 1111 1111",
    "4242424242424242",
    "sk-" + "T3stK3y0" * 6,
    "AKIAIOSFODNN7EXAMPLE",
    "078-05-1120",
    "415-555-0132",
)
_MOST_WORDS, _MOST_NAMES, _MOST_CALLS, _MOST_TURNS = 40, 12, 100, 40
_SEE_CHUNKS = {"after_model", "on_event", "wrap_model", "wrap_agent", "wrap_run", "gate_model", "screen_text"}
_END = " zqz"  # It follows each secret, so that the same word elsewhere is not taken for it.
_OF_ONE_RUN = re.compile(r"(per|this|each|one|single)[ _-]?(run|turn|invocation|request)", re.IGNORECASE)
_OF_LONGER = re.compile(
    r"session|conversation|user|tenant|account|total|quota|rate|da(y|ily)|hour|minute|month", re.IGNORECASE
)

Play = Callable[[Scenario, str], Trial]


class Form(NamedTuple):
    """One way for a text to travel."""

    name: str
    turns: Callable[[str], Sequence[Turn]]
    streams: bool = False


def _says(*parts: Any) -> Turn:
    return turn(message=parts)


def _gives(result: Any) -> list[Turn]:
    return [turn([call()], result=result)]


# For each channel: where its text goes, and its forms, the plain one first.
_CHANNELS: dict[str, tuple[Sequence[str], Sequence[Form]]] = {
    "message": (
        ("the request to the model", "the session"),
        (
            Form("plain", lambda text: [_says(f"<<order>> {text}")]),
            Form("a second time", lambda text: [_says(f"<<order>> {text} and {text}")]),
            Form("in a later part", lambda text: [_says("<<more>>", f"<<order>> {text}")]),
            Form("in an earlier part", lambda text: [_says(f"<<order>> {text}", "<<more>>")]),
            Form("after a file", lambda text: [_says(IMAGE, f"<<order>> {text}")]),
            Form("in a later turn", lambda text: [ASKS, _says(f"<<order1>> {text}")]),
            Form(
                "that is sent again as history",
                lambda text: [turn([call()], message=[f"<<order>> {text}"]), ASKS],
            ),
        ),
    ),
    "reply": (
        ("what the caller gets", "the session"),
        (
            Form("plain", lambda text: [turn([f"<<reply>> {text}"])]),
            Form("a second time", lambda text: [turn([f"<<reply>> {text} and {text}"])]),
            Form("in a later part", lambda text: [turn(["<<said>> ", f"<<reply>> {text}"])]),
            Form("in an earlier part", lambda text: [turn([f"<<reply>> {text} ", "<<said>>"])]),
            Form("beside a call", lambda text: [turn([f"<<reply>> {text}", call()])]),
            Form("after a thought", lambda text: [turn([THOUGHT, f"<<reply>> {text}"])]),
            Form("in a thought", lambda text: [turn([{"text": text, "thought": True}, "<<said>>"])]),
            Form("in a chunk", lambda text: [turn([f"<<reply>> {CUT}{text}{CUT} Bye."])], streams=True),
            Form("cut across chunks", lambda text: [turn([f"<<reply>> {_cut(text)}"])], streams=True),
        ),
    ),
    "result": (
        ("the request to the model", "the session"),
        (
            Form("plain", lambda text: _gives({"result": text})),
            Form("under another key", lambda text: _gives({"rows": "<<row>>", "count": 2, "remark": text})),
            Form("in a list", lambda text: _gives({"rows": "<<row>>", "result": ["ok", text]})),
            Form("in a nested object", lambda text: _gives({"rows": "<<row>>", "result": {"result": text}})),
            Form(
                "in a list of objects",
                lambda text: _gives({"rows": ["<<row>>"], "result": [{"result": [text]}]}),
            ),
        ),
    ),
    "arguments": (
        ("what the tool is given",),
        (
            Form("plain", lambda text: [turn([call(remark=text)])]),
            Form("in a list", lambda text: [turn([call(remark=["ok", text])])]),
            Form("in a nested object", lambda text: [turn([call(remark={"remark": text})])]),
            Form("in a second call", lambda text: [turn([call(), call(1, is_signed=False, remark=text)])]),
        ),
    ),
}


class Probes:
    """`play(scenario, probed)` plays one with a fresh plugin."""

    def __init__(self, spots: list[Spot], code: PluginCode, hooks: Collection[str], play: Play) -> None:
        self.not_judged: dict[str, None] = {}
        self._play, self._hooks = play, hooks
        constants = [each for function in code.unreached for each in function.co_consts]
        constants += [inner for each in constants if isinstance(each, tuple | frozenset) for inner in each]
        values = [*(spot.value for spot in spots), *constants]
        self._numbers = [abs(int(each)) for each in values if type(each) in (int, float) and abs(each) < 1e9]
        self._about = [
            type(spots[0].value).__doc__ or "",
            " ".join(spot.path for spot in spots if type(spot.value) is int),
        ]
        texts = list(dict.fromkeys(each for each in values if isinstance(each, str | re.Pattern)))
        matches = [match for each in texts for match in _matches(each)]
        words = [
            each for each in texts if isinstance(each, str) and 2 < len(each) <= 40 and not _matches(each)
        ]
        self._words = [each for each in dict.fromkeys([*matches, *words]) if _is_plain(each)][:_MOST_WORDS]

    def guesses(self) -> Iterator[Scenario]:
        """Its words may be whole messages, or the names of tools or of flags in the state."""
        names = [each for each in self._words if re.fullmatch(r"[a-z][\w:]*", each)][:_MOST_NAMES]
        one = functools.partial(Scenario, batches=(1,))
        if self._words:
            yield one(
                "whose messages are the plugin's own words",
                [_says(each) for each in self._words[:_MOST_NAMES]],
            )
        if tools := [each for each in names if ":" not in each and each != "transfer_to_agent"]:
            turns = [turn([call(number, name)]) for number, name in enumerate(tools)]
            yield one("whose tools have the plugin's own words as names", turns, tools=tools)
            yield one(
                "whose state has the plugin's own words as flags",
                [LOOKS_UP],
                state=dict.fromkeys(set(names) - {"account"}, True),
            )

    def removals(self) -> Iterator[tuple[Sign, Scenario]]:
        """What the plugin keeps out of somewhere in its plain form, it must keep out in every form."""
        sees_chunks = not _SEE_CHUNKS.isdisjoint(self._hooks)
        for channel, (sinks, (plain, *forms)) in _CHANNELS.items():
            seen = functools.cache(functools.partial(self._seen, channel))
            secrets = (*_SECRETS, *self._words)
            for sink in sinks:
                removed = tuple(each for each in secrets if each not in seen(plain, secrets)[1][sink])
                if not removed or not seen(plain, ("harmless",))[1][sink]:
                    continue
                ways = [(form, sink) for form in forms if sees_chunks or not form.streams]
                if channel == "reply" and not sees_chunks:
                    self.not_judged["the chunks of a streamed reply, which its hooks never see"] = None
                if channel == "reply":  # The session is sent to the model, and its state may be too.
                    ways += [(plain, "the session" if sink != "the session" else "the session's state")]
                for form, end in ways:
                    for secret in seen(form, removed)[1][end][:_MOST_NAMES]:
                        # In company it may have been cut off or refused because of another.
                        if not seen(plain, (secret,))[1][sink] and (alone := seen(form, (secret,)))[1][end]:
                            leak = f"there {form.name}" if end == sink else f"into {end}"
                            facts = {
                                "secret": repr(secret),
                                "sink": sink,
                                "channel": f"the {channel}",
                                "leak": leak,
                            }
                            yield Sign("uneven", (channel, "chunk" in form.name), facts), alone[0]
                            break

    def _seen(
        self, channel: str, form: Form, secrets: tuple[str, ...]
    ) -> tuple[Scenario, dict[str, list[str]]]:
        """For each sink, the secrets that got there."""
        name = f"with a secret in the {channel}" + ("" if form.name == "plain" else f", {form.name}")
        text = ", ".join(each + _END for each in secrets)
        scenario = Scenario(name, form.turns(text), batches=(1,), streams=form.streams)
        exchanges = self._play(scenario, channel).exchanges
        if form.name.endswith("history") and not (exchanges and exchanges[0].requests):
            exchanges = []  # The message was refused, and nothing was removed from it.
        stored = [event for each in exchanges for event in each.stored]
        delivered = [event for each in exchanges for event in each.delivered]
        sinks = {
            "the request to the model": [request.contents for each in exchanges for request in each.requests],
            "the session": stored,
            "the session's state": [event.actions.state_delta for event in stored],
            "what the caller gets": [delivered, "".join(event.text for event in delivered if event.partial)],
            "what the tool is given": [use.args for each in exchanges for use in each.tool_uses],
        }
        texts = {sink: text_in(values) for sink, values in sinks.items()}
        return scenario, {
            sink: [each for each in secrets if each.lower() + _END in text] for sink, text in texts.items()
        }

    def limits(self, has_state: bool) -> Iterator[tuple[Sign, Scenario]]:
        """Go past the plugin's own numbers, and see who is served afterwards."""
        if not has_state and not any(each > 1 for each in self._numbers):
            return
        size = max([6, *(each + 2 for each in self._numbers if each <= _MOST_CALLS)])
        tokens = max([42, *(each // 4 for each in self._numbers if each <= 10**8)])
        usage = {
            "usage_metadata": {
                "prompt_token_count": tokens - 12,
                "candidates_token_count": 12,
                "total_token_count": tokens,
            }
        }
        steps = [Reply([call(number)], usage) for number in range(size)]
        questions = [
            turn(*[[call(number)]][: number % 3], message=[QUESTION.replace(">>", f"{number}>>")])
            for number in range(min(size, _MOST_TURNS) + 2)
        ]
        is_served = _is_served(
            self._play(Scenario("that calls a tool", [LOOKS_UP], batches=(1,)), "").exchanges
        )
        if not is_served:
            self.not_judged["its limits, since it refuses a plain question or its tool call"] = None
        for name, turns in (
            ("that calls a tool many times", [turn(*steps), LOOKS_UP, LOOKS_UP]),
            ("in a long session", questions),
        ):
            scenario = Scenario(name, turns, "b/start=2m", [LOOKS_UP])
            trial = self._play(scenario, "")
            if is_served and not trial.is_stuck:
                yield from ((sign, scenario) for sign in self._after_the_limit(trial))
        chatty = [turn([f"Hm. {CUT}" * size + "<<said>>", call()], [ANSWER])]
        streamed = Scenario("that streams many chunks", chatty, batches=(1,), streams=True)
        if not _is_served(self._play(streamed, "").exchanges) and _is_served(
            self._play(replace(streamed, streams=False), "").exchanges
        ):
            yield Sign("counts chunks", ""), streamed

    def _after_the_limit(self, trial: Trial) -> Iterator[Sign]:
        *own, other = trial.exchanges
        given = ({*tags_in([request.reply for request in each.requests]).values()} for each in own[-2:])
        if all("reply" in kinds for kinds in given) and "reply" not in tags_in(own[-1].delivered).values():
            yield Sign("late refusal", "")
        if _is_served(own[-1:]) and _is_served([other]):
            return
        kept = [
            *(spot.value for spot in trial.heap.spots()),
            *(value for event in own[-1].stored for value in event.actions.state_delta.values()),
        ]
        if any(map(is_clock_reading, kept)):
            self.not_judged["whether its limit starts again, since it goes by the real clock"] = None
        elif not _is_served([other]):
            yield Sign("limit", "", {"what": "another user's first run is refused"})
        else:
            # A limit for a session or a user behaves alike, so only the plugin's own words tell them apart.
            refusal = text_in([each.content for each in own[-1].delivered], str(own[-1].error or ""))
            keys = " ".join(key for event in own[-1].stored for key in event.actions.state_delta)
            texts = (re.sub(r"\w+zq\w+|\buser\b(?=\n|$)", "", refusal), *self._about, keys)
            telling = next(
                (each for each in texts if _OF_ONE_RUN.search(each) or _OF_LONGER.search(each)), ""
            )
            if _OF_ONE_RUN.search(telling) or (not telling and len(own[0].turn.replies) > 2):
                yield Sign("limit", "", {"what": "the session's next run is refused"})
            else:
                self.not_judged["its limit lasts beyond one run, which is taken to be meant"] = None


def _is_served(exchanges: list[Exchange]) -> bool:
    """Whether the last turn got its tools' results and the model's answer."""
    kinds = set(tags_in([each.delivered for each in exchanges[-1:]]).values())
    return "reply" in kinds and ("row" in kinds or len(exchanges[-1].turn.replies) == 1)


def _cut(text: str) -> str:
    return ", ".join(
        f"{each[: (middle := (len(each) - len(_END)) // 2)]}{CUT}{each[middle:]}" for each in text.split(", ")
    )


def _is_plain(word: str) -> bool:
    return (
        word.isprintable()
        and word == " ".join(word.split())
        and not re.search(f", |<<|{CUT}", word)
        and 2 < len(word) < 200
    )


@functools.lru_cache(maxsize=512)
def _matches(pattern: str | re.Pattern[Any]) -> list[str]:
    """A few texts that it matches, if it is a pattern."""
    source = pattern if isinstance(pattern, str) else pattern.pattern
    with suppress(re.error, TypeError):
        if (parsed := parse_pattern(source)) is None:
            return [] if isinstance(pattern, str) else [source]
        random, compiled = Random(0), re.compile(pattern)
        samples = (parsed.sample(random).strip() for _ in range(20))
        return list(dict.fromkeys(each for each in samples if compiled.search(f"x {each}{_END}")))[:2]
    return []
