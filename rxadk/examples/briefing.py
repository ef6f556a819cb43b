"""Two researchers in parallel, then a writer and a critic in a loop, all behind a retrying wrapper."""

from reactivex import Observable

from rxadk import (
    App,
    BasePlugin,
    Context,
    Flowable,
    LlmAgent,
    LlmRequest,
    LlmResponse,
    LoopAgent,
    ParallelAgent,
    SequentialAgent,
    exit_loop,
)
from rxadk.testing import ScriptedLlm


class RetryDroppedConnections(BasePlugin):
    answers_in = ()

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Observable[LlmResponse]:
        sent: list[LlmResponse] = []  # A chunk cannot be taken back, so there is no retry after one.
        call = source.do_on_next(sent.append)
        return call.retry(2, lambda error: isinstance(error, ConnectionError) and not sent)


def _script(*turns: object) -> ScriptedLlm:
    return ScriptedLlm(turns, repeat=True)


_research = ParallelAgent(
    "research",
    sub_agents=[
        LlmAgent(
            "optimist",
            model=_script(ConnectionError("This call is scripted to fail."), "The weather is mild all year."),
            instruction="Give the best argument in favour.",
            output_key="pros",
        ),
        LlmAgent(
            "pessimist",
            model=_script("Rents have risen faster than wages."),
            instruction="Give the best argument against.",
            output_key="cons",
        ),
    ],
)

_drafting = LoopAgent(
    "drafting",
    max_iterations=3,
    sub_agents=[
        LlmAgent(
            "writer",
            model=_script("Go, for the weather.", "Go for the weather, if you can meet the rent."),
            instruction="Write one line of advice. For: {pros} Against: {cons} Criticism: {criticism?}",
            output_key="draft",
        ),
        LlmAgent(
            "critic",
            model=_script("It leaves out the rent.", ScriptedLlm.call("exit_loop")),
            instruction="If this weighs both sides, call exit_loop. If not, say what is missing: {draft}",
            tools=[exit_loop],
            output_key="criticism",
        ),
    ],
)

app = App(
    name="briefing",
    root_agent=SequentialAgent("briefing", sub_agents=[_research, _drafting]),
    plugins=[RetryDroppedConnections("retry")],
)
