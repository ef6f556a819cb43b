"""One recorded run, in the place of the models, the tools and the servers of toolsets."""

from collections import Counter
from collections.abc import AsyncGenerator, Callable
from typing import Any

from rxadk.context import Context, ReadonlyContext
from rxadk.context.internal import Outside, ToolStep, send_progress, step_of
from rxadk.data import LlmRequest, LlmResponse
from rxadk.data.internal import clone
from rxadk.models import BaseLlm
from rxadk.plugins.internal import Capture, Json, is_agent_call
from rxadk.rx import Completable, Flowable, Maybe
from rxadk.testing.replay import _tools
from rxadk.testing.replay._errors import Errors
from rxadk.testing.replay._sameness import Sameness
from rxadk.testing.replay._turns import Turns
from rxadk.tools import BaseTool, BaseToolset
from rxadk.tools.internal import tool_result

# What a call asks, as opposed to what it gets.
ASKED = {"model": "request", "tool": "args"}


def is_partial(line: Json) -> bool:
    """Whether the line is of chunks or of progress."""
    return line["type"] == "streamed" or bool(line.get("event", {}).get("partial"))


class Script(Outside):
    """Answers each call with its recorded line. `stop` ends the run, as a caller does who leaves."""

    def __init__(
        self, lines: list[Json], errors: Errors, sameness: Sameness, stop: Callable[[], None]
    ) -> None:
        self.lines, self.errors, self.turns = lines, errors, Turns(lines)
        self.capture: Capture | None = None
        self.pairs: dict[int, Json] = {}  # From the id of a replayed call's line to its recorded one.
        self.unanswered: list[str] = []
        self.cut_off: set[str] = set()  # Branches that went on past the point where they were stopped then.
        self.was_cancelled = lines[-1]["outcome"] == "cancelled"
        self._sameness, self._stop = sameness, stop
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
        self._to_come = sum(
            line["type"] in (*ASKED, "stored", "sent") and not is_partial(line) for line in lines
        )

    def count_step(self) -> bool:
        """Note a call that has played, or a whole event stored or sent. True if the recorded caller left after it."""
        self._to_come -= 1
        return self.was_cancelled and self._to_come == 0

    def answer_of(self, plugin: str, hook: str, agent: str) -> Json:
        """What a plugin that is not run did when it was asked this time. Empty if it passed."""
        self._asked[plugin, hook, agent] += 1
        return self._answers.get((plugin, hook, agent, self._asked[plugin, hook, agent]), {})

    def call_model(
        self, model: BaseLlm, request: LlmRequest, stream: bool, context: Context
    ) -> Flowable[LlmResponse]:
        if (line := self._claim(context, "model")) is None:
            return self._no_answer(
                f"a call to model {request.model!r} by agent {context.agent_name!r}", context
            )
        return Flowable(lambda: self._responses(line)).do_finally(lambda: self.turns.end(line))

    def call_tool(self, tool: BaseTool, args: dict[str, Any], context: Context) -> Maybe[Any]:
        what = f"a call to tool {tool.name!r} by agent {context.agent_name!r}"
        if (line := self._claim(context, "tool")) is None:
            return self._no_answer(what, context).first_element()
        return Maybe(lambda: self._result(line, tool, args, context, what)).do_finally(
            lambda: self.turns.end(line)
        )

    def list_tools(self, toolset: BaseToolset, context: ReadonlyContext) -> Any:
        if toolset.in_replay != "recorded":
            return toolset.get_tools(context)
        if not (listings := self._unused.get(("toolset", context.agent_name, None))):
            return self._no_answer(
                f"a list of the tools in {type(toolset).__name__} for agent {context.agent_name!r}"
            )
        return [_tools.ListedTool(each) for each in listings.pop(0)["tools"]]

    def _claim(self, context: Context, kind: str) -> Json | None:
        """The recorded call that asked the same, or else the next of its agent. Parallel calls need the first."""
        begun = next(reversed(self.capture.calls.values()), None) if self.capture else None
        if begun is None or begun.context is not context:  # It is made in a runner that was not recorded.
            return None
        asked, field = begun.line, ASKED[kind]
        if not (unused := self._unused.get((kind, asked["agent"], asked.get("name")))):
            return None
        fitting = (
            at for at, line in enumerate(unused) if self._sameness.is_same(field, line[field], asked[field])
        )
        line = self.pairs[id(asked)] = unused.pop(next(fitting, 0) if len(unused) > 1 else 0)
        self.turns.begin(line)
        return line

    def _no_answer(self, what: str, context: Context | None = None) -> Flowable[Any]:
        if context and context.branch and self.turns.is_cut_off(context.branch):
            self.cut_off.add(context.branch)
            return Flowable.never()
        if not (
            self.was_cancelled and self._to_come <= 0
        ):  # Else it is past the point where the caller left.
            self.unanswered.append(what)
        self._stop()
        return Flowable.never()

    async def _responses(self, line: Json) -> AsyncGenerator[LlmResponse, None]:
        responses = line["responses"]
        if not responses:
            self._played()
        for each in responses:
            await self.turns.pause(line, each["wait"])
            if each is responses[0]:
                await self.turns.wait_for_hedges(line)
            if each is responses[-1]:
                if "error" not in line:
                    await self._take_turn(line)
                self._played()
            yield LlmResponse.model_validate(clone(each["response"]))
        await self._ending(line)

    async def _result(self, line: Json, tool: BaseTool, args: Json, context: Context, what: str) -> Any:
        if line.get("runs_agent", False) != is_agent_call(tool):
            await self._no_answer(f"{what}, which was another kind of tool then").ignore_elements()
        if _tools.runs_again(tool):
            self._played()
            return await tool_result(tool.start_call(args, context))
        if (instead := await _tools.checked(tool, args, context)) is not _tools.GOES_AHEAD:
            self._played()
            return instead
        if _tools.lacked_confirmation(line, tool):
            await self._no_answer(
                f"{what}, which did not run then, for want of a confirmation"
            ).ignore_elements()
        for each in line.get("progress", ()):
            await self.turns.pause(line, each["wait"])
            step = step_of(context)
            assert isinstance(step, ToolStep)
            await send_progress(step, _tools.progress_event(each["event"], context))
        self._played()
        try:
            await self._ending(line)
        finally:
            _tools.take_actions(line, context)
        return _tools.result_of(line)

    async def _ending(self, line: Json) -> None:
        if line.get("cancelled"):
            await Completable.never()
        await self.turns.pause(line, line.get("wait", 0))
        await self.turns.wait_for_hedges(line)
        await self._take_turn(line)
        if line.get("error"):
            raise self.errors.rebuilt(line["error"])

    async def _take_turn(self, line: Json) -> None:
        await self.turns.wait_for_calls(line)
        self.turns.end(line)

    def _played(self) -> None:
        if self.count_step():
            self._stop()
