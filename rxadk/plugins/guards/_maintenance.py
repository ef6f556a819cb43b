"""`MaintenancePlugin`."""

from collections.abc import Callable

from google.genai.types import Content, ModelContent

from rxadk import BasePlugin, InvocationContext, Maybe
from rxadk.plugins import _options


class MaintenancePlugin(BasePlugin):
    """Answers new runs with `message` while `active` is set, and those for which `when(context)` is true.

    `when` may be plain, `async`, or return an Rx type. Runs that have begun are left to finish.
    """

    answers_in = ("before_run",)
    acts_as = ("maintenance",)
    is_guard = True

    def __init__(
        self,
        active: bool = False,
        *,
        when: Callable[[InvocationContext], object] | None = None,
        message: str = "This service is unavailable at the moment. Please try again later.",
        name: str = "maintenance",
    ) -> None:
        super().__init__(name)
        if not isinstance(active, bool):
            raise TypeError(
                f"MaintenancePlugin's active is True or False, not {active!r}. For a function, write when=..."
            )
        self.active = active
        self.message = _options.text("MaintenancePlugin's message", message)
        self._when = None if when is None else _options.function("MaintenancePlugin's when", when)

    def before_run_callback(self, invocation_context: InvocationContext) -> Maybe[Content]:
        """Answers with `message` if the app is closed to this run."""
        closed: Maybe[object] = Maybe.defer(
            lambda: self.active or (self._when and self._when(invocation_context))
        )
        return closed.filter(bool).map(lambda _: ModelContent(self.message))
