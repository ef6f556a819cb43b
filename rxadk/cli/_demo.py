"""`rxadk demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rxadk.cli._errors import CommandError
from rxadk.cli._load import load_env
from rxadk.cli._model_option import BaseUrl, Model, using_model
from rxadk.cli._printers import compact
from rxadk.cli._text import one_line
from rxadk.cli._tracing import TraceSvg, traced
from rxadk.models.internal import DEFAULT_MODEL
from rxadk.records import HookRecord, ModelRecord, Outcome, Record, ToolRecord
from rxadk.runner import InMemoryRunner
from rxadk.tracing.internal import inert

if TYPE_CHECKING:
    from rxadk.plugins import TokenBudgetPlugin


def demo(
    model: Model = None,
    base_url: BaseUrl = None,
    budget: Annotated[int, typer.Option(min=1, metavar="TOKENS", help="The run's token budget.")] = 40_000,
    trace_svg: TraceSvg = None,
) -> None:
    """Watch a token budget stop an agent in mid-turn. Needs no key."""
    from rxadk.examples import reconciliation
    from rxadk.plugins import TokenBudgetPlugin

    if model:
        load_env(Path.cwd())
    narrator = _Narrator(TokenBudgetPlugin(budget))
    app = reconciliation.build_app(narrator.budget)
    lanes: list[str] = []
    with (
        using_model(app.root_agent, model, base_url),
        InMemoryRunner(app=app, auto_create_session=True) as runner,
    ):
        _row("app", reconciliation.__name__)
        _row("model", model or f"scripted, token counts included. For a real one: --model {DEFAULT_MODEL}")
        _row("plugins", ", then ".join(plugin.get_name() for plugin in app.plugins) + "\n")
        _row("user", reconciliation.QUESTION)
        runner.dispatch_records.subscribe(narrator.tell)
        with traced(runner, lanes.append, trace_svg):
            *_, last = runner.run(user_id="demo", session_id="demo", new_message=reconciliation.QUESTION)
    if last.error_code:
        raise CommandError(f"The model's reply failed with {last.error_code}. {last.error_message}")
    _row(last.author, last.text + "\n")
    if not narrator.saw_an_answer:
        print(
            f"No plugin answered: no model call began with {budget:,} tokens spent. Try a lower --budget.\n"
        )
    print(inert(lanes[0]))


class _Narrator:
    """Tells the run's story from its dispatch records."""

    def __init__(self, budget: "TokenBudgetPlugin") -> None:
        self.budget = budget
        self.saw_an_answer = False
        self._calls = 0

    def tell(self, record: Record) -> None:
        match record:
            case ModelRecord(outcome=Outcome.ANSWERED, response=response) if response:
                self._calls += 1
                tokens = (response.usage_metadata and response.usage_metadata.total_token_count) or 0
                _row(f"model call {self._calls}", f"cost {tokens:,}: {self._spent(record)}")
            case ToolRecord(outcome=Outcome.ANSWERED):
                _row("  tool", f"{one_line(record.name)} -> {compact(record.result)}")
            case HookRecord(outcome=Outcome.ANSWERED):
                self.saw_an_answer = True
                _row(f"model call {self._calls + 1}", f"ANSWERED by plugin {record.name} in {record.hook}")
                _row("  why", self._spent(record))
            case HookRecord(outcome=Outcome.NEVER_ASKED):
                _row("  never asked", f"plugin {record.name}")
            case ModelRecord(outcome=Outcome.NEVER_ASKED):
                _row("  never asked", "the model")

    def _spent(self, record: Record) -> str:
        assert record.context is not None
        return f"{self.budget.spent(record.context):,} of {self.budget.limit:,} tokens spent"


def _row(label: str, text: str) -> None:
    print(f"{label:<15}{inert(text)}", flush=True)
