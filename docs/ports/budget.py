from collections import Counter
from threading import Lock

from rxadk import BasePlugin, LlmResponse, Maybe


class Budget(BasePlugin):
    """Stops calling the model once a user has spent their tokens."""

    def __init__(self, limit):
        super().__init__("budget")
        self.limit = limit
        self.spent = Counter()
        self.lock = Lock()

    def before_model_callback(self, context, request):
        left = self.limit - self.spent[context.user_id]
        if left > 0:
            request.append_instructions([f"Tokens left: {left}"])
            return Maybe.empty()
        return Maybe.just(LlmResponse.from_text("Budget spent."))

    def after_model_callback(self, context, response):
        usage = response.usage_metadata
        if not response.partial and usage and usage.total_token_count is not None:
            with self.lock:
                self.spent[context.user_id] += usage.total_token_count
                context.state["spent"] = self.spent[context.user_id]
        return Maybe.empty()
