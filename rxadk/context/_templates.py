"""`{key}` in instructions."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rxadk.context._context import Context, ReadonlyContext, scope_of, step_of
from rxadk.rx import Single

# Possessive, and anchored at a run of braces, so that the scan is linear in any text.
_PLACEHOLDER = re.compile(
    r"(?<!\{)\{++\s*+(?:artifact\.(?P<artifact>[^{}?]++)|(?P<key>(?:app:|user:|temp:)?+[^\W\d]\w*+))"
    r"(?P<optional>\?)?+\s*+\}++"
)


def inject_session_state(template: str, context: ReadonlyContext) -> Single[str]:
    """Fill `{key}` from state and `{artifact.name}` from artifacts. `{key?}` may be missing.

    Braces around anything but a name, as in JSON, stay as they are, and so does `${NAME}` if state has no
    such key. Inserted text is not scanned again.
    """

    async def fill() -> str:
        pieces, position = [], 0
        for match in _PLACEHOLDER.finditer(template):
            pieces += [template[position : match.start()], await _value(match, context)]
            position = match.end()
        return "".join([*pieces, template[position:]])

    return Single(fill)


async def _value(match: re.Match[str], context: ReadonlyContext) -> str:
    if name := match["artifact"]:
        if (part := await Context(context.invocation_context).load_artifact(name.strip())) is not None:
            return part.text if part.text is not None else part.model_dump_json(exclude_none=True)
    elif agent := scope_of(context).withholder_of(key := match["key"]):
        if not match["optional"]:  # What the key holds is from earlier work.
            raise LookupError(
                f"The instruction for agent {context.agent_name!r} uses {{{key}}}, but agent {agent!r} gave no "
                f"output in this turn. Write {{{key}?}} if the step can go on without it."
            )
    else:
        with suppress(KeyError):
            value = _state_of(context)[key]
            return "" if value is None else str(value)
    if match["optional"]:
        return ""
    if match["key"] and match.string.endswith("$", 0, match.start()):  # A shell's or a template's variable.
        return match[0]
    placeholder = match[0].strip("{} ")
    raise KeyError(
        f"The instruction for agent {context.agent_name!r} uses {{{placeholder}}}, which this session does "
        f"not have. Set it first, write {{{placeholder}?}} if it may be missing, or pass a function as the "
        "instruction to keep braces as they are."
    )


def _state_of(context: ReadonlyContext) -> Mapping[str, Any]:
    """A view that notes what it reads as the step's input. A tool's own does so, and a hook's does not."""
    if isinstance(context, Context):
        if step_of(context).is_private:
            return context.state
        step_of(context).flush()
    return ReadonlyContext(context.invocation_context).state
