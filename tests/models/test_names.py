import pytest

from rxadk import BaseLlm, LlmResponse
from rxadk.models import Gemini, OpenAICompatible, _names, is_transient, register_provider, resolve_model
from rxadk.plugins import FallbackPlugin
from tests.support.models import runner_for, turn


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("gemini-3-pro", Gemini),
        ("projects/p/locations/l/endpoints/1", Gemini),
        ("openai/x", OpenAICompatible),
    ],
)
def test_a_name_gives_its_adapter_without_a_key(name, kind):
    assert type(resolve_model(name)) is kind


@pytest.mark.parametrize(
    ("name", "options", "advice"),
    [
        ("llama3", {}, "'openai/llama3'"),
        ("openai/", {}, "Name the model"),
        ("openai/x", {"base_url": "localhost:8080"}, "http://"),
        (object(), {}, "from_adk"),
    ],
)
def test_a_mistake_shows_the_fix(name, options, advice):
    with pytest.raises((ValueError, TypeError), match=advice):
        resolve_model(name, **options)


@pytest.mark.parametrize(
    ("failure", "transient"),
    [
        (TimeoutError(), True),
        (ConnectionResetError(), True),
        (ExceptionGroup("", [TimeoutError(), ConnectionError()]), True),
        (ExceptionGroup("", [TimeoutError(), KeyError()]), False),
        (FileNotFoundError(), False),
        (type("NetworkError", (Exception,), {})(), False),
        (LlmResponse.from_text("fine"), False),
    ],
)
def test_failures_from_outside_the_sdks_are_classified_too(failure, transient):
    assert is_transient(failure) is transient


class Acme(BaseLlm):
    def generate_content(self, llm_request, stream=False):
        if self.model == "acme/down":
            raise TimeoutError
        yield LlmResponse.from_text(self.model)


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(_names, "_providers", dict(_names._providers))


@pytest.mark.usefixtures("own_registry")
async def test_a_registered_prefix_works_wherever_a_name_does():
    register_provider("acme/", Acme)
    [event] = await turn(runner_for("acme/down", FallbackPlugin("acme/large"))).to_list()
    assert event.text == "acme/large"


@pytest.mark.usefixtures("own_registry")
def test_the_longest_prefix_wins_and_its_provider_gets_the_base_url():
    register_provider("openai/acme-", lambda name, base_url: Acme(f"{name} at {base_url}"))
    register_provider("open", Acme)
    assert resolve_model("openai/acme-1", base_url="http://here").model == "openai/acme-1 at http://here"
    assert type(resolve_model("openai/other")) is OpenAICompatible


@pytest.mark.usefixtures("own_registry")
def test_a_wrong_provider_is_named():
    with pytest.raises(TypeError, match="write register_provider"):
        register_provider(Acme, "acme/")
    register_provider("acme/", Acme)
    with pytest.raises(ValueError, match="'acme/' takes no base URL"):
        resolve_model("acme/large", base_url="http://here")
    register_provider("acme/", str)
    with pytest.raises(TypeError, match="'acme/' gave a str"):
        resolve_model("acme/large")
