"""The app of a case. Its tools write to a ledger, and its model makes a call again only if it cannot know better."""

import asyncio
import json
from collections import Counter
from dataclasses import dataclass, field

from google.genai import types
from pydantic import BaseModel

from rxadk import (
    AgentTool,
    App,
    BaseAgent,
    BaseLlm,
    Event,
    Flowable,
    FunctionTool,
    LlmAgent,
    LlmResponse,
    LongRunningFunctionTool,
    LoopAgent,
    ParallelAgent,
    ResumabilityConfig,
    SequentialAgent,
    exit_loop,
    plugins,
)
from tests.support.core import plugin

ROUNDS = 2
STILL_WAITING = '{"news": "Still waiting."}'
_SCHEMAS = ("json", "fenced", "misfit_first")


@dataclass
class Ledger:
    """What really happened in one session, whatever the store says."""

    effects: Counter = field(default_factory=Counter)  # By the key of the call.
    attempts: Counter = field(default_factory=Counter)
    pending: set = field(default_factory=set)  # Long-running calls whose results have not been sent.
    started_as: dict = field(default_factory=dict)  # By key, the id of the call that started it.
    orders: Counter = field(default_factory=Counter)  # The user's texts, without those sent again.
    has_resent: bool = False  # Until a model is next asked.
    approved: set = field(default_factory=set)
    replies: dict = field(default_factory=dict)  # By agent, whether its last word was a good one.
    spoilt: set = field(default_factory=set)  # The rounds whose one bad reply has been given.
    broken: list = field(default_factory=list)


class Report(BaseModel):
    done: str = ""


def is_good_reply(text):
    return text.startswith(("done", '{"done"', '```json\n{"done"'))


def steps_of(node):
    return node.get("steps", []) if "kind" in node else []


def walk(node, times=1, before=(), is_helper=False):
    """Each agent that gives a reply, with how often it must, and the agents that must be done before it starts."""
    kind = node.get("kind")
    if kind in (None, "note"):
        yield node, times, before, is_helper
        if "helper" in node:
            yield from walk(node["helper"], times, is_helper=True)
    times *= ROUNDS if kind == "loop" else 1
    for step in steps_of(node):
        found = list(walk(step, times, before, is_helper))
        yield from found
        if kind != "parallel":
            before = (*before, *(each["name"] for each, _, _, helps in found if helps == is_helper))


class Custom(BaseAgent):
    async def run_async_impl(self, ctx):
        yield Event.from_text("Starting.", author=self.name)
        for step in self.sub_agents:
            async for event in step.run_async(ctx):  # Never closed, as in most users' code.
                yield event
            if ctx.last_outcome != "done":
                return


class Note(BaseAgent):
    async def run_async_impl(self, ctx):
        yield Event.from_text("noted", author=self.name)


class Model(BaseLlm):
    def __init__(self, decide):
        super().__init__("simulated")
        self.decide = decide

    def generate_content(self, llm_request, stream=False):
        *chunks, whole = self.decide(llm_request)
        return Flowable.from_iterable([*(chunks if stream else ()), whole])


class Builder:
    """One process's copy of the app. `is_alive` is false once that process has died."""

    def __init__(self, case, ledgers, is_alive):
        self.case, self.ledgers, self.is_alive = case, ledgers, is_alive
        self.minds = {}
        self.before = {node["name"]: before for node, _, before, _ in walk(case["app"])}
        self.tools = {
            "approve": FunctionTool(self.pay, name="approve", require_confirmation=True),
            "ask": LongRunningFunctionTool(self.ask),
            "export": LongRunningFunctionTool(self.export),
            "approve_export": LongRunningFunctionTool(
                self.ask, name="approve_export", require_confirmation=True
            ),
        }

    def app(self, *more_plugins):
        config = ResumabilityConfig(is_resumable=self.case.get("is_resumable", False))
        chosen = [self.plugin(name) for name in self.case.get("plugins", [])]
        root = self.agent(self.case["app"])
        return App(name="app", root_agent=root, plugins=[*more_plugins, *chosen], resumability_config=config)

    def agent(self, node):
        name, kind = node["name"], node.get("kind")
        if kind is None:
            return self.llm_agent(node)
        steps = [self.agent(step) for step in steps_of(node)]
        if kind == "transfer" and steps:
            return self.asking(
                name, lambda _: [_calls(("transfer_to_agent", {"agent_name": steps[0].name}))], steps
            )
        if kind == "loop" and node.get("exits"):
            judge = self.asking(f"{name}_judge", _judge, tools=[exit_loop])
            return LoopAgent(name, sub_agents=[*steps, judge])
        if kind == "loop":
            return LoopAgent(name, sub_agents=steps, max_iterations=ROUNDS)
        kinds = {"parallel": ParallelAgent, "custom": Custom, "note": Note}
        return kinds.get(kind, SequentialAgent)(name, sub_agents=steps)

    def asking(self, name, mind, sub_agents=(), **options):
        """The instruction tells any model, a spare one too, whose mind to use and in which session."""
        self.minds[name] = mind
        return LlmAgent(
            name,
            model=Model(self.decide),
            instruction=lambda context: f"{name} {context.session_id} {context.user_content.parts[0].text}",
            sub_agents=sub_agents,
            disallow_transfer_to_parent=True,
            disallow_transfer_to_peers=True,
            **options,
        )

    def llm_agent(self, node):
        kinds = sorted({kind for calls in node.get("calls", []) for kind in calls})
        tools = [self.tools.get(kind) or getattr(self, kind) for kind in kinds]
        if "helper" in node:
            tools.append(AgentTool(self.agent(node["helper"])))
        schema = Report if node.get("reply") in _SCHEMAS else None
        mind = lambda request: self.work(node, request)  # noqa: E731
        return self.asking(
            node["name"], mind, tools=tools, output_key=f"out_{node['name']}", output_schema=schema
        )

    def decide(self, request):
        return self.minds[request.instruction_text.split()[0]](request)

    def work(self, node, request):
        name, session, message = request.instruction_text.split()[:3]
        ledger = self.ledgers[session]
        for earlier in self.before[name]:
            is_waiting = any(key.startswith(f"{earlier}:") for key in ledger.pending)
            if is_waiting or ledger.replies.get(earlier) is False:
                ledger.broken.append(f"Law 1: {name} ran although {earlier} was not done.")
        seen = _Seen(request)
        if any(seen.texts[text] > count for text, count in ledger.orders.items()):
            ledger.broken.append(f"Law 2: {name} read a message that was sent again as a second order.")
        if ledger.has_resent and request.peek_contents()[-1].role == "model":
            ledger.broken.append(f"Law 2: after a resend, {name} was asked to go on from its own reply.")
        ledger.has_resent = False
        turn = f"{name}:{message if message.startswith('for-') else ''}:{seen.good_replies}"
        if any(key.startswith(turn) for key in ledger.pending) or seen.is_awaiting(turn, ledger):
            return [LlmResponse.from_text(STILL_WAITING)]
        for position, kinds in enumerate(node.get("calls", [])):
            keys = {f"{turn}:{position}.{index}-{kind}": kind for index, kind in enumerate(kinds)}
            if left := [(kind, {"key": key}) for key, kind in keys.items() if seen.must_call(key, ledger)]:
                return [_calls(*left)]
        if "helper" in node and seen.must_call(key := f"for-{turn.replace(':', '_')}", ledger):
            return [_calls((node["helper"]["name"], {"request": key}))]
        return self.reply(node, turn, ledger)

    def reply(self, node, turn, ledger):
        kind, good = node.get("reply", "text"), json.dumps({"done": turn})
        is_spoilt = kind.endswith("_first") and turn not in ledger.spoilt
        ledger.spoilt.add(turn)
        ledger.replies[node["name"]] = not is_spoilt
        if is_spoilt:
            return [
                {
                    "misfit_first": LlmResponse.from_text("bad prose"),
                    "blocked_first": LlmResponse(error_code="SAFETY"),
                    "cut_first": LlmResponse.from_text("bad and cu", finish_reason="MAX_TOKENS"),
                    "chunk_first": LlmResponse.from_text("bad chunk", partial=True),
                }[kind]
            ]
        text = f"```json\n{good}\n```" if kind == "fenced" else good if kind in _SCHEMAS else f"done {turn}"
        return [LlmResponse.from_text(text[:3], partial=True), LlmResponse.from_text(text)]

    # Tools. Each writes state first, so that an attempt which then fails has something to leave behind.

    async def pay(self, key: str, tool_context):
        self.begin(key, tool_context)
        await asyncio.sleep(0.001 * (1 + len(key) % 3))
        return self.take_effect(key, tool_context)

    async def flaky(self, key: str, tool_context):
        if self.begin(key, tool_context) == 1:
            # Some fail before their siblings finish, and some after.
            await asyncio.sleep(0.004 * key.endswith("1-flaky"))
            raise ConnectionError("Lost, as simulated.")
        return self.take_effect(key, tool_context)

    async def slow(self, key: str, tool_context):
        await asyncio.sleep(30 if self.begin(key, tool_context) == 1 else 0)
        return self.take_effect(key, tool_context)

    async def count(self, key: str, tool_context):
        return await self.add_one("counted", key, tool_context)

    async def count_shared(self, key: str, tool_context):
        return await self.add_one("user:counted", key, tool_context)

    async def add_one(self, counter, key, context):
        self.begin(key, context)
        counted = context.state.setdefault(counter, [])
        await asyncio.sleep(0.002)
        counted.append(f"{context.session_id}/{key}")
        return self.take_effect(key, context)

    async def ask(self, key: str, tool_context):
        await self.export(key, tool_context)

    async def export(self, key: str, tool_context):
        self.begin(key, tool_context)
        self.take_effect(key, tool_context)
        self.ledgers[tool_context.session_id].pending.add(key)
        self.ledgers[tool_context.session_id].started_as[key] = tool_context.function_call_id
        return {"status": "started"}

    def begin(self, key, context):
        context.state[f"did {key}"] = True
        context.state.modify("user:calls", lambda count: count + 1, 0)
        (attempts := self.ledgers[context.session_id].attempts)[key] += 1
        return attempts[key]

    def take_effect(self, key, context):
        if not self.is_alive():
            raise RuntimeError("This process is dead, as simulated.")
        ledger = self.ledgers[context.session_id]
        if "-approve" in key and key not in ledger.approved:
            ledger.broken.append(f"Law 1: {key} ran without its approval.")
        ledger.effects[key] += 1
        return {"receipt": key}

    def plugin(self, name):
        def count(context, *_):
            context.state["hooked"] = context.state.get("hooked", 0) + 1

        def hold_back(agent, context, source):
            return source.to_list().retry(1).flat_map_publisher(Flowable.from_iterable)

        makers = {
            "retry": lambda: plugins.RetryPlugin(2, delay=0.01, jitter=False, tools=["flaky", "slow", "pay"]),
            "timeout": lambda: plugins.TimeoutPlugin(10, tools=10),
            "fallback": lambda: plugins.FallbackPlugin(Model(self.decide)),
            "hedge": lambda: plugins.HedgePlugin(0.004),
            "breaker": lambda: plugins.CircuitBreakerPlugin(3, reset_after=1),
            "cache": lambda: plugins.CachePlugin(max_age=1),
            "reflect": plugins.ReflectAndRetryToolPlugin,
            "retry_agent": lambda: plugin(name, wrap_agent=lambda _, __, source: source.retry(1)),
            "retry_run": lambda: plugin(name, wrap_run=lambda _, source: source.retry(2)),
            "timeout_agent": lambda: plugin(
                name, wrap_agent=lambda _, __, source: source.timeout(20).retry(1)
            ),
            "hold_back": lambda: plugin(name, wrap_agent=hold_back),
            "counter": lambda: plugin(
                name, before_model=count, before_tool=lambda _, __, context: count(context)
            ),
            "rescue": lambda: plugin(name, on_tool_error=lambda *_: {"error": "It failed."}),
        }
        return makers[name]()


class _Seen:
    """What a request tells its model."""

    def __init__(self, request):
        self.good_replies, self.results, keys = 0, {}, {}
        self.texts = Counter()
        for at, message in enumerate(messages := request.peek_contents()):
            for part in message.parts:
                if call := part.function_call:
                    keys[call.id] = call.args.get("key") or call.args.get("request")
                elif result := part.function_response:
                    self.results[keys[result.id]] = json.dumps(result.response)
                elif message.role == "model" and is_good_reply(part.text or ""):
                    self.good_replies += 1
                elif message.role == "user" and not _follows_an_interrupted_first_call(messages, at):
                    self.texts[part.text] += 1

    def is_awaiting(self, turn, ledger):
        return any(
            "still running" in result or ("person's confirmation" in result and key not in ledger.approved)
            for key, result in self.results.items()
            if key and key.startswith(turn)
        )

    def must_call(self, key, ledger):
        """After an error it looks in the ledger, as a careful model would check before paying again."""
        if key not in self.results or "person's confirmation" in self.results[key]:
            return True
        has_had_effect = any(key in each for each in ledger.effects)
        return "error" in self.results[key] and not has_had_effect


def _follows_an_interrupted_first_call(messages, at):
    """Then a resend is rightly read again."""
    result = at > 2 and messages[at - 3].parts[0].text and messages[at - 1].parts[0].function_response
    return result and "interrupted" in str(result.response)


def _judge(request):
    said = [part for message in request.peek_contents() if message.role == "model" for part in message.parts]
    results = [part.function_response for message in request.peek_contents() for part in message.parts]
    rounds = sum(part.text == "again" for part in said) + sum(
        bool(each) and not each.response for each in results
    )
    return [_calls(("exit_loop", {})) if rounds % ROUNDS == ROUNDS - 1 else LlmResponse.from_text("again")]


def _calls(*calls):
    parts = [types.Part.from_function_call(name=name, args=args) for name, args in calls]
    return LlmResponse(content=types.ModelContent(parts))
