"""`BaseLlm`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Iterable

from reactivex import Observable

from rxadk.data import LlmRequest, LlmResponse
from rxadk.rx import Completable


class BaseLlm(ABC):
    """A model. A subclass is one method."""

    model: str = ""

    def __init__(self, model: str = "") -> None:
        self.model = model or self.model or type(self).__name__

    @abstractmethod
    def generate_content(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> Observable[LlmResponse] | AsyncIterable[LlmResponse] | Iterable[LlmResponse]:
        """One response; or with `stream`, `partial` chunks and then the whole response.

        Return an observable, or write it as a generator. Disposal must cancel the request.
        """

    @property
    def supports_schema_with_tools(self) -> bool:
        """Whether one request may have both a response schema and tools."""
        return True

    def close(self) -> Completable:
        """Release connections. A runner closes the models that it built from names, and no others."""
        return Completable.complete()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model={self.model!r})"
