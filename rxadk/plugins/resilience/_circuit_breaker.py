"""`CircuitBreakerPlugin`."""

import logging
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import NamedTuple

from rxadk import BasePlugin, Context, Flowable, LlmRequest, LlmResponse
from rxadk.models import is_transient
from rxadk.plugins import _options
from rxadk.plugins._locks import MEMORY_LOCK
from rxadk.plugins.resilience._failures import CircuitOpenError, Failure
from rxadk.rx import now

logger = logging.getLogger("rxadk.plugins")


class _Model(NamedTuple):
    """What a circuit is for. It is no object, so that apps which are built anew for each request share it."""

    name: str
    base_url: str | None = None
    is_namesake: bool = False  # Another model than the agent's own under its name, as with a second key.


def _model_called(context: Context, request: LlmRequest) -> _Model:
    name, called = request.model or "", context.gated_model
    if called is None:
        return _Model(name)
    own = getattr(context.agent, "canonical_model", called)
    return _Model(name, called.base_url, own is not called and getattr(own, "model", None) == name)


@dataclass(slots=True)
class _Circuit:
    """A new one replaces it at each change of state, so that a call from before then changes nothing."""

    failures: int = 0  # In a row.
    open_until: float | None = None
    is_probing: bool = False


class CircuitBreakerPlugin(BasePlugin):
    """Stops calling a model after `failures` calls to it have failed in a row.

    Calls to that model then fail at once with `CircuitOpenError`. After `reset_after` seconds one call goes
    through as a probe, and the circuit closes if it works. Only failures for which `when` is true count.
    """

    answers_in = ()
    in_replay = "recorded"
    acts_as = ("circuit_breaker",)

    def __init__(
        self,
        failures: int = 5,
        *,
        reset_after: float = 30.0,
        when: Callable[[Failure], object] = is_transient,
        name: str = "circuit_breaker",
    ) -> None:
        super().__init__(name)
        self._failures = _options.whole_number("CircuitBreakerPlugin's failures", failures)
        self._reset_after = _options.seconds("CircuitBreakerPlugin's reset_after", reset_after)
        self._when = _options.plain_function("CircuitBreakerPlugin's when", when)
        self._circuits: dict[_Model, _Circuit] = {}

    def gate_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """Refuses the call, or makes it and notes how it went."""
        model = _model_called(callback_context, llm_request)

        async def watched() -> AsyncGenerator[LlmResponse, None]:
            circuit, is_noted = self._admit(model), False
            try:
                async with source.open() as responses:
                    async for response in responses:
                        # Now, since a plugin outside this one may not read on after a failed response.
                        if not is_noted and (response.error_code or not response.partial):
                            is_noted = True
                            if "cache_hit" not in (response.custom_metadata or ()):  # That proves nothing.
                                self._note(model, circuit, response if response.error_code else None)
                        yield response
                if not is_noted:
                    self._note(model, circuit, None)
            except Exception as error:
                if not is_noted:
                    self._note(model, circuit, error)
                raise
            finally:
                if circuit.is_probing:  # If this probe proved nothing, the next call may try.
                    circuit.open_until = now()

        return Flowable.defer(watched)

    def _admit(self, model: _Model) -> _Circuit:
        """The circuit that a call to `model` is made under."""
        with MEMORY_LOCK:
            circuit = self._circuits.setdefault(model, _Circuit())
            if circuit.open_until is None:
                return circuit
            if (wait := circuit.open_until - now()) > 0:
                raise CircuitOpenError(
                    f"Model {model.name!r} keeps failing, so plugin {self.name!r} lets no call through for "
                    f"{wait:.1f} s. To use another model meanwhile, add a FallbackPlugin."
                )
            # Still open to others, but only for a while, since the probe may hang.
            probing = self._circuits[model] = _Circuit(open_until=now() + self._reset_after, is_probing=True)
            return probing

    def _note(self, model: _Model, circuit: _Circuit, failure: Failure | None) -> None:
        if failure is not None and not self._when(failure):
            return
        with MEMORY_LOCK:
            if self._circuits[model] is not circuit:
                return
            circuit.failures = 0 if failure is None else circuit.failures + 1
            if not (circuit.is_probing or circuit.failures >= self._failures):
                return
            self._circuits[model] = _Circuit(
                open_until=None if failure is None else now() + self._reset_after
            )
        logger.warning(
            "[%s] The circuit of model %r is %s.", self.name, model.name, "open" if failure else "closed"
        )
