"""A session at the terminal: one message or a chat, with approvals for the tools that need them."""

import re
import sys
from contextlib import closing
from dataclasses import dataclass, field

from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from rxadk.agents.internal import CONFIRMATION
from rxadk.cli._errors import CommandError, report
from rxadk.cli._printers import JsonPrinter, TextPrinter, compact
from rxadk.cli._text import aside, one_line
from rxadk.data import Event, RunConfig
from rxadk.runner import Runner


@dataclass
class Conversation:
    runner: Runner
    user_id: str
    session_id: str
    config: RunConfig
    printer: TextPrinter | JsonPrinter
    _awaited: dict[str | None, FunctionCall] = field(default_factory=dict)  # This turn's long-running calls.

    def chat(self) -> None:
        """A message for each line of stdin. At a terminal, a turn that fails or is interrupted ends alone."""
        if is_terminal := sys.stdin.isatty():
            aside(f"Talking to {self.runner.agent.name}. Ctrl-C stops a reply, and Ctrl-D or 'exit' leaves.")
        while (line := _read_line("> " if is_terminal else "")) not in (None, "exit"):
            try:
                if line:
                    self.say(line)
            except (Exception, KeyboardInterrupt) as error:
                if not is_terminal:
                    raise
                if isinstance(error, Exception):
                    report(error)
                else:
                    aside("\nrxadk: cancelled")

    def say(self, message: str) -> None:
        if re.search("[\udc80-\udcff]", message):  # How Python keeps the bytes that it cannot decode.
            raise CommandError(f"The message is not {sys.getfilesystemencoding()} text. Convert it to that.")
        self._awaited.clear()
        questions = self._turn(message)
        while questions:
            questions = self._turn(Content(role="user", parts=[_approval(each) for each in questions]))
        for call in self._awaited.values():
            aside(one_line(f"rxadk: waiting for the result of the tool {call.name!r}, call {call.id}"))

    def _turn(self, message: str | Content) -> list[FunctionCall]:
        """Show one run, and give the approvals that it asks for."""
        questions: list[FunctionCall] = []
        failures: dict[str, Event] = {}
        events = self.runner.run(
            user_id=self.user_id, session_id=self.session_id, new_message=message, run_config=self.config
        )
        try:
            with closing(events):
                for event in events:
                    self.printer.show(event)
                    if event.partial:  # Also an AgentTool's own events, whose failures its caller handles.
                        continue
                    for call in _long_running_calls(event):
                        if call.name == CONFIRMATION:
                            questions.append(call)
                        else:
                            self._awaited[call.id] = call
                    if event.error_code:
                        failures[event.author] = event
                    elif event.is_final_response():
                        failures.pop(event.author, None)
        finally:
            self.printer.finish()
        if failures:
            raise CommandError("; ".join(map(_failure, failures.values())))
        return questions


def _failure(event: Event) -> str:
    return f"The reply of {event.author!r} failed with {event.error_code}. {event.error_message or ''}"


def _long_running_calls(event: Event) -> list[FunctionCall]:
    return [call for call in event.get_function_calls() if call.id in (event.long_running_tool_ids or ())]


def _approval(question: FunctionCall) -> Part:
    asked = question.args or {}
    call, hint = asked["originalFunctionCall"], asked["toolConfirmation"].get("hint")
    if hint:
        aside(one_line(hint))
    # Nothing is cut short, since the person is approving exactly these arguments.
    answer = _read_line(f"Run {one_line(call['name'])} {compact(call.get('args'), sys.maxsize)}? [y/N] ")
    if answer is None:
        aside("")
        raise CommandError(f"The tool {call['name']!r} did not run: it needs a y or an n on stdin.")
    verdict = {"confirmed": answer.lower() in ("y", "yes")}
    return Part(function_response=FunctionResponse(id=question.id, name=CONFIRMATION, response=verdict))


def _read_line(prompt: str) -> str | None:
    aside(prompt, end="")
    line = sys.stdin.readline()
    return line.removeprefix("\ufeff").strip() if line else None
