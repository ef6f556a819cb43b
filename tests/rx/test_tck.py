"""The official Reactive Streams TCK, through tck/Tck.java. test_reactive_streams.py has what a pipe hides."""

import subprocess
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from reactivex.scheduler import ThreadPoolScheduler

from rxadk import BaseAgent, Event, Flowable, InMemoryRunner, Maybe
from tests.rx import java

POOL = ThreadPoolScheduler(2)
OPERATORS = {
    "range": lambda f: f,
    "map": lambda f: f.map(str).filter(bool),
    "take": lambda f: f.take(2**40).take_until(Flowable.never()),
    "concat": lambda f: Flowable.empty().concat_with(f).retry(1),
    "concat_map": lambda f: Flowable.defer(lambda: f).concat_map(Flowable.just),
    "concat_map_maybe": lambda f: f.concat_map_maybe(Maybe.just),
    "flat_map": lambda f: f.flat_map(Flowable.just),
    "switch_map": lambda f: (
        Flowable.just(1).switch_map(lambda _: f) if f is not FAILED else f.switch_map(str)
    ),
    "merge": lambda f: f.merge_with(Flowable.empty()),
    "zip": lambda f: f.zip_with(Flowable.just(0).repeat()),
    "timeout": lambda f: f.timeout(600),
    "delay": lambda f: f.delay(0),
    "threads": lambda f: f.subscribe_on(POOL).observe_on(POOL),
    "rxpy": lambda f: f.skip(0).scan(max).buffer(1).share(),
}
FAILED = Flowable.error(KeyError)


class Counting(BaseAgent):
    def __init__(self, count):
        super().__init__(name="counting")
        self.count = count

    async def run_async_impl(self, context):
        if self.count < 0:
            raise KeyError
        for _ in range(self.count):
            yield Event(author=self.name, partial=True)


def publisher(name, count):
    """`count` items, or for -1 an error."""
    if name != "run":
        return OPERATORS[name](FAILED if count < 0 else Flowable.range(0, count))
    runner = InMemoryRunner(Counting(count))
    session = runner.session_service.create_session(app_name=runner.app_name, user_id="ann").blocking_get()
    turn = {"user_id": "ann", "session_id": session.id, "new_message": "hi"}
    # A cold run does nothing until it is asked, so only a started one can have failed already.
    return runner.start(**turn).events() if count < 0 else runner.run_async(**turn)


class Remote:
    """A subscriber in the JVM. Its calls have a thread of their own, since a request may run without end."""

    def __init__(self, number, send):
        self._number, self._send = number, send
        self.calls = ThreadPoolExecutor(1)

    def on_subscribe(self, subscription):
        self.subscription = subscription
        self._send(f"on_subscribe {self._number}")

    def on_next(self, _):
        self._send(f"on_next {self._number} 0")

    def on_error(self, error):
        self._send(f"on_error {self._number} {error!r}")

    def on_complete(self):
        self._send(f"on_complete {self._number}")


def verify(names):
    """Each rule's outcome for each publisher."""
    remotes, outcomes, writing = {}, defaultdict(dict), threading.Lock()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*java.command("Tck"), *names], **pipes) as jvm, ExitStack() as stack:
        stack.callback(jvm.kill)

        def send(line):
            with writing, suppress(OSError, ValueError):  # The JVM has finished.
                jvm.stdin.write(f"{line}\n".encode())

        for line in open(jvm.stdout.fileno(), closefd=False):  # noqa: SIM115
            match line.rstrip().split(" ", 3):
                case ["subscribe", number, name, count]:
                    remote = remotes[number] = Remote(number, send)
                    remote.calls.submit(publisher(name, int(count)).subscribe, remote)
                case ["request", number, count]:
                    remotes[number].calls.submit(remotes[number].subscription.request, int(count))
                case ["cancel", number]:
                    remotes[number].subscription.cancel()
                case ["result", name, rule, outcome]:
                    outcomes[name][rule] = outcome
    for remote in remotes.values():
        remote.subscription.cancel()
        remote.calls.shutdown()
    return outcomes


@java.needs_java
def test_every_required_rule_holds():
    names = [*OPERATORS, "run"]
    outcomes = verify(names)
    failures = [(name, *each) for name in names for each in outcomes[name].items() if each[1] != "passed"]
    assert not failures, "\n".join(map(str, failures))
    assert {sum(rule.startswith("required") for rule in outcomes[name]) for name in names} == {22}
