"""The one function that calls a hook, and the recording that is wrapped round it."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NoReturn

from rxadk.context import Context
from rxadk.context.internal import scope_of, step_of
from rxadk.data import Event, LlmResponse
from rxadk.hooks._hook import Hook
from rxadk.hooks._table import Combine
from rxadk.records import Edit, HookRecord, Outcome
from rxadk.records.internal import EditWatch, Recorder, Span, StreamWatch, fields_for, snapshot


class Dispatch:
    """One occasion on which the hooks at a point are asked, one after another."""

    __slots__ = ("args", "hook")

    watches_items = False  # Whether it wants `took` for each item of a source.
    hook: Hook  # The one asked last. Any answer or failure is its own, since those before it passed.

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.args = args

    def ask(self, hook: Hook) -> Any:
        self.hook = hook
        return hook.call(*self.args)

    def accept(self, answer: Any) -> Any:
        """Give the last hook's answer back, if the contract allows it."""
        self.answered(self.hook.vet(answer))
        return answer

    def answered(self, answer: Any) -> None:
        """The last hook gave `answer`, or a refusal that becomes it."""

    def end(self, ending: BaseException | None = None, went_on: bool | None = None) -> None:
        """The last hook is over. For a wrap hook, `went_on` says whether the hooks after it were reached."""

    def fail(self, ending: BaseException) -> NoReturn:
        """End with a cancellation, or with an error, which is logged in the last hook's name."""
        self.end(ending)
        if isinstance(ending, Exception):
            self.hook.report(ending, self.args)
        raise ending

    def subscribed(self) -> None:
        """The last hook, a wrap hook, has subscribed to its source."""

    def took(self, item: Any = None) -> None:
        """It has control again, from its caller or its source. `item` is what the source gave it, if anything."""

    def gave(self, item: Any) -> None:
        """It has passed `item` on."""


class RecordedDispatch(Dispatch):
    """The same, with a record of each hook. It never touches what a hook returns, so it cannot change a run."""

    __slots__ = ("_common", "_hooks", "_recorder", "_span")

    def __init__(self, args: tuple[Any, ...], recorder: Recorder, hooks: Sequence[Hook]) -> None:
        self.args, self._recorder, self._hooks = args, recorder, hooks
        self._span: Span | None = None
        self._common = _fields_at(hooks[0], args)

    def ask(self, hook: Hook) -> Any:
        if self._span is not None:
            self._span.end()
        fields = self._common.copy()
        fields["name"] = hook.name
        self._span = Span(self._recorder, HookRecord, fields)
        return Dispatch.ask(self, hook)

    def answered(self, answer: Any) -> None:
        if self._span is not None:
            self._span.fields.update(answer=answer, outcome=Outcome.ANSWERED)

    def end(self, ending: BaseException | None = None, went_on: bool | None = None) -> None:
        span, self._span = self._span, None
        if span is None:
            return
        span.end(ending)
        outcome = span.fields["outcome"]
        if went_on is None:
            went_on = outcome is Outcome.PASSED or self.hook.point.combine is Combine.TELL_ALL
        if not went_on:
            self._record_hidden(None if outcome is Outcome.CANCELLED else self.hook.name)

    def _record_hidden(self, hidden_by: str | None) -> None:
        context, arguments, name = self._common["context"], self._common["arguments"], self._common["hook"]
        hidden = list(self._hooks[self._hooks.index(self.hook) + 1 :])
        if isinstance(context, Context):
            step_of(context).answered_by = hidden_by
            callbacks = context.agent.callback_chains.get(name)
            if callbacks and self.hook.is_plugin and self.hook.name in _asked_directly(context):
                hidden += callbacks.hooks
        for hook in hidden:
            its_own = [arguments[each] for each in hook.point.parameters if each in arguments]
            Span(self._recorder, HookRecord, _fields_at(hook, its_own)).never_asked(hidden_by)


class DetailedDispatch(RecordedDispatch):
    """The same, and each record says what its hook changed."""

    __slots__ = ("_edits", "_stream", "_subscriptions", "_watch")

    watches_items = True

    def __init__(self, args: tuple[Any, ...], recorder: Recorder, hooks: Sequence[Hook]) -> None:
        super().__init__(args, recorder, hooks)
        self._edits: list[Edit] = []
        self._subscriptions = 0

    def ask(self, hook: Hook) -> Any:
        if self._span is None:  # Not sooner, since the innermost of a chain of wrap hooks asks no one.
            context = self._common["context"]
            step = step_of(context) if isinstance(context, Context) else None
            is_at_gate = hook.point.combine is Combine.GATE  # It refuses an edit to the call.
            self._watch = EditWatch({} if is_at_gate else self._common["arguments"], scope_of(context), step)
        else:
            self._note_edits(self._span)
        return super().ask(hook)

    def end(self, ending: BaseException | None = None, went_on: bool | None = None) -> None:
        if self._span is None:
            return
        if went_on is not None:
            self._span.fields["subscriptions"] = self._subscriptions
            if ending is not None:  # Control came from elsewhere, with what was written there.
                self._watch.skip_actions()
            elif self._subscriptions:
                self._edits += self._stream.completed()
        self._note_edits(self._span)
        super().end(ending, went_on)

    def subscribed(self) -> None:
        if not self._subscriptions:
            self._stream = StreamWatch(
                _ITEM_NAMES.get(self.hook.point.answer, "result"),
                (self._common["hook"], id(self._common["context"])),
            )
        self._subscriptions += 1
        self._edits += self._watch.edits_to_arguments() + self._watch.edits_to_actions()

    def took(self, item: Any = None) -> None:
        self._watch.skip_actions()
        if item is not None:
            self._stream.took(item)

    def gave(self, item: Any) -> None:
        self._edits += self._watch.edits_to_actions()
        if self._subscriptions:
            self._edits += self._stream.gave(item)
        elif self._span is not None:  # Later hooks may edit this answer before the record is published.
            self._span.fields["answer"] = snapshot(item)

    def _note_edits(self, span: Span) -> None:
        if edits := self._edits + self._watch.edits_to_arguments() + self._watch.edits_to_actions():
            span.fields["edits"], self._edits = tuple(edits), []


_ITEM_NAMES: dict[type | None, str] = {LlmResponse: "llm_response", Event: "event"}


def _asked_directly(context: Context) -> list[str]:
    """The names of the run's own plugins. The members of a bundle that is asked as one plugin are not."""
    return [plugin.get_name() for plugin in scope_of(context).plugins.walk(into_subclasses=False)]


def _fields_at(hook: Hook, args: Sequence[Any]) -> dict[str, Any]:
    name, parameters, place = _layout(hook.point.method, hook.point.parameters)
    fields = {
        "name": hook.name,
        "hook": name,
        "is_plugin": hook.is_plugin,
        "arguments": dict(zip(parameters, args, strict=False)),
    }
    return fields_for(None if place is None else args[place], fields)


@cache
def _layout(method: str, parameters: tuple[str, ...]) -> tuple[str, tuple[str, ...], int | None]:
    """A hook's short name, the arguments that its records show, and which of them is its context."""
    place = next((place for place, name in enumerate(parameters) if name.endswith("_context")), None)
    return method.removesuffix("_callback"), tuple(name for name in parameters if name != "source"), place


def new_dispatch(args: tuple[Any, ...], recorder: Recorder, hooks: Sequence[Hook]) -> Dispatch:
    if not recorder.observers:
        return Dispatch(args)
    if recorder.detailed:
        place = _layout(hooks[0].point.method, hooks[0].point.parameters)[2]
        if place is not None and recorder.is_detailed(args[place]):
            return DetailedDispatch(args, recorder, hooks)
    return RecordedDispatch(args, recorder, hooks)
