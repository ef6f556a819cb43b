import pytest
from google.genai import types

from rxadk.tools import google_search, load_artifacts, url_context
from tests.support.core import Chat, agent, call, outline, results


def test_gemini_tools_are_switched_on_once_beside_functions():
    def clock():
        pass

    config = {"tools": [{"url_context": {}}]}
    chat = Chat(agent("1", "2", tools=[google_search, url_context, clock], generate_content_config=config))
    chat.ask(), chat.ask()
    sent = [tool.model_dump(exclude_none=True) for tool in chat.requests[1].config.tools]
    assert [list(tool) for tool in sent] == [["url_context"], ["function_declarations"], ["google_search"]]
    assert [each["name"] for each in sent[1]["function_declarations"]] == ["clock"]


def chat_with_file(name, part, wanted):
    chat = Chat(
        agent(call("load_artifacts", {"artifact_names": wanted}), "Read.", "Bye.", tools=[load_artifacts])
    )
    owner = {"app_name": "a", "user_id": "u", "session_id": "s"}
    chat.runner.artifact_service.save_artifact(**owner, filename=name, artifact=part).blocking_get()
    return chat


def test_a_file_is_offered_and_then_shown_for_one_request():
    chat = chat_with_file("user:notes", types.Part(text="Tea at four."), ["notes", "other"])
    assert results(chat.ask()) == [
        {"artifact_names": ["user:notes"], "error": "There is no file named 'other'."}
    ]
    chat.ask()
    assert '["user:notes"]' in chat.requests[0].instruction_text
    assert outline(chat.requests[1])[-1] == "user: Artifact user:notes is:, Tea at four."
    assert "Tea" not in str(outline(chat.requests[2])) + chat.session.model_dump_json()


@pytest.mark.parametrize(
    ("mime_type", "data", "shown"),
    [
        ("application/json", b'\xef\xbb\xbf{"a": 1}', '{"a": 1}'),
        ("Text/CSV; charset=cp1252", "café".encode("cp1252"), "café"),
        ("text/plain", b"\xff", "cannot be read as text"),
        ("application/zip", b"PK", "2 bytes of application/zip"),
        ("image/png", b"png", None),
    ],
)
def test_a_file_is_shown_in_a_form_that_a_model_takes(mime_type, data, shown):
    file = types.Part.from_bytes(data=data, mime_type=mime_type)
    chat = chat_with_file("file", file, ["file"])
    chat.ask()
    part = chat.requests[1].contents[-1].parts[-1]
    assert shown in part.text if shown else part == file
