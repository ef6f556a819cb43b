"""Showing a run's events: as text for a person, or as JSON Lines."""

import json
from functools import partial
from typing import TextIO

from rxadk.cli._text import aside, one_line
from rxadk.data import Event
from rxadk.data.internal import parts_of, to_json
from rxadk.records import Edit, HookRecord, Record
from rxadk.tracing.internal import inert


def compact(value: object, limit: int = 200) -> str:
    return one_line(to_json(value or {}), limit)


def show_edits(record: Record) -> None:
    """`temp:` state may hold credentials, so its values are not shown."""
    if not isinstance(record, HookRecord) or record.context is None:
        return
    exit = record.context.invocation_context.exit

    def show(edit: Edit) -> None:
        path, before, after = (exit.screen_now(each, "tool") for each in (edit.path, edit.before, edit.after))
        change = "(not shown)" if ".temp:" in edit.path else f"{_value(before)} => {_value(after)}"
        aside(f"~ {one_line(f'{record.name}.{record.hook} {path}')}: {change}")

    for edit in record.edits:
        exit.when_judged(partial(show, edit))


def _value(value: object) -> str:
    """A long value keeps both its ends, since most edits are at one of them."""
    text = to_json(value)
    return text if len(text) <= 200 else f"{text[:100]} ... {text[-100:]}"


class JsonPrinter:
    def __init__(self, out: TextIO) -> None:
        self._out = out

    def show(self, event: Event) -> None:
        # json.dumps escapes all but ASCII, so no control code reaches a terminal.
        fields = event.model_dump(mode="json", by_alias=True, exclude_none=True, fallback=str)
        print(json.dumps(fields), file=self._out, flush=True)

    def finish(self) -> None:
        """Each line is already whole."""


class TextPrinter:
    """What agents say goes to `out` as it comes, and the rest to stderr. One agent has the floor at a time."""

    def __init__(self, out: TextIO, root_name: str) -> None:
        self._out = out
        self._speaker = root_name
        self._streamed: list[str] = []
        self._waiting: list[Event] = []

    def show(self, event: Event) -> None:
        if progress := event.progress:
            aside(f".. {one_line(progress.tool_name)} {_value(progress.value)}")
        elif event.partial and "@" in (event.branch or ""):
            self._show_child(event)
        elif self._streamed and event.author != self._speaker:
            self._waiting += [] if event.partial else [event]
        elif not event.partial:
            self._show_whole(event)
            self.finish()
        elif event.text:
            self._introduce(event)
            self._streamed.append(event.text)
            self._write(event.text)

    def finish(self) -> None:
        self._end_line()
        waiting, self._waiting = self._waiting, []
        for event in waiting:
            self._show_whole(event)

    def _show_whole(self, event: Event) -> None:
        streamed = self._end_line()
        if event.text and event.text != streamed:  # A hook may have replaced what was streamed.
            self._introduce(event)
            self._write(event.text.removesuffix("\n") + "\n")
        _show_other_parts(event)

    def _show_child(self, event: Event) -> None:
        """An `AgentTool`'s words are not the answer. Each of its messages is one line on stderr, once it is whole."""
        if event.turn_complete:
            prefix = f"   [{one_line(event.author)}] "
            if event.text:
                aside(prefix + one_line(event.text))
            _show_other_parts(event, prefix)

    def _introduce(self, event: Event) -> None:
        if event.author != self._speaker:
            self._speaker = event.author
            aside(f"[{one_line(event.author)}]")

    def _end_line(self) -> str:
        streamed, self._streamed = "".join(self._streamed), []
        if streamed and not streamed.endswith("\n"):
            self._write("\n")
        return streamed

    def _write(self, text: str) -> None:
        print(inert(text), end="", file=self._out, flush=True)


def _show_other_parts(event: Event, prefix: str = "") -> None:
    for part in parts_of(event.content):
        if call := part.function_call:
            aside(f"{prefix}-> {one_line(call.name or '')} {compact(call.args)}")
        elif result := part.function_response:
            aside(f"{prefix}<- {one_line(result.name or '')} {compact(result.response)}")
        elif attachment := part.inline_data or part.file_data:
            aside(prefix + one_line(f"({attachment.mime_type or 'A file'} is not shown: use --json.)"))
