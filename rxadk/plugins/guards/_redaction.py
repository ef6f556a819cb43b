"""`RedactionPlugin`."""

from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any

from google.genai.types import Content, Part

from rxadk import (
    BasePlugin,
    BaseTool,
    Context,
    Event,
    EventActions,
    Flowable,
    InvocationContext,
    LlmRequest,
    LlmResponse,
    Maybe,
    PluginManager,
    Single,
)
from rxadk.data import State
from rxadk.plugins import _options
from rxadk.plugins._readable import RESPONSE_FIELDS, uncopied, without_live_objects
from rxadk.plugins.guards._redactor import Holdback, Redactor, Rule


class RedactionPlugin(BasePlugin):
    """Keeps secrets from the store, the model and the caller.

    `secrets` are regular expressions, whose matches become `replacement`, or functions from text to clean text.
    A streamed reply is held until it is whole, unless `longest` says how many characters a pattern needs to
    see, at most, to know its secret: then the stream runs that far behind.

    It edits in place and never answers, so it hides no other plugin.
    """

    answers_in = ()
    acts_as = ("redaction",)
    is_guard = True

    def __init__(
        self,
        secrets: str | Rule | Iterable[str | Rule],
        *,
        replacement: str = "[REDACTED]",
        longest: int | None = None,
        name: str = "redaction",
    ) -> None:
        super().__init__(name)
        if not (rules := _options.text_rules("RedactionPlugin", secrets)):
            raise ValueError("RedactionPlugin needs at least one pattern or function.")
        self._redactor = Redactor(rules, _options.text("RedactionPlugin's replacement", replacement))
        for function in self._redactor.functions:
            _options.plain_function("A secret of RedactionPlugin", function)
        self._longest = (
            None if longest is None else _options.whole_number("RedactionPlugin's longest", longest)
        )
        if longest and self._redactor.functions:
            raise ValueError(
                "RedactionPlugin's longest works with patterns only, since a function does not say where a secret "
                "begins. Leave it out, and each reply is held until it is whole."
            )

    def redact(self, value: Any) -> Any:
        """Text, a message or data without its secrets: for what exporters take from the dispatch record."""
        return self._redactor.value(value)

    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Maybe[Content]:
        user_message.parts = self._redactor.value(user_message).parts
        self._clean_actions(invocation_context.actions)
        return Maybe.empty()

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """No answer can hide this hook while the model is still called, and it runs under an `AgentTool` too."""
        redact_request(llm_request, self._redactor.value)
        streams = self._streams(callback_context.invocation_context)
        speaker = (callback_context.branch, callback_context.agent_name)

        async def cleaned() -> AsyncGenerator[LlmResponse, None]:
            stream = streams[speaker] = _Stream(self._redactor, self._longest)
            async with source.open() as responses:
                async for response in responses:
                    if response.partial:
                        chunk = self._clean(
                            response.model_copy(update={"content": stream.push(response)}), but="content"
                        )
                        if chunk.content or chunk.usage_metadata:
                            yield chunk
                        continue
                    if rest := stream.flush():
                        yield LlmResponse(content=rest, partial=True)
                    yield self._clean(response)
            if rest := stream.flush():
                yield LlmResponse(content=rest, partial=True)

        return Flowable.defer(cleaned)

    def before_tool_callback(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context
    ) -> Maybe[dict[str, Any]]:
        """For calls that a hook wrote in the model's place. Later hooks may still add a credential on purpose."""
        if (clean := self._redactor.value(tool_args)) is not tool_args:
            tool_args.clear()
            tool_args.update(clean)
        return Maybe.empty()

    def wrap_tool(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, source: Single[dict[str, Any]]
    ) -> Single[dict[str, Any]]:
        return source.map(self._redactor.value).do_finally(lambda: self._clean_actions(tool_context.actions))

    def before_persist_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """For all that the hooks above cannot see: other hooks' answers and edits, and custom agents' events."""
        self._update(event, self._clean(event))
        self._clean_actions(event.actions)
        return Maybe.empty()

    def on_event_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """For what only the caller gets: `temp:` state, and chunks that did not come from `wrap_model` as they are."""
        event.actions.state_delta = self._redactor.value(without_live_objects(event.actions.state_delta))
        streams, speaker = self._streams(invocation_context), (event.branch, event.author)
        if not event.partial:
            streams.pop((*speaker, "again"), None)
            return Maybe.empty()
        from_model = streams.get(speaker)
        if (*speaker, "again") in streams or not (from_model and from_model.just_gave(event)):
            again = streams.setdefault((*speaker, "again"), _Stream(self._redactor, self._longest))
            event.content = again.push(event)
        self._update(event, self._clean(event, but="content"))
        return Maybe.empty()

    def _streams(self, invocation: InvocationContext) -> dict[tuple[str | None, ...], "_Stream"]:
        streams: dict[Any, _Stream] = invocation.callback_context_data.setdefault(f"{self.name}:streams", {})
        return streams

    def _clean(self, response: LlmResponse, *, but: str = "") -> LlmResponse:
        clean: LlmResponse = self._redactor.fields(
            response, (name for name in RESPONSE_FIELDS if name != but)
        )
        return clean

    def _update(self, event: Event, clean: LlmResponse) -> None:
        if clean is not event:
            for name in RESPONSE_FIELDS:
                setattr(event, name, getattr(clean, name))

    def _clean_actions(self, actions: EventActions) -> None:
        # `temp:` state is never stored, and is how a caller hands a credential to a tool.
        for key, value in list(actions.state_delta.items()):
            if key.startswith(State.TEMP_PREFIX):
                continue
            if (clean := self._redactor.value(entry := {key: value})) is not entry:
                del actions.state_delta[key]
                actions.state_delta.update(clean)
        for call_id, asked in actions.requested_tool_confirmations.items():
            actions.requested_tool_confirmations[call_id] = self._redactor.fields(asked, ("hint", "payload"))


def redactions_in(manager: PluginManager) -> list[Callable[[Any], Any]]:
    """The `redact` of each `RedactionPlugin`, also in bundles."""
    found: list[Callable[[Any], Any]] = []
    for plugin in manager.plugins:
        if isinstance(plugin, RedactionPlugin):
            found.append(plugin.redact)
        elif isinstance(plugin, PluginManager):
            found += redactions_in(plugin)
    return found


def redact_request(request: LlmRequest, redact: Callable[[Any], Any]) -> None:
    for at, message in enumerate(uncopied(request)):
        if redact(message) is not message:
            # Again on the request's own copy, or the clean parts would still be the session's.
            request.contents[at] = redact(request.contents[at])
    request.config.system_instruction = redact(request.config.system_instruction)


class _Stream:
    """One reply's chunks. They keep only their text: the whole response has the other parts too."""

    def __init__(self, redactor: Redactor, longest: int | None) -> None:
        self._texts = {thought: Holdback(redactor, longest) for thought in (True, False)}
        self._last: list[Part] = []

    def push(self, chunk: LlmResponse) -> Content | None:
        parts = (chunk.content and chunk.content.parts) or ()
        texts = [(bool(part.thought), part.text) for part in parts if part.text]
        return self._content([(thought, self._texts[thought].push(text)) for thought, text in texts])

    def flush(self) -> Content | None:
        return self._content([(thought, held.flush()) for thought, held in self._texts.items()])

    def just_gave(self, chunk: LlmResponse) -> bool:
        return ((chunk.content and chunk.content.parts) or []) == self._last

    def _content(self, texts: list[tuple[bool, str]]) -> Content | None:
        self._last = [Part(text=text, thought=thought or None) for thought, text in texts if text]
        return Content(role="model", parts=[part.model_copy() for part in self._last]) if self._last else None
