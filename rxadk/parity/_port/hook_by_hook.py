"""Makes on the port each hook call that Java made on its plugin, with the same arguments.

This needs no run on rxadk. So it is quick, goes on past a departure, and takes values that a runtime would refuse.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

from google.genai.types import Content, GenerateContentConfig

from rxadk.agents import SequentialAgent
from rxadk.context import Context, InvocationContext
from rxadk.context.internal import scope_of, step_of
from rxadk.data import Event, EventActions, LlmRequest, LlmResponse, Session, ToolConfirmation
from rxadk.data.internal import clone, same_value
from rxadk.hooks.internal import POINTS
from rxadk.java import final_response
from rxadk.parity._departures.divergence import changed_in_place
from rxadk.parity._departures.forks import ONE_INSTRUCTION, STEERING
from rxadk.parity._player.agents import ScriptedTool, scripted_agent, scripted_tool
from rxadk.parity._player.play import run_config
from rxadk.parity._player.stores import TracedArtifacts, TracedSessions, scripted
from rxadk.parity._port.objects import KeptObjects
from rxadk.parity._port.port import Port
from rxadk.parity._scenarios.scenario import Scenario, ToolScript
from rxadk.parity._scenarios.script import SUBJECT
from rxadk.parity._traces.normalise import Trace, TraceLine, joined, metadata
from rxadk.parity._traces.writer import TraceWriter, describe_fully
from rxadk.rx import Maybe, Single
from rxadk.services import InMemoryMemoryService
from rxadk.tools import BaseTool

_REPLACED_BY_ANSWER = {"message", "response", "result", "event"}


def hook_by_hook(scenario: Scenario, java: Trace, port: Port) -> tuple[Trace, Trace]:
    """Both sides' raw lines. For each call: Java's question, what the hook did, its outcome, and its edits."""
    writer = TraceWriter(final_response)  # Java's rule, since no departure is allowed for here.
    port.start(writer)
    writer.stand_ins = scenario.stand_ins
    runs = _RebuiltRuns(scenario, writer, KeptObjects(port.values, port.settings.objects))
    return port.wait_for(lambda: _replay(runs, java, port, writer)) or ([], [])


async def _replay(runs: "_RebuiltRuns", java: Trace, port: Port, writer: TraceWriter) -> tuple[Trace, Trace]:
    # What each constructor asked of its stand-ins.
    theirs, ours = list(takewhile(lambda line: line["at"] == "call", java)), writer.trace()
    for asked, *done in runs.calls_in(java):
        hook, args = asked["hook"], runs.arguments(asked)
        before = writer.frozen(describe_fully(hook, args))
        _, error = await port.ask(hook, [*args.values()])
        if error:
            runs.raised[done[-1].get("error")] = error
        lines = writer.trace()
        if done[-1].get("accident") == "library" and not done[-1]["error"] and lines[-1]["at"] != "fail":
            break  # Java refused to edit an immutable map, and the port has no such map.
        if done[-1].get("error") == ONE_INSTRUCTION:
            break
        seen = describe_fully(hook, args)
        after, java_edits = writer.frozen(seen), done[-1]["edits"]
        java_after = asked | java_edits
        runs.objects.remember(java_after.get("state") or {}, seen.get("state", {}))
        for key in changed_in_place(asked, java_after) if after.get("actions") else ():
            after["actions"]["state_delta"].pop(key, None)
        if hook == "after_tool" and asked["tool"] in STEERING:
            _undo_lost_writes(after["actions"]["state_delta"], asked, java_after)
        edits = {
            name: value for name, value in after.items() if not same_value(value, before[name], in_order=True)
        }
        # An answer takes its argument's place, so a port may edit that in place where Java makes a copy.
        replaced = _REPLACED_BY_ANSWER if done[-1]["at"] == "answer" else set()
        edited = {*edits, *java_edits} - replaced
        if asked["call_id"] is None:  # Java may fill one in. No real call lacks its id, so we have no setter.
            edited.discard("call_id")
        edited |= {"config", "callable"} if edited & {"config", "callable"} else set()
        heading = {"at": "edit", "by": SUBJECT, "hook": hook}
        theirs += [asked, *done, heading | {name: java_after.get(name) for name in edited}]
        ours += [asked, *lines, heading | {name: (asked | edits).get(name) for name in edited}]
    return theirs, ours


def _undo_lost_writes(delta: dict[str, Any], asked: TraceLine, java_after: TraceLine) -> None:
    """These tools replace Java's actions with a copy, which later writes miss. They are still compared in the state."""
    old, new = (line["actions"]["state_delta"] for line in (asked, java_after))
    for key in list(delta):
        if key not in new:
            del delta[key]
        elif key in old and same_value(old[key], new[key]):
            delta[key] = old[key]


class _RebuiltSessions(TracedSessions):
    """Holds each session as Java's plugin last saw it."""

    def __init__(self, writer: TraceWriter) -> None:
        super().__init__(writer)
        self.sessions: dict[tuple[str, str], Session] = {}

    def get_session(self, *, user_id: str, session_id: str, **_: Any) -> Maybe[Session]:
        return Maybe.from_callable(lambda: clone(self.sessions.get((user_id, session_id))))

    def append_event(self, session: Session, event: Event) -> Single[Event]:
        def append() -> Event:
            self._writer.add("store", event=event)
            session.events.append(event)
            session.state.update(
                {k: v for k, v in event.actions.state_delta.items() if not k.startswith("temp:")}
            )
            return event

        return Single.from_callable(append)


class _RebuiltRuns:
    """The agents, sessions and contexts of Java's run, rebuilt from its trace."""

    def __init__(self, scenario: Scenario, writer: TraceWriter, objects: KeptObjects) -> None:
        self._scenario, self._writer, self._config = scenario, writer, run_config(scenario)
        self.objects = objects
        # The port's last error for each message of Java's plugin.
        self.raised: dict[str | None, Exception] = {}
        hidden = [tool.agent for agent in scenario.agent.walk() for tool in agent.tools if tool.agent]
        roots = [scripted_agent(script, writer) for script in (scenario.agent, *hidden)]
        self._agents = {agent.name: agent for root in roots for agent in root.walk()}
        self._tools = {
            (agent.name, tool.name): scripted_tool(tool, writer)
            for agent in scenario.agent.walk()
            for tool in agent.tools
        }
        self._artifacts = scripted(TracedArtifacts(writer), writer)
        self._memory = scripted(InMemoryMemoryService(), writer)
        self._store = scripted(_RebuiltSessions(writer), writer)
        self._events: dict[str, list[Event]] = defaultdict(list)
        self._run_data: dict[str, dict[str, Any]] = defaultdict(dict)
        self._contexts: dict[tuple[str, ...], Context] = {}

    def calls_in(self, java: Trace) -> Iterator[Trace]:
        """The lines of each call of the plugin, from its question to its outcome. Follows the run between them."""
        call: Trace = []
        for line in java:
            if call or (line["at"] == "ask" and line["by"] == SUBJECT):
                call.append(line)
                if "edits" not in line:
                    continue
                yield call
            for stored in (each for each in call or [line] if each["at"] == "store"):
                self._events[stored["setting"]].append(_event(stored["event"]))
            call = []

    def arguments(self, asked: TraceLine) -> dict[str, Any]:
        asked = clone(asked)
        for state in (asked["state"], (asked["actions"] or {}).get("state_delta")):
            self.objects.restore(state or {})
        self._writer.elapsed = asked["setting"]["elapsed"]
        makers: dict[str, Callable[[], Any]] = {
            "invocation_context": lambda: self._run(asked),
            "callback_context": lambda: self._context(asked),
            "tool_context": lambda: self._context(asked),
            "agent": lambda: self._agents[asked["agent"]],
            "user_message": lambda: Content.model_validate(asked["message"]),
            "event": lambda: _event(asked["event"]),
            "llm_request": lambda: self._request(asked),
            "llm_response": lambda: LlmResponse.model_validate(_response_fields(asked["response"])),
            "tool": lambda: self._tool(asked, asked["tool"]),
            "tool_args": lambda: asked["args"],
            "result": lambda: asked["result"] or {},
            "error": lambda: self._error(asked),
        }
        args = {name: makers[name]() for name in POINTS[asked["hook"]].parameters}
        if isinstance(tool := args.get("tool"), ScriptedTool):  # A hook that calls it gets its next outcome.
            tool.calls = asked["setting"]["tool_calls"] or 0
        return args

    def _error(self, asked: TraceLine) -> Exception:
        setting, errors = asked["setting"], self._writer.errors

        def twin(field: str, message: str) -> Exception:
            name, made = setting.get(f"{field}_class", "ScriptedError"), setting.get(f"{field}_made")
            if not made and name in errors.by_arguments and message in self.raised:
                return self.raised[message]  # Only the plugin knows which arguments it gave.
            return errors.named(name, message, made and made["args"])

        error = twin("error", asked["error"])
        if setting["cause"] is not None:
            error.__cause__ = twin("cause", setting["cause"])
        return error

    def _run(self, asked: TraceLine) -> InvocationContext:
        setting = asked["setting"]
        user, session, said = setting["user_id"], setting["session_id"], setting["user_content"]
        events = self._events[f"{user}/{session}"]
        lacks = self._scenario.lacks.get(asked["hook"], ())
        run = InvocationContext(
            session=Session(
                id=session, app_name="app", user_id=user, state=asked["state"], events=list(events)
            ),
            agent=SequentialAgent(asked["agent"]) if "llm_agent" in lacks else self._agents[asked["agent"]],
            invocation_id=asked["run"],
            user_content=said and Content.model_validate(said),
            branch=asked["branch"],
            run_config=self._config,
            session_service=self._store,
            artifact_service=None if "artifact_service" in lacks else self._artifacts,
            memory_service=None if "memory_service" in lacks else self._memory,
        )
        self._store.sessions[user, session] = run.session
        scope_of(run).run.hook_data, run.end_invocation = self._run_data[asked["run"]], asked["run_ended"]
        return run

    def _context(self, asked: TraceLine) -> Context:
        """A step's hooks share one context, which a port may use as a key."""
        run, key = self._run(asked), asked["call_id"] or asked["event_id"] or asked["hook"]
        answer = self._scenario.confirmation if asked["tool"] else None
        confirmation = ToolConfirmation(**answer.model_dump()) if answer else None
        context = Context(run, function_call_id=asked["call_id"], tool_confirmation=confirmation)
        if not self._scenario.lacks.get(asked["hook"]):
            context = self._contexts.setdefault((asked["run"], asked["agent"], key), context)
        step, scope = step_of(context), scope_of(run)
        step.scope.conversation, step.scope.run, step.transaction = scope.conversation, scope.run, None
        context.invocation_context.end_invocation = run.end_invocation
        step.event_id = asked["event_id"] or context.event_id
        context.actions = _actions(asked["actions"])
        # The step's earlier writes are made anew here, but a parallel branch may since have written over them.
        state = dict(run.session.state)
        step.flush()
        run.session.state.update(state)
        return context

    def _request(self, asked: TraceLine) -> LlmRequest:
        config = (asked["config"] or {}) | {"systemInstruction": joined(asked["instruction"]) or None}
        return LlmRequest(
            model=asked["model"],
            contents=asked["contents"],
            config=GenerateContentConfig.model_validate(config),
            tools_dict={name: self._tool(asked, name) for name in asked["callable"]},
        )

    def _tool(self, asked: TraceLine, name: str) -> BaseTool:
        """The runtime's tool for transfers, and one that the plugin added, are stood in for by name."""
        tool = self._tools.get((asked["agent"], name)) or ScriptedTool(
            ToolScript.model_construct(name=name), self._writer
        )
        tool.description = asked["setting"].get("descriptions", {}).get(name, tool.description)
        return tool


def _response_fields(raw: TraceLine) -> TraceLine:
    fields = {name: raw[name] for name in LlmResponse.model_fields if raw.get(name) is not None}
    return fields | (
        {"custom_metadata": metadata(raw["custom_metadata"])} if "custom_metadata" in fields else {}
    )


def _event(raw: TraceLine) -> Event:
    own = {name: value for name, value in raw["setting"].items() if value is not None}
    origin = {"author": raw["author"] or "", "branch": raw["branch"], "actions": _actions(raw)}
    return Event.model_validate(clone(_response_fields(raw)) | own | origin)


def _actions(raw: TraceLine) -> EventActions:
    same_names = ("state_delta", "artifact_delta", "escalate", "skip_summarization", "end_invocation")
    renamed = {"transfer_to_agent": raw["transfer"], "requested_tool_confirmations": raw["confirmations"]}
    return EventActions.model_validate(clone({name: raw[name] for name in same_names} | renamed))
