import subprocess
import sys

import pytest

from rxadk import LlmResponse
from rxadk.models import Gemini, OpenAICompatible, is_transient, resolve_model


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


def test_naming_a_model_and_classifying_an_error_do_not_import_openai():
    code = (
        "import sys; from rxadk.models import *; resolve_model('openai/x'); is_transient(OSError());"
        "sys.exit('openai' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
