import pytest

from rxadk.models import Gemini, OpenAICompatible
from rxadk.models._clients import may_have_keys
from tests.support.gemini_server import GeminiServer, text
from tests.support.models import ask, request
from tests.support.openai_server import OpenAIServer, completion

pytest.importorskip("openai")


@pytest.mark.parametrize(
    ("url", "may"),
    [
        (None, True),
        ("https://api.openai.com/v1", True),
        ("HTTPS://EU.API.OPENAI.COM/v1", True),
        ("https://Gateway.example:443/ours/v1/", True),
        ("https://gateway.example/theirs/v1", False),
        ("http://gateway.example/ours/v1", False),
        ("http://api.openai.com/v1", False),
        ("https://notapi.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://api.openai.com@other.example/v1", False),
        ("https://anyone.openai.azure.com/v1", False),
    ],
)
def test_only_the_provider_and_the_variables_url_may_have_the_keys(monkeypatch, url, may):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/ours/v1")
    assert may_have_keys(url, variable="OPENAI_BASE_URL", domain="api.openai.com") is may


@pytest.mark.parametrize("own_key", [None, "own"])
async def test_another_server_gets_nothing_from_openais_variables(monkeypatch, own_key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: secret\nauthorization: Bearer secret")
    with OpenAIServer([completion("ok")], repeat=True) as server:
        await ask(server.model(api_key=own_key))
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        await ask(OpenAICompatible("m", base_url=f"{server.url}/v1/"))
    other, named = (each.headers for each in server.requests)
    assert "secret" not in str(other)
    assert other["Authorization"] == f"Bearer {own_key or 'no-api_key-was-given'}"
    assert (named["Authorization"], named["X-Key"]) == ("Bearer secret", "secret")


@pytest.mark.parametrize("variable", ["GOOGLE_API_KEY", "GEMINI_API_KEY"])
async def test_another_server_does_not_get_googles_key(monkeypatch, variable):
    monkeypatch.setenv(variable, "secret")
    with GeminiServer([text("ok")], repeat=True) as server:
        await ask(Gemini(base_url=server.url))
        elsewhere = request(http_options={"base_url": f"{server.url}/other"})
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
        await ask(Gemini(base_url=server.url))
        await ask(Gemini(), elsewhere)
    assert ["secret" in str(each.headers) for each in server.requests] == [False, True, False]
