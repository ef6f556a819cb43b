"""One recorded run, in the place of the models, the tools and the servers of toolsets."""

import json
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any

from rxadk.context import Context, InvocationContext, ReadonlyContext
from rxadk.context.internal import Outside, ToolStep, send_progress, step_of
from rxadk.data import Event, LlmRequest, LlmResponse, Session
from rxadk.data.internal import clone
from rxadk.models import BaseLlm
from rxadk.plugins.internal import Capture, Json, LastRequests, Values, is_agent_call
from rxadk.records import EventRecord, MomentRecord, Record
from rxadk.rx import Completable, Flowable, Maybe
from rxadk.testing.harness import mask
from rxadk.testing.replay import _tools
from rxadk.testing.replay._errors import Errors
from rxadk.testing.replay._turns import Turns
from rxadk.text import Exit
from rxadk.text.internal import UNGUARDED
from rxadk.tools import BaseTool, BaseToolset
from rxadk.tools.internal import tool_result

# What a call asks, as opposed to what it gets.
ASKED = {"model": "request", "tool": "args"}
_MOST_CANDIDATES = 50  # Of recorded calls, for one of the replay's.


def is_partial(line: Json) -> bool:
    """Whether the line is of chunks or of progress."""
    return line["type"] == "streamed" or bool(line.get("event", {}).get("partial"))


class Script(Outside):
    """Answers each call with its recorded line. `cancel` ends the run, as a caller does who gives up."""

    def __init__(self, lines: list[Json], errors: Errors, cancel: Callable[[], None]) -> None:
        self.lines, self.errors, self.turns = lines, errors, Turns(lines)
        self.capture: Capture | None = None
        self.pairs: dict[int | None, Json] = {}  # Recorded lines, by their attempts' `start_order`.
        self.unanswered: list[str] = []
        self.cut_off: set[str] = set()  # Branches that went on past the point where they were stopped then.
        self.was_cancelled = lines[-1]["outcome"] == "cancelled"
        self.is_leaving = False  # The caller takes no event after this one.
        self._cancel = cancel
        self._answering: dict[int, Context] = {}  # By the id of a model's line.
        self._begun: MomentRecord | None = None
        self._unused: dict[tuple[str, str, str | None], list[Json]] = {}
        for line in lines:
            if line["type"] in (*ASKED, "toolset"):
                self._unused.setdefault((line["type"], line["agent"], line.get("name")), []).append(line)
        self._answers = {
            (line["plugin"], line["hook"], line["agent"], line["asked"]): line
            for line in lines
            if line["type"] == "answer"
        }
        self._asked: Counter[tuple[str, str, str]] = Counter()
        # What a cancelled run stores after its last step depends on the very moment, which is not recorded.
        self.reach = _reach_of(lines) if self.was_cancelled else len(lines)
        self._to_come = Counter(line["type"] for line in lines[: self.reach] if _is_step(line))

    def follow(self, record: Record) -> None:
        """Takes the run's dispatch record."""
        if self.capture:
            self.capture.add(record)
        match record:
            case EventRecord():
                self._count("stored")
            case MomentRecord(name="delivery") if not record.value.partial:
                self._count("sent")
            case MomentRecord(name="message", context=InvocationContext() as run) if self.capture is None:
                self.capture = Capture(record, self._values(run.exit), lambda *_: None)
            case MomentRecord(name="request" | "tool_call", context=Context() as context):
                self._begun = record
                is_run_by_host = record.name == "tool_call" and getattr(record.value[0], "runs_agent", False)
                if is_run_by_host and (line := self._claim(record, context, "tool")):
                    self.turns.end(line)
                    self._count("tool")

    def _values(self, exit: Exit) -> Values:
        return Values(exit, self.lines[0].get("temp_keys", ()), "masked" in self.lines[0], LastRequests())

    def _count(self, kind: str) -> None:
        """The caller leaves where the recorded one did."""
        self._to_come[kind] -= 1
        if "left" in self.lines[-1]:
            self.is_leaving |= self._to_come["sent"] <= 0
        elif self.was_cancelled and not +self._to_come:
            self._stop()

    def _stop(self) -> None:
        self.is_leaving = True
        self._cancel()

    def answer_of(self, plugin: str, hook: str, agent: str) -> Json:
        """What a plugin that is not run did when it was asked this time. Empty if it passed."""
        self._asked[plugin, hook, agent] += 1
        return self._answers.get((plugin, hook, agent, self._asked[plugin, hook, agent]), {})

    def call_model(
        self, model: BaseLlm, request: LlmRequest, stream: bool, context: Context
    ) -> Flowable[LlmResponse]:
        begun, what = self._begun, f"a call to model {request.model!r} by agent {context.agent_name!r}"

        def answer() -> Flowable[LlmResponse]:
            if (line := self._claim(begun, context, "model")) is None:
                return self._no_answer(what, context)
            return Flowable(lambda: self._responses(line, context)).do_finally(lambda: ended(line))

        def ended(line: Json) -> None:
            self.turns.end(line)
            self._answering.pop(id(line), None)

        if context in self._answering.values():  # It may be a hedge that is too late, and so has no line.
            return Completable.timer(0.001).and_then(Flowable.defer(answer))
        return answer()

    def call_tool(self, tool: BaseTool, args: dict[str, Any], context: Context) -> Maybe[Any]:
        what = f"a call to tool {tool.name!r} by agent {context.agent_name!r}"
        if (line := self._claim(self._begun, context, "tool")) is None:
            return self._no_answer(what, context).first_element()
        result: Maybe[Any] = Maybe(lambda: self._result(line, tool, args, context, what))
        return result.do_finally(lambda: self.turns.end(line))

    def list_tools(self, toolset: BaseToolset, context: ReadonlyContext) -> Any:
        if toolset.in_replay != "recorded":
            return toolset.get_tools(context)
        if not (listings := self._unused.get(("toolset", context.agent_name, None))):
            name = type(toolset).__name__
            return self._no_answer(f"a list of the tools in {name} for agent {context.agent_name!r}")
        return [_tools.ListedTool(each) for each in listings.pop(0)["tools"]]

    def append_event(
        self, store: Any, session: Session, event: Event, expected: Mapping[str, Any] | None
    ) -> Any:
        if failure := self.turns.next_stored(event.branch, event.is_mark).get("error"):
            raise self.errors.rebuilt(failure)
        return super().append_event(store, session, event, expected)

    def _claim(self, begun: MomentRecord | None, context: Context, kind: str) -> Json | None:
        """The recorded call that asked the same, or else the next of its agent. Parallel calls need the first."""
        if begun is None or begun.context is not context:  # It is made in a runner that was not recorded.
            return None
        name = begun.value[0].name if kind == "tool" else None
        if not (unused := self._unused.get((kind, begun.agent_name, name))):
            return None
        at = 0
        if len(unused) > 1:
            values = self._values(UNGUARDED)
            asked = values.any(begun.value[1]) if name else values.request(begun.value)["request"]
            like = mask(json.dumps(asked))
            candidates = enumerate(line[ASKED[kind]] for line in unused[:_MOST_CANDIDATES])
            at = next((at for at, each in candidates if each == asked or mask(json.dumps(each)) == like), 0)
        line = self.pairs[begun.attempt_order] = unused.pop(at)
        self.turns.begin(line, context.function_call_id)
        return line

    def _no_answer(self, what: str, context: Context | None = None) -> Flowable[Any]:
        if context and context.branch and self.turns.is_cut_off(context.branch):
            self.cut_off.add(context.branch)
            return Flowable.never()
        if context and self.capture and context.invocation_id != self.capture.first["id"]:
            what += ', in a runner that a hook started. Set in_replay = "recorded" on its plugin, and record again'
        if not self.was_cancelled or +self._to_come:  # Else it is past the point where the caller left.
            self.unanswered.append(what)
        self._stop()
        return Flowable.never()

    async def _responses(self, line: Json, context: Context) -> AsyncGenerator[LlmResponse, None]:
        responses = line["responses"]
        if not responses:
            self._count("model")
        for each in responses:
            await self.turns.pause(line, each["wait"])
            if each is responses[0]:
                await self.turns.wait_for_hedges(line)
            if each is responses[-1]:
                if "error" not in line:
                    await self.turns.take_turn(line)
                self._count("model")
            self._answering[id(line)] = context
            yield LlmResponse.model_validate(clone(each["response"]))
        await self._ending(line)

    async def _result(self, line: Json, tool: BaseTool, args: Json, context: Context, what: str) -> Any:
        if line.get("runs_agent", False) != is_agent_call(tool):
            await self._no_answer(f"{what}, which was another kind of tool then").ignore_elements()
        if _tools.runs_again(tool):
            await self.turns.take_turn(line)
            self._count("tool")
            return await tool_result(tool.start_call(args, context))
        if (instead := await _tools.checked(tool, args, context)) is not _tools.GOES_AHEAD:
            self._count("tool")
            return instead
        if _tools.lacked_confirmation(line, tool):
            await self._no_answer(f"{what}, which lacked a confirmation then").ignore_elements()
        step = step_of(context)
        assert isinstance(step, ToolStep)
        # It got to its result then, perhaps since it was on a thread, so a failure beside it waits for it now.
        step.call.is_blocking = "result" in line or "parts" in line
        for each in line.get("progress", ()):
            await self.turns.pause(line, each["wait"])
            await send_progress(step, _tools.progress_event(each["event"], context))
        self._count("tool")
        if "kept" in line:
            await _tools.take_actions({"actions": {"state_delta": line["kept"]}}, context)
            step.publish()
            step.state.absorb_done(step.state.take())
        await self._ending(line)
        await _tools.take_actions(line, context)
        return _tools.result_of(line, tool)

    async def _ending(self, line: Json) -> None:
        if line.get("cancelled"):
            self.turns.end(line)
            await Completable.never()
        await self.turns.pause(line, line.get("wait", 0))
        await self.turns.wait_for_hedges(line)
        await self.turns.take_turn(line)
        if line.get("error"):
            raise self.errors.rebuilt(line["error"])


def _is_step(line: Json) -> bool:
    return line["type"] in (*ASKED, "stored", "sent") and not is_partial(line)


def _reach_of(lines: list[Json]) -> int:
    """How many lines lead up to the last call, the last event that the caller got, or else the message."""
    steps = [at for at, line in enumerate(lines) if _is_step(line)]
    return 1 + max((at for at in steps if lines[at]["type"] != "stored" or at == steps[0]), default=0)
