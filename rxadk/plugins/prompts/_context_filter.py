"""`ContextFilterPlugin`."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Literal

from google.genai.types import Content

from rxadk import BasePlugin, Context, LlmRequest, LlmResponse, Maybe
from rxadk.data import EventCompaction
from rxadk.plugins import _options


class ContextFilterPlugin(BasePlugin):
    """Sends the model only the end of the conversation. The session keeps all of it.

    An invocation starts at one or more human messages in a row; `unit="model_turn"` counts the model's
    messages instead, as ADK Java does. They go `remove_amount` at a time, so that in between, the start of
    the request stays the same and a provider can cache it. `custom_filter` then gets what is left.
    """

    answers_in = ()
    acts_as = ("history_filter",)

    def __init__(
        self,
        num_invocations_to_keep: int | None = None,
        custom_filter: Callable[[list[Content]], Any] | None = None,
        name: str = "context_filter_plugin",
        remove_amount: int = 1,
        *,
        unit: Literal["invocation", "model_turn"] = "invocation",
    ) -> None:
        super().__init__(name)
        if unit not in ("invocation", "model_turn"):
            raise ValueError(f"ContextFilterPlugin's unit is 'invocation' or 'model_turn', not {unit!r}.")
        self._keep = _options.limit("ContextFilterPlugin's num_invocations_to_keep", num_invocations_to_keep)
        if custom_filter is not None:
            _options.function("ContextFilterPlugin's custom_filter", custom_filter)
        self._filter = custom_filter
        self._step = _options.whole_number("ContextFilterPlugin's remove_amount", remove_amount)
        self._counts_invocations = unit == "invocation"

    def before_model_callback(self, callback_context: Context, llm_request: LlmRequest) -> Maybe[LlmResponse]:
        """Trims the request's history in place. A summary stays, and the request for one is left whole."""
        if callback_context.is_compaction:
            return Maybe.empty()
        history = llm_request.peek_contents()
        cut = self._cut(history, callback_context)
        # A summary comes first, or after the message whose work it tells of.
        summary = [llm_request.contents[at] for at in range(min(cut, 2)) if _is_summary(history[at])]
        if (custom_filter := self._filter) is None:
            llm_request.contents[:cut] = summary
            return Maybe.empty()

        def apply(contents: Any) -> None:
            if not (isinstance(contents, list) and all(isinstance(each, Content) for each in contents)):
                raise TypeError("custom_filter must return a list of Content.")
            llm_request.contents = contents

        contents: Maybe[object] = Maybe.defer(lambda: custom_filter(summary + llm_request.contents[cut:]))
        return contents.default_if_empty(False).do_on_success(apply).ignore_element().to_maybe()

    def _cut(self, contents: list[Content], context: Context) -> int:
        """The index of the first message to keep."""
        if self._keep is None:
            return 0
        is_prompt = _is_human if self._counts_invocations else _is_from_user_side
        found = _invocation_starts(contents, context) if self._counts_invocations else _model_turns(contents)
        # The whole history is counted only when the step needs that.
        starts = list(islice(found, self._keep + 1 if self._step == 1 else None))
        dropped = max(0, len(starts) - self._keep) // self._step * self._step
        if not dropped:
            return 0
        cut = starts[-1 - dropped]
        while cut and contents[cut].role == "model" and contents[cut - 1].role == "user":
            cut -= 1  # A model turn comes with what it answers.
        cut = _with_their_calls(contents, cut)
        while cut and is_prompt(contents[cut - 1]):
            cut -= 1
        return cut


def _is_summary(message: Content) -> bool:
    return any((part.text or "").startswith(EventCompaction.PREFACE) for part in message.parts or ())


def _is_from_user_side(message: Content) -> bool:
    return message.role == "user" and not any(part.function_response for part in message.parts or ())


def _is_human(message: Content) -> bool:
    """Another agent's words and a summary have the user's role too."""
    parts = message.parts or ()
    is_retold = len(parts) > 1 and parts[0].text == "For context:"
    return _is_from_user_side(message) and not is_retold and not _is_summary(message)


def _invocation_starts(contents: list[Content], context: Context) -> Iterator[int]:
    """Latest first, as are `_model_turns`."""
    for index in reversed(range(_end_of_question(contents, context))):
        if _is_human(contents[index]) and not (index and _is_human(contents[index - 1])):
            yield index


def _end_of_question(contents: list[Content], context: Context) -> int:
    """What follows the user's last message, such as a loaded file or a correction, was added for this request."""
    said = (event.content for event in reversed(context.session.events) if event.author == "user")
    latest = list(islice((each for each in said if each and _is_human(each)), 2))
    for at in reversed(range(len(contents))) if latest else ():
        if contents[at] == latest[0]:
            return at + 1
        if contents[at] in latest[1:]:  # A hook has edited the last, and an older "yes" must not pass for it.
            break
    return len(contents)


def _model_turns(contents: list[Content]) -> Iterator[int]:
    return (index for index in reversed(range(len(contents))) if contents[index].role == "model")


def _with_their_calls(contents: list[Content], cut: int) -> int:
    """`cut`, moved back until each kept result has its call. They pair by id, or with none, by name."""
    unpaired: Counter[str | None] = Counter()
    for index in reversed(range(len(contents))):
        for part in reversed(contents[index].parts or ()):
            if result := part.function_response:
                unpaired[result.id or result.name] += 1
            elif call := part.function_call:
                if call.id in unpaired:
                    del unpaired[call.id]
                else:
                    unpaired -= Counter([call.name])
        if index <= cut and not unpaired:
            return index
    return 0
