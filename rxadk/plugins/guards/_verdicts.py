"""What a run's guardrails have decided."""

from collections.abc import Callable, Hashable

from rxadk import Context, InvocationContext

_KEY = "rxadk:guardrail verdicts"


class Verdicts:
    """One run's, from all of its guardrails. The cache and the exporters wait on them."""

    def __init__(self) -> None:
        self.denied: dict[tuple[Hashable, str], bool] = {}  # By the rules that were asked, and the text.
        self.is_final = False  # The run has ended.
        self.is_doubtful = False  # It denied some text, or ended before its work did.
        self._waiting: list[Callable[[], bool]] = []

    @staticmethod
    def of(context: Context | InvocationContext) -> "Verdicts":
        run_data = context.invocation_context.callback_context_data
        verdicts: Verdicts = run_data.get(_KEY) or run_data.setdefault(_KEY, Verdicts())
        return verdicts

    def add(self, rules: Hashable, text: str, is_denied: bool) -> None:
        self.denied[rules, text] = is_denied
        self.is_doubtful |= is_denied
        self._wake()

    def end(self, *, is_complete: bool) -> None:
        self.is_final = True
        self.is_doubtful |= not is_complete
        self._wake()

    def wait(self, try_to_finish: Callable[[], bool]) -> None:
        """Call it now, after each new verdict and when the run ends, until it returns True."""
        if not try_to_finish():
            self._waiting.append(try_to_finish)

    def _wake(self) -> None:
        waiting, self._waiting = self._waiting, []
        for try_to_finish in waiting:
            self.wait(try_to_finish)
