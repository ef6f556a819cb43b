"""Small parts for tests of the runtime."""

from google.genai import types
from reactivex.testing import TestScheduler

from rxadk import BasePlugin, Completable, InMemoryRunner, LlmAgent, Maybe, RunConfig, StreamingMode
from rxadk.hooks._table import POINTS
from rxadk.testing import ScriptedLlm

call, say = ScriptedLlm.call, ScriptedLlm.say
SSE = RunConfig(streaming_mode=StreamingMode.SSE)


def plugin(name="p", **hooks):
    """A plugin from functions, by short hook name: `plugin(before_model=lambda ctx, request: ...)`."""
    made = BasePlugin(name)
    for hook, function in hooks.items():
        setattr(made, POINTS[hook].method, function)
    return made


def spy(log, name="spy", only=None):
    """A plugin that notes each hook that reaches it, and passes."""

    def noting(hook):
        def note(*args):
            log.append(f"{hook}:{args[1]}" if hook == "on_run_end" else hook)
            return Maybe.empty() if POINTS[hook].answer else Completable.complete()

        return note

    return plugin(
        name,
        **{hook: noting(hook) for hook in only or POINTS if not hook.startswith(("wrap", "gate", "screen"))},
    )


def agent(*turns, name="a", **options):
    return LlmAgent(name, model=ScriptedLlm(turns), **options)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


class Chat:
    """One session of a runner, on a virtual clock."""

    def __init__(self, root, *plugins, **options):
        self.runner = InMemoryRunner(root, plugins=plugins, auto_create_session=True, **options)
        self.clock = TestScheduler()
        self.agent = root

    def run(self, message="hi", user_id="u", **options):
        return self.runner.run_async(user_id=user_id, session_id="s", new_message=message, **options)

    def start(self, message="hi", **options):
        return self.run(message, **options).test(self.clock)

    def finish(self, message="hi", **options):
        observer = self.start(message, **options)
        self.clock.advance_by(10_000)
        return observer

    def ask(self, message="hi", **options):
        return self.finish(message, **options).assert_complete().values

    def timed(self, message="hi", **options):
        """The time and text of each event."""
        seen, start = [], self.clock.clock
        observer = (
            self.run(message, **options)
            .do_on_next(lambda e: seen.append((round(self.clock.clock - start, 6), e.text)))
            .test(self.clock)
        )
        self.clock.advance_by(10_000)
        observer.assert_complete()
        return seen

    @property
    def session(self):
        key = {"app_name": self.runner.app_name, "user_id": "u", "session_id": "s"}
        return self.runner.session_service.get_session(**key).blocking_get()

    @property
    def requests(self):
        return self.agent.canonical_model.requests


def texts(events):
    return [event.text for event in events]


def results(events):
    return [result.response for event in events for result in event.get_function_responses()]


def outline(request):
    """A request's contents as short strings."""

    def show(part):
        if part.function_call:
            return f"call {part.function_call.name}"
        if part.function_response:
            return f"result {part.function_response.name} {part.function_response.response}"
        return part.text

    return [f"{content.role}: {', '.join(map(show, content.parts))}" for content in request.contents]


def reply(function_call, response):
    answer = types.FunctionResponse(id=function_call.id, name=function_call.name, response=response)
    return types.Part(function_response=answer)
