"""A request's tools as Gemini accepts them, and the way back to their real names."""

import re
from typing import Any

from google.genai import types

from rxadk.data.internal import replace
from rxadk.models._tool_names import sent_name

_ACCEPTED_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")
_BUILT_IN_TOOLS = ("google_search", "google_maps", "url_context", "file_search", "code_execution")
_TOOL_CONFIG = types.ToolConfig()


def has_functions(config: types.GenerateContentConfig) -> bool:
    """Whether any tool is a function, and not built in."""
    return any(not isinstance(tool, types.Tool) or tool.function_declarations for tool in _tools(config))


def real_names(config: types.GenerateContentConfig) -> dict[str, str]:
    """For each function that is declared under another name than its own, the way back."""
    names = (each.name or "" for tool in _tools(config) for each in _declarations(tool))
    return {sent: name for name in names if (sent := _sent_name(name)) != name}


def with_accepted_tools(config: types.GenerateContentConfig, can_flag: bool) -> types.GenerateContentConfig:
    """A copy. Gemini 3 needs a flag for built-in tools beside functions; older models and Vertex refuse it."""
    config = replace(config)
    if config.tool_config:
        config.tool_config = types.ToolConfig.model_validate(config.tool_config)
    tool_config = config.tool_config or _TOOL_CONFIG
    flag = given = tool_config.include_server_side_tool_invocations
    if not can_flag:
        flag = None
    elif given is None and has_functions(config):
        flag = any(getattr(tool, name, None) for tool in _tools(config) for name in _BUILT_IN_TOOLS) or None
    if flag is not given:
        config.tool_config = replace(tool_config, include_server_side_tool_invocations=flag)
    if real_names(config):
        _rename_functions(config)
    return config


def with_accepted_name(part: types.Part) -> types.Part:
    """A call or a result, under the name that its function is declared by."""
    if (call := part.function_call) and (name := _sent_name(call.name)) != call.name:
        return replace(part, function_call=replace(call, name=name))
    if (result := part.function_response) and (name := _sent_name(result.name)) != result.name:
        return replace(part, function_response=replace(result, name=name))
    return part


def _rename_functions(config: types.GenerateContentConfig) -> None:
    def renamed(tool: Any) -> Any:
        declarations = [replace(each, name=_sent_name(each.name)) for each in _declarations(tool)]
        return replace(tool, function_declarations=declarations) if declarations else tool

    config.tools = list(map(renamed, _tools(config)))
    if config.tool_config and (calling := config.tool_config.function_calling_config):
        allowed = calling.allowed_function_names
        calling = replace(calling, allowed_function_names=allowed and list(map(_sent_name, allowed)))
        config.tool_config = replace(config.tool_config, function_calling_config=calling)


def _sent_name(name: str | None) -> str:
    return sent_name(name or "", _ACCEPTED_NAME)


def _tools(config: types.GenerateContentConfig) -> list[Any]:
    """A hook may have added a tool as a dict."""
    return [
        types.Tool.model_validate(tool) if isinstance(tool, dict) else tool for tool in config.tools or ()
    ]


def _declarations(tool: object) -> list[types.FunctionDeclaration]:
    return getattr(tool, "function_declarations", None) or []
