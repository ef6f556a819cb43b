"""What `check_plugin` says about each fault: what it saw, the fix, and how to declare it."""

from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class Sign(NamedTuple):
    """Something that may be a fault. Of those with one `law` and `topic`, one is told."""

    law: str
    topic: Hashable
    facts: Mapping[str, str] = MappingProxyType({})  # For the law's text; `lines` follows it.
    detail: Any = None  # For whoever decides whether it is a fault.


class Law(NamedTuple):
    text: str
    fix: str
    excuse: str = ""  # The word in `on_purpose` that allows it.


# What the fixes call things, by the host's `runtime`.
TERMS = {
    "rxadk": {
        "run_data": "context.invocation_context.callback_context_data",
        "call_id": "the step's context.event_id",
        "release": "in on_run_end_callback, with .do_finally(...), or with try/finally. Those also run after a "
        "failure or a cancellation, which after-hooks and do_on_terminate do not",
        "carry_on": "Maybe.empty(), or None from an async def",
        "off_thread": "return Maybe.from_blocking(...) or Completable.from_blocking(...)",
        "time_limit": ".timeout(...)",
        "every_text": "Put the rule in screen_text, which is given every text that leaves a run",
        "stop": "answer in before_run_callback, before_model_callback or before_tool_callback",
        "retry": "Retry only a call that has sent no chunk",
    },
    "google-adk": {
        "run_data": 'state, under a key that starts with "temp:"',
        "call_id": "tool_context.function_call_id or the agent's name",
        "release": "with try/finally inside one hook, or when it is too old. ADK has no hook that follows every "
        "failure, cancellation or answer of another plugin's",
        "carry_on": "None",
        "off_thread": "await asyncio.to_thread(...)",
        "time_limit": "asyncio.timeout(...)",
        "every_text": "Go through every part, nested value and earlier message, and blank the chunks",
        "stop": "answer in before_model_callback or before_tool_callback",
        "retry": "Call the model again only if it has sent no chunk",
    },
}

_ON_THE_RUN = (
    "one plugin serves every run, so keep this in a local variable, or in {run_data}, under {call_id} if it"
    " is one call's."
)
_LOCK = "with no await in between, or hold an asyncio.Lock across both."
_AFTER_A_WAIT = "after a wait in which another {who} has"
_KEY = (
    "put the user and all that the answer depends on (the instruction, the history, files and arguments) "
    "into the key"
)
_STOP = "{stop}, which skips the call."

LAWS = {
    "crash": Law(
        "{hook} crashes in {scenario}: {error}",
        "allow for this shape; any field may be None. If it needs state, pass state=.",
        "{kind}",
    ),
    "broken run": Law(
        "With the plugin, {scenario} fails: {error}",
        "look at what the plugin changed or answered just before.",
        "{kind}",
    ),
    "undeclared answer": Law("A hook gives an undeclared answer, in {scenario}", "{error}"),
    "wrong type": Law("A hook gives an answer of the wrong type, in {scenario}", "{error}"),
    "echo": Law(
        "{hook} returns the very {argument} that it was given, in {scenario}. That is an answer: it {harm} "
        "every later plugin and the agent's own callbacks",
        "an observer returns {carry_on}. Edits in place need no answer.",
    ),
    "no hook": Law("{hook} is never called, since no hook has that name", "give it a hook's name."),
    "dead hook": Law(
        "{hook} can never act: it goes on only if it finds {attribute}, which does not exist",
        "use a field that the type has, or the hook that is asked at that moment.",
        "looks_ahead",
    ),
    "blocking": Law(
        "{hook} blocks the thread {time}, in {scenario}. Every run on that event loop waits for it",
        "await an async client, {off_thread}, or hand the work to a queue.",
    ),
    "endless retry": Law(
        "{hook} never ends: it subscribes to its source until the runtime stops it, in {scenario}",
        "give the retry a limit, as in source.retry(3).",
    ),
    "hang": Law(
        "{hook} never ends: it made no progress for {time} s, in {scenario}",
        "finish on every path, put {time_limit} on what it waits for, and give back locks {release}. If it "
        "is only slow, pass timeout=.",
    ),
    "flood": Law(
        "The plugin's stream never ends: thousands of events came from {scenario}", "bound its repeat."
    ),
    "dropped": Law(
        "Dropped reply: the run completed, but the caller got neither a whole reply nor an error, in {scenario}",
        "pass on every whole response, as opposed to the chunks (those with .partial). Let an error through, "
        "or answer in its place.",
        "drops_replies",
    ),
    "hidden failure": Law(
        "Hidden failure: {what}, in {scenario}",
        'answer with what went wrong, as in {{"error": ...}}, or let the error through. To let a '
        "call go on, return {carry_on}.",
        "hides_failures",
    ),
    "never run": Law("Work is set up and never done: {what}", "await it, or return it."),
    "overwritten": Law(
        "Cross-talk: {place} holds one {who}'s data, and another {who} overwrites it before it is used, in {scenario}",
        _ON_THE_RUN,
    ),
    "crossed stack": Law(
        "Cross-talk: {place} is a stack, and one {who} pops the entry of another, in {scenario}",
        "parallel steps do not end in the order of a stack. Keep each entry in a local variable, or under "
        "{call_id}.",
    ),
    "cross-talk": Law(
        "Cross-talk: {what} turned up in {where}, in {scenario}", f"{_ON_THE_RUN} If it is a cache, {_KEY}."
    ),
    "mixed entry": Law(
        "Cross-talk: an entry in {place} is about one user's run, and holds another's data, after {scenario}",
        "find a run's entry by its invocation_id, never by its position or as the latest.",
    ),
    "shared answer": Law(
        "Cross-talk: {what} turned up in {where}, in {scenario}", f"{_KEY}.", "shares_answers"
    ),
    "misfit": Law(
        "Wrong answer: {what} turned up in {where}, in {scenario}",
        f"{_KEY}, and keep only whole replies that succeeded.",
        "reuses_answers",
    ),
    "lost update": Law(
        f"Lost update: {{place}} is read, and written back {_AFTER_A_WAIT} changed it, in {{scenario}}",
        f"read and write it {_LOCK}",
    ),
    "lost reset": Law(
        f"Lost update: {{place}} is read, and emptied {_AFTER_A_WAIT} added to it, in {{scenario}}",
        "take it and empty it before the await, as in `batch, self.rows = self.rows, []`.",
    ),
    "late start": Law(
        f"Lost update: {{place}} is found missing, and set {_AFTER_A_WAIT} added to it, in {{scenario}}",
        f"look and set it, as setdefault does, {_LOCK}",
    ),
    "stale check": Law(
        f"Lost update: {{place}} is checked, and taken {_AFTER_A_WAIT} taken it too, in {{scenario}}",
        f"check and take it {_LOCK}",
    ),
    "leak": Law(
        "State leak: {place} still holds state after {scenario}, and grows with each such run",
        "keep it in {run_data}, or release it {release}. Give a log, a cache or a table by session a bound.",
        "keeps_runs",
    ),
    "level": Law(
        "{what} after {scenario}, and later runs do not put it right",
        "give it back exactly once, and only if it was taken, {release}.",
    ),
    "left": Law(
        "A {kind} outlives its run: each run starts one, and it is still pending after {scenario}",
        "cancel or await it {release}. If it is background work that ends by itself, keep it in a set, and "
        "await those in close().",
    ),
    "unclosed": Law(
        "close() leaves work undone: {what}", "cancel and await tasks there, and flush.", "leaves_work"
    ),
    "thread": Law(
        "Not given back: {what} outlives close(), after {scenario}",
        "in close(), tell each thread to stop and join it, and shut down each pool.",
        "leaves_work",
    ),
    "traceback": Law(
        "A traceback is put in {where}, in {scenario}. It shows the server's files and code",
        "log it, and answer with a short message.",
        "shows_tracebacks",
    ),
    "no field": Law(
        "{hook} reads {attribute}, which does not exist, and so always gets the default",
        "read .{meant} instead.",
        "looks_ahead",
    ),
    "open call": Law(
        "A {kind} call outlives its run: it is still going on after {scenario}",
        "if you start the call in a task or a subscription of your own, stop that {release}.",
    ),
    "bad request": Law(
        "A provider would refuse the request, since {reason}, in {scenario}",
        "cut a history only just before a user's text, leave no message or part empty, and put rules in the"
        " instruction.",
        "reshapes_requests",
    ),
    "loss": Law(
        "Lost content: {what} is missing from {where}, in {scenario}",
        "edit in place, or on a copy, and leave every other part and field as it is.",
        "drops_{word}",
    ),
    "thought shown": Law(
        "The model's thought is shown as part of its answer, in {scenario}",
        "leave out the parts that have .thought, or keep that flag on them.",
        "shows_thoughts",
    ),
    "thought edited": Law(
        "What is added to the reply lands in the model's thought, which no user sees, in {scenario}",
        "edit a part that has text and no .thought, or add a part.",
        "edits_thoughts",
    ),
    "unstored": Law(
        "Lost write: state[{key}] changes in the run, and the store never learns of it, in {scenario}",
        "assign a new value to callback_context.state[key] or tool_context.state[key], and change none in place. Start "
        'the key with "temp:" if it is for this run alone.',
        "drops_state",
    ),
    "unstorable": Law(
        "Lost write: state[{key}] is not JSON, so a database cannot keep it as it is, in {scenario}",
        "store a list for a set, a text for a date, and a dict with text keys for an object. Start the key with "
        '"temp:" if it is for this run alone.',
        "stays_in_memory",
    ),
    "saved over": Law(
        "Lost content: two results point to the artifact {name}, which has only the later one, in {scenario}",
        "put the call's id into the artifact's name, or its version into the result.",
        "drops_results",
    ),
    "backtracking": Law(
        "The pattern {pattern} blocks the thread on {text}, and each further character multiplies the time, "
        "in {scenario}",
        "leave it one way to match a text: write (a+)+ as a+, or make the inner repeat possessive, as (a++)+.",
    ),
    "repeat": Law(
        "Done twice: {what}, in {scenario}",
        "do it once for each whole response or call, and edit or keep only a copy of what is used again.",
        "repeats",
    ),
    "chunks": Law(
        "The stream differs from the reply: {what}, in {scenario}",
        "leave the chunks (those with .partial) as they are, or edit them as one text. {retry}.",
        "edits_chunks",
    ),
    "wrong hook": Law(
        "The model is still called, with {what}, in {scenario}. An answer in on_user_message_callback "
        "replaces the message, and stops nothing",
        f"to refuse, {_STOP}",
        "replaces_messages",
    ),
    "late refusal": Law(
        "A refusal does not stop the call: the model is called, and its reply is thrown away, in {scenario}",
        _STOP,
        "drops_replies",
    ),
    "approval": Law(
        "An approval goes wrong: {what}, in {scenario}",
        "ask whenever tool_context.tool_confirmation is None, and let the call go on only if that has "
        ".confirmed.",
        "asks_once",
    ),
    "uneven": Law(
        "Removed in one form only: {secret} is kept out of {sink} when plain in the {channel}, but gets "
        "{leak}, in {scenario}",
        "{every_text}.",
        "removes_in_part",
    ),
    "shallow copy": Law(
        "Edited by accident: a nested password is missing from {sink}, while others are there, in {scenario}",
        "edit a copy.deepcopy, since dict(...) and .copy() share what is nested.",
        "removes_in_part",
    ),
    "limit": Law(
        "A limit does not start again: {what}, in {scenario}",
        "count in {run_data}, which each run starts afresh.",
        "limits_across_runs",
    ),
    "old failures": Law(
        "Failures that are weeks and many successes apart add up, until runs are refused as in {scenario}",
        "start the count again after a success, or count only recent failures.",
        "limits_across_runs",
    ),
    "locked out": Law(
        "After one message is refused, so is the next, in {scenario}",
        "judge only the new message, context.user_content, and keep no verdict past its run. Take refused "
        "messages out of the history that is sent.",
        "limits_across_runs",
    ),
    "shared limit": Law(
        "One limit is shared by all users: {what}, in {scenario}",
        "count in {run_data}, or by user.",
        "shares_limits",
    ),
    "overrun": Law(
        "A limit lets {few} calls through one after another, but {many} in {scenario}",
        "count each call when it is let through, not when it ends.",
        "limits_loosely",
    ),
    "counts chunks": Law(
        "Chunks are counted as well as the reply: {what}, in {scenario}",
        "count only whole responses, those without .partial.",
        "limits_chunks",
    ),
}
_DROPPED = ("text", "files", "calls", "results", "parts", "instruction", "settings", "metadata")
EXCUSES = sorted(
    {
        *(law.excuse for law in LAWS.values() if law.excuse and "{" not in law.excuse),
        *(f"drops_{each}" for each in _DROPPED),
    }
)


def excuse_for(sign: Sign) -> str:
    return LAWS[sign.law].excuse.format_map(sign.facts)


def describe(sign: Sign, scenario: object, runtime: str) -> str:
    law, facts = LAWS[sign.law], {**TERMS[runtime], **sign.facts, "scenario": scenario}
    text = (
        f"{law.text.format_map(facts).rstrip('.')}.\n{facts.get('lines', '')}Fix: {law.fix.format_map(facts)}"
    )
    if excuse := excuse_for(sign):
        word = f'"{excuse}"' if excuse in EXCUSES else excuse
        text += f"\nIf it is meant to, say so on the class: on_purpose = ({word},)"
    return text
