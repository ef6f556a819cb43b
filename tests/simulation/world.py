"""Playing a case in virtual time: processes that share one store, and users who keep on until their work is done."""

from collections import Counter, defaultdict

from google.genai import types
from reactivex import Subject

from rxadk import (
    Completable,
    Flowable,
    InMemorySessionService,
    LlmAgent,
    RunConfig,
    Runner,
    Single,
    StepOutcome,
    step_outcomes,
)
from rxadk.services import BaseSessionService
from rxadk.testing.harness import Caller, Player, RxadkHost, Schedule, new_player, quiet_runs
from tests.simulation.apps import Builder, Ledger, is_good_reply
from tests.support.core import plugin

FIRST, NEWS = "Go.", "News?"
MOST_MESSAGES = 120


class Connection(BaseSessionService):
    """One process's way to the store. A dead process reaches nothing."""

    def __init__(self, world):
        self.world, self.is_alive = world, True

    def append_event(self, session, event):
        return self._write(session, lambda: self.world.store.append_event(session, event))

    def append_event_if(self, session, event, expected):
        return self._write(session, lambda: self.world.store.append_event_if(session, event, expected))

    def _write(self, session, append):
        async def write():
            world = self.world
            world.writes += self.is_alive
            if self.is_alive and {"crash": world.writes} in world.faults:
                self.is_alive, world.has_crashed = False, True
                world.clock.at(world.clock.micros, lambda: world.stops.on_next(self))
            if not self.is_alive:
                raise ConnectionError("This process is dead, as simulated.")
            number, stored = world.writes, await append()
            world.note_results(session, stored)
            if {"unsure": number} in world.faults:
                raise ConnectionError("The answer to a commit was lost, as simulated.")
            return stored

        return Single(write)

    def create_session(self, **names):
        return self.world.store.create_session(**names)

    def get_session(self, **names):
        return self.world.store.get_session(**names)

    def list_sessions(self, **names):
        return self.world.store.list_sessions(**names)

    def delete_session(self, **names):
        return self.world.store.delete_session(**names)

    def hold_session(self, **names):
        return self.world.store.hold_session(**names)


class World(Player):
    """After `run`, it holds all that the laws are checked against."""

    def __init__(self, case, builder=Builder):
        self.case, self.faults, self.builder = case, case.get("faults", []), builder
        self.store, self.ledgers = InMemorySessionService(), defaultdict(Ledger)
        self.writes, self.has_crashed = 0, False
        self.stops = Subject()  # Of users who leave, and of connections whose processes die.
        self.begun, self.ended = set(), Counter()  # Runs, by id.
        self.errors, self.delivered, self.log = defaultdict(list), defaultdict(list), []
        self.gave_up, self.sent = [], Counter()
        self.has_had_the_end = {}  # By user, whether the last event so far may have ended its run.
        self.processes = {}
        player = new_player(lambda: RxadkHost(self.process(0)))
        super().__init__(player.host, player.clock)
        self.draws = False

    def process(self, number):
        """The runner of that number, which is a new one after a crash."""
        if number not in self.processes or not self.processes[number].session_service.is_alive:
            connection = Connection(self)
            witness = plugin(
                "witness",
                on_user_message=lambda context, _: self.begun.add(context.invocation_id),
                on_run_end=lambda context, _: self.ended.update([context.invocation_id]),
            )
            app = self.builder(self.case, self.ledgers, lambda: connection.is_alive).app(witness)
            self.processes[number] = Runner(app=app, session_service=connection)
        return self.processes[number]

    def run(self):
        self.habits = dict(zip("ab", self.case.get("users") or [{}], strict=False))
        schedule = Schedule.parse(" ".join(each for each in self.faults if isinstance(each, str)), "ab")
        with quiet_runs(self.log.append):
            self.play([Caller(name, "user", name, [FIRST]) for name in self.habits], schedule)
        return self

    async def _converse(self, caller):
        habits, message, earlier = self.habits[caller.name], FIRST, []
        ledger, is_resend = self.ledgers[caller.name], False
        for count in range(MOST_MESSAGES):
            is_answer, effects = not isinstance(message, str), ledger.effects.total()
            if not (is_answer or is_resend):
                ledger.orders[message] += 1
            self.has_had_the_end[caller.name] = False
            sendings = [self._send(caller, message, count % 2)]
            if is_answer and habits.get("sends_twice"):
                sendings.append(self._send(caller, message, 1 - count % 2))
            has_ended_well = all(await Single.zip(*sendings))
            await Completable.timer(2)
            session = await self.store.get_session(app_name="app", user_id="user", session_id=caller.name)
            was_refused = any(
                "waits for a confirmation" in str(each) for each in self.errors[caller.name][-1:]
            )
            earlier += [message] if is_answer and not was_refused else []
            answers = self._answers(session)
            if not answers and self._is_done(session):
                if earlier and habits.get("sends_again_later"):
                    await self._send(caller, earlier[0], 0)
                return
            goes_on_asking = is_answer or not answers or habits.get("insists")
            if not has_ended_well and goes_on_asking and count % 3 != 2:
                # Words that led to nothing but words may well be said twice.
                has_had_effects = is_resend or ledger.effects.total() > effects
                is_resend = has_had_effects and self._can_be_told(session)
                ledger.has_resent = True
                continue
            is_resend = ledger.has_resent = False
            if answers and habits.get("asks_for_news") and message != NEWS and count % 3 == 0:
                message = NEWS
            elif answers:
                message = types.Content(
                    role="user", parts=answers if habits.get("answers_at_once") else answers[:1]
                )
            else:
                message = FIRST
        self.gave_up.append(caller.name)

    def _send(self, caller, message, number):
        """Gives whether the run ended without an error."""
        runner, name = self.process(number), caller.name
        self.sent[name] += 1
        is_impatient = self.habits[name].get("leaves_at_the_reply") and self.sent[name] < 8
        config = RunConfig(streaming_mode="sse" if self.case.get("streams") else "none")

        async def read():
            run = runner.run_async(user_id="user", session_id=name, new_message=message, run_config=config)
            async with run.open() as events:
                async for event in events:
                    self.delivered[name].append(event)
                    self.has_had_the_end[name] = _looks_last(event) and not event.partial
                    if self.director.reach("event", name).act:
                        return False
                    if is_impatient and _looks_last(event):
                        return False
            return True

        def note(error):
            self.errors[name].append(error)
            return False

        stops = Flowable.from_observable(self.stops).filter(lambda who: who in (name, runner.session_service))
        return Single.amb([stops.map(lambda _: False).first_or_error(), Single(read).on_error_return(note)])

    def _can_be_told(self, session):
        """Whether the store can tell that the last run was cut."""
        last = next(event for event in reversed(session.events) if event.content)
        may_lack_a_mark = self.has_crashed or any("store" in each or "unsure" in each for each in self.faults)
        return not (self.has_had_the_end[session.id] or (may_lack_a_mark and last.is_final_response()))

    def _is_done(self, session):
        """Whether the latest turn that the user's request began is done. Outside a workflow, any turn may finish it."""
        if all(isinstance(agent, LlmAgent) for agent in self.runner.agent.walk()):
            return any(is_good_reply(event.text) for event in session.events)
        # A workflow also starts on a question, if the wait that the user asked about is over by then.
        starts = (FIRST,) if isinstance(self.runner.agent, LlmAgent) else (FIRST, NEWS)
        turns = [
            each.step
            for each in session.events
            if each.author == "user" and each.step and each.text in starts
        ]
        return bool(turns) and step_outcomes(session)[turns[-1]] is StepOutcome.DONE

    def note_results(self, session, event):
        for result in event.get_function_responses() if event.author == "user" else ():
            self.ledgers[session.id].pending.discard(result.response.get("receipt"))
            self.ledgers[session.id].approved.add(result.response.get("payload"))

    def _cancel(self, name):
        self.stops.on_next(name)

    def _answers(self, session):
        """An approval for each question whose tool has not started, and a result for each call that wants one."""
        ledger, questions, running, approved = self.ledgers[session.id], {}, {}, {}
        for event in session.events:
            if (question := questions.pop(event.id.removesuffix("-used"), None)) is not None:
                call = question.args["originalFunctionCall"]
                running.update(approved.get(call["id"], {}))
                twins = [
                    id
                    for id, each in questions.items()
                    if each.args["originalFunctionCall"]["args"] == call["args"]
                ]
                questions = {id: each for id, each in questions.items() if id not in twins}
            for result in event.get_function_responses():
                if event.author == "user" or "error" in result.response:
                    running.pop(result.id, None)
            for call in event.get_function_calls():
                if call.name == "adk_request_confirmation":
                    questions[call.id] = call
                elif call.id in (event.long_running_tool_ids or ()):
                    running[call.id], approved[call.id] = call, {call.id: call}
        keys = {id: each.args["originalFunctionCall"]["args"]["key"] for id, each in questions.items()}
        answers = [
            _response(each, {"confirmed": True, "payload": keys[id]}) for id, each in questions.items()
        ]
        by_key = {call.args["key"]: call for calls in approved.values() for call in calls.values()}
        by_key |= {key: approved[id][id] for key, id in ledger.started_as.items() if id in approved}
        answers += [
            _response(by_key[key], {"receipt": key}) for key in sorted(ledger.pending & by_key.keys())
        ]
        # After a crash, a call may be waited for that never started.
        unstarted = [call for call in running.values() if not ledger.effects[call.args["key"]]]
        return answers + [_response(call, {"error": "It never started."}) for call in unstarted]


def _looks_last(event):
    return event.is_final_response() and event.text not in ("Starting.", "noted")


def _response(call, response):
    return types.Part(function_response=types.FunctionResponse(id=call.id, name=call.name, response=response))
