"""`SaveFilesAsArtifactsPlugin`."""

import logging
from os.path import splitext
from typing import Any

from google.genai.types import Blob, Content, FileData, Part

from rxadk import BaseAgent, BasePlugin, Completable, Context, Flowable, InvocationContext, Maybe, Single
from rxadk.plugins._options import switch

logger = logging.getLogger("rxadk.plugins")


class SaveFilesAsArtifactsPlugin(BasePlugin):
    """Moves the files in a user's message to the artifact store, and leaves each one's name in its place.

    It edits the message in place, so later plugins still see it.
    """

    answers_in = ()
    acts_as = ("file_saver",)

    def __init__(
        self, name: str = "save_files_as_artifacts_plugin", *, attach_file_reference: bool = True
    ) -> None:
        super().__init__(name)
        self._attach = switch("SaveFilesAsArtifactsPlugin's attach_file_reference", attach_file_reference)
        self._key = f"{name}:saved"

    def artifact_uri(self, invocation_context: InvocationContext, filename: str, version: int) -> Any:
        """Where the model can fetch a saved file, or None. Override it for a store that has such addresses."""
        return None

    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Maybe[Content]:
        """Saves the message's files, and leaves a placeholder for each."""
        parts = user_message.parts or []
        if not any(part.inline_data for part in parts):
            return Maybe.empty()
        if invocation_context.artifact_service is None:
            raise ValueError(
                f"Plugin {self.name!r} has nowhere to save files. Build the runner with artifact_service=..."
            )

        taken: set[str] = set()

        def stand_ins(index: int) -> Flowable[Part]:
            if (blob := parts[index].inline_data) is None:
                return Flowable.just(parts[index])
            name = blob.display_name or f"artifact_{invocation_context.invocation_id}_{index}"
            taken.add(filename := _unused(name, taken))
            return self._saved(invocation_context, filename, parts[index], blob).flatten_as_flowable(iter)

        replaced = Flowable.range(0, len(parts)).concat_map(stand_ins).to_list()
        return replaced.map_optional(lambda new: setattr(user_message, "parts", new))

    def before_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        """The user's own event is not emitted, so the caller learns of the files here."""
        return Maybe.from_action(lambda: self._announce(callback_context))

    def after_run_callback(self, invocation_context: InvocationContext) -> Completable:
        """For a run that was halted before this plugin saw an agent start."""
        return Completable.from_action(lambda: self._announce(invocation_context))

    def _announce(self, context: Context | InvocationContext) -> None:
        if saved := context.invocation_context.callback_context_data.pop(self._key, None):
            context.actions.artifact_delta.update(saved)

    def _saved(self, run: InvocationContext, filename: str, part: Part, blob: Blob) -> Single[list[Part]]:
        def placeholder(version: int) -> Flowable[Part]:
            run.callback_context_data.setdefault(self._key, {})[filename] = version
            uri: Maybe[str] = Maybe.defer(
                lambda: self.artifact_uri(run, filename, version) if self._attach else None
            )
            reference = uri.map(
                lambda uri: Part(
                    file_data=FileData(file_uri=uri, mime_type=blob.mime_type, display_name=filename)
                )
            )
            return Flowable.just(Part(text=f'[Uploaded Artifact: "{filename}"]')).concat_with(reference)

        def keep_part(error: Exception) -> list[Part]:
            name = run.exit.screen_now(filename, "agent")
            logger.error("[%s] %r stays in the message, unsaved: %s.", self.name, name, type(error).__name__)
            return [part]

        # Through a context of its own, so that the delta waits for `_announce`.
        version: Single[int] = Context(run).save_artifact(filename, part)
        stand_ins = version.flat_map_publisher(placeholder).to_list()
        return stand_ins.on_error_return(keep_part)


def _unused(name: str, taken: set[str]) -> str:
    """Under one name, the second file would be a new version of the first, and hide it."""
    stem, suffix = splitext(name)
    number = 1
    while name in taken:
        number += 1
        name = f"{stem} ({number}){suffix}"
    return name
