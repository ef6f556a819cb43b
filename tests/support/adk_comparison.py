"""Generated conversations, with one ADK plugin, on ADK's runner and through `from_adk` on ours."""

import random
from typing import NamedTuple

from google.adk.events import Event
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.genai import types

from rxadk.testing import ScriptedLlm
from tests.support import adk
from tests.support.adk import broken, lookup, on_adk, on_rxadk

HOOKS = [name.removesuffix("_callback") for name in vars(BasePlugin) if name.endswith("_callback")]
ROOTS = ("one", "sequence", "transfer", "agent_tool")
DEEDS = ("passes", "answers", "fails", "writes", "edits")

_THE_RUNTIMES = {"nothing", "transfer_to_agent"}
_TURNS = {
    "text": lambda: ["Hel", "lo"],
    "call": lambda: ScriptedLlm.call("lookup", {"order": "7"}),
    "broken call": lambda: ScriptedLlm.call("broken"),
    "unknown call": lambda: ScriptedLlm.call("nothing"),
    "down": lambda: ConnectionError("down"),
    "transfer": lambda: ScriptedLlm.call("transfer_to_agent", {"agent_name": "second"}),
    "agent_tool": lambda: ScriptedLlm.call("second", {"request": "Help"}),
}


class Conversation(NamedTuple):
    root: str
    turns: tuple[str, ...]
    streams: bool
    messages: int
    hook: str
    deed: str
    time: int  # It does the deed when the hook is asked for this time.

    @classmethod
    def of(cls, seed):
        draw = random.Random(seed)
        root = draw.choice(ROOTS)
        turns = draw.choices(list(_TURNS)[:5], weights=(3, 4, 1, 1, 1), k=draw.randint(0, 3))
        turns = [root] * (root in _TURNS) + turns
        when = draw.choice((1, 1, 2))
        return cls(
            root,
            tuple(turns),
            draw.random() < 0.3,
            draw.randint(1, 2),
            draw.choice(HOOKS),
            draw.choice(DEEDS),
            when,
        )


class Witness(BasePlugin):
    """Notes what each hook is given, and does one deed."""

    def __init__(self, conversation):
        super().__init__("witness")
        self.seen, self._plan, self._times = [], conversation, 0
        for hook in HOOKS:
            setattr(self, f"{hook}_callback", lambda hook=hook, **given: self._asked(hook, given))

    async def _asked(self, hook, given):
        step = given.get("callback_context") or given.get("tool_context")
        if not step and given["invocation_context"]._parent_invocation_id:
            return None  # Named: under an AgentTool, run-level hooks do not repeat.
        if hook == "after_model" and given["llm_response"].partial and self._plan.root == "agent_tool":
            return None  # Named: an AgentTool's agent streams.
        if hook == "before_agent":
            self._running = step.agent_name
        if (
            hook in ("after_agent", "on_agent_error")
            and self._plan.root == "transfer"
            and step.agent_name != self._running
        ):
            return None  # Named: an agent that has transferred is still told of its end.
        state = step.state.to_dict() if step else dict(given["invocation_context"].session.state)
        self.seen.append((hook, step and step.agent_name, state, *filter(None, map(_gist, given.items()))))
        self._times += hook == self._plan.hook
        if (hook, self._times) != (self._plan.hook, self._plan.time):
            return None
        match self._plan.deed:
            case "fails" if not getattr(given.get("event"), "error_code", None):  # Named: it is only shown.
                raise KeyError("witness")
            case "writes" if step and hook != "on_agent_error":  # Named: it is stored.
                step.state["note"] = hook
            case "edits":
                _edit(given)
            case "answers":
                return _answer(hook)
        return None


def said(items):
    """Named: the results that the runtime writes itself are worded differently."""
    return [
        set(each) if isinstance(each, dict) and each.keys() & _THE_RUNTIMES else each
        for each in adk.said(items)
    ]


def _gist(argument):
    name, value = argument
    match name:
        case "user_message":
            return said([value])
        case "llm_response" | "event":
            # Named: a hook's exception is not wrapped.
            return (
                said([value]),
                bool(value.partial),
                value.error_code and value.error_code.replace("Runtime", "Key"),
            )
        case "llm_request":
            # Named: another agent's words are quoted as ADK Java quotes them.
            own = [each for each in value.contents if not str(said([each])[0]).startswith("For context:")]
            return said(own), len(value.contents), sorted(value.tools_dict)
        case "tool":
            return value.name
        case "tool_args" | "result":  # Named: a result is always a dict.
            return repr(value if isinstance(value, dict) else {} if value is None else {"result": value})
        case "error":
            return type(cause(value)).__name__
    return None


def _edit(given):
    message = given.get("user_message") or getattr(
        given.get("llm_response") or given.get("event"), "content", None
    )
    if message and message.parts[0].text:
        message.parts[0].text += "!"
    elif "llm_request" in given:
        given["llm_request"].contents.append(types.UserContent("More"))
    elif isinstance(edited := given.get("result", given.get("tool_args")), dict) and "order" in edited:
        edited["order"] = "8"


def _answer(hook):
    if "tool" in hook:
        return {"answered": hook}
    if "model" in hook:
        return LlmResponse(content=types.ModelContent(hook))
    if hook == "on_event":
        return Event(author="", custom_metadata={"seen": True})
    if hook == "on_user_message":
        return types.UserContent(hook)
    return None if "error" in hook or hook == "after_run" else types.ModelContent(hook)


def cause(error):
    return error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error


def _root(host, kind):
    tools = [lookup, broken]
    second = host.agent("second", tools=tools)
    if kind == "sequence":
        return host.SequentialAgent(name="root", sub_agents=[host.agent("first", tools=tools), second])
    more = [host.AgentTool(second)] * (kind == "agent_tool")
    return host.agent("first", tools=tools + more, sub_agents=[second] * (kind == "transfer"))


async def play(conversation, on):
    """What the plugin saw, with what the caller got and the state after each message."""
    witness, turns = Witness(conversation), [_TURNS[each]() for each in conversation.turns]
    app = on([witness], [*turns, *["Done"] * 8], build=lambda host: _root(host, conversation.root))
    for number in range(conversation.messages):
        got, failure = [], None
        try:
            async with app.events("hi", stream=conversation.streams, state_delta={"turn": number}) as events:
                async for event in events:
                    got += said([event])
        except Exception as error:
            failure = type(cause(error)).__name__
        witness.seen.append(("caller", failure, (await app.session()).state, got))
        if failure:
            return _as_far_as_the_failure(witness.seen, conversation)
    return _with_chunks_last(witness.seen)


def _with_chunks_last(seen):
    """Named: ADK lets chunks queue up, so only their own order is compared, and not the state by then."""
    chunks = [each for each in seen if each[0] == "on_event" and each[-1][1]]
    return [each for each in seen if each not in chunks] + [each[-1] for each in chunks]


def _as_far_as_the_failure(seen, conversation):
    """Named: a failed step's writes vanish, a finished call's result is stored, and every plugin is told."""
    seen = [each for each in seen if not (each[0] == "on_event" and "{" in str(each[-1][0]))]
    if (conversation.root, conversation.deed) == ("agent_tool", "writes"):
        # Named: what an AgentTool's agent wrote in a step that finished is stored, in an event of its own.
        seen = [each for each in seen if (each[0], each[-1]) != ("on_event", ([], False, None))]
    if conversation[4:6] == ("on_user_message", "fails") and conversation.root == "sequence":
        seen = [each for each in seen if each[0] != "on_run_error"]
    ending = [(*each[:2], {**each[2], "note": None}, *each[3:]) for each in seen[:-1]]
    return [*_with_chunks_last(ending), seen[-1][:2]]


async def both(conversation):
    return [await play(conversation, on) for on in (on_adk, on_rxadk)]
