"""`RedactionPlugin`."""

import json
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote

from rxadk import BasePlugin, BaseTool, Context, InvocationContext, Refusal, Single
from rxadk.plugins import _options
from rxadk.plugins.guards._patterns import Pattern, Patterns, merged
from rxadk.plugins.guards._stand_ins import STAND_IN, StandIns
from rxadk.text import WITHHELD, Origin, cleaned

Rule = str | Pattern | Callable[[str], str]
Json = dict[str, Any]

_DISTINCTIVE = 6  # Characters. A shorter value turns up in other text by chance.
_AS_WRITTEN = re.compile(r"(?:\[|%5[Bb])REDACTED(?::|%3[Aa])([A-Fa-z]+)(?:]|%5[Dd])")  # Perhaps in a URL.
_JSON_START = re.compile(r'\s*[\[{][\s\[{]*"')
_LIKE_A_STAND_IN = re.compile(r"\[redacted[\]:]|redacted:[a-z]{16}", re.IGNORECASE)
_NOT_RESTORED = (
    "An argument holds a [REDACTED] stand-in that is not from this conversation, or was not copied exactly. "
    "Copy the whole stand-in with its brackets, or ask the user for the value again."
)


class RedactionPlugin(BasePlugin):
    """Takes secrets out of all text that leaves a run.

    `secrets` are regular expressions or `CARD_NUMBER`, whose matches become `replacement`, or functions from
    text to clean text. With a function, a stream is held until it is whole, unless `longest` says how many
    characters the function must see to know a secret.

    With `restore_for`, each match becomes a stand-in of its own, and the tools named there get the real value.
    Stand-ins last as long as this object does, or with `key`, as long as that key.
    """

    answers_in: tuple[str, ...] = ("screen_text",)
    acts_as = ("redaction",)
    is_guard = True

    def __init__(
        self,
        secrets: Rule | Iterable[Rule],
        *,
        replacement: str = "[REDACTED]",
        longest: int | None = None,
        restore_for: Iterable[str] = (),
        key: str | bytes | None = None,
        name: str = "redaction",
    ) -> None:
        super().__init__(name)
        if not (rules := _options.text_rules("RedactionPlugin", secrets)):
            raise ValueError("RedactionPlugin needs at least one pattern or function.")
        self._functions = [
            _options.plain_function("A secret of RedactionPlugin", each) for each in rules if callable(each)
        ]
        self._patterns = Patterns(rule for rule in rules if not callable(rule))
        self.replacement = _options.text("RedactionPlugin's replacement", replacement)
        self._mark = re.compile(re.escape(replacement))
        self._longest = _options.limit("RedactionPlugin's longest", longest)
        self._restore_for = _options.tool_names(
            "RedactionPlugin's restore_for", restore_for, has_wildcards=True
        )
        self._stand_ins = StandIns(key) if self._restore_for else None
        self.screens_history_once = not self._functions  # A function may learn of a new secret.
        if self._restore_for:
            if self._functions or replacement != "[REDACTED]":
                raise ValueError(
                    "RedactionPlugin's restore_for works with patterns alone, and no replacement."
                )
            self.in_replay = "recorded"  # A recording has only stand-ins, which no other process can restore.
        elif key is not None:
            raise ValueError('RedactionPlugin\'s key is for stand-ins. Add restore_for=["your_tool"].')

    def redact(self, value: Any) -> Any:
        """Text, a message, a model's response or data, without its secrets. If it has any, you get a copy."""
        return cleaned(value, lambda text: self._redacted(text, None))

    def screen_text(self, invocation_context: InvocationContext, text: str, origin: Origin) -> str:
        """The text without its secrets, wherever it came from."""
        return self._redacted(text, invocation_context)

    def hold_back(self, text: str, origin: Origin) -> int | None:
        """Whatever could be the start of a secret."""
        if self._functions and self._longest is None:
            return None
        return max(self._patterns.unsettled(text), self._longest or 0)

    def wrap_tool(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, source: Single[Json]
    ) -> Single[Json]:
        """Gives a named tool the real values, for the length of its call."""
        if (stand_ins := self._stand_ins) is None or not self._restores_for(tool):
            return source

        def real(stand_in: re.Match[str]) -> str:
            if not (value := stand_ins.value_of(tool_context.invocation_context, stand_in)):
                return stand_in[0]
            self._restored(tool_context.invocation_context).add(value)
            if "%" in stand_in[0]:
                return quote(value, safe="")
            return (
                json.dumps(value, ensure_ascii=False)[1:-1] if _JSON_START.match(stand_in.string) else value
            )

        def restored(value: Any) -> Any:
            if isinstance(value, dict):
                return {restored(key): restored(each) for key, each in value.items()}
            if isinstance(value, list):
                return list(map(restored, value))
            return _AS_WRITTEN.sub(real, value) if isinstance(value, str) else value

        def swap(args: Json) -> None:
            tool_args.clear()
            tool_args.update(args)

        hidden = dict(tool_args)
        swap(restored(hidden))
        return source.do_finally(lambda: swap(hidden))

    def gate_tool(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, source: Single[Json]
    ) -> Single[Json]:
        """A named tool never gets a stand-in in the place of a value."""
        if self._restores_for(tool):
            cleaned(tool_args, _refuse_stand_ins)
        return source

    def _restores_for(self, tool: BaseTool) -> bool:
        return any(fnmatchcase(tool.name, name) for name in self._restore_for)

    def _restored(self, run: InvocationContext) -> set[str]:
        """The values that this run's tools have had. A pattern that needs a label would not know them again."""
        values: set[str] = run.callback_context_data.setdefault(f"{self.name}:restored", set())
        return values

    def _redacted(self, text: str, run: InvocationContext | None) -> str:
        spans = self._patterns.spans(text)
        for value in tuple(self._restored(run)) if run and self._stand_ins else ():
            spans += [each.span() for each in re.finditer(_by_itself(value), text)]
        if spans:
            text = self._replaced(text, spans, run)
        for function in self._functions:
            if not isinstance(text := function(text), str):
                raise TypeError(
                    f"The redaction function {function!r} must return a str, not a {type(text).__name__}."
                )
        return text

    def _replaced(self, text: str, spans: list[tuple[int, int]], run: InvocationContext | None) -> str:
        # Text is screened at several doors, and a mark must stay as it is.
        marks = {mark.span() for mark in self._mark.finditer(text)}
        stand_ins = self._stand_ins
        if stand_ins and run:
            marks |= {each.span() for each in STAND_IN.finditer(text) if stand_ins.value_of(run, each)}
        pieces, done = [], 0
        for start, end in merged([*spans, *marks]):
            if (start, end) not in marks:
                mark = stand_ins.hide(run, text[start:end]) if stand_ins and run else self.replacement
                pieces += [text[done:start], mark]
                done = end
        return "".join(pieces) + text[done:]


def refuse_redacted(run: InvocationContext, identity: str, source: str) -> None:
    """Redacted, every tenant has the same name, or a new one in each session."""
    if not run.exit.is_guarded or identity == run.user_id:
        return
    own = [each.replacement for each in run.plugin_manager.walk() if isinstance(each, RedactionPlugin)]
    marks = (
        "[REDACTED",
        WITHHELD,
        *(mark for mark in own if len(mark) > 1),
    )  # Many an id has a "-" or an "X".
    if identity in own or any(mark in identity for mark in marks):
        raise ValueError(
            f"{source} gave text that has been redacted, so it tells no one apart. "
            "Use an id that holds no secret, or pass the value in state under a 'temp:' key."
        )


def _refuse_stand_ins(text: str) -> str:
    if _LIKE_A_STAND_IN.search(text):
        raise Refusal(_NOT_RESTORED)
    return text


def _by_itself(value: str) -> str:
    """A pattern for `value` where it is not part of a longer number or word. `statement_4711.pdf` holds 4711."""
    if len(value) < _DISTINCTIVE:  # The name Will is not in "I will", nor room 12 in "a12f".
        return rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"
    before, after = (
        r"\d" if end.isdigit() else r"[^\W\d_]" if end.isalpha() else "(?!)" for end in (value[0], value[-1])
    )
    return f"(?i)(?<!{before}){re.escape(value)}(?!{after})"
