"""`load_artifacts`."""

import json
from email.message import Message
from typing import Any

from google.genai.types import Part
from pydantic import ValidationError

from rxadk.context import Context
from rxadk.data import LlmRequest
from rxadk.data.internal import content, parts_of, text_part
from rxadk.rx import Completable, Single
from rxadk.tools._arguments import correction
from rxadk.tools._base import cold, sent_by_model
from rxadk.tools._built_in import SchemaTool
from rxadk.tools._schema import Schema, one_argument

_ARGUMENT = "artifact_names"
_MEDIA = ("image/", "audio/", "video/", "application/pdf")
_TEXT_SUFFIXES = ("json", "xml", "yaml", "csv", "javascript", "sql")


class _LoadArtifacts(SchemaTool):
    """The session keeps only the names. The files are added to the one request that follows the call."""

    def __init__(self) -> None:
        super().__init__(
            "load_artifacts",
            "Load files of this session by name. Their contents are shown for your next reply only.",
            one_argument(_ARGUMENT, {"type": "array", "items": {"type": "string"}}),
        )

    @cold
    def run_async(self, args: dict[str, Any], tool_context: Context) -> Any:
        try:
            wanted = json.loads(Schema(list[str]).text_from(args, _ARGUMENT, sent_by_model(tool_context)))
        except ValidationError as error:
            return correction(self.name, error)
        available: Single[list[str]] = tool_context.list_artifacts()
        return available.map(lambda names: _found(wanted, names))

    def process_llm_request(self, tool_context: Context, llm_request: LlmRequest) -> Completable:
        return Completable(lambda: self._offer_and_attach(tool_context, llm_request))

    async def _offer_and_attach(self, context: Context, request: LlmRequest) -> None:
        if not (names := await context.list_artifacts()):
            return
        request.append_instructions(
            f"This session has these files: {json.dumps(names, ensure_ascii=False)}. Call {self.name} before "
            "you answer a question about one, even if you loaded it earlier."
        )
        attached = []
        for name in self._just_loaded(request):
            if name in names and (artifact := await context.load_artifact(name)) is not None:
                attached += [text_part(f"Artifact {name} is:"), _readable(name, artifact)]
        if attached:
            request.contents.append(content("user", attached))

    def _just_loaded(self, request: LlmRequest) -> list[str]:
        results = [part.function_response for last in request.peek_contents()[-1:] for part in parts_of(last)]
        loaded = [(each.response or {}).get(_ARGUMENT) for each in results if each and each.name == self.name]
        return [name for names in loaded if isinstance(names, list) for name in names]


def _found(wanted: list[str], available: list[str]) -> dict[str, Any]:
    """Models often leave the `user:` off a name."""
    meant = [
        name if name in available or f"user:{name}" not in available else f"user:{name}" for name in wanted
    ]
    result: dict[str, Any] = {_ARGUMENT: [name for name in dict.fromkeys(meant) if name in available]}
    if missing := [name for name in meant if name not in available]:
        result["error"] = f"There is no file named {', '.join(map(repr, missing))}."
    return result


def _readable(name: str, artifact: Part) -> Part:
    """A file of a type that models do not take would have the whole request refused."""
    if (blob := artifact.inline_data) is None:
        return artifact
    header = Message()
    header["Content-Type"] = blob.mime_type or "application/octet-stream"
    kind, data = header.get_content_type(), blob.data or b""
    if kind.startswith("text/") or kind.endswith(_TEXT_SUFFIXES):
        try:
            return text_part(data.decode(header.get_content_charset("utf-8-sig")) or "[The file is empty.]")
        except (LookupError, UnicodeDecodeError) as error:
            return text_part(f"[{name} cannot be read as text: {error}.]")
    if kind.startswith(_MEDIA):
        return artifact
    return text_part(f"[{name} holds {len(data):,} bytes of {kind}, which cannot be shown.]")


load_artifacts = _LoadArtifacts()
