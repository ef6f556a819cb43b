"""check_plugin catches each fault."""

import asyncio
import functools
import threading
import time
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from rxadk import BasePlugin, Completable, Flowable, LlmResponse, Maybe, Plugin, PluginManager
from rxadk.testing import check_plugin
from rxadk.testing._check_plugin import levels

pytestmark = pytest.mark.usefixtures("few_scenarios")


def report(factory, **options):
    with pytest.raises(AssertionError) as caught:
        check_plugin(factory, **{"max_kept": 8, "schedules": 0} | options)
    return str(caught.value)


def plugin_with(answers_in=None, **hooks):
    """A class whose instances start with an empty dict, list and set."""

    def __init__(self):
        self.table, self.rows, self.members = {}, [], set()

    methods = {
        name if "wrap" in name or name == "close" else f"{name}_callback": hook
        for name, hook in hooks.items()
    }
    return type("Mine", (Plugin,), {"name": "mine", "answers_in": answers_in, "__init__": __init__} | methods)


def remember(self, context, *_):
    self.table[context.invocation_id] = 1


def forget(self, context, *_):
    self.table.pop(context.invocation_id, None)


def test_state_that_is_never_released():
    text = report(plugin_with(before_run=remember))
    assert "Mine.table still holds state" in text
    assert "a run that succeeds" in text
    assert "on_run_end_callback" in text


def test_state_in_attributes_that_are_named_after_runs():
    def note(self, context):
        setattr(self, f"started_{context.invocation_id}", time.time())

    def drop(self, context, outcome):
        delattr(self, f"started_{context.invocation_id}")

    assert "Mine.__dict__ still holds state" in report(plugin_with(before_run=note))
    check_plugin(
        plugin_with(on_user_message=lambda self, context, _: note(self, context), on_run_end=drop),
        schedules=0,
    )


def test_state_released_only_after_success(few_scenarios):
    few_scenarios("that fails in the model")
    text = report(plugin_with(before_run=remember, after_run=forget))
    assert "a run that fails in the model" in text
    assert "succeeds" not in text


def test_state_released_in_both_of_javas_end_hooks(few_scenarios):
    few_scenarios("that fails in the model")
    text = report(plugin_with(before_run=remember, after_run=forget, on_run_error=forget))
    assert "is cancelled in a model call" in text
    assert "fails in the model" not in text


@pytest.mark.parametrize("outcome", ["completed", "failed", "cancelled"])
def test_state_kept_on_one_outcome(outcome, few_scenarios):
    few_scenarios("that fails in the model")

    def on_run_end(self, context, how):
        if how != outcome:
            forget(self, context)

    assert "State leak" in report(plugin_with(on_user_message=remember, on_run_end=on_run_end))


def test_state_left_only_when_another_plugin_halts_the_run(few_scenarios):
    few_scenarios("where a later plugin answers in before_run")

    def settle(self, context, outcome):
        if outcome != "completed":
            forget(self, context)

    text = report(
        plugin_with(before_run=remember, before_agent=lambda s, _, c: forget(s, c), on_run_end=settle)
    )
    assert "a later plugin answers in before_run" in text


def test_state_left_only_by_chunks():
    def after_model(self, context, response):
        if response.partial:
            remember(self, context)

    assert "a run that streams" in report(plugin_with(after_model=after_model))


@dataclass(slots=True, frozen=True)
class Key:
    run: str


KEYS = {
    "event id": lambda context: context.event_id,
    "call id": lambda context: context.function_call_id,
    "tuple": lambda context: (context.user_id, context.invocation_id),
    "text": lambda context: f"{context.invocation_id}:{context.agent_name}",
    "context": lambda context: context,
    "address": id,
    "dataclass": lambda context: Key(context.invocation_id),
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_a_timer_that_pairs_tool_hooks_by_any_key(key, few_scenarios):
    few_scenarios("that fails in a tool")

    def start(self, tool, args, context):
        self.table[key(context)] = time.time()

    def stop(self, tool, args, context, result):
        self.table.pop(key(context), None)

    assert "a run that fails in a tool" in report(plugin_with(before_tool=start, after_tool=stop))


@pytest.mark.parametrize(
    "key", [lambda context: context.session_id, lambda context: hash(context.invocation_id)]
)
def test_working_state_that_names_no_run(key, few_scenarios):
    few_scenarios("that fails in the model")

    def start(self, context, request):
        self.table[key(context)] = time.time()
        self.rows.append(time.time())

    def stop(self, context, response):
        self.table.pop(key(context), None)
        del self.rows[-1:]

    text = report(plugin_with(before_model=start, after_model=stop))
    assert all(part in text for part in ("Mine.table", "Mine.rows", "a run that fails in the model"))


def test_state_in_a_list_or_a_set():
    def before_run(self, context):
        self.rows.append(context)
        self.members.add(context.invocation_id)

    text = report(plugin_with(before_run=before_run), timeout=1)
    assert "2 faults" in text
    assert "Mine.rows" in text
    assert "Mine.members" in text


STARTED = {}


def test_state_outside_the_instance():
    enclosed = {}

    class Hoarder(Plugin):
        name = "hoarder"
        on_class = {}  # noqa: RUF012

        def before_run_callback(self, context):
            for table in (STARTED, enclosed, self.on_class):
                table[context.invocation_id] = 1
            self._memo(context.invocation_id)

        _memo = staticmethod(functools.cache(str.upper))

    text = report(Hoarder)
    assert all(f"{place} still holds" in text for place in ("STARTED", "enclosed", "on_class", "_memo"))


def test_a_leak_beside_a_rate_limit_that_slows_its_growth():
    def before_run(self, context):
        if time.time() - self.table.get(context.user_id, 0) < 60:
            raise PermissionError("One run a minute.")
        self.table[context.user_id] = time.time()
        self.members.add(context.invocation_id)

    text = report(plugin_with(before_run=before_run))
    assert "Mine.members" in text
    assert "Mine.table" not in text


GROWING = {
    "session": lambda context: context.session_id,
    "question": lambda context: hash(context.user_content.parts[0].text),
}


@pytest.mark.parametrize("bound", [20, 5000])
@pytest.mark.parametrize("key", GROWING.values(), ids=GROWING)
def test_a_table_that_names_no_run_needs_a_bound(key, bound):
    def keeping(evicts):
        def before_run(self, context):
            self.table[key(context)] = bound
            if evicts and len(self.table) > bound:
                del self.table[next(iter(self.table))]

        return plugin_with(before_run=before_run)

    assert "Mine.table still holds state" in report(keeping(evicts=False), max_kept=100)
    check_plugin(keeping(evicts=True), schedules=0)


def test_a_table_that_is_bounded_by_its_characters_is_no_leak():
    def before_run(self, context):
        self.table[context.session_id] = text = context.user_content.parts[0].text
        self.size = getattr(self, "size", 0) + len(text) + 100
        if self.size > 30_000_000:
            self.table, self.size = {}, 0

    check_plugin(plugin_with(before_run=before_run), schedules=0)


@pytest.mark.parametrize("uptime", [20.123456, 1000.123456, 3600.123456])
def test_no_count_or_setting_is_taken_for_a_clock_reading_at_any_uptime(uptime, monkeypatch):
    monkeypatch.setattr(levels, "time", SimpleNamespace(monotonic=lambda: uptime, time=time.time))
    assert not any(map(levels.is_clock_reading, (1, 4, 168, 30.0, 2.5, 3600.0, 20_000, 1_000_000)))
    assert all(map(levels.is_clock_reading, (uptime, uptime - 100, int(uptime * 1000), int(uptime * 1e9))))


def test_a_batch_that_close_does_not_send():
    def after_run(self, context):
        self.rows = [] if len(self.rows) == 11 else [*self.rows, context.user_id]

    assert "the last batch stays in Mine.rows" in report(plugin_with(after_run=after_run), max_kept=20)
    check_plugin(plugin_with(after_run=after_run, close=lambda self: self.rows.clear()), schedules=0)


def test_a_table_whose_entries_expire_is_no_leak():
    def before_run(self, context):
        self.table = {key: at for key, at in self.table.items() if at > time.monotonic() - 600}
        self.table[context.session_id] = time.monotonic()

    check_plugin(plugin_with(before_run=before_run), schedules=0)


def test_a_leak_inside_a_bundle():
    leaky = plugin_with(before_run=remember)
    assert "Mine.table" in report(lambda: PluginManager([PluginManager([leaky()], name="in")], name="out"))


@pytest.mark.parametrize("answers_in", [None, ()])
@pytest.mark.parametrize(
    "hook", ["on_user_message", "after_model", "after_tool", "on_event", "before_persist"]
)
def test_an_observer_that_returns_what_it_was_given(hook, answers_in):
    text = report(plugin_with(answers_in, **{hook: lambda self, *args: Maybe.just(args[-1])}))
    assert f"{hook}_callback " in text
    assert "Maybe.empty()" in text
    assert ("returns the very" if answers_in is None else "an undeclared answer") in text


@pytest.mark.parametrize("hook", ["after_tool", "on_tool_error"])
def test_returning_the_tool_arguments_as_the_result(hook, few_scenarios):
    few_scenarios("that fails in a tool")
    text = report(plugin_with(**{hook: lambda self, tool, args, *_: Maybe.just(args)}))
    assert f"{hook}_callback returns the very tool_args" in text


@pytest.mark.parametrize("hook", ["before_run", "before_agent", "after_agent"])
def test_returning_the_users_message_as_the_reply(hook):
    text = report(plugin_with(**{hook: lambda self, *args: Maybe.just(args[-1].user_content)}))
    assert f"{hook}_callback returns the very user_content" in text


def test_returning_the_tool_arguments_even_after_an_edit():
    async def before_tool(self, tool, args, context):
        args["tenant"] = "a"
        return args

    assert "skips the tool" in report(plugin_with(before_tool=before_tool))


@pytest.mark.parametrize(
    ("hook", "answer"),
    [
        ("on_model_error", Maybe.just(LlmResponse.from_text("Sorry."))),
        ("on_tool_error", {}),
        ("wrap_model", Flowable.just(LlmResponse.from_text("Cached."))),
    ],
)
def test_an_undeclared_answer(hook, answer, few_scenarios):
    few_scenarios("that fails in the model", "that fails in a tool")
    text = report(plugin_with({"before_run"}, **{hook: lambda *_: answer}))
    assert "an undeclared answer" in text
    assert f"add {hook!r} to answers_in" in text


def test_an_answer_of_the_wrong_type():
    assert "must be a LlmResponse" in report(plugin_with(before_model=lambda *_: "No."))


@pytest.mark.parametrize("hook", ["before_run", "on_tool_error", "on_run_end"])
def test_a_hook_that_sleeps(hook, few_scenarios):
    few_scenarios("that fails in a tool")
    text = report(plugin_with(**{hook: lambda *_: time.sleep(0.06)}))
    assert f"{hook}_callback blocks the thread" in text
    assert "time.sleep(0.06)" in text


def test_blocking_after_an_await_or_inside_a_source():
    async def after_run(self, context):
        await asyncio.sleep(0)
        threading.Event().wait(0.06)

    deferred = Completable.from_action(functools.partial(time.sleep, 0.06))
    assert "after_run_callback blocks" in report(plugin_with(after_run=after_run))
    assert "after_run_callback blocks" in report(plugin_with(after_run=lambda *_: deferred))


def test_a_hook_that_spins_for_ever_is_reported_and_stopped():
    def before_run(self, context):
        while True:
            pass

    assert "before_run_callback blocks the thread and never ends" in report(
        plugin_with(before_run=before_run), timeout=0.5
    )
    for thread in threading.enumerate():
        if thread.name == "rxadk-check-plugin":
            thread.join(10)
            assert not thread.is_alive()


@pytest.mark.parametrize("hook", ["before_model", "wrap_tool", "on_run_error", "on_run_end", "close"])
def test_a_hook_that_never_ends(hook, few_scenarios):
    few_scenarios("that fails in the model")
    text = report(plugin_with(**{hook: lambda *_: Maybe.never()}), timeout=0.5)
    assert text.splitlines()[2].startswith(f"1. {hook}")
    assert "never ends" in text


@pytest.mark.parametrize("hook", ["on_run_end", "on_agent_error"])
def test_a_hook_that_only_the_runners_time_limit_ends(hook, monkeypatch, few_scenarios):
    few_scenarios("that fails in the model")
    monkeypatch.setattr("rxadk.hooks._chain.TELL_TIMEOUT", 5)
    text = report(plugin_with(**{hook: lambda *_: Maybe.never()}), timeout=0.5)
    assert f"{hook}_callback never ends" in text


def test_a_lock_that_a_failed_run_never_gives_back(few_scenarios):
    few_scenarios("after one that failed in the model")

    class OneAtATime(BasePlugin):
        def __init__(self):
            super().__init__("one")
            self.lock = asyncio.Lock()

        async def before_run_callback(self, invocation_context):
            await self.lock.acquire()

        async def after_run_callback(self, invocation_context):
            self.lock.release()

    text = report(OneAtATime, timeout=0.5)
    assert "before_run_callback never ends" in text
    assert "failed in the model" in text
    assert "Not given back: OneAtATime.lock" in text


@pytest.mark.slow
def test_an_endless_retry_and_an_endless_stream(few_scenarios, monkeypatch):
    monkeypatch.setattr("rxadk.testing._check_plugin.trial._MAX_EVENTS", 100)
    few_scenarios("that fails in a tool")
    chunks = Flowable.just(LlmResponse.from_text("a", partial=True)).repeat()
    assert "wrap_tool never ends" in report(
        plugin_with(wrap_tool=lambda *args: args[-1].retry()), timeout=0.3
    )
    assert "stream never ends" in report(plugin_with(wrap_model=lambda *_: chunks))


def test_a_hook_that_always_crashes_is_a_fault():
    text = report(plugin_with(after_model=lambda self, context, response: response.txt))
    assert "crashes in a run that succeeds: AttributeError" in text
    assert "on_purpose" not in text


def test_a_hook_that_sometimes_crashes_is_a_fault(few_scenarios):
    few_scenarios("that starts with a file")

    def on_user_message(self, context, message):
        message.parts[-1].text.lower()

    text = report(plugin_with(on_user_message=on_user_message))
    assert "on_user_message crashes in a run that starts with a file" in text


def test_mistakes_in_the_call_show_the_fix():
    with pytest.raises(TypeError, match=r"check_plugin\(lambda: BasePlugin\(\.\.\.\)\)"):
        check_plugin(BasePlugin("mine"))
    with pytest.raises(TypeError, match="not an rxadk plugin"):
        check_plugin(lambda: None)
    with pytest.raises(ValueError, match="timeout must be above 0"):
        check_plugin(Plugin, timeout=0)


def test_a_class_that_needs_arguments_is_told_how_to_get_them():
    class Limit(Plugin):
        def __init__(self, most):
            self.most = most

    with pytest.raises(TypeError, match=r"'most'\. Write check_plugin\(lambda: Limit\("):
        check_plugin(Limit)
