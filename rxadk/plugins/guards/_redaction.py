"""`RedactionPlugin`."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass, field
from typing import Any

from google.genai.types import Content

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
    Single,
)
from rxadk.data import State
from rxadk.plugins import _options
from rxadk.plugins.guards._clean_history import CleanHistory
from rxadk.plugins.guards._redacted_stream import RedactedStream, Texts, content_of, texts_of
from rxadk.plugins.guards._redactor import Redactor, Rule
from rxadk.plugins.text._readable import RESPONSE_FIELDS, is_chunk, without_live_objects

# These spell out a chunk's text, so they would pass on what is being held back.
_NOT_IN_CHUNKS = ("logprobs_result", "input_transcription", "output_transcription")
_BESIDE_THE_TEXT = tuple(name for name in RESPONSE_FIELDS if name not in ("content", *_NOT_IN_CHUNKS))
_BLANK_CHUNK = LlmResponse(partial=True)


@dataclass(slots=True)
class _RunStreams:
    """One run's chunks, between `wrap_model` and the caller."""

    # By author, those that `wrap_model` has redacted and `on_event` has not yet seen.
    on_the_way: Counter[tuple[str, Texts]] = field(default_factory=Counter)
    # By branch and author, replies whose chunks came from elsewhere or were changed on the way.
    others: dict[tuple[str | None, str], RedactedStream] = field(default_factory=dict)


class RedactionPlugin(BasePlugin):
    """Keeps secrets from the store, the model and the caller.

    `secrets` are regular expressions or `CARD_NUMBER`, whose matches become `replacement`, or functions from
    text to clean text. A streamed reply is held until it is whole, unless `longest` says how many characters a
    pattern needs to see, at most, to know its secret: then the stream runs that far behind.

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
        # A file that is already in the history must not fail every later turn.
        self._lenient = Redactor(rules, replacement, is_strict=False)
        self._clean_history = CleanHistory(lambda message: self._lenient.value(message) is not message)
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
        if self._longest:
            self._longest = max(self._longest, *(getattr(rule, "longest", 0) for rule in rules))

    def redact(self, value: Any) -> Any:
        """Text, a message, a model's response or data, without its secrets. If it has any, you get a copy."""
        return self._lenient.response(value) if type(value) is LlmResponse else self._lenient.value(value)

    def _redact_request(self, request: LlmRequest) -> None:
        messages, redact = request.peek_contents(), self._lenient.value
        if self._lenient.functions:  # One may know a secret now that it did not know before.
            with_secrets: Iterable[int] = [at for at, each in enumerate(messages) if redact(each) is not each]
        else:
            with_secrets = self._clean_history.with_secrets(messages)
        for at in with_secrets:
            request.contents[at] = redact(request.contents[at])  # Its own copy, which shares no part.
        if (clean := redact(request.config.system_instruction)) is not request.config.system_instruction:
            request.config.system_instruction = clean

    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Maybe[Content]:
        """Cleans the message and the state that came with it, before later plugins see them."""
        user_message.parts = self._redactor.value(user_message).parts
        self._clean_actions(invocation_context.actions)
        return Maybe.empty()

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """No answer can hide this hook while the model is still called, and it runs under an `AgentTool` too."""
        self._redact_request(llm_request)
        streams, author = self._streams(callback_context.invocation_context), callback_context.agent_name

        def chunk_of(texts: Texts, original: LlmResponse = _BLANK_CHUNK) -> LlmResponse:
            streams.on_the_way[author, texts] += 1
            return self._with_texts(original, texts)

        async def cleaned() -> AsyncGenerator[LlmResponse, None]:
            stream = RedactedStream(self._redactor, self._longest)
            async with source.open() as responses:
                async for response in responses:
                    if not response.partial:
                        if rest := stream.flush():
                            yield chunk_of(rest)
                        yield self._redactor.response(response)
                    elif (texts := stream.push(response)) or response.usage_metadata:
                        yield chunk_of(texts, response)
            if rest := stream.flush():
                yield chunk_of(rest)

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
        """Cleans the result and the state that the tool wrote."""
        return source.map(self._redactor.value).do_finally(lambda: self._clean_actions(tool_context.actions))

    def before_persist_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """For all that the hooks above cannot see: other hooks' answers and edits, and custom agents' events."""
        _update(event, self._redactor.response(event))
        self._clean_actions(event.actions)
        return Maybe.empty()

    def on_event_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """For what only the caller gets: chunks, progress, `temp:` state, and events that were never stored."""
        if (actions := event.actions).state_delta:
            actions.state_delta = self._redactor.value(without_live_objects(actions.state_delta))
        self._clean_questions(actions)
        if event.progress:
            event.progress = self._redactor.fields(event.progress, ["value"])
        streams = self._streams(invocation_context)
        if is_chunk(event):
            self._clean_chunk(event, streams)
        else:
            streams.others.pop((event.branch, event.author), None)
            _update(event, self._redactor.response(event))
        return Maybe.empty()

    def _clean_chunk(self, event: Event, streams: _RunStreams) -> None:
        speaker, texts = (event.branch, event.author), texts_of(event)
        is_only_text = len(texts) == len((event.content and event.content.parts) or ())
        if (count := streams.on_the_way.pop((event.author, texts), 0)) > 1:
            streams.on_the_way[event.author, texts] = count - 1
        if texts and (not count or speaker in streams.others):
            texts = streams.others.setdefault(speaker, RedactedStream(self._redactor, self._longest)).push(
                event
            )
        elif is_only_text and not any(map(vars(event).get, (*_BESIDE_THE_TEXT, *_NOT_IN_CHUNKS))):
            return
        _update(event, self._with_texts(event, texts))

    def _with_texts(self, chunk: LlmResponse, texts: Texts) -> LlmResponse:
        """A chunk keeps no other part, since the whole response has them too."""
        copy = chunk.model_copy(update={"content": content_of(texts)})
        for name in filter(vars(copy).get, _NOT_IN_CHUNKS):
            setattr(copy, name, None)
        clean: LlmResponse = self._redactor.fields(copy, _BESIDE_THE_TEXT)
        return clean

    def _streams(self, invocation: InvocationContext) -> _RunStreams:
        run_data, key = invocation.callback_context_data, f"{self.name}:streams"
        streams: _RunStreams = run_data.get(key) or run_data.setdefault(key, _RunStreams())
        return streams

    def _clean_actions(self, actions: EventActions) -> None:
        # `temp:` state is never stored, and is how a caller hands a credential to a tool.
        for key, value in list(actions.state_delta.items()):
            if key.startswith(State.TEMP_PREFIX):
                continue
            if (clean := self._redactor.value(entry := {key: value})) is not entry:
                del actions.state_delta[key]
                actions.state_delta.update(clean)
        self._clean_questions(actions)

    def _clean_questions(self, actions: EventActions) -> None:
        for call_id, asked in actions.requested_tool_confirmations.items():
            actions.requested_tool_confirmations[call_id] = self._redactor.fields(asked, ("hint", "payload"))


def _update(event: Event, clean: LlmResponse) -> None:
    if clean is not event:
        for name in RESPONSE_FIELDS:
            if getattr(clean, name) is not getattr(event, name):
                setattr(event, name, getattr(clean, name))
