"""`GuardrailPlugin`."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from google.genai.types import Content, ModelContent, Part

from rxadk import (
    BaseAgent,
    BasePlugin,
    BaseTool,
    Completable,
    Context,
    Event,
    Flowable,
    InvocationContext,
    LlmRequest,
    LlmResponse,
    Maybe,
    Single,
)
from rxadk.plugins import _options
from rxadk.plugins._readable import RESPONSE_FIELDS, readable

Json = dict[str, Any]
TextRule = str | re.Pattern[str] | Callable[[str], object]
ToolRules = Iterable[str] | Mapping[str, bool | Callable[[Json], object]]

_WITHHELD = "[Withheld by policy.]"

logger = logging.getLogger("rxadk.plugins")


class GuardrailPlugin(BasePlugin):
    """Rules for which tools may run, what may come in, and what may go out. A rule that raises fails the step.

    Tool rules are names, with `*` for any text, or a dict from those to True or a function of the arguments. A
    call must match no `deny_tools` rule and, if `allow_tools` is given, one of those. Text rules are regular
    expressions, or functions that are true of text to deny. Any function may be `async`.

    Only a whole reply can be judged, so with `deny_output` replies are not streamed.
    """

    answers_in = ("before_agent", "before_tool", "wrap_tool")
    is_guard = True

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
        self._allowed = None if allow_tools is None else _tool_rules("allow_tools", allow_tools)
        self._denied = _tool_rules("deny_tools", deny_tools)
        self._checks = {
            "input": _text_rules("deny_input", deny_input),
            "output": _text_rules("deny_output", deny_output),
        }
        self.message = _options.text("GuardrailPlugin's message", message)
        if self._allowed is None and not (self._denied or any(self._checks.values())):
            raise ValueError(
                "GuardrailPlugin needs a rule: allow_tools, deny_tools, deny_input or deny_output."
            )

    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Maybe[Content]:
        return self._screen_message(invocation_context, user_message).to_maybe()

    def before_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        """Not `before_run`: this answer is stored, and this hook also sees the request of an `AgentTool`."""
        refused = Maybe.just(self._memory(callback_context).get("refused", False)).filter(bool)
        denied = refused.switch_if_empty(
            self._denies(callback_context, callback_context.user_content, "input")
        )
        return denied.map(lambda _: ModelContent(self.message))

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        def judged(reply: LlmResponse) -> Single[LlmResponse]:
            denied = self._denies(callback_context, reply, "output")
            refusal = denied.map(
                lambda _: LlmResponse.from_text(self.message, usage_metadata=reply.usage_metadata)
            )
            return refusal.default_if_empty(reply)

        if not self._checks["output"]:
            return source
        return source.filter(lambda reply: not reply.partial).concat_map_single(judged)

    def before_tool_callback(self, tool: BaseTool, tool_args: Json, tool_context: Context) -> Maybe[Json]:
        def matches(rules: dict[str, Callable[[Json], object]]) -> Maybe[object]:
            return _any([rule for name, rule in rules.items() if fnmatchcase(tool.name, name)], tool_args)

        def refusal(_: object) -> Json:
            logger.warning(
                "[%s] Denied a call to %r in run %s.", self.name, tool.name, tool_context.invocation_id
            )
            return {"error": f"This call to {tool.name} is not allowed by policy."}

        denied = matches(self._denied)
        if self._allowed is not None:
            denied = denied.switch_if_empty(matches(self._allowed).is_empty().filter(bool))
        return denied.switch_if_empty(self._denies(tool_context, tool_args, "output")).map(refusal)

    def wrap_tool(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, source: Single[Json]
    ) -> Single[Json]:
        """Asks again, because later `before_tool` hooks may have edited the arguments."""
        screened: Single[Json] = source.flat_map(
            lambda result: self._screen_result(tool_context, result).to_single_default(result)
        )
        return self.before_tool_callback(tool, tool_args, tool_context).switch_if_empty(screened)

    def after_tool_callback(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, result: Json
    ) -> Maybe[Json]:
        """For a result that a hook gave in the tool's place."""
        return self._screen_result(tool_context, result).to_maybe()

    def before_persist_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """For state, and all that the hooks above cannot see: other hooks' answers, and custom agents' events."""
        context, delta = invocation_context, event.actions.state_delta
        side = "input" if event.author == "user" else "output"

        def screen_state(key: str) -> Completable:
            denied = self._denies(context, delta[key], side)
            return denied.do_on_success(lambda _: delta.update({key: _WITHHELD})).ignore_element()

        if side == "input":
            screens = [self._screen_message(context, event.content)] if event.content else []
        elif results := event.get_function_responses():
            screens = [self._screen_result(context, each.response) for each in results if each.response]
        else:
            screens = [
                self._denies(context, event, side)
                .do_on_success(lambda _: self._refuse(event))
                .ignore_element()
            ]
        return Completable.complete().concat(*screens, *map(screen_state, delta)).to_maybe()

    def on_event_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """Chunks that did not come through `wrap_model`, such as a custom agent's, cannot be judged either."""
        if event.partial and self._checks["output"]:
            _empty(event)
            event.actions.state_delta = {}
        return Maybe.empty()

    def _screen_message(self, context: InvocationContext, message: Content) -> Completable:
        """The message is replaced as well as refused, or the next turn's history would carry it to the model."""

        def withhold(_: object) -> None:
            message.parts = [Part(text=_WITHHELD)]
            self._memory(context)["refused"] = True

        return self._denies(context, message, "input").do_on_success(withhold).ignore_element()

    def _screen_result(self, context: Context | InvocationContext, result: Json) -> Completable:
        """A tool's result is both: the model reads it, and the caller gets it in an event."""

        def withhold(_: object) -> None:
            result.clear()
            result["error"] = _WITHHELD

        denied = self._denies(context, result, "input").switch_if_empty(
            self._denies(context, result, "output")
        )
        return denied.do_on_success(withhold).ignore_element()

    def _refuse(self, event: Event) -> None:
        # Its calls stay, without their arguments, since the run goes on to give each a result.
        calls = [
            Part(function_call=call.model_copy(update={"args": {}})) for call in event.get_function_calls()
        ]
        _empty(event)
        event.content = Content(role="model", parts=[Part(text=self.message), *calls])

    def _denies(self, context: Context | InvocationContext, value: object, side: str) -> Maybe[object]:
        """Empty if `value` may pass. A run asks about each text once, since a rule may be a paid service."""

        def verdict() -> object:
            if (text := readable(value)) in ("", _WITHHELD, self.message):
                return False
            if (known := self._memory(context).get((side, text))) is not None:
                return known
            found = _any(self._checks[side], text).map(bool).default_if_empty(False)
            return found.do_on_success(lambda denied: note(text, denied))

        def note(text: str, denied: bool) -> None:
            self._memory(context)[side, text] = denied
            if denied:
                logger.warning("[%s] Denied %s in run %s.", self.name, side, context.invocation_id)

        return Maybe.defer(verdict).filter(bool) if self._checks[side] else Maybe.empty()

    def _memory(self, context: Context | InvocationContext) -> dict[object, bool]:
        memory: dict[object, bool] = context.invocation_context.callback_context_data.setdefault(
            f"{self.name}:verdicts", {}
        )
        return memory


def _any(rules: list[Callable[[Any], object]], value: object) -> Maybe[object]:
    """The first true verdict, or empty."""
    return (
        Flowable.from_iterable(rules).concat_map_maybe(lambda rule: rule(value)).filter(bool).first_element()
    )


def _empty(event: Event) -> None:
    for name in RESPONSE_FIELDS:
        setattr(event, name, None)


def _text_rules(option: str, given: object) -> list[Callable[[str], object]]:
    rules = _options.text_rules(f"GuardrailPlugin's {option}", given)
    return [rule if callable(rule) else rule.search for rule in rules]


def _tool_rules(option: str, given: ToolRules) -> dict[str, Callable[[Json], object]]:
    option = f"GuardrailPlugin's {option}"
    names = _options.tool_names(option, given)
    rules = given if isinstance(given, Mapping) else dict.fromkeys(names, True)
    if not all(rule is True or callable(rule) for rule in rules.values()):
        raise TypeError(
            f'{option} maps names to True or to functions, as in {{"refund": lambda args: args["amount"] < 50}}.'
        )
    return {name: rule if callable(rule) else lambda _: True for name, rule in rules.items()}
