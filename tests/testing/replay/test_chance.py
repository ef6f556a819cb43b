"""Times and random ids are no difference, however they are written. What only looks like one is."""

import base64
import itertools
import random
import secrets
import time
import uuid
from datetime import UTC, datetime, timedelta
from time import perf_counter

import pytest
import time_machine

from rxadk import App, BasePlugin, LlmAgent
from rxadk.rx import now
from rxadk.testing import ScriptedLlm, marbles
from tests.testing.replay.support import record

ORDER = uuid.UUID(int=7**44).hex
ZONE = time.strftime("%Z")
COUNT = itertools.count(2)


class Writes(BasePlugin):
    def __init__(self, value, name="writes"):
        super().__init__(name)
        self.value = value

    def before_model_callback(self, callback_context, llm_request):
        callback_context.state[self.name] = value = self.value(callback_context)
        llm_request.append_instructions(f"Note {value}.")


def app_of(*stack):
    return App(name="shop", root_agent=LlmAgent("clerk", model=ScriptedLlm(["a"])), plugins=stack)


def recorded_last_year(folder, *stack):
    """In another time zone, and just before midnight there."""
    with pytest.MonkeyPatch.context() as patch, time_machine.travel(1_767_196_799.99):
        patch.setenv("TZ", "<+08>-8")
        time.tzset()
        file = record(app_of(*stack), folder, f"My order is {ORDER}.")
    time.tzset()
    return file


@pytest.mark.parametrize(
    "value",
    [
        lambda _: [time.time(), int(now() * 1000), time.time_ns()],
        lambda _: time.strftime("%A %d %B %Y, %I:%M:%S %p %Z"),
        lambda _: f"{datetime.now(UTC).isoformat()} {datetime.now():%Y%m%d%H%M%S}",
        lambda _: (
            f"{uuid.uuid4().hex[:8]} {secrets.token_urlsafe(12)} #{random.SystemRandom().randint(1, 10**6)}"
        ),
        lambda context: f"{context.invocation_id}/{context.event_id}",
        lambda _: {str(uuid.uuid4()): [str(datetime.now())]},
        lambda _: f"{uuid.uuid1()} {time.monotonic()} {time.perf_counter_ns()} {random.random() / 1e4}",
        lambda _: f"key={base64.b85encode(secrets.token_bytes(24)).decode()};",
        lambda _: "-".join(random.choices(["ox", "owl", "hare", "otter", "badger", "pelican"], k=4)),
    ],
)
def test_a_time_or_a_random_id_is_no_difference(tmp_path, value):
    marbles.replay(recorded_last_year(tmp_path, Writes(value)), app_of(Writes(value))).expect_same()
    assert not time_machine.escape_hatch.is_travelling() and time.strftime("%Z") == ZONE


@pytest.mark.parametrize(
    ("then", "later"),
    [
        (lambda _: 1, lambda _: True),
        (lambda _: "a" * 32, lambda _: "b" * 32),
        (lambda _: ORDER, lambda _: uuid.uuid4().hex),
        (lambda _: f"{uuid.uuid4()}:v1:{time.time()}", lambda _: f"{uuid.uuid4()}:v2:{time.time()}"),
        (lambda _: 1, lambda _: next(COUNT)),
        (lambda _: "call0", lambda _: f"call{next(COUNT)}"),
        (lambda _: f"Ref {uuid.uuid4()}", lambda _: f"Key {uuid.uuid4()}"),
        (lambda _: f"ORD-{secrets.token_hex(4)}", lambda _: f"INV-{secrets.token_hex(4)}"),
        (lambda _: f"ORD{secrets.token_hex(4)}", lambda _: f"INV{secrets.token_hex(4)}"),
        (lambda _: f"/{uuid.uuid4()}/1/{time.time_ns()}", lambda _: f"/{uuid.uuid4()}/2/{time.time_ns()}"),
        (lambda _: uuid.uuid4().hex[:8], lambda _: uuid.uuid4().hex[:12]),
        (lambda _: time.strftime("%H:%M"), lambda _: time.strftime("%H:%M:%S")),
        (lambda _: time.time() + 3600, lambda _: time.time() + 86400),
        (lambda _: str(datetime.now() + timedelta(7.5)), lambda _: str(datetime.now() + timedelta(9.5))),
    ],
)
def test_a_change_is_no_chance(tmp_path, then, later):
    file = recorded_last_year(tmp_path, Writes(then))
    [difference] = marbles.replay(file, app_of(Writes(later))).differences
    assert difference.plugin == "writes"


@pytest.mark.parametrize("read", [time.time, lambda: time.monotonic(), lambda: perf_counter()])
def test_how_long_a_call_took_is_no_difference(tmp_path, read):
    class Times(BasePlugin):
        def before_model_callback(self, callback_context, llm_request):
            self.start = read()

        def after_model_callback(self, callback_context, llm_response):
            time.sleep(stalls.pop() if stalls else 0)
            callback_context.state["took"] = f"{read() - self.start:.1f}s"

    stalls, real = [0.15], perf_counter
    marbles.replay(record(app_of(Times("times")), tmp_path), app_of(Times("times"))).expect_same()
    assert perf_counter is time.perf_counter is real


def test_a_plugin_that_writes_ids_is_not_blamed_for_another(tmp_path):
    stamp = Writes(lambda _: secrets.token_hex(4), "stamp")
    file = recorded_last_year(tmp_path, stamp, Writes(lambda _: "one"))
    assert marbles.replay(file, app_of(stamp, Writes(lambda _: "two"))).differences[0].plugin == "writes"


def test_a_report_shows_the_change_and_not_the_time_before_it(tmp_path):
    def notes(end):
        return Writes(lambda _: f"{time.time()} {'word ' * 100}{end}")

    [difference] = marbles.replay(
        recorded_last_year(tmp_path, notes("one")), app_of(notes("two"))
    ).differences
    assert [line[-10:] for line in str(difference).splitlines()[2:4]] == ['word one."', 'word two."']


@pytest.mark.parametrize("name", ["state.note.took", "took", "state.*"])
def test_a_named_field_is_ignored(tmp_path, name):
    def takes(seconds):
        plugin = BasePlugin("timer")
        plugin.before_model_callback = lambda context, request: context.state.update(note={"took": seconds})
        return app_of(plugin)

    result = marbles.replay(file := record(takes(1), tmp_path), takes(2))
    marbles.replay(file, takes(2), ignore=[name]).expect_same()
    result.expect_same(ignore=[name])
    with pytest.raises(AssertionError, match=r"state\.note\.took differs"):
        result.expect_same(ignore=["ook"])
