"""`BaseLlm`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Iterable
from contextlib import AbstractAsyncContextManager

from google.genai import types
from reactivex import Observable

from rxadk.data import LiveRequest, LlmRequest, LlmResponse, RunConfig
from rxadk.rx import Completable

LiveMessage = LiveRequest | types.LiveClientContent | types.LiveClientToolResponse


class LiveConnection(ABC):
    """One open connection to a live model. When it is lost, both methods raise `ConnectionError`."""

    @abstractmethod
    async def send(self, message: LiveMessage) -> int:
        """Send turns, tool results, or a request with one blob or signal. Gives how many messages that took."""

    @abstractmethod
    async def receive(self) -> types.LiveServerMessage | None:
        """The next message, or None once the server has closed. Cancelling it loses none."""


class BaseLlm(ABC):
    """A model. A subclass is one method."""

    model: str = ""
    base_url: str | None = None
    """Its server, if one was named. It tells two models of one name apart."""
    reports_all_usage = False
    """Whether a whole reply with no usage is free. If not, a budget counts it by its length."""

    def __init__(self, model: str = "") -> None:
        self.model = model or self.model or type(self).__name__

    @abstractmethod
    def generate_content(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> Observable[LlmResponse] | AsyncIterable[LlmResponse] | Iterable[LlmResponse]:
        """One response; or with `stream`, `partial` chunks and then the whole response.

        Return an observable, or write it as a generator. Disposal must cancel the request.
        """

    def connect(
        self, llm_request: LlmRequest, run_config: RunConfig, handle: str | None
    ) -> AbstractAsyncContextManager[LiveConnection]:
        """For `run_live`: open a connection with the request's config, or resume one. It sends no contents."""
        raise NotImplementedError(f"{self!r} has no live connection.")

    @property
    def supports_schema_with_tools(self) -> bool:
        """Whether one request may have both a response schema and tools."""
        return True

    def close(self) -> Completable:
        """Release connections. A runner closes the models that it built from names, and no others."""
        return Completable.complete()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model={self.model!r})"
