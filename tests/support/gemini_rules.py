"""What Gemini refuses, from other clients' sources and public reports. None of it was tried on Google's servers."""

import re

BUILT_IN_TOOLS = {"googleSearch", "googleMaps", "urlContext", "fileSearch", "codeExecution"}
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")
REFUSED_FILES = re.compile(r"$|image/svg|application/(zip|octet-stream|msword|vnd\.)")


def refusals(path, body):
    """Each reason for which the service would answer 400."""
    is_old = bool(re.search(r"/gemini-[12]\b", path))
    on_vertex = "/publishers/" in path or "beta1/projects/" in path
    if "/models/projects/" in path:
        yield "Unexpected model name format."
    contents = body.get("contents")
    if not contents or not all(each.get("parts") for each in contents):
        yield "contents and their parts must not be empty."
        return
    yield from about_parts(contents)
    yield from about_order(contents)
    yield from () if is_old else about_signatures(contents)
    yield from about_tools(body, is_old, on_vertex)
    if re.search(r"/gemma-[123]n?\b", path):
        yield from about_gemma(body)


def about_gemma(body):
    if "systemInstruction" in body:
        yield "Developer instruction is not enabled for this model."
    if body.get("generationConfig", {}).get("responseMimeType") == "application/json":
        yield "JSON mode is not enabled for this model."
    if body.get("tools"):
        yield "Function calling is not enabled for this model."


def of_kind(kind, message):
    return [part[kind] for part in message["parts"] if kind in part]


def references(value):
    if isinstance(value, dict):
        return ([value["$ref"]] if "$ref" in value else []) + references(list(value.values()))
    return [each for item in value for each in references(item)] if isinstance(value, list) else []


def field(fields, name):
    """The API takes a field's name in either spelling."""
    return fields.get(name, fields.get(re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)))


def about_parts(contents):
    for message in contents:
        if message.get("role", "user") not in ("user", "model"):
            yield "Please use a valid role: user, model."
        if any(
            not {key for key, value in part.items() if value != ""} - {"thought"} for part in message["parts"]
        ):
            yield "A part must have one initialized field."
        for blob in of_kind("inlineData", message):
            if REFUSED_FILES.match(field(blob, "mimeType") or ""):
                yield "Unsupported MIME type."
        for result in of_kind("functionResponse", message):
            files = [field(part, "inlineData") or field(part, "fileData") for part in result.get("parts", ())]
            names = [field(file, "displayName") for file in files]
            if "response" not in result:
                yield "function_response.response is required."
            elif any(name not in names for name in references(result["response"])):
                yield "The referenced name in function_response.response does not match a display_name."


def about_order(contents):
    if contents[-1].get("role") == "model":
        yield "Please ensure that multiturn requests end with a user role or a function response."
    nothing = {"role": None, "parts": []}
    for before, message in zip([nothing, *contents], [*contents, nothing], strict=True):
        calls, results = of_kind("functionCall", before), of_kind("functionResponse", message)
        if [each.get("name") for each in calls] != [each.get("name") for each in results]:
            yield "A function call turn must be followed by one function response for each of its calls."
        if results and message.get("role") == "model":
            yield "A function response must be in a user turn."
        if calls := of_kind("functionCall", message):
            if before.get("role", "user") != "user" or message.get("role") != "model":
                yield "A function call turn must come immediately after a user turn or a function response turn."
            if not all(NAME.fullmatch(call.get("name", "")) for call in calls):
                yield "Invalid function_call.name."


def about_signatures(contents):
    for message in reversed(contents):
        if message.get("role") != "model" and not of_kind("functionResponse", message):
            return  # The current turn starts here.
        calls = [part for part in message["parts"] if "functionCall" in part]
        if calls and not calls[0].get("thoughtSignature"):
            yield "Function call is missing a thought_signature in functionCall parts."


def about_tools(body, is_old, on_vertex):
    kinds = {kind for tool in body.get("tools", ()) for kind in tool}
    has_functions = "functionDeclarations" in kinds
    declared = [each for tool in body.get("tools", ()) for each in tool.get("functionDeclarations", ())]
    if not all(NAME.fullmatch(each["name"]) for each in declared):
        yield "Invalid function name."
    has_flag = field(body.get("toolConfig", {}), "includeServerSideToolInvocations")
    if has_flag and is_old:
        yield "Tool call context circulation is not enabled for this model."
    if has_functions and kinds & BUILT_IN_TOOLS and not (has_flag or is_old or on_vertex):
        yield "Please enable tool_config.include_server_side_tool_invocations."
    wants_json = body.get("generationConfig", {}).get("responseMimeType") == "application/json"
    if has_functions and wants_json and is_old and not on_vertex:
        yield "Function calling with a response mime type of application/json is unsupported."
    if "cachedContent" in body and body.keys() & {"systemInstruction", "tools", "toolConfig"}:
        yield "Tool config, tools and system instruction should not be set when using cached content."
