"""`LlmRequest`."""

from collections.abc import Generator, Iterable
from typing import Annotated, Any

from google.genai import types
from pydantic import BeforeValidator, Field

from rxadk.data._content import text_part
from rxadk.data._copy_on_read import OpenedOnRead, peek, unshared
from rxadk.data._copying import clone, replace
from rxadk.data._value import Value


class LlmRequest(Value):
    """What goes to the model. Hooks edit it in place, which never changes the session or the agent."""

    model: str | None = None
    contents: Annotated[list[types.Content], BeforeValidator(unshared)] = Field(default_factory=list)
    config: types.GenerateContentConfig = Field(default_factory=types.GenerateContentConfig)
    tools_dict: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)

    @property
    def instruction_text(self) -> str:
        """The system instruction as text, whichever of its shapes it has."""
        return "\n\n".join(_texts(self.config.system_instruction))

    def peek_contents(self) -> list[types.Content]:
        """The messages, only to look at. Unlike `contents` this copies none, so an edit may change the session."""
        return peek(vars(self)["contents"])

    def append_instructions(self, instructions: str | Iterable[str]) -> None:
        """Add to the end of the system instruction."""
        text = instructions if isinstance(instructions, str) else "\n\n".join(instructions)
        current: Any = self.config.system_instruction
        if not text:
            return
        if not current or isinstance(current, str):
            self.config.system_instruction = f"{current}\n\n{text}" if current else text
        elif isinstance(current, types.Content):
            self.config.system_instruction = replace(current, parts=[*(current.parts or ()), text_part(text)])
        else:
            self.config.system_instruction = (
                [*current, text] if isinstance(current, list) else [current, text]
            )

    def clone(self) -> "LlmRequest":
        """An independent copy that shares the tool objects. The history is copied only as it is read."""
        return replace(
            self,
            contents=clone(vars(self)["contents"]),
            config=clone(self.config),
            tools_dict=dict(self.tools_dict),
        )

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        return ((name, getattr(self, name)) for name, _ in super().__iter__())


LlmRequest.contents = OpenedOnRead("contents")  # type: ignore[assignment]


def _texts(instruction: object) -> list[str]:
    match instruction:
        case list():
            return [text for item in instruction for text in _texts(item)]
        case types.Content():
            return _texts(instruction.parts)
        case types.Part():
            return _texts(instruction.text)
    return [instruction] if isinstance(instruction, str) and instruction else []
