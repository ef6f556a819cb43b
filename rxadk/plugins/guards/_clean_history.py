"""Remembering which messages hold no secret, so that a long history is not searched again for each model call."""

from collections import OrderedDict
from collections.abc import Callable, Iterator

from google.genai.types import Content

from rxadk.plugins._locks import MEMORY_LOCK
from rxadk.plugins.text._digests import text_digest

_BLOCK = 32  # Messages. One digest for many is cheaper, and an edit spoils only its own block's.
_MOST_DIGESTS = 20_000  # About 3 MB.


class CleanHistory:
    """Keeps digests and no text. Past its limit, the digest that was used longest ago goes."""

    def __init__(self, has_secret: Callable[[Content], bool]) -> None:
        self._has_secret = has_secret
        self._digests: OrderedDict[bytes, None] = OrderedDict()

    def with_secrets(self, messages: list[Content]) -> Iterator[int]:
        """The indexes of the messages that hold a secret."""
        for start in range(0, len(messages), _BLOCK):
            block = messages[start : start + _BLOCK]
            digest = text_digest(block) if len(block) == _BLOCK else None
            if digest and self._is_known(digest):
                continue
            found = [start + at for at, message in enumerate(block) if not self._is_clean(message)]
            if digest and not found:
                self._remember(digest)
            yield from found

    def _is_clean(self, message: Content) -> bool:
        if self._is_known(digest := text_digest([message])):
            return True
        if self._has_secret(message):
            return False
        self._remember(digest)
        return True

    def _is_known(self, digest: bytes) -> bool:
        with MEMORY_LOCK:
            if is_known := digest in self._digests:
                self._digests.move_to_end(digest)
            return is_known

    def _remember(self, digest: bytes) -> None:
        with MEMORY_LOCK:
            self._digests[digest] = None
            if len(self._digests) > _MOST_DIGESTS:
                self._digests.popitem(last=False)
