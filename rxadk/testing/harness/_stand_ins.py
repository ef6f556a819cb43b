"""The model, tools, agents and other plugins that play a scenario. Each notes what it is given."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from google.genai import types

from rxadk.agents import BaseAgent, LlmAgent, ParallelAgent, SequentialAgent
from rxadk.context import Context
from rxadk.data import LlmRequest, LlmResponse
from rxadk.data.internal import clone, content, new_id
from rxadk.hooks import BasePlugin, Plugin
from rxadk.hooks.internal import POINTS
from rxadk.models import BaseLlm
from rxadk.rx import Flowable
from rxadk.testing.harness._clock import current_run
from rxadk.testing.harness._director import ScheduledError
from rxadk.testing.harness._scenario import CUT, Parts, Reply, Scenario, Turn, letters
from rxadk.testing.harness._traffic import EDIT, Exchange, Request, ToolUse, tags_in, text_in
from rxadk.tools import AgentTool, BaseTool

_MARKS = itertools.cycle(map(letters, range(26, 27 * 26)))
_SEED = 7  # The agents' one setting for the model.
_SLOT = re.compile(r"<<([a-z]+)([0-9]*)>>")
_ANSWERS: dict[type | None, Callable[[], object]] = {
    types.Content: lambda: types.ModelContent("Answered by another plugin."),
    LlmResponse: lambda: LlmResponse.from_text("Answered by another plugin."),
    dict: lambda: {"result": "Answered by another plugin."},
}
ANSWERABLE = [name for name, point in POINTS.items() if point.answer in _ANSWERS]
# What the members of a team call, in place of the turn's own calls.
_HANDOVERS = {
    "asks": {"name": "expert", "args": {"request": "Where is <<order>>?"}},
    "hands_on": {"name": "transfer_to_agent", "args": {"agent_name": "clerk"}},
}


class StandIns:
    """The world outside one app. `owners` has the users whose data each tag is."""

    def __init__(self, scenario: Scenario) -> None:
        self.current: dict[str | None, Exchange] = {}  # By run.
        self.owners: dict[str, set[str]] = {}
        self.asked: dict[str, tuple[str, ...]] = {}  # For each tag of the model's, what it answers.
        self.scenario = scenario
        self.play = ""  # It keeps the tags of one play's replies and results apart from another's.
        self._mark = next(_MARKS)  # What a module keeps of an earlier app's data is no one's here.

    def tag(self, kind: str, owner: str, user: str, place: str = "") -> str:
        tag = f"{kind}zq{self._mark}{owner}{place}qz"
        self.owners.setdefault(tag, set()).add(user)
        return tag

    def exchanges(self, run: str, turns: Sequence[Turn]) -> Iterator[Exchange]:
        """A run's turns, before they are played."""
        owner = {
            each: "a" if each in self.scenario.shares else run for each in ("user", "account", "question")
        }
        before = ""
        for number, turn in enumerate(turns):
            topic = owner["question"] + (f"x{letters(turn.topic)}x" if turn.topic else "")
            tags = dict.fromkeys(("order", "more", "file", "query", "arg"), topic)
            exchange = Exchange(run, owner["user"], number, turn, content("user", []), (), tags)
            exchange.message.parts = _parts(self.filled(turn.message, exchange))
            said = text_in(exchange.message)
            exchange.asked = (owner["user"], owner["account"], said, before if turn.follows else "")
            before = said
            yield exchange

    def filled(self, value: Any, exchange: Exchange, place: str = "") -> Any:
        """`value` with a tag in each slot. What follows from the question is alike for all who ask it."""

        def tag(slot: re.Match[str]) -> str:
            kind, number = slot[1], letters(int(slot[2] or 0))
            if owner := exchange.tags.get(kind):
                return self.tag(kind, owner, exchange.user, number)
            moment = self.play + letters(exchange.number) + place + number
            return self.tag(kind, exchange.run, exchange.user, moment)

        if isinstance(value, str):
            return _SLOT.sub(tag, value)
        if isinstance(value, bytes):
            return _SLOT.sub(tag, value.decode("latin-1")).encode("latin-1")
        if isinstance(value, Mapping):
            return dict(self.filled(list(value.items()), exchange, place))
        if isinstance(value, list | tuple):
            return [self.filled(each, exchange, place) for each in value]
        return value

    def agent(self) -> BaseAgent:
        scenario, made = self.scenario, list[str]()

        def worker(name: str, *tools: BaseTool, **options: Any) -> LlmAgent:
            if scenario.recovers:
                options["on_model_error_callback"] = lambda *_, **__: LlmResponse.from_text("Try again.")
                options["on_tool_error_callback"] = lambda *_, **__: {"error": "Try again."}
            own = [
                _Tool(each, self, scenario.streams) if isinstance(each, str) else each
                for each in scenario.tools
            ]
            model = _Model(name, letters(len(made)), self)
            made.append(name)
            options["generate_content_config"] = types.GenerateContentConfig(seed=_SEED)
            return LlmAgent(name, model=model, instruction="Help {account}.", tools=[*own, *tools], **options)

        if scenario.agents == "bare":
            return LlmAgent("bare", model=_Model("bare", "a", self))
        if scenario.agents == "one":
            return worker("assistant", output_key="answer")
        if scenario.agents == "sequence":
            return SequentialAgent("steps", sub_agents=[worker("writer"), worker("editor")])
        asks = worker("asks", AgentTool(worker("expert")))
        return ParallelAgent("team", sub_agents=[asks, worker("hands_on", sub_agents=[worker("clerk")])])


def neighbour(name: str, deed: tuple[str, str] | None) -> list[Plugin]:
    """The plugin that answers, edits or fails in one hook, if the scenario has one."""
    if deed is None:
        return []
    act, point = deed[0], POINTS[deed[1]]

    def call(*given: Any) -> object:
        if act == "edits":
            _edit(given[-1])
            return None
        if act == "fails":
            raise ScheduledError(f"Another plugin failed in {point.name}, as the scenario has it.")
        return _ANSWERS[point.answer]()

    plugin = BasePlugin(name)
    setattr(plugin, point.method, call)
    return [plugin]


def _edit(given: LlmResponse | dict[str, Any]) -> None:
    if isinstance(given, dict):
        given["edits"] = f"{given.get('edits', '')} {EDIT}"
    elif given.text and given.content and given.content.parts:
        given.content.parts.append(types.Part(text=f" {EDIT}"))


def _parts(parts: Parts) -> list[types.Part]:
    return [types.Part(text=each) if isinstance(each, str) else types.Part(**each) for each in parts]


class _Model(BaseLlm):
    def __init__(self, agent: str, letter: str, stand_ins: StandIns) -> None:
        super().__init__("stand-in")
        self._agent, self._letter, self._stand_ins = agent, letter, stand_ins

    def generate_content(self, llm_request: LlmRequest, stream: bool = False) -> Flowable[LlmResponse]:
        if (exchange := self._stand_ins.current.get(current_run.get())) is None:
            return Flowable.just(LlmResponse.from_text("Noted."))
        if self._stand_ins.scenario.fails_mutely == "model":
            return Flowable.error(ScheduledError())
        step, reply = self._next_reply(exchange)
        place = self._letter + letters(step)
        parts = _parts(self._stand_ins.filled(reply.parts or (), exchange, place))
        chunks = [LlmResponse(**clone(dict(each)), partial=True) for each in reply.first_chunks]
        for part in parts:
            if part.function_call and part.function_call.args:
                part.function_call.id = new_id()  # Some models give ids, and some do not.
            for text in part.text.split(CUT) if part.text and stream else [part.text] if stream else ():
                chunk = content("model", [clone(part)])
                chunk.parts[0].text = text  # type: ignore[index]
                chunks.append(LlmResponse(content=chunk, partial=True, **reply.chunk_fields))
            part.text = part.text and part.text.replace(CUT, "")
        whole = LlmResponse(**self._stand_ins.filled(reply.fields, exchange, place))
        if reply.parts is not None:
            whole.content = types.Content(role="model", parts=parts if parts or reply.parts == [] else None)
        self._stand_ins.asked.update(dict.fromkeys(tags_in(whole), (*exchange.asked, self._agent)))
        sent = list(llm_request.peek_contents())
        instruction, has_settings = llm_request.instruction_text, llm_request.config.seed is not None
        opening = "".join(
            getattr(part, "text", None) or ""
            for each in sent[:1]
            for part in getattr(each, "parts", None) or ()
        )
        request = Request(self._agent, step, sent, opening, instruction, has_settings, clone(whole))
        exchange.requests.append(request)
        return Flowable.just(*chunks if stream else (), whole)

    def _next_reply(self, exchange: Exchange) -> tuple[int, Reply]:
        """It goes by the calls that have ended, so a retry gets the same reply, and a cache hit skips none."""
        replies = exchange.turn.replies
        if call := _HANDOVERS.get(self._agent):
            replies = [Reply([{"function_call": call}]), replies[-1]]
        ended = len(exchange.ended_calls.get(self._agent, ()))
        for step, reply in enumerate(replies[:-1]):
            if ended <= 0:
                return step, reply
            ended -= reply.calls
        return len(replies) - 1, replies[-1]


class _Tool(BaseTool):
    def __init__(self, name: str, stand_ins: StandIns, writes: bool) -> None:
        super().__init__(name, "Look something up.")
        self._stand_ins, self._writes = stand_ins, writes
        kinds = {"query": "string", "limit": "integer", "fields": "array", "filters": "object"}
        kinds |= {"offset": "integer", "urgent": "boolean"}
        schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in kinds.items()}}
        self._declaration = types.FunctionDeclaration(
            name=name, description=self.description, parameters_json_schema=schema
        )

    def declaration(self) -> types.FunctionDeclaration:
        return self._declaration

    async def run_async(self, args: dict[str, Any], tool_context: Context) -> Any:
        """A plain `def` would run on a thread, in real time, where two calls could take the same tags."""
        if self._stand_ins.scenario.fails_mutely == "tool":
            raise ScheduledError
        exchange = self._stand_ins.current[current_run.get()]
        result = self._stand_ins.filled(exchange.turn.result, exchange, letters(len(exchange.tool_uses)))
        # Only in some scenarios, since a careful cache keeps no call that has an effect.
        writes = {"looked_up": self._stand_ins.filled("<<note>>", exchange)} if self._writes else {}
        use = ToolUse(tool_context.function_call_id, self.name, clone(args), clone(result), writes)
        exchange.tool_uses.append(use)
        tool_context.state.update(writes)
        return result
