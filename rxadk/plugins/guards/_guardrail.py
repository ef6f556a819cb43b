"""`GuardrailPlugin`."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from reactivex import Observable

from rxadk import (
    BasePlugin,
    BaseTool,
    Context,
    Flowable,
    InvocationContext,
    LlmRequest,
    LlmResponse,
    Maybe,
    Refusal,
    Single,
)
from rxadk.plugins import _options
from rxadk.plugins.guards._patterns import Pattern, Patterns
from rxadk.text import Joined, Origin

Json = dict[str, Any]
TextRule = str | Pattern | Callable[[str], object]
ToolRules = Iterable[str] | Mapping[str, bool | Callable[[Json], object]]

logger = logging.getLogger("rxadk.plugins")


class GuardrailPlugin(BasePlugin):
    """Rules for which tools may run, what may come in, and what may go out. A rule that raises fails the step.

    Tool rules are names, with `*` for any text, or a dict from those to True or a function of the arguments. A
    call must match no `deny_tools` rule and, if `allow_tools` is given, one of those. Text rules are regular
    expressions, or functions that are true of text to deny. Any function may be `async`.

    Only a whole reply can be judged, so with `deny_output` replies are not streamed.
    """

    answers_in = ()
    acts_as = ("guardrail",)
    is_guard = True
    screens_history_once = True

    def __init__(
        self,
        *,
        allow_tools: ToolRules | None = None,
        deny_tools: ToolRules = (),
        deny_input: TextRule | Iterable[TextRule] = (),
        deny_output: TextRule | Iterable[TextRule] = (),
        message: str = "I can't help with that.",
        name: str = "guardrail",
    ) -> None:
        super().__init__(name)
        self._message = _options.text("GuardrailPlugin's message", message)
        self._allowed = _tool_rules("allow_tools", ["*"] if allow_tools is None else allow_tools)
        self._denied = _tool_rules("deny_tools", deny_tools)
        inward = _options.text_rules("GuardrailPlugin's deny_input", deny_input)
        outward = _options.text_rules("GuardrailPlugin's deny_output", deny_output)
        if allow_tools is None and not (self._denied or inward or outward):
            raise ValueError(
                "GuardrailPlugin needs a rule: allow_tools, deny_tools, deny_input or deny_output."
            )
        # A tool's result is both: the model reads it, and the caller gets it in an event.
        by_origin = {
            "user": inward,
            "agent": outward,
            "tool": inward + [r for r in outward if r not in inward],
        }
        self._text_rules = {
            origin: (Patterns(rule for rule in rules if not callable(rule)), list(filter(callable, rules)))
            for origin, rules in by_origin.items()
            if rules
        }
        self.screens_origins = tuple(self._text_rules)

    def screen_text(
        self, invocation_context: InvocationContext, text: str, origin: Origin
    ) -> Maybe[Any] | None:
        """Refuses text that a rule for its origin matches."""
        if origin not in self._text_rules or text == self._message:
            return None
        patterns, functions = self._text_rules[origin]
        texts = text.texts if isinstance(text, Joined) else ()
        rules = [partial(_whole_or_each, rule, texts) for rule in functions] if texts else functions
        if (is_denied := any(map(patterns.spans, (text, *texts))) or _any(rules, text)) is True:
            raise Refusal(self._message)
        return is_denied.flat_map(lambda _: Maybe.error(Refusal(self._message))) if is_denied else None

    def hold_back(self, text: str, origin: Origin) -> int | None:
        """All of a reply, since a refusal replaces all of it. Of other text, what could start a match."""
        if origin not in self._text_rules:
            return 0
        patterns, functions = self._text_rules[origin]
        return None if functions or origin == "agent" else patterns.unsettled(text)

    def before_model_callback(self, callback_context: Context, llm_request: LlmRequest) -> Maybe[LlmResponse]:
        """Keeps a denied built-in tool out of the request, since the provider would run it unasked."""
        tools: list[Any] = llm_request.config.tools or []
        if denied := self._denied_built_ins(llm_request):
            left = [tool.model_copy(update=dict.fromkeys(denied)) for tool in tools]
            llm_request.config.tools = [
                tool for tool in left if tool.function_declarations or _built_ins(tool)
            ] or None
        return Maybe.empty()

    def gate_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """Refuses a request that has been given such a tool since."""
        if self._denied_built_ins(llm_request):
            raise Refusal(self._message)
        return source

    async def gate_tool(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, source: Single[Json]
    ) -> None:
        """Refuses a denied call. The rules get the arguments as the tool would."""

        async def matches(rules: dict[str, Any]) -> bool:
            answer = _any([rule for name, rule in rules.items() if fnmatchcase(tool.name, name)], tool_args)
            return answer if isinstance(answer, bool) else bool(await answer)

        if (
            tool.is_final_answer and tool.name not in self._allowed | self._denied
        ):  # It is a reply, not an act.
            return
        if await matches(self._denied) or not await matches(self._allowed):
            logger.warning(
                "[%s] Denied a call to %r in run %s.", self.name, tool.name, tool_context.invocation_id
            )
            raise Refusal(f"This call to {tool.name} is not allowed by policy.")

    def _denied_built_ins(self, request: LlmRequest) -> list[str]:
        """No function can be asked about their calls, so a function denies them and does not allow them."""
        return [
            name
            for tool in request.config.tools or ()
            for name in _built_ins(tool)
            if any(fnmatchcase(name, each) for each in self._denied)
            or not any(fnmatchcase(name, each) for each, rule in self._allowed.items() if rule is _always)
        ]


def _built_ins(tool: object) -> list[str]:
    return [
        name for name, value in vars(tool).items() if value is not None and name != "function_declarations"
    ]


def _tool_rules(option: str, given: ToolRules) -> dict[str, Callable[[Json], object]]:
    names = _options.tool_names(f"GuardrailPlugin's {option}", given, has_wildcards=True)
    rules = given if isinstance(given, Mapping) else dict.fromkeys(names, True)
    if not all(rule is True or callable(rule) for rule in rules.values()):
        raise TypeError(
            f"GuardrailPlugin's {option} maps names to True or to functions, "
            'as in {"refund": lambda args: args["amount"] < 50}.'
        )
    return {name: rule if callable(rule) else _always for name, rule in rules.items()}


def _always(args: Json) -> bool:
    return True


def _whole_or_each(rule: Callable[[str], Any], texts: Sequence[str], whole: str) -> object:
    """A rule that must be waited for, such as a moderation service, is asked only about the whole."""
    if isinstance(answer := rule(whole), Awaitable | Observable) or answer:
        return answer
    return _any([lambda _, text=text: rule(text) for text in texts], None)


def _any(rules: Sequence[Callable[[Any], Any]], value: object) -> bool | Maybe[Any]:
    """Whether a rule is true of `value`. If one must be waited for, a `Maybe` that is empty for no."""
    for at, rule in enumerate(rules):
        if isinstance(answer := rule(value), Awaitable | Observable):
            later: Maybe[Any] = Maybe.defer(lambda: _any(rules[at + 1 :], value))  # noqa: B023 - the loop ends here.
            return Maybe.defer(lambda: answer).filter(bool).switch_if_empty(later.filter(bool))
        if answer:
            return True
    return False
