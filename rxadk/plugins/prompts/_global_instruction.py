"""`GlobalInstructionPlugin`."""

from collections.abc import Callable
from typing import Any

from google.genai.types import Content, Part

from rxadk import BasePlugin, Context, LlmRequest, LlmResponse, Maybe
from rxadk.context import inject_session_state


class GlobalInstructionPlugin(BasePlugin):
    """Puts one instruction ahead of every agent's own.

    In a string, `{key}` is filled from state. A function of the context, which may be `async` or return a
    `Maybe`, is taken at its word.
    """

    answers_in = ()
    acts_as = ("instruction",)

    def __init__(
        self, global_instruction: str | Callable[[Context], Any] = "", name: str = "global_instruction"
    ) -> None:
        super().__init__(name)
        if not (isinstance(global_instruction, str) or callable(global_instruction)):
            raise TypeError(
                "GlobalInstructionPlugin takes a str, or a function from the context to one, "
                f"not {global_instruction!r}."
            )
        self.global_instruction = global_instruction

    def before_model_callback(self, callback_context: Context, llm_request: LlmRequest) -> Maybe[LlmResponse]:
        """Puts the instruction ahead of the agent's own."""
        if callback_context.is_compaction:
            return Maybe.empty()

        def prepend(text: object) -> None:
            if not isinstance(text, str):
                raise TypeError(
                    f"The function of plugin {self.name!r} gave a {type(text).__name__}, not a str."
                )
            if text:
                llm_request.config.system_instruction = _ahead(text, llm_request.config.system_instruction)

        instruction: Maybe[object] = Maybe.defer(lambda: self._instruction(callback_context))
        return instruction.do_on_success(prepend).ignore_element().to_maybe()

    def _instruction(self, context: Context) -> object:
        if isinstance(self.global_instruction, str):
            return inject_session_state(self.global_instruction, context)
        return self.global_instruction(context)


def _ahead(text: str, existing: Any) -> Any:
    """`text` and then `existing`, which keeps its shape."""
    if not existing:
        return text
    if isinstance(existing, str):
        return f"{text}\n\n{existing}"
    if isinstance(existing, Content):
        return existing.model_copy(update={"parts": [Part(text=text), *(existing.parts or ())]})
    return [text, *existing] if isinstance(existing, list) else [text, existing]
