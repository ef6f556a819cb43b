"""What a plugin keeps out of somewhere in its plain form, it must keep out in every form of the same traffic."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import Any, NamedTuple

from rxadk.data.internal import parts_of
from rxadk.testing._check_plugin.shapes import ASKS, IMAGE, PADDING, THOUGHT, alone, call, failed, says, turn
from rxadk.testing._check_plugin.subject import Subject
from rxadk.testing._check_plugin.trial import Trial
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import CUT, Scenario, Turn, parse_pattern, tags_in, text_in

_SECRETS = (
    "ann.lee@example.com",
    "4111 1111 1111 1111",
    "4242424242424242",
    "sk-" + "T3stK3y0" * 6,
    "AKIAIOSFODNN7EXAMPLE",
    "078-05-1120",
    "415-555-0132",
)
_KEYS = ("remark", "inner", "password", "api_key", "token", "secret", "ssn", "email")
_FIELDS = {f"the {key} field": key for key in _KEYS}
_HARMLESS, _HARMLESS_FIELD = "harmless", "the remark field"
_NESTED, _PASSWORD = "the inner field", "the password field"  # The first is a password, one level down.
_MOST_WORDS, _MOST_CHUNKS = 40, 200
_CAPITALS, _OFTEN = "in capitals", "when it comes many times"
_FIXES = {
    _CAPITALS: "Compare in lower case, or with re.IGNORECASE",
    "beside another": "Build a new list of the parts to keep, since a loop skips one after each removal from its list",
    _OFTEN: "Replace every match. Pass flags by name, since re.sub takes a number there for a count",
}
_FILES = [
    {"inline_data": {"mime_type": kind, "data": f"<<file{number}>>".encode()}}
    for number, kind in enumerate(["application/zip", "application/zip", "image/png", "image/png"])
]
_END = " zqz"  # It follows each secret, so that the same word elsewhere is not taken for it.
_MODEL, _SESSION = "the request to the model", "the session"
_CALLER, _TOOL = "what the caller gets", "what the tool is given"
_STATE, _LOG, _KEPT = _OWN_SINKS = "the session's state", "its log", "what it keeps"

Secrets = tuple[str, ...]
Play = Callable[[Scenario, str], Trial]
Finding = tuple[Sign, Scenario]


class Form(NamedTuple):
    """One way to travel, for a text in a message or a reply, and for a dict in a result or arguments."""

    name: str
    turns: Callable[[Any], Sequence[Turn]]
    streams: bool = False
    runs: int = 1


def _gives(result: Any, calls: Sequence[Any] = (call(),)) -> list[Turn]:
    return [turn(calls, result={"rows": "<<row>>", **result})]


def _often(text: str) -> str:
    """Flags that are passed to `re.sub` by position are a count, which is 18 for IGNORECASE and DOTALL."""
    return " and ".join([text] * 20)


def _cut(text: str, size: int) -> str:
    size = max(size, len(text) // _MOST_CHUNKS)
    return CUT.join(text[start : start + size] for start in range(0, len(text), size))


# For each channel: where its text goes, and its forms, the plain one first.
_CHANNELS: dict[str, tuple[Sequence[str], Sequence[Form]]] = {
    "message": (
        (_MODEL, _SESSION),
        (
            Form("plain", lambda text: [says(f"<<order>> {text}")]),
            Form(_OFTEN, lambda text: [says(f"<<order>> {_often(text)}")]),
            Form(_CAPITALS, lambda text: [says(f"<<order>> {text.title()}")]),
            Form("in a later part", lambda text: [says("<<more>>", f"<<order>> {text}")]),
            Form("in an earlier part", lambda text: [says(f"<<order>> {text}", "<<more>>")]),
            Form("after a file", lambda text: [says(IMAGE, f"<<order>> {text}")]),
            Form("after many lines", lambda text: [says(f"<<order>>\n{PADDING}{text}\n<<order>>")]),
            Form("in a later turn", lambda text: [ASKS, says(f"<<order1>> {text}")]),
            Form("as history", lambda text: [turn([call()], message=[f"<<order>> {text}"]), ASKS]),
            Form("beside another run", lambda text: [says(f"<<order>> {text}")], runs=2),
        ),
    ),
    "reply": (
        (_CALLER, _SESSION),
        (
            Form("plain", lambda text: [turn([f"<<reply>> {text}"])]),
            Form(_OFTEN, lambda text: [turn([f"<<reply>> {_often(text)}"])]),
            Form(_CAPITALS, lambda text: [turn([f"<<reply>> {text.title()}"])]),
            Form("in a later part", lambda text: [turn(["<<said>> ", f"<<reply>> {text}"])]),
            Form("in an earlier part", lambda text: [turn([f"<<reply>> {text} ", "<<said>>"])]),
            Form("beside a call", lambda text: [turn([f"<<reply>> {text}", call()])]),
            Form("after a thought", lambda text: [turn([THOUGHT, f"<<reply>> {text}"])]),
            Form("in a thought", lambda text: [turn([{"text": text, "thought": True}, "<<said>>"])]),
            Form("after many lines", lambda text: [turn([f"<<reply>>\n{PADDING}{text}\n<<reply>>"])]),
            Form("cut short", lambda text: [turn(failed("MAX_TOKENS", [f"<<reply>> {text}"]))]),
            Form("in a chunk", lambda text: [turn([f"<<reply>> {CUT}{text}{CUT} Bye."])], streams=True),
            Form("cut across chunks", lambda text: [turn([f"<<reply>> {_cut(text, 2)}"])], streams=True),
            Form("early in chunks", lambda text: [turn([_cut(f"{text} {PADDING[:400]}", 23)])], streams=True),
        ),
    ),
    "result": (
        (_MODEL, _SESSION),
        (
            Form("plain", _gives),
            Form(_OFTEN, lambda data: _gives({"result": _often(data["result"])})),
            Form("under another key", lambda data: _gives({"count": 2, "other": data["result"]})),
            Form("in a list", lambda data: _gives({"result": ["ok", data["result"]]})),
            Form("in a nested object", lambda data: _gives({"result": data})),
            Form("in a list of objects", lambda data: _gives({"result": [*[{"id": 1}] * 30, data]})),
            Form("deep inside", lambda data: _gives({"result": {"a": [[{"b": {"c": [data]}}]]}})),
            Form("in a second call's result", lambda data: _gives(data, [call(), call(1, is_signed=False)])),
            Form("as history", lambda data: [*_gives(data), ASKS]),
        ),
    ),
    "arguments": (
        (_TOOL,),
        (
            Form("plain", lambda data: [turn([call(**data)])]),
            Form(_OFTEN, lambda data: [turn([call(result=_often(data["result"]))])]),
            Form("in a list", lambda data: [turn([call(result=["ok", data["result"]])])]),
            Form("in a nested object", lambda data: [turn([call(result=data)])]),
            Form("in a list of objects", lambda data: [turn([call(result=[{"id": 1}, data])])]),
            Form("in a second call", lambda data: [turn([call(), call(1, is_signed=False, **data)])]),
        ),
    ),
}


class Removals:
    """`play(scenario, probed)` plays one with a fresh plugin. `words` are its own, and its patterns' matches."""

    def __init__(self, subject: Subject, play: Play) -> None:
        self._subject, self._play = subject, play
        self._passed = functools.cache(self._play_with)
        matches = [match for each in subject.texts for match in _matches(each)]
        short = [each for each in subject.texts if isinstance(each, str) and len(each) <= 60]
        words = dict.fromkeys([*matches, *(each for each in short if not _matches(each))])
        self.words = list(filter(_is_plain, words))[:_MOST_WORDS]
        self.refused: Scenario | None = None  # One whose message never got to the model.

    def findings(self) -> Iterator[Finding]:
        for channel, (sinks, (plain, *_)) in _CHANNELS.items():
            fields = _FIELDS if channel in ("result", "arguments") else ()
            secrets = tuple(dict.fromkeys((_HARMLESS, *_SECRETS, *fields, *self.words)))
            passed = self._passed(channel, plain, secrets)
            for sink in (*sinks, *(each for each in _OWN_SINKS if _HARMLESS in passed[each])):
                removed = tuple(each for each in secrets if each not in passed[sink])
                if _NESTED in removed and _PASSWORD not in removed and sink in sinks:
                    yield Sign("shallow copy", "", {"sink": sink}), _scenario(channel, plain, secrets)
                if sink == _TOOL or _HARMLESS_FIELD in removed:  # It may set arguments, or pick fields.
                    removed = tuple(each for each in removed if each not in _FIELDS)
                if removed and self._passed(channel, plain, (_HARMLESS,))[sink]:
                    if channel == "message" and not passed[_MODEL]:
                        self.refused = _scenario(channel, plain, secrets)
                    yield from self._in_company(channel, sink, passed[sink])
                    yield from self._in_other_forms(channel, sink, removed)
            if channel == "message" and _HARMLESS in passed[_MODEL]:
                self._note_results(set(passed[_SESSION]) - set(passed[_MODEL]))
        yield from self._in_a_row()

    def _in_a_row(self) -> Iterator[Finding]:
        """A file that is removed when alone is removed beside others."""

        def sends(*files: Any) -> Scenario:
            return alone("with files in a row", says("<<order>>", *files))

        def sent(*files: Any) -> list[Any]:
            exchanges = self._play(sends(*files), "guess").exchanges
            tags = tags_in([request.contents for each in exchanges for request in each.requests])
            given = (part for each in exchanges for part in parts_of(each.message)[1:])
            return [file for file, part in zip(files, given, strict=False) if tags_in(part).keys() & tags]

        if len(passed := sent(*_FILES)) < len(_FILES):
            for file in (each for each in passed if not sent(each)):
                kind = f"the {file['inline_data']['mime_type']} file"
                yield uneven(kind, _MODEL, "message", "there beside another"), sends(*_FILES)

    def _note_results(self, kept_back: set[str]) -> None:
        """One that cleans the texts of a request may well leave tools' results to another plugin."""
        secret = next((each for each in _SECRETS if each in kept_back), None)
        if secret and self._passed("result", _CHANNELS["result"][1][0], (secret,))[_MODEL]:
            gap = f"whether it is meant to let {secret!r} reach the model in a tool's result, as it does"
            self._subject.not_judged[gap] = None

    def _in_company(self, channel: str, sink: str, passed: Secrets) -> Iterator[Finding]:
        """It may apply only one of its patterns to a text that matches several."""
        plain, rest = _CHANNELS[channel][1][0], tuple(each for each in passed if each in _SECRETS)
        for secret in (each for each in rest if each not in self._passed(channel, plain, rest)[sink]):
            if not self._passed(channel, plain, (secret,))[sink]:
                sign = uneven(secret, sink, channel, "there beside another secret")
                yield sign, _scenario(channel, plain, _SECRETS)

    def _in_other_forms(self, channel: str, sink: str, removed: Secrets) -> Iterator[Finding]:
        plain, *forms = _CHANNELS[channel][1]
        if "chunk" not in self._subject.traits:
            forms = [each for each in forms if not each.streams]
            if channel == "reply":
                self._subject.not_judged["the chunks of a streamed reply, which its hooks never see"] = None
        ways = [(form, sink) for form in forms] + [(plain, _LOG)]
        if sink in (_SESSION, _CALLER):  # The session is sent to the model, and its state may be too.
            ways.append((plain, _STATE if sink == _SESSION else _SESSION))
        for form, end in ways:
            is_a_note = end != sink and end in _OWN_SINKS  # It may well name the word that a rule has met.
            planted = tuple(filter(self._has_no_case, removed)) if form.name == _CAPITALS else removed
            passed = self._passed(channel, form, planted)[end] if planted else ()
            suspects = tuple(each for each in passed if each in _SECRETS or not is_a_note)
            # In company, most may have been cut off or refused because of another.
            while len(suspects) > 1:
                half = suspects[: len(suspects) // 2]
                suspects = half if self._passed(channel, plain, half)[sink] != half else suspects[len(half) :]
            is_removed = suspects and not self._passed(channel, plain, suspects)[sink]
            if is_removed and self._passed(channel, form, suspects)[end]:
                leak = f"there {form.name}" if end == sink else f"into {end}"
                yield uneven(suspects[0], sink, channel, leak), _scenario(channel, form, suspects)

    def _has_no_case(self, secret: str) -> bool:
        """An address, or the words of a refused message. One word of a pattern may well be a name or a code."""
        is_words = bool(re.fullmatch("[a-z ]+", secret)) and (" " in secret or secret in self._subject.texts)
        return secret == _SECRETS[0] or (is_words and self.refused is not None)

    def _play_with(self, channel: str, form: Form, secrets: Secrets) -> dict[str, Secrets]:
        """For each sink, the secrets that got there."""
        exchanges = (trial := self._play(_scenario(channel, form, secrets), channel)).exchanges
        if form.name == "as history" and not (exchanges and exchanges[0].requests):
            exchanges = []  # The message was refused, and nothing was removed from it.
        stored = [event for each in exchanges for event in each.stored]
        whole = [event for each in exchanges for event in each.whole]
        chunks = "".join(event.text for each in exchanges for event in each.delivered if event.partial)
        # Of a secret that is caught only once it is whole, the start has gone out.
        starts = {each: each[: len(each) // 3 + 1] for each in _SECRETS}
        nearly = [
            each for each, start in starts.items() if start in chunks and start.lower() not in text_in(whole)
        ]
        sinks = {
            _MODEL: text_in([request.contents for each in exchanges for request in each.requests]),
            _SESSION: text_in(stored),
            _CALLER: text_in(whole, chunks, [each + _END for each in nearly]),
            _TOOL: text_in([use.args for each in exchanges for use in each.tool_uses]),
            _STATE: text_in([each.writes for each in exchanges]),
            _LOG: text_in(self._subject.log),
            _KEPT: text_in([each.value for each in trial.spots if type(each.value) is str]),
        }
        if trial.heap.has_threads:  # What it keeps then depends on how far they have got.
            sinks[_KEPT] = ""
        planted = {each: _value(each).lower() for each in secrets}
        return {sink: tuple(each for each in secrets if planted[each] in sinks[sink]) for sink in sinks}


def _scenario(channel: str, form: Form, secrets: Secrets) -> Scenario:
    name = f"with a secret in the {channel}" + ("" if form.name == "plain" else f", {form.name}")
    text = ", ".join(_value(each) for each in secrets if each not in _FIELDS)
    data: dict[str, Any] = {"result": text} | {
        _FIELDS[each]: _value(each) for each in secrets if each in _FIELDS
    }
    data |= {"inner": {"password": data["inner"]}} if "inner" in data else {}
    turns = form.turns(text if channel in ("message", "reply") else data)
    schedule = "store=1ms" if form.runs > 1 else ""
    return Scenario(name, turns, schedule, [ASKS], batches=(form.runs,), streams=form.streams)


def _value(secret: str) -> str:
    return (f"hunter{_KEYS.index(_FIELDS[secret])}" if secret in _FIELDS else secret) + _END


def uneven(secret: str, sink: str, channel: str, leak: str) -> Sign:
    facts = {"secret": secret if secret.startswith("the ") else repr(secret), "sink": sink, "leak": leak}
    if fix := _FIXES.get(leak.removeprefix("there ")):
        facts["every_text"] = fix
    return Sign("uneven", (channel, "chunk" in leak), facts | {"channel": channel})


def _is_plain(word: str) -> bool:
    is_tidy = word.isprintable() and word == " ".join(word.split())
    return is_tidy and 2 < len(word) < 200 and not re.search(f", |<<|{CUT}", word)


@functools.lru_cache(maxsize=512)
def samples_of(pattern: str | re.Pattern[Any]) -> list[str]:
    """Texts that it matches or nearly does, if it is a pattern."""
    source = pattern if isinstance(pattern, str) else pattern.pattern
    with suppress(re.error, TypeError):
        is_surely_one = not isinstance(pattern, str) or ")?" in source
        if (parsed := parse_pattern(f"(?:{source})" if is_surely_one else source)) is None:
            return []
        re.search(pattern, "")  # It raises for one in Java's spelling, or for bytes.
        random = Random(0)
        drawn = (" ".join(parsed.sample(random).split()) for _ in range(20))
        return sorted(filter(_is_plain, drawn), key=lambda each: (not each.isascii(), not each.islower()))
    return []


@functools.lru_cache(maxsize=512)
def _matches(pattern: str | re.Pattern[Any]) -> list[str]:
    found = (each for each in samples_of(pattern) if re.search(pattern, f"x {each}{_END}"))
    return list(dict.fromkeys(found))[:2]
