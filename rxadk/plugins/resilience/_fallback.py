"""`FallbackPlugin`."""

import logging
from collections.abc import Callable
from functools import partial

from rxadk import BaseLlm, BasePlugin, Completable, Context, Flowable, LlmRequest, LlmResponse
from rxadk.models import is_transient, resolve_model
from rxadk.plugins import _options
from rxadk.plugins.resilience._failures import Failure, cause, on_early_failure

logger = logging.getLogger("rxadk.plugins")


class FallbackPlugin(BasePlugin):
    """When a model call fails before its first chunk, sends the same request to each of `models` in turn.

    Those calls pass the gate, and the wrap hooks of the plugins registered before this one.
    """

    answers_in = ("wrap_model",)
    acts_as = ("fallback",)

    def __init__(
        self, *models: str | BaseLlm, when: Callable[[Failure], object] = is_transient, name: str = "fallback"
    ) -> None:
        super().__init__(name)
        if not models or not all(isinstance(model, str | BaseLlm) for model in models):
            raise TypeError(
                "FallbackPlugin takes models or their names: write FallbackPlugin(Gemini()), "
                "or FallbackPlugin(*models) for a list."
            )
        self._when = _options.plain_function("FallbackPlugin's when", when)
        self._models = [resolve_model(model) for model in models]
        self._built = [model for model, given in zip(self._models, models, strict=True) if model is not given]

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """Follows `source`, and after an early failure the next model."""

        def ask(model: BaseLlm, failure: Failure) -> Flowable[LlmResponse] | None:
            if not self._when(failure):
                return None
            logger.warning(
                "[%s] A model call failed (%s). Trying %r.", self.name, cause(failure), model.model
            )
            return callback_context.call_model(model, llm_request)

        for model in self._models:
            source = on_early_failure(source, partial(ask, model))
        return source

    def close(self) -> Completable:
        """Closes the models that were given by name."""
        return Flowable.from_iterable(self._built).concat_map_completable_delay_error(
            lambda model: model.close()
        )
