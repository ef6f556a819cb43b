"""One agent under some plugins, in virtual time."""

from reactivex.testing import TestScheduler

from rxadk import InMemoryRunner, LlmAgent, RunConfig, StreamingMode
from rxadk.testing import ScriptedLlm


class Chat:
    """`agent` is an agent, or the script of a model for a new one, which then takes `options`."""

    def __init__(self, agent, *plugins, **options):
        if isinstance(agent, list):
            self.model = ScriptedLlm(agent)
            agent = LlmAgent(name="agent", model=self.model, **options)
        self.clock = TestScheduler()
        self.runner = InMemoryRunner(agent, app_name="app", plugins=plugins, auto_create_session=True)

    def start(self, message="hi", *, stream=False, user="u", session="s", state=None):
        config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
        events = self.runner.run_async(
            user_id=user, session_id=session, new_message=message, run_config=config, state_delta=state
        )
        return events.test(self.clock)

    def run(self, message="hi", *, seconds=100, **options):
        observer = self.start(message, **options)
        self.clock.advance_by(seconds)
        return observer

    def events(self, message="hi", **options):
        return self.run(message, **options).assert_complete().values

    def say(self, message="hi", **options):
        """The text of the run's last event."""
        return self.events(message, **options)[-1].text

    def session(self, user="u", session="s"):
        store = self.runner.session_service
        return store.get_session(app_name="app", user_id=user, session_id=session).blocking_get()


def chunks(events):
    return "".join(event.text for event in events if event.partial)


def results(events):
    return [result.response for event in events for result in event.get_function_responses()]


def dump(*values):
    """Everything in events, requests or sessions, as text to search."""
    return "\n".join(value.model_dump_json(exclude_none=True) for value in values)
