"""From an `LlmRequest` to the arguments of the SDK's call."""

from base64 import urlsafe_b64encode
from collections.abc import Callable
from typing import Any, Self

from google import genai
from google.genai import types
from pydantic.alias_generators import to_camel

from rxadk.data import LlmRequest
from rxadk.data.internal import OWN_CALL_ID_PREFIX, jsonable, replace
from rxadk.models._conversation import GO_ON, edit_parts

_NO_AUTOMATIC_CALLS = types.AutomaticFunctionCallingConfig(disable=True)
_ONE_ATTEMPT = types.HttpRetryOptions(attempts=1)
_HTTP_OPTIONS = types.HttpOptions()


def sdk_arguments(request: LlmRequest, timeout: float | None, client: genai.Client) -> dict[str, Any]:
    """`contents` and `config`, set so that the SDK sends exactly one request."""
    calling = request.config.tool_config and request.config.tool_config.function_calling_config
    if calling and calling.stream_function_call_arguments:
        raise ValueError("Tool hooks need whole calls. Leave stream_function_call_arguments unset.")
    contents = request.contents
    options = request.config.http_options or _HTTP_OPTIONS
    options = replace(
        options,
        timeout=options.timeout or (timeout and max(1, round(timeout * 1000))),
        retry_options=options.retry_options or _ONE_ATTEMPT,
        api_version=options.api_version or api_version_for(client),
    )
    # The SDK takes most of a millisecond to convert each content. So it gets one, and then overwrites
    # that with `extra_body`. A request's extra body hides the client's, so ours must carry that along.
    if (dumped := _dumped(contents)) is not None:
        client_extras = client._api_client._http_options.extra_body  # noqa: SLF001 - it has no public reader
        extras = client_extras if options.extra_body is None else options.extra_body
        options = replace(options, extra_body=_Uncopied({"contents": dumped} | (extras or {})))
        contents = [GO_ON]
    else:
        contents = [edit_parts(message, without_own_id) for message in contents]
    config = replace(
        request.config,
        http_options=options,
        automatic_function_calling=_NO_AUTOMATIC_CALLS,
        automatic_continuation=False,
    )
    return {"contents": contents, "config": config}


def api_version_for(client: genai.Client) -> str | None:
    """The SDK's default, `v1`, lacks the newest models and features. A version that someone chose is kept."""
    is_default = client._api_client.is_default_api_version  # noqa: SLF001 - it has no public reader
    return "v1beta" if is_default and not client.vertexai else None


class _Uncopied(dict[str, Any]):
    """The SDK deep-copies its config, and only reads this part of it."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def without_own_id(part: types.Part) -> types.Part:
    for name in ("function_call", "function_response"):
        if (call := getattr(part, name)) and _is_own(call.id):
            part = replace(part, **{name: replace(call, id=None)})
    return part


def _is_own(call_id: str | None) -> bool:
    return call_id is not None and call_id.startswith(OWN_CALL_ID_PREFIX)


class _Unusual(Exception):
    """Something that the SDK may convert, or refuse, in its own way for each backend."""


def _dumped(contents: list[types.Content]) -> list[dict[str, Any]] | None:
    """The contents as the SDK would send them, or None if only it knows."""
    try:
        return [_dump_content(message) for message in contents]
    except _Unusual:
        return None


def _dump_content(message: types.Content) -> dict[str, Any]:
    return {"parts": [_dump_part(part) for part in message.parts or ()], "role": message.role}


def _dump_part(part: types.Part) -> dict[str, Any]:
    dumped = {}
    for name, value in part.__dict__.items():
        if value is not None:
            if name not in _PART_FIELDS:
                raise _Unusual
            key, dump = _PART_FIELDS[name]
            dumped[key] = dump(value)
    return dumped


def _dump_model(model: Any) -> Any:
    return model.model_dump(mode="json", exclude_none=True)


def _dump_call(call: types.FunctionCall | types.FunctionResponse) -> Any:
    fields = {name: value for name, value in call.__dict__.items() if value is not None}
    if not fields.keys() <= {"id", "name", "args", "response"}:
        raise _Unusual
    if _is_own(call.id):
        del fields["id"]
    return jsonable(fields)


_DUMPERS: dict[str, Callable[[Any], Any]] = {
    "text": lambda text: text,
    "thought": bool,
    "thought_signature": lambda signature: urlsafe_b64encode(signature).decode(),
    "function_call": _dump_call,
    "function_response": _dump_call,
    "inline_data": _dump_model,
    "file_data": _dump_model,
    "executable_code": _dump_model,
    "code_execution_result": _dump_model,
}
_PART_FIELDS = {name: (to_camel(name), dump) for name, dump in _DUMPERS.items()}
