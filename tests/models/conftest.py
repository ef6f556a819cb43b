import pytest
from google.genai import _api_client

from tests.support.command import rxadk  # noqa: F401
from tests.support.gemini_server import GeminiServer


@pytest.fixture
def server():
    with GeminiServer() as server:
        yield server


@pytest.fixture(params=["httpx", "aiohttp"])
def transport(request, monkeypatch):
    """The SDK switches to aiohttp wherever that is installed."""
    if request.param == "aiohttp":
        pytest.importorskip("aiohttp")
    monkeypatch.setattr(_api_client, "has_aiohttp", request.param == "aiohttp")
