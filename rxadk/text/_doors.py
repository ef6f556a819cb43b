"""What takes the place of refused text in a request, a reply, a result, an event and an error."""

import operator
import traceback
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from google.genai.types import Content, Part

from rxadk.data import Event, EventActions, EventCompaction, LlmRequest, LlmResponse, State, ToolConfirmation
from rxadk.data.internal import REFUSED_BY, clone, content, parts_of, peek, replace, text_part
from rxadk.text._exit import Exit, logger
from rxadk.text._screens import WITHHELD, Origin, Refusal
from rxadk.text._walk import RESPONSE_FIELDS

_ONLY_TEXT = {"text"}
_RETOLD = "For context:"  # Begins what another agent said, which a history gives the role of the user.
_OWN_KEYS = "rxadk:"  # The runtime's. They hold ids, which may look like secrets.


class SecretKeyError(ValueError):
    """A guard takes text out of the state key `key`."""

    key = ""


def refused_reply(refusal: Refusal, reply: LlmResponse | None = None) -> LlmResponse:
    usage = reply and reply.usage_metadata
    return LlmResponse.from_text(
        refusal.message, usage_metadata=usage, custom_metadata={REFUSED_BY: refusal.by}
    )


async def screened_message(exit: Exit, message: Content) -> tuple[Content, Refusal | None]:
    """A user's. A refused one is replaced as well, or the next turn's history would carry it to the model."""
    try:
        return await exit.screen(message, "user"), None
    except Refusal as refusal:
        return content("user", [text_part(WITHHELD)]), refusal


async def screened_reply(exit: Exit, reply: LlmResponse) -> LlmResponse:
    try:
        clean: LlmResponse = await exit.screen(reply, "agent")
    except Refusal as refusal:
        return refused_reply(refusal, reply)
    return clean


async def screened_result(exit: Exit, result: Any, *, is_history: bool = False) -> Any:
    return await _or_else(exit, result, "tool", {"error": WITHHELD}, is_history)


async def screened_state(exit: Exit, delta: Mapping[str, Any], origin: Origin) -> dict[str, Any]:
    """Without the refused writes. `temp:` state never leaves the run, and is how a tool is given a credential."""
    allowed = {}
    for key, value in delta.items():
        # A key that was stored before the guard knew of it can still be removed.
        if key.startswith(State.TEMP_PREFIX) or (value is State.REMOVED and key in exit.stored_keys):
            allowed[key] = value
            continue
        with suppress(Refusal):
            words = key.replace(exit.context.invocation_id, "")  # An id may look like a secret.
            if not key.startswith(_OWN_KEYS) and (clean := await exit.screen(words, origin)) != words:
                raise _secret_key(key, clean)
            allowed[key] = value if value is State.REMOVED else await exit.screen(value, origin)
    return allowed


def _secret_key(key: str, clean: str) -> SecretKeyError:
    """Under a cleaned key, the write could not be read back, and might replace another."""
    error = SecretKeyError(
        f"The state key {clean!r} was not written, since it holds text that a guard takes out. "
        "Make the key from an id or a hash, or begin it with 'temp:'."
    )
    error.key = key
    return error


async def screened_artifact(exit: Exit, filename: str, artifact: Part) -> Any:
    """A name is never cleaned, since two files could then get the same one."""
    if not await _is_clean_name(exit, filename):
        raise ValueError(
            "The artifact was not saved, since its name holds text that a guard takes out or refuses. "
            "Keep that text out of the name, as in 'receipt-1.pdf'."
        )
    return await exit.screen(artifact, "agent")


async def _is_clean_name(exit: Exit, filename: str) -> bool:
    words = str(filename).replace(exit.context.invocation_id, "")  # An id may look like a secret.
    return await _or_else(exit, words, "agent", None) is words


async def screen_actions(exit: Exit, actions: EventActions, origin: Origin = "agent") -> None:
    if not exit.is_guarded:
        return
    if actions.state_delta:
        actions.state_delta = await screened_state(exit, actions.state_delta, origin)
    for name in list(actions.artifact_delta):  # A hook may list a name that it never saved.
        if not await _is_clean_name(exit, name):
            version = actions.artifact_delta.pop(name)
            actions.artifact_delta[await _or_else(exit, name, "agent", WITHHELD)] = version
    if target := actions.transfer_to_agent:
        clean = await _or_else(exit, target, "agent", WITHHELD)
        if clean != target and not exit.context.agent.root_agent.find_agent(target):  # A real name must stay.
            actions.transfer_to_agent = clean
    if actions.requested_tool_confirmations:
        await screen_questions(exit, actions)


async def screen_questions(exit: Exit, actions: EventActions) -> None:
    questions = actions.requested_tool_confirmations
    for call_id, asked in list(questions.items()):
        said = [asked.hint, asked.payload]
        if (clean := await _or_else(exit, said, "agent", [WITHHELD, None])) is not said:
            questions[call_id] = ToolConfirmation(hint=clean[0], payload=clean[1], confirmed=asked.confirmed)


async def screen_event(exit: Exit, event: Event) -> None:
    """Edits a whole event in place, so that the agent which made it sees a refusal too."""
    origin: Origin = "user" if event.author == "user" else "agent"
    try:
        if event.content and event.get_function_responses() and origin == "agent":
            event.content = await _in_history(exit, event.content, origin, False)
            clean = replace(await exit.screen(replace(event, content=None), origin), content=event.content)
        else:
            clean = await exit.screen(event, origin)
    except Refusal as refusal:
        clean = refused_reply(refusal)
        clean.content = _withheld(event.content, WITHHELD if origin == "user" else refusal.message)
    if clean is not event:
        for name in RESPONSE_FIELDS:
            if getattr(clean, name) is not getattr(event, name):
                setattr(event, name, getattr(clean, name))
    await screen_actions(exit, event.actions, origin)


async def screen_request(exit: Exit, request: LlmRequest, *, is_for_summary: bool = False) -> None:
    """Edits it in place. A file that cannot be read is withheld, since the history must not block its session."""
    have_passed = None if exit.screens.forgetful else exit.screens.have_passed
    for at, message in enumerate(request.peek_contents()):
        parts = message.parts or []
        is_retold = len(parts) > 1 and parts[0].text == _RETOLD
        is_summary = len(parts) == 1 and (parts[0].text or "").startswith(EventCompaction.PREFACE)
        origin: Origin = "agent" if message.role == "model" or is_retold or is_summary else "user"
        if is_for_summary and at == 0:  # It quotes every speaker, each of whom `screened_history` has judged.
            origin = "instruction"
        is_only_text = len(parts) == 1 and parts[0].model_fields_set == _ONLY_TEXT
        if is_only_text and have_passed and have_passed((origin, parts[0].text or "")):
            continue  # Most of a long history, at a tenth of the cost.
        if (clean := await _in_history(exit, message, origin, True)) is not message:
            request.contents[at] = clone(clean)  # It must share no part with the session.
    config = request.config
    if instruction := config.system_instruction:
        config.system_instruction = await _or_else(exit, instruction, "instruction", WITHHELD, True)
    for tool in config.tools or ():
        declared = getattr(tool, "function_declarations", None) or []
        for at, each in enumerate(peek(declared)):
            text = await _or_else(exit, each.description, "instruction", WITHHELD, True)
            if text is not each.description:
                declared[at] = replace(declared[at], description=text)


async def screened_history(exit: Exit, event: Event) -> Event:
    """A stored event, with its message as a model may see it."""
    if not (exit.is_guarded and event.content):
        return event
    origin: Origin = "user" if event.author == "user" else "agent"
    return replace(event, content=await _in_history(exit, event.content, origin, True))


def log_error(exit: Exit | None, message: str, error: BaseException) -> None:
    if exit is None or not exit.is_guarded:
        logger.error("%s", message, exc_info=error)
        return
    trace = "".join(traceback.format_exception(error))
    exit.when_judged(
        lambda: logger.error("%s (%s)\n%s", message, type(error).__name__, exit.screen_now(trace, "agent"))
    )


async def screened_error(exit: Exit, error: Exception) -> Exception:
    """`error`, cleaned in place. One that still prints a secret is replaced by a `RuntimeError`."""
    if not exit.is_guarded or await _printed(exit, error) is None:
        return error
    for each in _chain(error):
        args = [await _clean_or_withheld(exit, arg) for arg in each.args]
        BaseException.__setattr__(each, "args", tuple(args))
        for name in ("filename", "strerror", *vars(each)):
            if isinstance(value := getattr(each, name, None), str | dict | list):
                with suppress(AttributeError):  # It is frozen.
                    setattr(each, name, await _clean_or_withheld(exit, value))
    if (text := await _printed(exit, error)) is None:
        return error
    return RuntimeError(text if text != WITHHELD else f"{type(error).__name__}: {text}")


async def _printed(exit: Exit, error: Exception) -> str | None:
    """What the error and its causes print, cleaned. None if that changes nothing."""
    text = "".join(line for each in _chain(error) for line in traceback.format_exception_only(each)).strip()
    clean = await _clean_or_withheld(exit, text)
    # If the guard itself is what fails, its error must say why.
    return None if clean is text or (clean == WITHHELD and error in exit.failures) else str(clean)


async def _clean_or_withheld(exit: Exit, value: Any) -> Any:
    try:
        return await exit.screen(value, "agent")
    except Exception:
        return WITHHELD


def _chain(error: BaseException) -> list[BaseException]:
    found = [error]
    for each in found:
        linked = (each.__cause__, each.__context__, *getattr(each, "exceptions", ()))
        found += [one for one in linked if isinstance(one, BaseException) and one not in found]
    return found


async def _in_history(exit: Exit, message: Content, origin: Origin, is_history: bool) -> Content:
    """A tool's result is judged by itself, so that a refused one leaves the others."""
    parts = parts_of(message)
    if not any(part.function_response for part in parts):
        clean: Content | None = await _or_else(exit, message, origin, None, is_history)
        return clean or _withheld(message, WITHHELD)
    results = []
    for part in parts:
        screened = await _or_else(exit, part, "tool" if part.function_response else origin, None, is_history)
        results.append(screened or _emptied(part) or text_part(WITHHELD))
    return message if all(map(operator.is_, results, parts)) else replace(message, parts=results)


def _withheld(message: Content | None, text: str) -> Content:
    kept = filter(None, map(_emptied, parts_of(message)))
    return content((message and message.role) or "model", [text_part(text), *kept])


def _emptied(part: Part) -> Part | None:
    """Calls and results stay, with nothing in them, since a model refuses a history in which they do not pair."""
    if call := part.function_call:
        return replace(part, function_call=replace(call, args={}))
    if result := part.function_response:
        return Part(function_response=replace(result, response={"error": WITHHELD}, parts=None))
    return None


async def _or_else(exit: Exit, value: Any, origin: Origin, instead: Any, is_history: bool = False) -> Any:
    try:
        return await exit.screen(value, origin, is_history=is_history)
    except Refusal:
        return instead
    except UnicodeError:
        if not is_history:
            raise
        return instead
