"""ADK's routes for artifacts. One is always sent as JSON, so that a browser never shows it as a page."""

from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Request, Response
from google.genai.types import Part
from pydantic import Field

from rxadk.data.internal import Value
from rxadk.server._adk_json import plain, response
from rxadk.server._service import SESSION, Service, unsaved_session
from rxadk.services import BaseArtifactService

router = APIRouter(prefix=SESSION + "/artifacts")

Version = int | Literal["latest"]


class NewArtifact(Value):
    filename: Annotated[str, Field(min_length=1, max_length=1024)]
    artifact: Part
    custom_metadata: Annotated[dict[str, Any], Field(max_length=0)] | None = None  # The stores keep none.


@router.get("")
async def list_artifacts(request: Request) -> Response:
    store, names = _opened(request)
    return response(await store.list_artifact_keys(**names))


@router.post("")
async def save_artifact(request: Request) -> Response:
    service, (store, names) = Service.of(request), _opened(request)
    body = await service.body(request, NewArtifact)
    if not plain(body.artifact):
        raise HTTPException(422, "artifact is empty. Give it text or inlineData.")
    session = await service.find_session(names, with_events=False) or unsaved_session(names)
    if await service.screened("filename", session, body.filename) != body.filename:
        raise HTTPException(422, "filename holds text that a guard takes out.")
    artifact = await service.screened("artifact", session, body.artifact)
    version = await store.save_artifact(**names, filename=body.filename, artifact=artifact)
    return response(_metadata(names, body.filename, version, artifact))


# A name may have slashes in it, so the longer routes come first.
@router.get("/{filename:path}/versions/{version}/metadata")
async def version_metadata(request: Request, filename: str, version: Version) -> Response:
    return response(_metadata(_opened(request)[1], filename, *await _load(request, filename, version)))


@router.get("/{filename:path}/versions/metadata")
async def all_metadata(request: Request, filename: str) -> Response:
    store, names = _opened(request)
    versions = await store.list_versions(**names, filename=filename)
    return response([_metadata(names, filename, *await _load(request, filename, each)) for each in versions])


@router.get("/{filename:path}/versions")
async def list_versions(request: Request, filename: str) -> Response:
    store, names = _opened(request)
    return response(await store.list_versions(**names, filename=filename))


@router.get("/{filename:path}")
@router.get("/{filename:path}/versions/{version}")
async def load_artifact(request: Request, filename: str, version: Version = "latest") -> Response:
    _, artifact = await _load(request, filename, version)
    return response(plain(artifact))


@router.delete("/{filename:path}")
async def delete_artifact(request: Request, filename: str) -> None:
    store, names = _opened(request)
    await store.delete_artifact(**names, filename=filename)


def _opened(request: Request) -> tuple[BaseArtifactService, dict[str, Any]]:
    service = Service.of(request)
    names = service.names(request)
    if service.runner.artifact_service is None:
        raise HTTPException(404, "This server's runner has no artifact_service.")
    return service.runner.artifact_service, names


async def _load(request: Request, filename: str, version: Version) -> tuple[int, Part]:
    store, names = _opened(request)
    versions = await store.list_versions(**names, filename=filename)
    number = max(versions, default=0) if version == "latest" else version
    if number in versions and (
        artifact := await store.load_artifact(**names, filename=filename, version=number)
    ):
        return number, artifact
    raise HTTPException(404, "Artifact not found")


def _metadata(names: dict[str, Any], filename: str, version: int, artifact: Part) -> dict[str, Any]:
    session = SESSION.format(**{name: quote(value, safe="") for name, value in names.items()})
    uri = f"{session}/artifacts/{quote(filename, safe='')}/versions/{version}"
    file = artifact.inline_data or artifact.file_data
    kind = {"mimeType": file.mime_type} if file and file.mime_type else {}
    return {"version": version, "canonicalUri": uri, "customMetadata": {}} | kind
