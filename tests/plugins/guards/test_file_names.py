"""The names of files and artifacts pass the exit."""

import pytest
from google.genai import types

from rxadk import BasePlugin
from rxadk.plugins import GuardrailPlugin, RedactionPlugin, SaveFilesAsArtifactsPlugin
from rxadk.testing import ScriptedLlm
from tests.support.guards import Chat, dump

BAD = "bluebird"
WHERE = {"app_name": "app", "user_id": "u", "session_id": "s"}


def stored_names(chat):
    return chat.runner.artifact_service.list_artifact_keys(**WHERE).blocking_get()


def upload(name, text):
    return types.Part(inline_data=types.Blob(data=text.encode(), mime_type="text/plain", display_name=name))


@pytest.mark.parametrize("guard", [RedactionPlugin(BAD), GuardrailPlugin(deny_output=BAD)])
def test_an_artifact_with_a_secret_in_its_name_is_refused(guard):
    def save(tool_context):
        return tool_context.save_artifact(f"{BAD}.txt", types.Part(text="fine"))

    chat = Chat([ScriptedLlm.call("save"), "ok"], guard, tools=[save])
    error = chat.run().error
    assert "Keep that text out of the name" in str(error)
    assert stored_names(chat) == []
    assert BAD not in dump(chat.session()) + str(error)


def test_uploads_whose_names_hold_secrets_are_saved_apart_under_other_names():
    chat = Chat(["ok"], RedactionPlugin(r"bluebird\d"), SaveFilesAsArtifactsPlugin())
    files = [upload(f"{BAD}1.txt", "one"), upload(f"{BAD}2.txt", "two"), upload("plain.txt", "three")]
    events = chat.events(types.UserContent(files))
    store, names = chat.runner.artifact_service, stored_names(chat)
    saved = [store.load_artifact(**WHERE, filename=name).blocking_get() for name in names]
    assert [part.inline_data.data for part in saved] == [b"one", b"two", b"three"]
    assert names[-1] == "plain.txt"
    assert BAD not in dump(chat.session(), *events, *saved, *chat.model.requests) + str(names)


def test_a_name_is_not_refused_for_the_runs_own_id():
    chat = Chat(["ok"], RedactionPlugin(r"-[0-9a-f]{4}"), SaveFilesAsArtifactsPlugin())
    event = chat.events(types.UserContent([upload(None, "one")]))[0]
    assert stored_names(chat) == [f"artifact_{event.invocation_id}_0"]


def test_a_name_that_a_hook_announces_is_cleaned():
    class Announcer(BasePlugin):
        def before_agent_callback(self, agent, callback_context):
            callback_context.actions.artifact_delta.update({f"{BAD}.txt": 0, "plain.txt": 0})

    chat = Chat(["ok"], RedactionPlugin(BAD), Announcer("announcer"))
    names = {name for event in chat.events() for name in event.actions.artifact_delta}
    assert names == {"[REDACTED].txt", "plain.txt"}
    assert BAD not in dump(chat.session())


def test_a_linked_file_is_screened_in_a_message_and_in_a_result():
    link = {"file_uri": f"gs://bucket/{BAD}", "display_name": f"{BAD}.pdf", "mime_type": "application/pdf"}
    result = {"name": "find", "response": {}, "parts": [{"file_data": link}]}
    message = types.Content(parts=[{"file_data": link}, {"function_response": result}])
    clean = dump(RedactionPlugin(BAD).redact(message))
    assert BAD not in clean
    assert clean.count("gs://bucket/[REDACTED]") == 2
