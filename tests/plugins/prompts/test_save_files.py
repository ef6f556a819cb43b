import pytest
from google.genai import types

from rxadk import InMemoryRunner, LlmAgent, Runner, Single
from rxadk.plugins import MaintenancePlugin, SaveFilesAsArtifactsPlugin
from rxadk.services import InMemoryArtifactService
from rxadk.testing import ScriptedLlm, marbles
from tests.support.checks import Runtime, file, on_both, user
from tests.support.guards import Chat

LIMIT = 20 * 2**20


def test_it_edits_in_place_so_that_a_later_guard_is_still_asked():
    plugins = [SaveFilesAsArtifactsPlugin("save"), marbles.plugin("policy", on_user_message="|")]
    run = marbles.run(plugins=plugins, message=user(file("a.csv")))
    run.expect("""
        save.on_user_message    ^|
        policy.on_user_message    ^|
    """)
    assert run.session.events[0].text == '[Uploaded Artifact: "a.csv"]'


async def test_all_that_is_sent_saved_and_stored_is_as_in_adk_python():
    messages = [
        user("See", file("a.csv"), file()),
        "No file.",
        user(file("a.csv", b"3,4"), file("user:b.csv")),
    ]
    ours, theirs = await on_both(lambda on: on.play([on.SaveFilesAsArtifactsPlugin()], "abc", messages))
    assert ours == theirs
    assert ours.artifact_deltas == [{"a.csv": 0, "artifact_RUN_2": 0}, {"a.csv": 1, "user:b.csv": 0}]
    assert ours.emitted_deltas == [0, 0, 1, 0]


def test_a_file_that_is_too_large_to_send_inline_is_saved():
    run = marbles.run(plugins=[SaveFilesAsArtifactsPlugin()], message=user(file("big", bytes(LIMIT + 1))))
    assert run.events[0].actions.artifact_delta == {"big": 0}
    assert run.session.events[0].text == '[Uploaded Artifact: "big"]'


async def test_a_halted_run_still_lists_its_files():
    plugins = [MaintenancePlugin(active=True), SaveFilesAsArtifactsPlugin()]
    played = await Runtime(False).play(plugins, "", [user(file("a.csv"))])
    assert played.artifact_deltas == [{"a.csv": 0}]


class Picky(InMemoryArtifactService):
    def save_artifact(self, *, filename, **rest):
        return (
            Single.error(OSError("full"))
            if filename == "bad"
            else super().save_artifact(filename=filename, **rest)
        )


def runner_with(kind, plugin, **options):
    return kind(agent=LlmAgent("a", model=ScriptedLlm("ok")), plugins=[plugin], **options)


def test_a_failed_save_keeps_that_part_only(caplog):
    runner = runner_with(InMemoryRunner, SaveFilesAsArtifactsPlugin(), artifact_service=Picky())
    run = marbles.run(runner, message=user(file("bad"), file("good")))
    assert run.session.events[0].content == user(file("bad"), '[Uploaded Artifact: "good"]')
    assert run.events[0].actions.artifact_delta == {"good": 0}
    assert "'bad' stays in the message" in caplog.text


def test_with_no_artifact_service_an_upload_is_an_error():
    with runner_with(Runner, SaveFilesAsArtifactsPlugin(), auto_create_session=True) as runner:
        run = runner.run_async(user_id="u", session_id="s", new_message=user(file("a"))).test()
    assert "artifact_service" in str(run.assert_error(ValueError).error)


@pytest.mark.parametrize("attach", [True, False])
def test_a_reference_follows_the_placeholder_if_the_store_has_addresses(attach):
    class InBucket(SaveFilesAsArtifactsPlugin):
        def artifact_uri(self, invocation_context, filename, version):
            return f"gs://bucket/{filename}/{version}"

    run = marbles.run(plugins=[InBucket(attach_file_reference=attach)], message=user(file("a")))
    references = [part.file_data.file_uri for part in run.session.events[0].content.parts[1:]]
    assert references == ["gs://bucket/a/0"] * attach


def test_a_bad_option_is_refused():
    with pytest.raises(TypeError, match="True or False"):
        SaveFilesAsArtifactsPlugin(attach_file_reference="no")


def test_files_with_one_name_are_saved_apart():
    names = ["scan.txt", "scan.txt", "scan (2).txt"]
    files = [
        {"inline_data": {"data": b"a", "mime_type": "text/plain", "display_name": each}} for each in names
    ]
    [event, *_] = Chat(["ok"], SaveFilesAsArtifactsPlugin()).events(types.Content(role="user", parts=files))
    assert event.actions.artifact_delta == {"scan.txt": 0, "scan (2).txt": 0, "scan (2) (2).txt": 0}
